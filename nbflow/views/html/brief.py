"""A run in brief, as a notebook keeps it.

An untrusted notebook loses style sheets, scripts, inline SVG and some CSS properties, so this uses none of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from nbflow.core.errors import NbflowError, plural
from nbflow.core.pipeline import Entry
from nbflow.core.values import cells
from nbflow.model.outline import Outline
from nbflow.records.run import RunRecord, StepRecord, rows_written
from nbflow.views.html.facts import ending, resume_html, run_facts
from nbflow.views.html.markup import text
from nbflow.views.html.previews import glance, is_visual, short_repr, visual_html
from nbflow.views.html.sheets import literal
from nbflow.views.html.subjects import is_frame, made
from nbflow.views.html.tables import cell_html, column_label
from nbflow.views.html.timeline import FAINT, Track, bars_html, length_of, mark_html, tracks_of
from nbflow.views.text import duration, shortcut, why_it_ran
from nbflow.views.theme import STATUS_COLOURS
from nbflow.views.turns import Turn, locate

MAX_STEPS = 40
_MAX_PROBLEMS = 5
_MAX_PREVIEWS = 8
_PREVIEW_ROWS, _PREVIEW_COLUMNS = 5, 10
_CODE = "margin:6px 0 0;font-size:12px;white-space:pre;overflow:auto"
_CELL = "text-align:left;vertical-align:middle;padding:4px 8px"


class _Line(NamedTuple):
    """A row of the table of steps. ``path`` has the names of its callers and its own."""

    path: tuple[str, ...]
    record: StepRecord
    turns: list[Turn]

    @property
    def iteration(self) -> str:
        """Say which iteration of each loop the row is about."""
        return ", ".join(
            f"iteration {each.index} of {loop.name}" + (f" ({each.label})" if each.label else "")
            for loop, each in ((turn.loop, turn.iteration) for turn in self.turns)
        )

    @property
    def place(self) -> str:
        return " / ".join(self.path) + (f" in {self.iteration}" if self.turns else "")


def brief_html(run: RunRecord) -> str:
    """Return a run's status, errors and warnings, a row for each step, and the start of its tables."""
    lines = list(_lines(run, ()))
    return _wrap(
        _heading(run) + "".join(_problems(run)) + _steps(run, lines) + "".join([*_previews(lines), *_visuals(lines)])
    )


def saved_html(outline: Outline, run: RunRecord | None, workspace_code: str) -> str:
    """Return what a notebook says of a live view that has lost its kernel."""
    runs = f"<code>{text(workspace_code, 1000)}</code> lists"
    if run is None:
        title = f'<b style="font-size:15px">{text(outline.name)}</b>'
        return _wrap(title + _faint(f"Run the cell for the live view. {runs} the flow's runs."))
    now = f"{datetime.now():%Y-%m-%d %H:%M:%S}"
    opening = f"<code>{text(workspace_code, 1000)}.run({text(literal(run.id))})</code>"
    since = _faint(f"This is the run as it was at {now}. Open it with {opening}. {runs} any later ones.")
    return _wrap(_heading(run) + "".join(_problems(run)) + since)


def _wrap(markup: str) -> str:
    # The classes keep Jupyter from typesetting what stands between two dollar signs.
    return f'<div class="nbf-brief tex2jax_ignore mathjax_ignore" style="font-size:13px">{markup}</div>'


def _faint(markup: str) -> str:
    return f'<div style="margin:6px 0;color:{FAINT}">{markup}</div>'


def _heading(run: RunRecord) -> str:
    facts = [
        *run_facts(run),
        *(f"{name} = {short_repr(value, 40)}" for name, value in list(run.parameters.items())[:10]),
    ]
    return (
        f'<div style="margin:8px 0"><b style="font-size:15px">{text(run.flow)}</b> &nbsp;{mark_html(run.status)} '
        f'<b style="color:{STATUS_COLOURS[run.status]}">{run.status}</b> &nbsp;'
        f'<span style="color:{FAINT};font-size:12px">{" · ".join(map(text, facts))}</span></div>'
    )


def _problems(run: RunRecord) -> Iterator[str]:
    errors = run.errors or ([run.error] if run.error else [])
    for error in errors[:_MAX_PROBLEMS]:
        lines = f'<pre style="{_CODE}">{ending(error.traceback, 3000)}</pre>'
        where = f"<b>{text(error.step)}</b>" + (f" (for {text(error.item)})" if error.item else "")
        where += f" in the called flow <b>{text(error.flow)}</b>:" if error.flow not in ("", run.flow) else ""
        yield _box(f"{where} {text(error.cause, 1000)}{lines * bool(error.traceback)}", "failed")
    for warning in run.warnings[:_MAX_PROBLEMS]:
        yield _box(text(warning, 1000), "warning")
    for name, count in {"errors": len(errors), "warnings": len(run.warnings)}.items():
        if count > _MAX_PROBLEMS:
            yield _box(f"There are {count - _MAX_PROBLEMS:,} more in run.{name}.", "warning")
    if hint := resume_html(run):
        yield _faint(hint)


