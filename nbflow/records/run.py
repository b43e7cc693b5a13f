"""The record of a run and of each of its steps. It is all data: a stored run has the same."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pandas as pd

from nbflow.core.errors import ExpressionError, FlowError, suggest
from nbflow.core.fingerprints.facts import Fact
from nbflow.core.pipeline import Entry, NeedsWithheld, Pipeline, UnknownName
from nbflow.core.secrets import mask
from nbflow.core.values import isolate
from nbflow.core.variables import Variables
from nbflow.expressions.namespace import Namespace
from nbflow.expressions.templates import TemplateValue, compile_expression, compile_value
from nbflow.model.outline import Outline, StepOutline
from nbflow.model.plan import Link
from nbflow.records.failures import Error
from nbflow.records.results import StepResult

if TYPE_CHECKING:
    from nbflow.records.tracing import Trace
    from nbflow.records.writes import StepWrites, TableWrite
    from nbflow.tables.diffing import Diff


MAX_LOG_LENGTH = 1_000_000
ITERATIONS_WITH_DATA = 100
PARTIAL_TRACE = "The history kept only the first rows of some tables, so the trace misses what happened further down."

NOTHING = Pipeline()

# The states of an edge. A broken one, whose condition raised, starts the step that it leads to, so that the step fails.
TAKEN, EXCUSED, DECLINED, BLOCKED, DEAD, BROKEN = "taken", "excused", "declined", "blocked", "dead", "broken"
BRINGS_DATA = (TAKEN, EXCUSED, BROKEN)

FAILED, STOPPED, ENDED, CUT = "failed", "stopped the flow", "ended its branch", "was cut short"
Cause = tuple[str, str]
"""Why data went no further: one of those four, and the step."""


@dataclass(slots=True, eq=False, repr=False)
class StepRecord:
    """The record of one step in a run, which is ``run[name]``.

    status: ``pending``, ``running``, ``succeeded``, ``failed``, ``skipped`` or ``cancelled``.
    input, output: the pipeline before and after it. Both are empty for a step that never started, and a step that
        failed has its input as its output.
    variables: the run's variables as it left them.
    message, log, error: what it did or why it was skipped; what it printed and logged; why it failed.
    attempts, seconds: how often it was tried, and how long it took.
    cached, cache_reason: whether its result came from the cache, and why not.
    reused: whether a resumed run took its result from the earlier run.
    iterations: a loop's records, as in ``run["ForEach"].iterations[0]["Read"]``.
    child, notebook: a called flow's run; the path of a called notebook's executed copy.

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
    """Why it was skipped: ``edges``, ``cut`` (by an abort or a cancel), ``disabled``, ``dry run`` or ``policy``."""
    reused: bool = False
    cached: bool = False
    """Whether its result was taken from the cache."""
    cache_reason: str = ""
    """Why it ran although the cache was on, such as ``the helper 'clean' changed``."""
    fingerprint: dict[str, str] | None = None
    """Digests of the code and variables that its functions reached, by label. None if they were not taken."""
    files: Sequence[Fact] = ()
    """The files, folders and environment variables that it read, as they were then."""
    died: bool = False
    """Whether its process died while it ran, so that ``seconds`` is only a lower bound."""
    dropped: bool = False
    """Whether its data was let go, as in most iterations of a long loop."""
    progress: tuple[float, float | None] | None = None
    result: StepResult | None = None
    iterations: list[Records] = field(default_factory=list)
    troubled: list[int] | None = None
    """The iterations in which a step failed."""
    child: RunRecord | None = None
    notebook: Path | None = None
    """The executed copy of a called notebook."""
    cause: Cause | None = None
    """What ended the branch in this step, or kept the step from starting. It is not stored."""
    excused: bool = False
    """Whether it failed, and ``on_error`` let that pass. It is not stored."""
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
        if self._logged > MAX_LOG_LENGTH:
            whole, part = self.log, MAX_LOG_LENGTH // 4
            self._log, self._logged = [whole[:part], "\n[...]\n", whole[-part:]], 2 * part

    def diff(self, table: str, key: str | list[str] | None = None, source: str | None = None) -> Diff:
        """Return what the step did to a table, against the table that it was made from, or against ``source``.

        The result has ``added``, ``removed``, ``changed``, ``added_columns`` and ``removed_columns``.
        Rows are matched by ``key``, else by an index that holds data, else whole. A renamed column is the same column.

        Example::

            run = nf.Flow("f", nf.Filter("t", "this.x > 1")).run(input={"t": pd.DataFrame({"x": [1, 2]})})
            run["Filter"].diff("t").removed
        """
        from nbflow.tables.disk.comparing import diff, inspected

        if table not in self.output and table not in self.input:
            fix = suggest(table, self.output) if self.output else f"The step is {self.status}, with no data kept."
            raise FlowError(f"Step {self.name!r} has no table {table!r}. {fix}")
        if source is not None and source not in self.input:
            raise FlowError(f"Step {self.name!r} was given no table {source!r}. {suggest(source, self.input)}")
        write = self.result_called(table)
        origin = source or next(iter(write.relations if write else ()), table)
        before = inspected(self.input[origin], origin) if origin in self.input else None
        after = inspected(self.output[table], table) if table in self.output else None
        if write is not None and origin in write.relations:
            return write.diff(origin, key)
        if before is None:
            before = inspected(after, table).head(0)
        return diff(before, before.head(0) if after is None else after, key)

    def origin(self, table: str) -> str:
        """Return the name, in its input, of the main table that the step made ``table`` from."""
        return next(iter(self.origins(table)), table)

    def origins(self, table: str) -> list[str]:
        """Return the tables in its input whose rows went into ``table``, with the main one first."""
        return list(write.relations) if (write := self.result_called(table)) else []

    def result_called(self, table: str) -> TableWrite | None:
        """Return a table that the step itself made. One of rejected rows is only added to."""
        write = None if self.outline.branches else self.writes().write_of(table)
        return None if write is None or write.is_side else write

    def writes(self) -> StepWrites:
        """Return the tables that it wrote, with what they were made from."""
        from nbflow.records.writes import StepWrites

        return StepWrites(self.outline, self.input, self.output, self.result, self.snapshot)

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

    __slots__ = ("depth", "error", "index", "label", "late_edges", "outline", "own", "parent", "rejected", "status")

    def __init__(self, outline: Outline, parent: Records | None = None, index: int = 0, label: str = "") -> None:
        self.outline, self.parent, self.index, self.label = outline, parent, index, label
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.own: dict[str, StepRecord] = {}
        self.status = "running"
        self.error: Error | None = None
        self.rejected = False
        """Whether it failed, and its item went to the loop's error table. It is not stored."""
        self.late_edges: dict[str, dict[Link, str]] = {}
        """For each ``join="any"`` step, the edges that settled after it had started. They are not stored."""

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

    def scope_of(self, record: StepRecord) -> Records:
        """Return the iteration that holds this very record of a step, or these records if it is in no loop."""
        scopes = [self]
        for loop in self.outline.loops(record.name)[self.depth :]:
            scopes = [each for scope in scopes if loop in scope.own for each in list(scope.own[loop].iterations)]
        return next((scope for scope in scopes if scope.own.get(record.name) is record), self)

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


