"""One value on show. A table pages, sorts, searches and exports in the kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import ipywidgets as widgets
import pandas as pd

from nbflow.core.disk_table import AnyTable, disk_of
from nbflow.core.errors import plural
from nbflow.core.pipeline import Entry
from nbflow.core.table import to_pandas
from nbflow.tables.disk.comparing import labelled
from nbflow.tables.disk.writing import STREAMED_FORMATS, write_file
from nbflow.tables.equality import Mask, Positions
from nbflow.tables.writing import table_bytes
from nbflow.views.html.markup import action, button, note, select, snippet, text
from nbflow.views.html.previews import one_line, value_html
from nbflow.views.html.profiles import COUNTED_ROWS, SAMPLE_ROWS
from nbflow.views.html.sheets import PAGE_COLUMNS, PAGE_SIZES, Sheet, lazy_remark, tabulate
from nbflow.views.html.tables import MAX_CELL_LENGTH, CellMarks, column_label, is_traceable, table_html
from nbflow.views.panel.links import Links, save
from nbflow.views.surface import Surface
from nbflow.views.widgets import reveal

FORMATS = {".csv": "CSV", ".xlsx": "Excel", ".parquet": "Parquet", ".json": "JSON"}


@dataclass
class Hooks:
    """What a pager asks of the panel around it."""

    links: Links
    trace: Callable[[Sheet, int, int], None] = lambda sheet, row, column: None
    """Trace the value at this row and column."""
    find: Callable[[str], None] | None = None
    """Look for this text in the run's other tables."""
    traced: Callable[[Entry | None], Mask | None] = lambda entry: None
    """Return which rows of a property are traced, if any are."""
    lineage: Callable[[str, Entry, Hashable], None] = lambda table, entry, column: None
    """Show where a column of the property with that name came from."""


@dataclass(frozen=True)
class Listing:
    """What a pager knows of a table besides its rows."""

    total: int | None = None
    """A preview's true length."""
    marks: CellMarks = field(default_factory=CellMarks)
    numbers: Positions | None = None
    """The rows' positions in the table that they were picked from."""
    export: Callable[[], AnyTable] | None = None
    """Gives what to save for these rows, if not they themselves."""
    traced: Callable[[], Mask | None] = lambda: None
    on_heading: Callable[[Hashable], None] = lambda name: None


class Pager:
    def __init__(self, surface: Surface, hooks: Hooks) -> None:
        self._hooks = hooks
        self._sheet: Sheet | None = None
        self._listing = Listing()
        self._code = self._stem = self._opened = self._cut = ""
        self._search = widgets.Text(placeholder="Search", _dom_classes=["nbf-search"])
        surface.listen(self._search, self._searched)
        self._tools = surface.region(
            "nbf-tools", turn=self._turn, shift=self._shift, resize=self._resize, export=self._export
        )
        self._body = surface.region("nbf-scroll", sort=self._sort, cell=self._choose)
        self._foot = surface.region("nbf-foot", count=self._count, find=self._find)
        self._bar = surface.box("nbf-bar", self._search, self._tools)
        self.widget = surface.box("nbf-column", self._bar, self._body, self._foot)

    def show(self, value: Any, code: str, stem: str, listing: Listing | None = None) -> None:
        """Show a value. ``code`` gives it, and ``stem`` names its exports.

        During a trace, a table opens on the page with the traced row.
        """
        frame, code = tabulate(value, code)
        if frame is None:
            self.say(value_html(value), code)
            return
        self._sheet = None
        self._search.value = ""
        # A search of a large table takes a while, so it waits for Enter.
        self._search.continuous_update = len(frame) <= COUNTED_ROWS
        self._search.placeholder = "Search" if len(frame) <= COUNTED_ROWS else "Search, then Enter"
        self._listing = listing = listing or Listing()
        self._sheet = Sheet(frame, listing.total, listing.numbers)
        self._code, self._stem, self._opened = code, stem, ""
        self._cut = note(remark) if (remark := lazy_remark(value, frame)) else ""
        if (traced := self._traced(self._sheet)) is not None and traced.any():
            self._sheet.turn(int(traced.argmax()))
        self.draw()

    def say(self, markup: str, code: str = "") -> None:
        """Show something that is not a table."""
        self.forget()
        reveal(self._bar, False)
        self._body.draw(markup)
        self._foot.draw(snippet(code) if code else "")

    def forget(self) -> None:
        """Let go of the table."""
        self._sheet, self._listing = None, Listing()

    def draw(self) -> None:
        if (sheet := self._sheet) is None:
            return
        reveal(self._bar, True)
        self._tools.draw(_tools(sheet))
        self._body.draw(table_html(sheet, replace(self._listing.marks, traced=self._traced(sheet)), live=True))
        self._foot.draw(
            self._cut + _remarks(sheet, self._hooks.find is not None) + self._opened + snippet(sheet.code(self._code))
        )

    def _traced(self, sheet: Sheet) -> Mask | None:
        rows = self._listing.traced()
        return None if rows is None or len(rows) < len(sheet.frame) else rows[: len(sheet.frame)]

    def _change(self, change: Callable[[Sheet], object]) -> None:
        # A click can arrive after the table that it was meant for has gone.
        if self._sheet is not None:
            self._opened = ""
            change(self._sheet)
            self.draw()

    def _searched(self, wanted: str) -> None:
        self._change(lambda sheet: sheet.search(wanted))

    def _find(self) -> None:
        if self._hooks.find is not None:
            self._hooks.find(self._search.value)

    def _turn(self, start: int) -> None:
        self._change(lambda sheet: sheet.turn(start))

    def _sort(self, column: int) -> None:
        self._change(lambda sheet: sheet.sort(column))
        if self._sheet is not None:
            self._listing.on_heading(self._sheet.frame.columns[column])

    def _count(self) -> None:
        self._change(Sheet.count_all)

    def _shift(self, first: int) -> None:
        self._change(lambda sheet: setattr(sheet, "first_column", first))

    def _resize(self, size: int) -> None:
        self._change(lambda sheet: sheet.resize(size))

    def _choose(self, row: int, column: int) -> None:
        if (sheet := self._sheet) is None:
            return
        name, value = sheet.cell(row, column)
        is_cut = len(one_line(value, MAX_CELL_LENGTH + 1)) > MAX_CELL_LENGTH or not pd.api.types.is_scalar(value)
        self._opened = f'<h5>{text(column_label(name))}</h5><div class="nbf-opened">{value_html(value)}</div>' * is_cut
        if is_traceable(value):
            self._hooks.trace(sheet, row, column)
        self.draw()

    def _export(self, number: int) -> None:
        if (sheet := self._sheet) is None or number < 0:
            return
        suffix, export = list(FORMATS)[number], self._listing.export
        rows = labelled(sheet.rows(export() if export else None))
        if (disk := disk_of(rows)) and suffix[1:] in STREAMED_FORMATS:
            with disk.scratch() as folder:
                written = write_file(rows, f"export{suffix}", folder / "export")
                path = save(self._stem, suffix, folder / "export")
        else:
            written = table_bytes(to_pandas(rows), f"export{suffix}")
            path = save(self._stem, suffix, cast(bytes, written.data))
        remarks = [remark[0].upper() + remark[1:].rstrip(".") + "." for remark in (*written.notes, *written.warnings)]
        if sheet.total > len(sheet.frame):
            remarks.append(f"The history kept only {len(sheet.frame):,} of the table's {sheet.total:,} rows.")
        self._hooks.links.offer(f"Saved {plural(len(rows), 'row')} as", path, " ".join(remarks))


