"""The pipeline: named data that flows along the edges.

A pipeline never changes. Writing to one gives another that shares everything else with it, so a snapshot on both
sides of every step costs a few words, however many properties there are.
"""

from __future__ import annotations

import enum
import functools
import heapq
import itertools
import warnings
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from rpds import HashTrieMap

from nbflow.core.disk_table import DiskTable, stack_tables
from nbflow.core.errors import DataError, FlowError, NbflowError, plural, raise_error, suggest
from nbflow.core.figures import Drawing
from nbflow.core.table import is_frame, shape_of
from nbflow.core.values import isolate

_ids = itertools.count(1)

in_dry_run: ContextVar[bool] = ContextVar("nbflow dry run", default=False)
"""Whether this thread works for a dry run. To any other, what the dry run withheld is simply not there."""

Lineage = tuple[Any, ...]
"""A write's id, then the lineages of those it replaced. It holds no values, so replaced data can be freed."""


class _Mark(enum.Enum):
    """Unlike a bare object, a member is still itself in a copy or a pickle."""

    REMOVED = enum.auto()


_REMOVED = _Mark.REMOVED


class UnknownName(FlowError, KeyError):
    """There is no property, variable or step of that name."""

    __str__ = Exception.__str__


@dataclass(frozen=True)
class Withheld:
    """Stands, in a dry run, for what a skipped step would have given."""

    step: str


class NeedsWithheld(BaseException):
    """A step read what a dry run withheld. Not an Exception, so that the step's own code cannot swallow it."""

    def __init__(self, name: str, step: str) -> None:
        super().__init__(f"it needs {name!r}, which {step!r} did not give in this dry run")


class Entry:
    """One value, as one step wrote it. ``step`` is empty for the run's input.

    The value is either held or fetched by ``load`` when asked for. ``shape`` is a table's true shape; with
    ``whole=False`` the value is only its first rows.
    """

    __slots__ = (
        "__weakref__",
        "_load",
        "digest",
        "head",
        "id",
        "lineage",
        "origin",
        "rank",
        "shape",
        "step",
        "value",
        "watchers",
        "whole",
    )

    def __init__(
        self,
        step: str,
        value: Any = None,
        *,
        load: Callable[[], Any] | None = None,
        shape: tuple[int, int] | None = None,
        whole: bool = True,
    ) -> None:
        self.step = step
        self.value = value
        """None unless it is held. ``get`` gives it either way."""
        self._load = load
        self.shape = shape or shape_of(value)
        self.whole = whole
        self.head: Callable[[], Any] | None = None
        """Gives the preview of a large value without loading the value."""
        self.digest: str | None = None
        """Stands for all of a table of which the history has only the first rows."""
        self.id = self.rank = self.origin = next(_ids)
        # ``origin`` is another entry's if this is that value, passed into or out of a called flow.
        self.lineage: Lineage = (self.id,)
        self.watchers: tuple[Callable[[Pipeline], None], ...] = ()

    @classmethod
    def removal(cls, step: str) -> Entry:
        return cls(step, _REMOVED)

    @property
    def removed(self) -> bool:
        return self.value is _REMOVED

    @property
    def absent(self) -> bool:
        value = self.value
        return value is _REMOVED or (type(value) is Withheld and not in_dry_run.get())

    @property
    def held(self) -> bool:
        """Whether the value is in memory."""
        return self._load is None

    def get(self) -> Any:
        """The value itself, not a copy: never change it."""
        value = self.value
        return value if self._load is None else self._load()

    def evict(self, load: Callable[[], Any]) -> None:
        """Let go of the value. From now on ``load`` gives it."""
        self._load = load
        self.value = None

    def stand_in(self, load: Callable[[], Any]) -> Entry:
        """The same write without its value. With the same id, a history that has stored the value finds it."""
        gone = Entry(self.step, load=load, shape=self.shape, whole=False)
        gone.id, gone.lineage = self.id, (self.id,)
        return gone

    def again(self) -> Entry:
        """The same value as a new write, for a resumed run."""
        entry = Entry(self.step, self.value, load=self._load, shape=self.shape, whole=self.whole)
        entry.head = self.head
        return entry

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """A copy or a pickle holds the value itself, since the files that ``load`` reads do not go with it."""
        state: dict[str, Any] = cast(Any, super().__getstate__())[1] | {"head": None}
        if self._load is not None:
            try:
                state |= {"value": self._load(), "_load": None}
            except NbflowError as error:
                if self.whole:
                    raise
                state["_load"] = functools.partial(raise_error, DataError(str(error)))
        return None, state