class Counts(NamedTuple):
    """The rows that a run sent, and those that it rejected."""

    success_rows: int = 0
    error_rows: int = 0


@dataclass(frozen=True)
class RunFacts:
    """What expressions and functions see as ``run``."""

    id: str
    flow: str
    started: datetime
    status: str
    env: str | None = None

    template_fields: ClassVar[tuple[str, ...]] = ("id", "flow", "started", "status", "env")


class RunRecord:
    """Everything that happened in one run. ``run[name]`` is a step's record."""

    def __init__(self, outline: Outline, parent: RunRecord | None = None) -> None:
        self.outline = outline
        self.parent = parent
        """The run that called this one, if any."""
        self.started = datetime.now().astimezone()
        self.id = f"{self.started:%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"
        self.status = "running"
        self.steps = Records(outline)
        self.parameters: dict[str, Any] = {}
        """Each parameter's value at the start."""
        self.supplied: frozenset[str] = frozenset()
        """The parameters that the caller set."""
        self.input: Pipeline = NOTHING
        self.output: Pipeline = NOTHING
        self.snapshot: Mapping[str, Any] = {}
        self.errors: list[Error] = []
        self.error: Error | None = None
        self.warnings: list[str] = []
        self.stopped_by: str | None = None
        self.result = Counts()
        self.dry_run = False
        self.until: str | None = None
        """The last step of a partial run."""
        self.env: str | None = parent.env if parent else None
        """The environment that it ran in, if one was chosen."""
        self.job: str | None = parent.job if parent else None
        """The job of ``nbflow.toml`` that started it, if any."""
        self.period: str | None = parent.period if parent else None
        """What that job ran it for: a due time in ISO form, or the path of a watched file."""
        self.died = False
        """Whether its process died, so that ``seconds`` is only a lower bound."""
        self.unclosed = False
        """Whether a connection could not be closed, here or in a run whose writes this one reused."""
        self.resumed_from: str | None = None
        self.paused_before: list[str] = []
        """The steps that a paused run is waiting to start."""
        self.duration: float | None = None
        self.home: Any = None
        """The `Home` of the workspace whose history has it."""
        self._column_digests: dict[Any, Any] = {}
        """Shared by the cache and the history while it runs, so that each column is read once."""

    @property
    def flow(self) -> str:
        return self.outline.name

    @property
    def ok(self) -> bool:
        return self.status in ("succeeded", "warning")

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "paused")

    @property
    def seconds(self) -> float:
        return time.time() - self.started.timestamp() if self.duration is None else self.duration

    @property
    def variables(self) -> dict[str, Any]:
        """The variables as they are now, or as the run left them."""
        return isolate(dict(self.snapshot))  # type: ignore[no-any-return]

    def __getitem__(self, name: str) -> StepRecord:
        return self.steps[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.steps)

    def __contains__(self, name: object) -> bool:
        return name in self.outline.steps

    def __repr__(self) -> str:
        detail = f": {self.error}" if self.error else f", stopped by {self.stopped_by!r}" if self.stopped_by else ""
        return f"<Run {self.id} of {self.flow!r} {self.status}{detail}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def with_called(self) -> list[RunRecord]:
        """Return this run and those that it called, at any depth."""
        runs = [self]
        for run in runs:
            runs += [step.child for step in run.steps.walk() if step.child]
        return runs

    def add_warning(self, message: str) -> None:
        """Add a warning to this run and to its callers."""
        message = mask(message)
        run: RunRecord | None = self
        while run is not None:
            if message not in run.warnings[-100:]:
                run.warnings.append(message)
            run = run.parent

    def facts(self, status: str) -> RunFacts:
        return RunFacts(self.id, self.flow, self.started, status, self.env)

    def end(self, status: str) -> None:
        self.duration = self.seconds
        self.paused_before = []
        self.status = self.steps.status = status

    def to_frame(self) -> pd.DataFrame:
        """A row per step, in the order of definition. ``rows`` counts those of the last table that the step wrote.

        Example::

            nf.Flow("f", nf.Log("hello")).run().to_frame()
        """
        columns = ["step", "kind", "status", "rows", "seconds", "attempts", "message", "error"]
        rows = [
            (r.name, r.outline.kind, r.status, rows_written(r), r.seconds, r.attempts, r.message, error)
            for r in self.steps.values()
            for error in [r.error.message if r.error else None]
        ]
        return pd.DataFrame(rows, columns=columns).astype({"rows": "Int64", "error": "str"})

    def render(self, template: str, at: str | StepRecord | None = None, **names: Any) -> Any:
        """The value of a template or expression against a step's output, by default the run's.

        Keywords add names that were in scope only while the step ran, such as ``this`` or ``item``.

        Example::

            run = nf.Flow("f", nf.Log("hello")).run(input={"ids": [1, 2]})
            run.render("{{ input.ids | length }}", at="Log")
        """
        record = self[at] if isinstance(at, str) else at
        if record is not None and record.snapshot is None:
            why = "its data was not kept" if record.dropped else f"it is {record.status}"
            raise FlowError(f"Step {record.name!r} has no output to render against: {why}.")
        source = self if record is None else record
        local = {"run": self.facts(self.status), "error": source.error or self.error, **names}
        return evaluate(template, Namespace(source.output, Variables(source.snapshot or {}), local))

    def trace(self, column: str, value: Any) -> pd.DataFrame:
        """Return what became of the rows with that value in ``column``, by ``step``, ``table`` and ``event``.

        They ``appeared``, were ``changed``, ``grouped``, ``routed`` or ``dropped``. Only the last is a loss.

        Example::

            run = nf.Flow("f", nf.Filter("t", "this.id > 1")).run(input={"t": pd.DataFrame({"id": [1, 2]})})
            run.trace("id", 1)
        """
        found = trace_rows(self, column, value)[0]
        if found.is_partial:
            warnings.warn(PARTIAL_TRACE + ' Run with keep="all" to keep whole tables.', stacklevel=2)
        return found.to_frame()