def _box(markup: str, status: str) -> str:
    return f'<div style="margin:8px 0;padding:2px 10px;border-left:3px solid {STATUS_COLOURS[status]}">{markup}</div>'


def _lines(run: RunRecord, callers: tuple[str, ...], around: Sequence[Turn] = ()) -> Iterator[_Line]:
    """Yield a run's steps, each followed by those of the flow that it called if that had a failure."""
    for name in run:
        record, turns = locate(run, name, {})
        turns = [*around, *turns]
        yield _Line((*callers, name), record, turns)
        if record.child is not None and (record.child.errors or not record.child.ok):
            yield from _lines(record.child, (*callers, name), turns)


def _steps(run: RunRecord, lines: list[_Line]) -> str:
    tracks = tracks_of(run)
    length = length_of(list(tracks.values()))
    ranked = sorted(lines, key=lambda line: (line.record.status not in ("failed", "cancelled"), -line.record.seconds))
    kept = {line.path for line in ranked[:MAX_STEPS]}
    head = "".join(f'<th style="{_CELL}">{name}</th>' for name in ("Step", "Status", "Rows", "Time", "", "Message"))
    body = "".join(_step(line, tracks.get(line.path), length) for line in lines if line.path in kept)
    rest = len(lines) - len(kept)
    more = _faint(f"{plural(rest, 'quicker step')} left out: see run.to_frame().") if rest else ""
    return (
        '<table style="width:100%;table-layout:auto;margin:8px 0;font-size:12px">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{more}"
    )


def _step(line: _Line, track: Track | None, length: float) -> str:
    record, rows = line.record, rows_written(line.record)
    took = shortcut(record) or (duration(track.seconds) if track and not record.died else "")
    if track and len(track.spans) > 1:
        took = f"{duration(track.seconds)} for all {len(track.spans):,}"
    indent = "&emsp;" * min(track.depth if track else len(line.path) - 1, 4)
    short = [f"{indent}<b>{text(record.name, 40)}</b>", f"{mark_html(record.status)} {record.status}"]
    short += ["" if rows is None else f"{rows:,}", took]
    message = text(record.error.cause if record.error else record.message)
    if record.cache_reason and not record.error:
        message += f' <span style="color:{FAINT}">{text(why_it_ran(record))}</span>'
    turn = f'<span style="color:{FAINT}">{text(line.iteration)}: </span>' if line.turns else ""
    return (
        "<tr>"
        + "".join(f'<td style="{_CELL};white-space:nowrap">{cell}</td>' for cell in short)
        + f'<td style="{_CELL};width:20%">{bars_html(track, length) if track else ""}</td>'
        + f'<td style="{_CELL};width:45%">{turn}{message}</td></tr>'
    )


def _previews(lines: list[_Line]) -> Iterator[str]:
    """Yield the tables that the failed step was given, and then those that were written last."""
    found: dict[Entry, str] = {}
    failed = [line for line in lines if line.record.status == "failed" and not line.record.outline.branches]
    for line in [line for line in failed if line.record.child is None or line.record.child.ok][:1]:
        tables = [(name, entry) for name, entry in line.record.input.entries().items() if is_frame(entry)]
        found |= {entry: f"{name}, as {line.place} got it" for name, entry in tables[-_MAX_PREVIEWS // 2 :]}
    for line in reversed(lines[-MAX_STEPS:]):
        for name, entry in made(line.record).items():
            if is_frame(entry) and len(found) < _MAX_PREVIEWS:
                found.setdefault(entry, f"{name}, after {line.place}")
    for entry, title in found.items():
        size = f'<span style="color:{FAINT}">{glance(entry)}</span>'
        yield f"<details><summary>{text(title)} {size}</summary>{_preview(entry)}</details>"


def _visuals(lines: list[_Line]) -> Iterator[str]:
    """Yield the figures that were made last, and the reports, folded."""
    found: dict[Entry, str] = {}
    for line in reversed(lines[-MAX_STEPS:]):
        for name, entry in made(line.record).items():
            with suppress(NbflowError):
                if len(found) < _MAX_PREVIEWS and not is_frame(entry) and is_visual(entry.get()):
                    found.setdefault(entry, f"{name}, after {line.place}")
    for entry, title in reversed(found.items()):
        opened = "" if isinstance(value := entry.get(), str) else " open"
        yield f"<details{opened}><summary>{text(title)}</summary>{visual_html(value)}</details>"


def _preview(entry: Entry) -> str:
    try:
        table = entry.get()
    except NbflowError as error:
        return text(error, 500)
    corner, others = table.iloc[:_PREVIEW_ROWS, :_PREVIEW_COLUMNS], table.columns[_PREVIEW_COLUMNS:]
    head = "".join(f"<th>{text(column_label(name), 32)}</th>" for name in corner.columns)
    rows = zip(*(cells(column) for _, column in corner.items()), strict=True)
    body = "".join(f"<tr>{''.join(f'<td>{cell_html(value)}</td>' for value in row)}</tr>" for row in rows)
    names = text(", ".join(map(column_label, others[:100])), 300)
    more = _faint(f"{plural(len(others), 'more column')} left out: {names}") if len(others) else ""
    return f'<table style="margin-left:0"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{more}'