class Ambiguous(Entry):
    """Writes of one name by unrelated paths."""

    __slots__ = ("heads", "name")

    def __init__(self, name: str, heads: Sequence[Entry]) -> None:
        super().__init__(heads[0].step)
        self.name, self.heads = name, heads
        self.rank = min(head.rank for head in heads)
        self.lineage = (self.id, *(head.lineage for head in heads))

    def get(self) -> Any:
        *first, last = (repr(head.step) for head in self.heads)
        raise DataError(
            f"{self.name!r} is ambiguous: {', '.join(first[:5])} and {last} each wrote it on a separate path. "
            "Give them different names with into=, or write it again after the paths meet."
        )


class Appended(Entry):
    """A table of rejected rows: those of ``base``, then ``parts``. Parallel appends to one base add up."""

    __slots__ = ("base", "parts")

    def __init__(self, step: str, base: Entry | None, parts: tuple[Entry, ...]) -> None:
        super().__init__(step)
        self.base, self.parts = base, parts
        self._load = lambda: _stack_rejected([each.get() for each in ((base, *parts) if base else parts)])

    def get(self) -> Any:
        table = super().get()
        self.shape = table.shape
        return table


class Trail:
    """Where a pipeline came from: the one before it, and the names that differ. It holds no values."""

    __slots__ = ("depth", "names", "parent")

    def __init__(self, parent: Trail | None, names: tuple[str, ...]) -> None:
        self.parent = parent
        self.names = names
        self.depth: int = parent.depth + 1 if parent else 0


class Pipeline(Mapping[str, Any]):
    """A read-only mapping from names to values. Each read gives a copy that is safe to change."""

    __slots__ = ("_writes", "trail")
    __hash__ = object.__hash__

    def __init__(self, writes: HashTrieMap[str, Entry] | None = None, trail: Trail | None = None) -> None:
        self._writes = HashTrieMap() if writes is None else writes
        self.trail = trail or Trail(None, ())

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Pipeline:
        """The pipeline that a run starts with."""
        return cls().with_writes({name: Entry("", isolate(value)) for name, value in values.items()})

    def __getitem__(self, name: str) -> Any:
        return isolate(self.peek(name))

    def peek(self, name: str) -> Any:
        """Read a property without copying it. Never change the result, or hand it to a user's code."""
        write = self._writes.get(name)
        if write is None or write.value is _REMOVED:
            raise UnknownName(f"there is no property {name!r} in the pipeline. {suggest(name, self)}")
        for watcher in write.watchers:
            watcher(self)
        value = write.get()
        if type(value) is Withheld:
            if in_dry_run.get():
                raise NeedsWithheld(name, value.step)
            raise UnknownName(f"there is no property {name!r}: the dry run skipped {value.step!r}.")
        if not write.whole:
            warnings.warn(
                f"The history kept only the first {plural(len(value), 'row')} of {name!r}. "
                'Run with keep="all" to keep whole tables.',
                stacklevel=3,
            )
        return value.figure() if isinstance(value, Drawing) else value

    def __contains__(self, name: object) -> bool:
        write = self._writes.get(name) if isinstance(name, str) else None
        return write is not None and not write.absent

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries())

    def __len__(self) -> int:
        return sum(not write.absent for write in self._writes.values())

    def __repr__(self) -> str:
        shown = [f"{name}: {w.shape[0]:,} x {w.shape[1]:,}" if w.shape else name for name, w in self.entries().items()]
        return f"<Pipeline {', '.join(shown[:50]) or 'with no properties'}{', ...' if len(shown) > 50 else ''}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def entry(self, name: str) -> Entry | None:
        """The write behind a property, for looking without copying or loading."""
        write = self._writes.get(name)
        return None if write is None or write.absent else write

    def write_of(self, name: str) -> Entry:
        """The last write of a name, even if that removed it."""
        return self._writes[name]

    def entries(self) -> dict[str, Entry]:
        """Every property's write, in the order in which the names first appeared."""
        present = [(name, write) for name, write in self._writes.items() if not write.absent]
        return dict(sorted(present, key=lambda item: item[1].rank))

    def put(self, name: str, write: Entry) -> Pipeline:
        """This pipeline with a new write, which replaces what it holds under ``name``."""
        if (old := self._writes.get(name)) is not None:
            write.rank, write.lineage = old.rank, (write.id, old.lineage)
        return Pipeline(self._writes.insert(name, write), Trail(self.trail, (name,)))

    def append(self, name: str, part: Entry) -> Pipeline:
        """This pipeline with the rows of ``part`` added to the table ``name``."""
        old = self.entry(name)
        base, parts = (old.base, old.parts) if isinstance(old, Appended) else (old, ())
        if base is not None and not is_frame(base.get()):
            raise DataError(f"{name!r} is not a table, so rejected rows cannot be added to it. Choose another name.")
        if parts and part.shape and not part.shape[0]:
            return self
        return self.put(name, Appended(part.step, base, (*parts, part)))

    def with_writes(self, writes: Mapping[str, Entry]) -> Pipeline:
        """This pipeline with writes whose descent is already settled."""
        return Pipeline(self._writes.update(writes), Trail(self.trail, tuple(writes))) if writes else self

    def since(self, known: Container[Trail]) -> tuple[Trail | None, dict[str, Entry]]:
        """The nearest of the ``known`` trails that this pipeline came from, and the writes since, removals too."""
        names: list[str] = []
        trail: Trail | None = self.trail
        while trail is not None and trail not in known:
            names += reversed(trail.names)
            trail = trail.parent
        return trail, {name: self._writes[name] for name in reversed(names)}


