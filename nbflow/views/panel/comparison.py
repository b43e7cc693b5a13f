"""Two runs side by side: where they part, how a table differs, and which rows moved its sum."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from nbflow.core.disk_table import AnyTable, batches_of, empty_like, project
from nbflow.core.errors import NbflowError
from nbflow.records.comparison import RunComparison, StepDifference, compared_tables
from nbflow.tables.disk.comparing import diff, labelled
from nbflow.tables.equality import kinds_in
from nbflow.tables.inference import unique_columns
from nbflow.views.html.markup import action, button, note, select, snippet, text
from nbflow.views.html.previews import short_repr
from nbflow.views.html.profiles import sample
from nbflow.views.html.sheets import literal
from nbflow.views.html.subjects import is_frame
from nbflow.views.html.tables import column_label
from nbflow.views.panel.differences import MAX_OPTIONS, DiffBrowser, Sides
from nbflow.views.panel.links import Links
from nbflow.views.panel.pager import Hooks, Pager
from nbflow.views.surface import Surface, explain
from nbflow.views.theme import style
from nbflow.views.widgets import reveal

_CSS = style("base", "data", "panel")
_TABS = ("Steps", "Rows", "Explain")
_ANSWERS = {True: "<b>changed</b>", False: '<span class="nbf-dim">same</span>', None: "<i>not kept</i>"}
_MAX_STEPS = 200
_WHOLE_TABLE = -1


class ComparisonPanel:
    """``code`` is the Python that gives the comparison. ``on_select`` gets the name of a step that was clicked."""

    def __init__(
        self, found: RunComparison, code: str, on_select: Callable[[str], object], on_close: Callable[[], object]
    ) -> None:
        self._found, self._code = found, code
        later, earlier = found.later.output, found.earlier.output
        tables = [name for name, entry in reversed(later.entries().items()) if is_frame(entry) and name in earlier]
        # The last table that both runs hold whole is the likeliest to be asked about.
        self._tables = sorted(tables, key=lambda n: not (later.write_of(n).whole and earlier.write_of(n).whole))
        self._tab, self._table = _TABS[0], 0
        self._columns: list[Hashable] = []
        self._summed, self._by = 0, _WHOLE_TABLE
        self._numeric: list[int] = []

        self._surface = surface = Surface("nbf-panel nbf-card nbf-comparison", _CSS)
        self.widget, links = surface.widget, Links()
        hooks = Hooks(links)
        self._head = surface.region("nbf-head", close=surface.outward(on_close))
        self._remarks = surface.region("nbf-remarks")
        self._tabs = surface.region("nbf-tabs", tab=self._choose_tab)
        select_step = surface.outward(on_select)
        self._steps = surface.region("nbf-scroll", step=lambda number: select_step(found.differences[number].step))
        self._rows = DiffBrowser(surface, hooks, table=self._choose_table)
        self._question = surface.region("nbf-chips", table=self._choose_table, summed=self._sum, by=self._break_down)
        self._answer = Pager(surface, hooks)
        self._explain = surface.box("nbf-column nbf-explain", self._question, self._answer.widget)
        body = surface.box("nbf-column nbf-body", self._steps, self._rows.widget, self._explain)
        surface.fill(self._head, self._remarks, self._tabs, links.widget, body)
        surface.attempt(self._open)

    def close(self) -> None:
        self._surface.close()
        self._rows.forget()
        self._answer.forget()

    def _open(self) -> None:
        found = self._found
        runs = f"<code>{text(found.earlier.id)}</code> → <code>{text(found.later.id)}</code>"
        stop = button("Stop comparing", action("close"))
        self._head.draw(f'<h4>Comparison</h4><span class="nbf-dim">{runs}</span><span class="nbf-end">{stop}</span>')
        changes = (
            f"{name}: {short_repr(old, 40)} → {short_repr(new, 40)}" for name, (old, new) in found.parameters.items()
        )
        parameters = f" Parameters differ: {'; '.join(changes)}." if found.parameters else ""
        self._remarks.draw(note(found.verdict() + parameters, "warning" if any(found.parting()) else "succeeded"))
        self._steps.draw(_steps_html(found) + snippet(f"{self._code}.steps"))
        self._choose_tab(0)

    def _choose_tab(self, number: int) -> None:
        self._tab = _TABS[number]
        self._tabs.draw("".join(button(n, action("tab", at), "nbf-tab", on=at == number) for at, n in enumerate(_TABS)))
        for at, widget in enumerate((self._steps.widget, self._rows.widget, self._explain)):
            reveal(widget, at == number)
        if number:
            self._choose_table(self._table)

    def _choose_table(self, number: int) -> None:
        self._table = number
        try:
            if not self._tables:
                raise NbflowError("The two runs ended with no table of the same name.")
            name = self._tables[number]
            before, after = compared_tables(self._found, name)
        except NbflowError as error:
            self._rows.refuse(self._table_choice(), error)
            self._question.draw(self._table_choice())
            self._answer.say(explain(error))
            return
        if self._tab == "Rows":
            sides = Sides(
                before,
                after,
                lambda key: diff(before, after, key),
                code=lambda key: f"{self._code}.diff({literal(name)}{key})",
                stem=f"comparison-{name}",
            )
            self._rows.show(self._table_choice(), sides)
        else:
            self._suggest(labelled(before), labelled(after))

    def _suggest(self, before: AnyTable, after: AnyTable) -> None:
        """Start with the last column whose sum has changed, by the first column that holds no numbers."""
        old, new = unique_columns(empty_like(before)), unique_columns(empty_like(after))
        columns = [name for name in new if name in old][:MAX_OPTIONS]
        if columns != self._columns:
            self._columns = columns
            some = sample(after)
            self._numeric = [at for at, name in enumerate(columns) if kinds_in(some[name]) == ["numbers"]]
            plain = (at for at in reversed(self._numeric) if old[columns[at]].dtype.kind in "iuf")
            moved = (at for at in plain if _total(before, columns[at]) != _total(after, columns[at]))
            self._summed = next(moved, (self._numeric or [0])[-1])
            others = [at for at in range(len(columns)) if at != self._summed]
            self._by = min(others, key=lambda at: at in self._numeric, default=_WHOLE_TABLE)
        self._answer_question()

    def _sum(self, number: int) -> None:
        self._summed = number
        self._answer_question()

    def _break_down(self, number: int) -> None:
        self._by = number
        self._answer_question()

    def _answer_question(self) -> None:
        if not self._numeric:
            self._question.draw(self._table_choice())
            self._answer.say(note("This table has no column of numbers in both runs."))
            return
        name, columns = self._tables[self._table], self._columns
        sums = {at: f"Sum of {column_label(columns[at])}" for at in self._numeric}
        groups = {_WHOLE_TABLE: "in all"} | {at: f"by {column_label(each)}" for at, each in enumerate(columns)}
        markup = select(action("summed"), sums, self._summed, "The column to add up")
        markup += select(action("by"), groups, self._by, "The column to break it down by")
        self._question.draw(self._table_choice() + markup)
        column, by = columns[self._summed], [] if self._by == _WHOLE_TABLE else [columns[self._by]]
        code = f"{self._code}.explain({literal(name)}, {literal(column)}, by={literal(by[0]) if by else []})"
        try:
            self._answer.show(self._found.explain(name, column, by), code, f"explain-{name}")
        except NbflowError as error:
            self._answer.say(explain(error))

    def _table_choice(self) -> str:
        options = dict(enumerate(self._tables[:MAX_OPTIONS]))
        return select(action("table"), options, self._table, "Table") * bool(options)


def _total(table: AnyTable, name: Hashable) -> Any:
    return sum(batch.iloc[:, 0].sum() for _, batch in batches_of(project(table, [name])))


def _steps_html(found: RunComparison) -> str:
    first, steps = found.parting()[0], list(enumerate(found.differences))
    if is_cut := len(steps) > _MAX_STEPS:
        steps = [(number, each) for number, each in steps if each.differs][:_MAX_STEPS]
    head = "".join(f"<th><b>{name}</b></th>" for name in ("Step", "Code", "Data", "Rows before", "Rows now"))
    rows = "".join(
        f"<tr{' class=nbf-traced' * (each.step == first)}{action('step', number) * (each.step in found.later)}>"
        f"{_cells(found, each)}</tr>"
        for number, each in steps
    )
    rest = note(f"Of {len(found.differences):,} steps, these are the first that differ.") * is_cut
    return f'<table class="nbf-table"><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>{rest}'


def _cells(found: RunComparison, each: StepDifference) -> str:
    is_new, is_gone = each.step not in found.earlier, each.step not in found.later
    code = "<b>new</b>" if is_new else "<b>removed</b>" if is_gone else _ANSWERS[each.code_changed]
    counts = ("" if count is None else f"{count:,}" for count in (each.rows_before, each.rows_now))
    return "".join(f"<td>{cell}</td>" for cell in (text(each.step, 60), code, _ANSWERS[each.data_changed], *counts))