def evaluate(template: str, scope: Namespace, *, strict: bool = False) -> Any:
    """Return the value of a template or expression. With ``strict``, any comparison with a missing value is false."""
    is_template = not isinstance(template, str) or "{{" in template or "{%" in template
    value = compile_value(template) if is_template else compile_expression(template)
    try:
        if strict and isinstance(value, TemplateValue):
            return value.program.run(value.program.read(scope), strict=True)
        return value.render(scope)
    except NeedsWithheld as missing:
        raise ExpressionError(f"{missing}.") from None


def trace_rows(run: RunRecord, column: Hashable, value: Any) -> tuple[Trace, list[StepRecord]]:
    """Return a trace, and the steps that its events number. Blocks are left out: the steps inside tell the story."""
    from nbflow.records.tracing import Trace

    steps = sorted((each for each in run.steps.walk() if not each.outline.branches), key=lambda each: each.started or 0)
    return Trace(run.outline.start_name, run.input, [step.writes for step in steps], column, value), steps


def rows_written(record: StepRecord) -> int | None:
    """The number of rows in the last table that a step wrote, rejected rows aside."""
    if record.result is not None:
        writes: Mapping[str, Entry] = record.result.written
    else:
        writes = {} if record.outline.branches else record.output.since({record.input.trail})[1]
    return next((write.shape[0] for write in reversed(list(writes.values())) if write.shape), None)
