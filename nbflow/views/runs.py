"""A workspace's runs: a list to browse in a live notebook, and a plain table elsewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from nbflow.errors import plural
from nbflow.language.secrets import mask
from nbflow.views.display import mode
from nbflow.views.html.markup import action, badge, button, note, select, snippet, style, text
from nbflow.views.html.sheets import literal
from nbflow.views.html.timeline import mark_html
from nbflow.views.lettering import duration

if TYPE_CHECKING:
    from nbflow.views.live.view import FlowView

PAGE_RUNS = 10
_PLAIN_RUNS = 20
_HEADINGS = "".join(f"<th><b>{name}</b></th>" for name in ("Flow", "Status", "Started", "Took", "Id"))


def display_workspace(workspace: Any) -> None:
    """Show the runs, newest first. In a live notebook, a click on one opens it."""
    from IPython.display import display

    how = mode()
    if how == "live":
        display(RunBrowser(workspace).widget)
        return
    runs = workspace.runs()
    newest = runs.head(_PLAIN_RUNS)
    title = f"{workspace!r}: {plural(len(runs), 'run')}{f', the newest {_PLAIN_RUNS}' * (len(runs) > _PLAIN_RUNS)}"
    words = mask(f"{title}\n{newest.to_string(index=False)}" if len(runs) else title)
    if how != "static":
        print(words)
        return
    rows = "".join(f"<tr>{_cells(run, f'{mark_html(run.status)} {run.status}')}</tr>" for run in _each(newest))
    table = f"<table><thead><tr>{_HEADINGS}</tr></thead><tbody>{rows}</tbody></table>"
    markup = f'<div class="tex2jax_ignore mathjax_ignore">{text(title, 500)}{table * bool(rows)}</div>'
    display({"text/html": markup, "text/plain": words}, raw=True)


class RunBrowser:
    """The list of runs, with the chosen one open under it."""

    def __init__(self, workspace: Any) -> None:
        import ipywidgets

        from nbflow.views.surface import Surface

        self._workspace = workspace
        self._runs = pd.DataFrame()
        self._filters: dict[str, str | None] = {"flow": None, "status": None}
        self._start, self._open_id = 0, ""
        self.view: FlowView | None = None
        self._surface = surface = Surface("nbf-runs", style("base", "data", "runs"), on_close=self._free)
        self.widget = ipywidgets.VBox([surface.widget])
        self._list = surface.region(
            "nbf-run-list", open=self._open, turn=self._turn, narrow=self._narrow, reload=self._reload
        )
        surface.fill(self._list)
        surface.retire_older("runs")
        surface.attempt(self._reload)

    def close(self) -> None:
        self._surface.close()

    def _free(self) -> None:
        from nbflow.views.surface import close_widgets

        self._shut()
        close_widgets(self.widget)

    def _shut(self) -> None:
        if self.view is not None:
            self.view.close()
        self.view = None

    def _reload(self) -> None:
        self._runs = self._workspace.runs()
        self._turn(0)

    def _choices(self, column: str) -> list[str]:
        return sorted(set(self._runs[column]))

    def _narrow(self, which: int, choice: int) -> None:
        column = list(self._filters)[which]
        self._filters[column] = None if choice < 0 else self._choices(column)[choice]
        self._turn(0)

    def _open(self, position: int) -> None:
        from nbflow.views.live.view import FlowView

        run = self._workspace.run(self._runs["id"].iloc[position])
        self._shut()
        self.view = FlowView(run.outline, run, variable=self._code(run.id))
        self._open_id = run.id
        self.widget.children = [self._surface.widget, self.view.widget]
        self._turn(self._start)

    def _code(self, run_id: str) -> str:
        from nbflow.workspace.home import find_home

        is_usual = self._workspace.home == find_home()
        return f"nf.Workspace({'' if is_usual else literal(str(self._workspace.path))}).run({literal(run_id)})"

    def _turn(self, start: int) -> None:
        self._start, runs = start, self._runs.reset_index(drop=True)
        tools = f'<h4>Runs</h4><span class="nbf-dim">{text(self._workspace.path)}</span><span class="nbf-end">'
        for which, (column, wanted) in enumerate(self._filters.items()):
            options = {-1: f"Any {column}", **dict(enumerate(self._choices(column)))}
            chosen = next((number for number, name in options.items() if name == wanted), -1)
            tools += select(action("narrow", which), options, chosen, column.capitalize())
            runs = runs if chosen < 0 else runs[runs[column] == wanted]
        page = runs.iloc[start : start + PAGE_RUNS]
        if len(runs) > PAGE_RUNS:
            tools += f'<span class="nbf-dim">{start + 1:,}\N{EN DASH}{start + len(page):,} of {len(runs):,}</span>'
            tools += button("Newer", action("turn", start - PAGE_RUNS) * (start > 0))
            tools += button("Older", action("turn", start + PAGE_RUNS) * (start + PAGE_RUNS < len(runs)))
        rows = "".join(
            f"<tr{' class=nbf-traced' * (run.id == self._open_id)}{action('open', run.Index)}>"
            f"{_cells(run, badge(run.status))}</tr>"
            for run in _each(page)
        )
        table = (
            f'<div class="nbf-frame"><table class="nbf-table"><thead><tr>{_HEADINGS}</tr></thead>{rows}</table></div>'
        )
        empty = note("No run is like that." if len(self._runs) else "No flow has run here yet.")
        foot = snippet(self._code(self._open_id)) if self._open_id else '<p class="nbf-dim">Click a run to open it.</p>'
        head = f'<div class="nbf-line">{tools}{button("Refresh", action("reload"))}</span></div>'
        self._list.draw(head + (table + foot if rows else empty))


def _each(runs: pd.DataFrame) -> list[Any]:
    return list(runs.itertuples())


def _cells(run: Any, status: str) -> str:
    started = f"{run.started.to_pydatetime(warn=False).astimezone():%Y-%m-%d %H:%M:%S}"
    took = "" if pd.isna(run.seconds) else duration(run.seconds)
    parts = (f"<b>{text(run.flow, 60)}</b>", status, started, text(took), f"<code>{text(run.id)}</code>")
    return "".join(f"<td>{part}</td>" for part in parts)