def _tools(sheet: Sheet) -> str:
    start, size, rows = sheet.start, sheet.size, len(sheet)
    span = f"{start + 1:,}\N{EN DASH}{min(start + size, rows):,} of " if rows > size else ""
    among = f" found in {len(sheet.frame):,}" if sheet.wanted else ""
    among += f" kept, of {sheet.total:,}" * (sheet.total > len(sheet.frame))
    markup = f'<span class="nbf-count">{span}{plural(rows, "row")}{among}</span>'
    if rows > PAGE_SIZES[0]:
        turns = {"First": 0, "Previous": start - size, "Next": start + size, "Last": rows - 1}
        markup += _group(
            button(sign, action("turn", to) * (0 <= to < rows and to // size != start // size), hint=f"{name} page")
            for sign, (name, to) in zip("«\u2039\u203a»", turns.items(), strict=True)
        )
        markup += select(action("resize"), {each: f"{each} rows" for each in PAGE_SIZES}, size, "Rows on a page")
    if (width := sheet.frame.shape[1]) > PAGE_COLUMNS:
        windows = {
            first: f"Columns {first + 1}\N{EN DASH}{min(first + PAGE_COLUMNS, width)} of {width:,}"
            for first in range(0, width, PAGE_COLUMNS)
        }
        markup += select(action("shift"), windows, sheet.first_column, "Columns on the page")
    formats = {-1: "Export", **dict(enumerate(FORMATS.values()))}
    exports = select(action("export") + " data-menu", formats, -1, "Save these rows beside the notebook")
    return f'{markup}<span class="nbf-end">{exports}</span>'


def _group(buttons: Iterable[str]) -> str:
    return f'<span class="nbf-group">{"".join(buttons)}</span>'


def _remarks(sheet: Sheet, can_find: bool) -> str:
    markup = ""
    if sheet.wanted and not len(sheet):
        find = button("Look for it in the other steps", action("find"), "nbf-button nbf-primary") * can_find
        markup += f'<div class="nbf-note">No row here contains “{text(sheet.wanted, 80)}”. {find}</div>'
    elif sheet.wanted and can_find:
        markup += f'<div class="nbf-dim">{button("Look for it in the other steps", action("find"), "nbf-link")}</div>'
    elif not len(sheet):
        markup += note("This table has no rows.")
    if sheet.total > len(sheet.frame):
        markup += note(
            f"The history kept the first {len(sheet.frame):,} of {sheet.total:,} rows, and all that is shown here is "
            'about those. Run with keep="all" to keep whole tables.',
            "warning",
        )
    if sheet.sampled:
        count = button(f"Count all {len(sheet.frame):,} rows", action("count"), "nbf-link")
        markup += f'<div class="nbf-dim">≈ is from a sample of {SAMPLE_ROWS:,} rows. {count}</div>'
    return markup
