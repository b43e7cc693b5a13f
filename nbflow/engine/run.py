"""The record of a run, and the questions that it answers."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pandas as pd

from nbflow.engine.failures import Error
from nbflow.engine.pipeline import NeedsWithheld, Pipeline, Write
from nbflow.engine.record import NOTHING, Records, StepRecord
from nbflow.engine.variables import Variables
from nbflow.errors import DataError, ExpressionError, FlowError
from nbflow.language.scope import Scope
from nbflow.language.templates import compile_expression, compile_value
from nbflow.language.values import isolate
from nbflow.model.outline import Outline

if TYPE_CHECKING:
    from nbflow.engine.session import Session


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

    template_fields: ClassVar[tuple[str, ...]] = ("id", "flow", "started", "status")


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
        self.unclosed = False
        """Whether a connection could not be closed, here or in a run whose writes this one reused."""
        self.resumed_from: str | None = None
        self.paused_before: list[str] = []
        """The steps that a paused run is waiting to start."""
        self.duration: float | None = None
        self.session: Session | None = None
        """What runs it, until it ends."""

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

    def facts(self, status: str) -> RunFacts:
        return RunFacts(self.id, self.flow, self.started, status)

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
        is_template = not isinstance(template, str) or "{{" in template or "{%" in template
        value = compile_value(template) if is_template else compile_expression(template)
        try:
            return value.render(Scope(source.output, Variables(source.snapshot or {}), local))
        except NeedsWithheld as missing:
            raise ExpressionError(f"{missing}.") from None

    def trace(self, column: str, value: Any) -> pd.DataFrame:
        """Where the rows with that value in ``column`` appeared, were changed and were dropped.

        Example::

            run = nf.Flow("f", nf.Filter("t", "this.id > 1")).run(input={"t": pd.DataFrame({"id": [1, 2]})})
            run.trace("id", 1)
        """
        from nbflow.tables.tracing import trace

        return trace(self._table_changes(), column, value)

    def _table_changes(self) -> Iterator[tuple[str, dict[str, tuple[pd.DataFrame | None, pd.DataFrame | None]]]]:
        """Blocks are left out: the steps inside them tell the story."""
        yield self.outline.start_name, {name: (None, _table(w)) for name, w in self.input.entries().items()}
        for record in sorted(self.steps.walk(), key=lambda each: each.started or 0):
            if record.outline.branches:
                continue
            own = record.output.since({record.input.trail})[1]
            yield record.name, {n: (_table(record.input.entry(record.origin(n))), _table(w)) for n, w in own.items()}


def rows_written(record: StepRecord) -> int | None:
    """The number of rows in the last table that a step wrote, rejected rows aside."""
    if record.effects is not None:
        writes: Mapping[str, Write] = record.effects.written
    else:
        writes = {} if record.outline.branches else record.output.since({record.input.trail})[1]
    return next((write.shape[0] for write in reversed(list(writes.values())) if write.shape), None)


def _table(write: Write | None) -> pd.DataFrame | None:
    from nbflow.tables.frames import as_table

    try:
        value = None if write is None or write.removed else write.get()
        return as_table(value, "") if isinstance(value, pd.DataFrame | list) else None
    except DataError:
        return None