def meet(pipelines: Sequence[Pipeline]) -> Pipeline:
    """The pipeline where paths meet. The work is in proportion to what they wrote since they parted."""
    first = pipelines[0]
    if len(pipelines) == 1:
        return first
    frontier = {pipeline.trail: pipeline for pipeline in pipelines}
    deepest = [(-trail.depth, order, trail) for order, trail in enumerate(frontier)]
    heapq.heapify(deepest)
    rivals: dict[str, dict[Entry, None]] = {}
    while len(deepest) > 1:
        _, order, trail = heapq.heappop(deepest)
        pipeline = frontier[trail]
        for name in trail.names:
            rivals.setdefault(name, {})[pipeline._writes[name]] = None
        if trail.parent is not None and trail.parent not in frontier:
            frontier[trail.parent] = pipeline
            heapq.heappush(deepest, (-trail.parent.depth, order, trail.parent))
    settled = {name: _settle(name, list(writes)) for name, writes in rivals.items()}
    return first.with_writes({name: w for name, w in settled.items() if first._writes.get(name) is not w})


def _stack_rejected(tables: list[Any]) -> Any:
    """Stack the tables, without the columns of those that have no rows."""
    tables = [table for table in tables if (shape_of(table) or (1,))[0]] or tables[:1]
    return tables[0] if len(tables) == 1 and isinstance(tables[0], DiskTable) else stack_tables(tables)


def _settle(name: str, writes: list[Entry]) -> Entry:
    if len(writes) == 1:
        return writes[0]
    heads = _latest(list({h: None for w in writes for h in (w.heads if isinstance(w, Ambiguous) else (w,))}))
    # A path that removed the old value says nothing about another path's new one.
    present = [head for head in heads if not head.removed] or heads[:1]
    appends = [head for head in present if isinstance(head, Appended)]
    if len(appends) == len(present) > 1 and len({head.base for head in appends}) == 1:
        parts = tuple({part: None for head in appends for part in head.parts})
        merged: Entry = Appended(appends[0].step, appends[0].base, parts)
    elif len(present) > 1:
        merged = Ambiguous(name, present)
    else:
        return present[0]
    merged.rank = min(head.rank for head in heads)
    merged.lineage = (merged.id, *(head.lineage for head in heads))
    return merged


def _latest(writes: list[Entry]) -> list[Entry]:
    """The writes that none of the others descends from."""
    oldest = min(write.id for write in writes)
    replaced: set[int] = set()
    pending = [parent for write in writes for parent in write.lineage[1:]]
    while pending:
        number, *parents = pending.pop()
        if number >= oldest and number not in replaced:
            replaced.add(number)
            pending += parents
    return [write for write in writes if write.id not in replaced]
