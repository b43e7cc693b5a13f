"""What a step saw while it ran, put together again from the records."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from nbflow.core.disk_table import AnyTable, Slicer, batches_of, some_rows
from nbflow.core.errors import FlowError, NbflowError, plural
from nbflow.core.table import is_frame
from nbflow.core.values import Row, cells
from nbflow.core.variables import Variables
from nbflow.expressions.namespace import Namespace
from nbflow.records.failures import Error
from nbflow.records.run import RunRecord, StepRecord, evaluate
from nbflow.records.writes import table_of
from nbflow.tables.frames import as_table
from nbflow.tables.inference import match_rows, unique_columns

_ROW_IN_MESSAGE = re.compile(r"\brow (\d[\d,]*) \(")
_CLOCK_TOLERANCE = 2e-6


class Surroundings:
    """A step's input, its variables as they were when it started, its table, and the names that its blocks added."""

    def __init__(self, run: RunRecord, record: StepRecord) -> None:
        if record.snapshot is None:
            why = "its data was not kept" if record.dropped else f"it is {record.status}"
            raise FlowError(f"Step {record.name!r} has no input to render against: {why}.")
        self._run, self._record, self._scope = run, record, run.steps.scope_of(record)
        self.items = dict(reversed(list(self._items())))
        """The item of each loop around it, by its name."""
        self.error = self._error()
        self.strict = record.outline.kind == "Check"
        """Whether a comparison with a missing value is false here, even with ``!=``."""

    @functools.cached_property
    def variables(self) -> Mapping[str, Any]:
        run, record = self._run, self._record
        if not (record.outline.branches or (record.result and record.result.assigned)):
            return record.snapshot or {}
        start = record.started or 0.0
        ends = {
            each: (each.started or 0.0) + each.seconds
            for each in run.steps.walk()
            if each.snapshot is not None and each.status != "running" and (each.started or 0.0) < start
        }
        if earlier := [each for each, end in ends.items() if end <= start + _CLOCK_TOLERANCE]:
            return max(earlier, key=ends.__getitem__).snapshot or {}
        # The history does not hold the first value of a variable that is no parameter.
        assigned = {name for each in run.steps.walk() if each.result for _, name, _ in each.result.assigned}
        first = run.outline.plan.definition.variables if run.outline.plan else {}
        return {n: v for n, v in (record.snapshot or {}).items() if n not in assigned} | dict(first) | run.parameters

    @functools.cached_property
    def table_name(self) -> str:
        """The property whose rows the step works on, or the template that gives them, or nothing."""
        step = self._record.outline
        setting = step.settings.get("table", "")
        return setting if "{{" in setting else next(iter(step.sources), "")

    @functools.cached_property
    def table(self) -> AnyTable | None:
        if self.table_name in self._record.input:
            return table_of(self._record.input.entry(self.table_name))
        with suppress(NbflowError):
            return as_table(self.render(self.table_name), "") if "{{" in self.table_name else None
        return None

    @functools.cached_property
    def failing_row(self) -> int | None:
        """The number, from 1, of the row that failed the step, or of the first that it rejected."""
        record, table = self._record, self.table
        if table is None:
            return None
        if record.error is not None and (found := _ROW_IN_MESSAGE.search(record.error.message)):
            number = int(found[1].replace(",", ""))
            return number if 1 <= number <= len(table) else None
        for _, part in record.result.rejected if record.result else ():
            if (rejected := table_of(part, 1)) is not None and len(rejected):
                theirs = unique_columns(rejected.head(1).iloc[:, :-2])
                if shared := [name for name in unique_columns(table.head(0)) if name in theirs]:
                    for start, rows in batches_of(table):
                        same = match_rows([rows[name] for name in shared], [theirs[name] for name in shared]) >= 0
                        if same.any():
                            return start + int(same.argmax()) + 1
                    return None
        return None

    def render(self, template: str, row: int | None = None, names: Mapping[str, Any] | None = None) -> Any:
        """Return a template's value. ``this`` is the ``row`` of the step's table, counted from 1."""
        local = {"run": self._run.facts(self._run.status), "error": self.error, **self.items}
        if row is not None:
            length = 0 if self.table is None else len(self.table)
            if self.table is None or not isinstance(row, int) or not 1 <= row <= length:
                has = "works on no table" if self.table is None else f"has {plural(length, 'row')}, counted from 1"
                raise FlowError(f"There is no row {row!r}: step {self._record.name!r} {has}.")
            local["this"] = row_at(Slicer(self.table)[row - 1 : row], 0)
        scope = Namespace(self._record.input, Variables(self.variables), {**local, **(names or {})})
        return evaluate(template, scope, strict=self.strict)

    def _items(self) -> Iterator[tuple[str, Any]]:
        scope = self._scope
        for name in reversed(self._run.outline.loops(self._record.name)[: scope.depth]):
            assert scope.parent is not None
            loop, index, scope = scope.parent[name], scope.index, scope.parent
            if (items := loop.result.decisions.get("items") if loop.result else None) is not None:
                item = row_at(some_rows(items, [index]), 0) if is_frame(items) else items[index]
                yield loop.outline.settings.get("as_", "item"), item

    def _error(self) -> Error | None:
        """Return the error that the nearest Catch or error branch around the step is for."""
        outline = self._run.outline
        owner, branch = outline.places[self._record.name]
        while owner is not None:
            if branch is owner.on_failure:
                return self._scope[owner.name].error
            if owner.kind == "TryCatch" and branch is owner.branches[1]:
                tried = (self._scope[step.name] for step in owner.branches[0].steps)
                failed = [each for each in tried if each.error and each.outline.on_error not in ("continue", "stop")]
                return min(failed, key=lambda each: (each.started or 0) + each.seconds).error if failed else None
            owner, branch = outline.places[owner.name]
        return self._record.error or self._run.error


def row_at(table: pd.DataFrame, position: int) -> Row:
    """Return a row as templates see it."""
    return Row({name: cells(column)[0] for name, column in table.iloc[position : position + 1].items()})
