"""The record of one step, and of the steps of one run or iteration. It is all data: a stored run has the same."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbflow.engine.failures import Error
from nbflow.engine.pipeline import Pipeline, UnknownName, Write
from nbflow.errors import FlowError, suggest
from nbflow.language.secrets import mask
from nbflow.language.values import isolate
from nbflow.model.outline import Outline, StepOutline

if TYPE_CHECKING:
    from nbflow.engine.run import RunRecord
    from nbflow.tables.diffing import Diff

LONGEST_LOG = 1_000_000
ITERATIONS_WITH_DATA = 100

NOTHING = Pipeline()


@dataclass(slots=True)
class Effects:
    """What a step did, in the form in which a resumed run does it again without running the step."""

    written: dict[str, Write] = field(default_factory=dict)
    decisions: dict[str, Any] = field(default_factory=dict)
    """What a block chose (a branch, its items, whether to go round again), or what a step needs in ``restore``."""
    rejected: Sequence[tuple[str, Write]] = ()
    assigned: Sequence[tuple[int, str, Any]] = ()
    """Its last assignment of each variable: (its place among the run's assignments, variable, value)."""
    warnings: Sequence[str] = ()
    sent: int = 0
    signal: str = ""
    """``"stop"`` if it stopped the flow, ``"end"`` if it ended its branch."""


@dataclass(slots=True, eq=False, repr=False)
class StepRecord:
    """What became of one step.

    ``status`` is ``pending``, ``running``, ``succeeded``, ``failed``, ``skipped`` or ``cancelled``. ``input`` and
    ``output`` are the pipeline on its two sides; both are empty for a step that never started, and a step that failed
    has its input as its output.

    Example::

        run = nf.Flow("f", nf.Log("hello")).run()
        run["Log"].status, run["Log"].message
    """

    outline: StepOutline
    status: str = "pending"
    input: Pipeline = NOTHING
    output: Pipeline = NOTHING
    snapshot: Mapping[str, Any] | None = None
    """The variables when it ended. Shared with other records: read ``variables`` instead."""
    edges: tuple[str, ...] = ()
    """Each incoming edge's state: taken, excused, declined, blocked, dead, broken, or empty if unsettled."""
    started: float | None = None
    seconds: float = 0.0
    attempts: int = 0
    message: str = ""
    error: Error | None = None
    skip: str = ""
    """Why it was skipped: ``edges``, ``cut`` (by an abort or a cancel), ``disabled`` or ``dry run``."""
    reused: bool = False
    dropped: bool = False
    """Whether its data was let go, as in most iterations of a long loop."""
    progress: tuple[float, float | None] | None = None
    effects: Effects | None = None
    iterations: list[Records] = field(default_factory=list)
    troubled: list[int] | None = None
    """The iterations in which a step failed."""
    child: RunRecord | None = None
    notebook: Path | None = None
    """The executed copy of a called notebook."""
    _log: list[str] | None = None
    _logged: int = 0

    @property
    def name(self) -> str:
        return self.outline.name

    @property
    def variables(self) -> dict[str, Any]:
        """The run's variables as the step left them."""
        return isolate(dict(self.snapshot or {}))  # type: ignore[no-any-return]

    @property
    def log(self) -> str:
        """What it printed and logged. Of more than a million characters, the middle is left out."""
        return mask("".join(self._log)) if self._log else ""

    def add_log(self, text: str) -> None:
        if self._log is None:
            self._log = []
        self._log.append(text)
        self._logged += len(text)
        if self._logged > LONGEST_LOG:
            whole, part = self.log, LONGEST_LOG // 4
            self._log, self._logged = [whole[:part], "\n[...]\n", whole[-part:]], 2 * part

    def diff(self, table: str, key: str | list[str] | None = None) -> Diff:
        """What the step did to a table. If it made the table under a new name, its source is what came before.

        Example::

            run = nf.Flow("f", nf.Filter("t", "this.x > 1")).run(input={"t": pd.DataFrame({"x": [1, 2]})})
            run["Filter"].diff("t").removed
        """
        from nbflow.tables.diffing import diff
        from nbflow.tables.frames import as_table

        if table not in self.output and table not in self.input:
            fix = suggest(table, self.output) if self.output else f"The step is {self.status}, with no data kept."
            raise FlowError(f"Step {self.name!r} has no table {table!r}. {fix}")
        origin = table if self.input.entry(table) is self.output.entry(table) else self.origin(table)
        before = as_table(self.input[origin], origin) if origin in self.input else None
        after = as_table(self.output[table], table) if table in self.output else None
        if before is None:
            before = as_table(after, table).iloc[:0]
        return diff(before, before.iloc[:0] if after is None else after, key)

    def origin(self, table: str) -> str:
        """The name, in its input, of what the step made ``table`` from."""
        if self.effects and any(name == table for name, _ in self.effects.rejected):
            return table
        return self.outline.source if self.outline.source in self.input else table

    def shown_iteration(self, name: str) -> Records | None:
        """The iteration to show: the first that failed, else the first where ``name`` did, else the last."""
        troubled = [self.iterations[index] for index in sorted(self.troubled or ())]
        failed = next((each for each in troubled if each.status == "failed"), None)
        if failed is None:
            failed = next((each for each in troubled if each[name].status == "failed"), None)
        return failed if failed is not None else self.iterations[-1] if self.iterations else None

    def __repr__(self) -> str:
        detail = self.error.cause if self.error else self.message
        return f"<Step {self.name!r} {self.status}{': ' + detail if detail else ''}>"


class Records(Mapping[str, StepRecord]):
    """The steps of a run, or of one iteration of a loop, by name.

    ``own`` holds only the steps that were reached. The record of any other is made when it is asked for.
    """

    __slots__ = ("depth", "error", "index", "label", "outline", "own", "parent", "status")

    def __init__(self, outline: Outline, parent: Records | None = None, index: int = 0, label: str = "") -> None:
        self.outline, self.parent, self.index, self.label = outline, parent, index, label
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.own: dict[str, StepRecord] = {}
        self.status = "running"
        self.error: Error | None = None

    def __getitem__(self, name: str) -> StepRecord:
        if (record := self.own.get(name)) is not None:
            return record
        if name not in self.outline.steps:
            raise UnknownName(f"{self.outline.name!r} has no step {name!r}. {suggest(name, self.outline.steps)}")
        loops = self.outline.loops(name)
        if self.parent is not None and len(loops) < self.depth:
            return self.parent[name]
        if len(loops) > self.depth and (loop := self.own.get(loops[self.depth])) is not None:
            iteration = loop.shown_iteration(name)
            if iteration is not None:
                return iteration[name]
        return self._unreached(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.outline.steps)

    def __len__(self) -> int:
        return len(self.outline.steps)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Iteration {self.index} {self.status}{': ' + self.label if self.label else ''}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    @property
    def item(self) -> str:
        """The labels of this iteration and of those around it."""
        return ", ".join(filter(None, [self.parent.item, self.label])) if self.parent is not None else ""

    def walk(self, names: Iterable[str] | None = None) -> Iterator[StepRecord]:
        """The records of the steps that were reached, those of iterations too, each before those inside it."""
        records = list(self.own.values()) if names is None else [self.own[name] for name in names if name in self.own]
        for record in records:
            yield record
            for iteration in list(record.iterations):
                yield from iteration.walk()

    def abandon(self, names: Iterable[str] | None = None) -> list[StepRecord]:
        """Mark as cancelled whatever still runs. Gives those of the steps that were doing work of their own."""
        working = []
        for record in self.walk(names):
            if record.status != "running":
                continue
            record.status, record.message = "cancelled", "It did not end when asked to."
            record.output = record.input
            record.seconds = time.time() - (record.started or time.time())
            for iteration in record.iterations:
                iteration.status = "cancelled" if iteration.status == "running" else iteration.status
            if record.child is not None and not record.child.ended:
                working += record.child.steps.abandon()
                record.child.end("cancelled")
            elif not record.outline.branches:
                working.append(record)
        return working

    def _unreached(self, name: str) -> StepRecord:
        step = self.outline.steps[name]
        owner, branch = self.outline.places[name]
        while owner is not None and owner.name not in self.own and self._holds(owner):
            owner, branch = self.outline.places[owner.name]
        if owner is not None and (block := self.own.get(owner.name)) is not None:
            if block.status == "running":
                return StepRecord(step)
            if branch is owner.on_failure:
                why = f"{owner.name!r} did not fail" if block.status != "failed" else "The run was cancelled"
            elif block.status in ("skipped", "cancelled"):
                why = f"{owner.name!r} was {block.status}"
            elif owner.repeats:
                why = f"{owner.name!r} ran no iteration"
            else:
                why = f"{owner.name!r} did not run its {branch.label} branch"
        elif self.status == "running":
            return StepRecord(step)
        elif branch is self.outline.ports[1] and self.status != "cancelled":
            why = "The flow did not fail"
        else:
            why = "The run ended before it"
        return StepRecord(step, "skipped", message=f"{why}.", skip="edges")

    def _holds(self, step: StepOutline) -> bool:
        return len(self.outline.loops(step.name)) >= self.depth
