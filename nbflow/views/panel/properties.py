"""The properties of one pipeline: a chip for each, and the chosen one's value."""

from __future__ import annotations

from collections.abc import Hashable

from nbflow.core.errors import NbflowError
from nbflow.core.pipeline import Pipeline
from nbflow.core.table import columns_of, is_table
from nbflow.records.run import StepRecord
from nbflow.views.html.markup import action, button, note, tag, text
from nbflow.views.html.previews import glance, value_html
from nbflow.views.html.sheets import literal
from nbflow.views.html.subjects import is_frame, written
from nbflow.views.html.tables import CellMarks
from nbflow.views.panel.pager import Hooks, Listing, Pager
from nbflow.views.surface import Surface, explain

_CHIPS_AT_ONCE = 12


class PropertyBrowser:
    def __init__(self, surface: Surface, hooks: Hooks, css: str) -> None:
        self.pager, self._hooks = Pager(surface, hooks), hooks
        self.chosen = ""
        self._pipeline: Pipeline | None = None
        self._record: StepRecord | None = None
        self._names: list[str] = []
        self._tags: dict[str, str] = {}
        self._first = 0
        self._title = self._code = self._stem = ""
        self._chips = surface.region("nbf-chips", choose=self._choose, more=self._more)
        self.widget = surface.box(f"nbf-column {css}", self._chips, self.pager.widget)

    def show(
        self, pipeline: Pipeline, code: str, stem: str, *, writer: StepRecord | None = None, prefer: str = ""
    ) -> None:
        """Show ``pipeline``, unless it is on show. What its ``writer`` added or replaced comes first, marked."""
        if pipeline is self._pipeline and code == self._code:
            return
        self._pipeline, self._code, self._stem, self._record = pipeline, code, stem, writer
        entries, own = pipeline.entries(), written(writer) if writer else {}
        self._tags = {name: "replaced" if writer and name in writer.input else "new" for name in own}
        self._names = [*reversed(own), *(name for name in entries if name not in own)]
        candidates = own or entries
        tables = [name for name, write in candidates.items() if is_frame(write)]
        # A step that wrote nothing, such as one that failed, opens on what it read.
        read = (*writer.outline.sources, *(writer.outline.reads or ())) if writer else ()
        choices = (prefer, *[self.chosen] * (self.chosen in read), *read, self.chosen)
        wanted = [name for name in choices if name in candidates and (not own or name == prefer)]
        self._choose(self._names.index((wanted or tables[-1:] or list(candidates)[-1:])[0]))

    def say(self, message: str) -> None:
        """Show why there is no data."""
        self.forget()
        self._chips.draw("")
        self.pager.say(note(message))

    def entitle(self, title: str) -> None:
        """Put a word before the chips, to tell the two sides apart."""
        if title != self._title:
            self._title = title
            self._more(self._first)

    def forget(self) -> None:
        self.pager.forget()
        self._pipeline = self._record = None

    def _more(self, first: int) -> None:
        if self._pipeline is None:
            return
        self._first, names = first, self._names
        markup = f"<h5>{self._title}</h5>" if self._title else ""
        if first:
            markup += button(f"{first:,} before", action("more", first - _CHIPS_AT_ONCE), "nbf-link")
        for place, name in enumerate(names[first : first + _CHIPS_AT_ONCE], first):
            write = self._pipeline.entry(name)
            label = f"<b>{text(name, 40)}</b><small>{text(glance(write) if write else '')}</small>"
            markup += button(
                label + tag(self._tags.get(name, "")), action("choose", place), "nbf-chip", on=name == self.chosen
            )
        if (rest := len(names) - first - _CHIPS_AT_ONCE) > 0:
            markup += button(f"{rest:,} more", action("more", first + _CHIPS_AT_ONCE), "nbf-link")
        if self._record is not None:
            gone = [name for name in self._record.input if name not in self._pipeline][:_CHIPS_AT_ONCE]
            markup += "".join(button(f"<del>{text(name, 40)}</del>{tag('removed')}", "", "nbf-chip") for name in gone)
        self._chips.draw(markup)

    def _choose(self, place: int) -> None:
        if self._pipeline is None or (write := self._pipeline.entry(self._names[place])) is None:
            return
        self.chosen = name = self._names[place]
        try:
            value = write.get()
            if not write.whole and not write.shape:
                self.pager.say(note("The history could not keep this value, only how it looked.") + value_html(value))
                return
            listing = Listing(
                total=write.shape[0] if write.shape else None,
                marks=CellMarks(self._new_columns(name, value)),
                traced=lambda: self._hooks.traced(write),
                on_heading=lambda column: self._hooks.lineage(name, write, column),
            )
            self.pager.show(value, f"{self._code}[{literal(name)}]", f"{self._stem}-{name}", listing)
        except NbflowError as error:
            self.pager.say(explain(error))
        finally:
            self._more(place - place % _CHIPS_AT_ONCE)

    def _new_columns(self, name: str, value: object) -> frozenset[Hashable]:
        """Those that the step added. The table before is not loaded from disk for so little."""
        if self._record is None or name not in self._tags or not is_table(value):
            return frozenset()
        step, given = self._record.outline, self._record.input
        read = (each for each in (*step.sources, name, *(step.reads or ())) if (e := given.entry(each)) and e.shape)
        old = given.entry(next(read, name))
        if old is None or not old.shape or (before := old.get if old.held else old.head) is None:
            return frozenset()
        return frozenset(columns_of(value)) - frozenset(columns_of(before()))
