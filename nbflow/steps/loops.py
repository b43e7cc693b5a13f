"""Blocks that repeat their list: ForEach and While."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import pandas as pd

from nbflow.core.disk_table import AnyTable, DiskTable, batches_of, some_rows, stack_tables
from nbflow.core.errors import DataError, FlowError, StepError, plural, suggest
from nbflow.core.pipeline import Appended, Entry, Pipeline, UnknownName
from nbflow.core.table import is_frame, to_pandas
from nbflow.core.text import brief, shorten
from nbflow.core.values import Row, rows
from nbflow.expressions.templates import compile_value
from nbflow.model import settings
from nbflow.model.checks import check_variable
from nbflow.model.options import Expression
from nbflow.model.outline import describe
from nbflow.model.plan import Node
from nbflow.model.step import Common, Inner, Step, StepList, Steps
from nbflow.records.run import Records
from nbflow.runtime.blocks import BlockContext
from nbflow.runtime.context import Attempt, StepContext, attempt_of
from nbflow.runtime.scope import Outcome, combine
from nbflow.tables.frames import as_table

MAX_ITERATIONS = 10_000_000
_LABEL_COLUMNS = 8


class _Items(settings.Table):
    info_text = "a list, a template, or the name of a property or variable"

    def validate(self, obj: Any, value: Any) -> Any:
        # A generator would be used up by the first run.
        return super().validate(obj, list(value) if hasattr(value, "__next__") else value)

    def accepts(self, value: Any) -> bool:
        return callable(value) or (isinstance(value, Iterable) and not isinstance(value, bytes | Mapping))

    def compile(self, value: Any, node: Node) -> Any:
        return settings.Source.of(value) if isinstance(value, str) else settings.Source(None, compile_value(value))


class _Collector:
    """What the iterations wrote to the properties in ``collect``. It is read only when the loop ends."""

    def __init__(self, names: Sequence[str]) -> None:
        self._found: dict[str, dict[int, Pipeline]] = {name: {} for name in names}
        self._rejected: dict[str, dict[int, list[Entry]]] = {}

    def take(self, index: int, before: Pipeline, after: Pipeline) -> None:
        for name, found in self._found.items():
            old, new = before.entry(name), after.entry(name)
            if new is None or new is old:
                continue
            if isinstance(new, Appended) and new.base is (old.base if isinstance(old, Appended) else old):
                known = set(old.parts) if isinstance(old, Appended) else set()
                self._rejected.setdefault(name, {})[index] = [part for part in new.parts if part not in known]
            else:
                found[index] = Pipeline().with_writes({name: new})

    def give(self, ctx: Attempt, appended_already: bool) -> None:
        for name, found in self._found.items():
            values = [found[index][name] for index in sorted(found)]
            tables = [value for value in values if is_frame(value)]
            if values or name not in self._rejected:
                ctx.put(name, values if len(tables) < len(values) else stack_tables(tables, ctx.warn))
            rejected = self._rejected.get(name, {})
            parts = [part.get() for index in sorted(rejected) for part in rejected[index]]
            if parts and not appended_already:
                # The steps inside have counted these rows, so they are only carried out.
                ctx.outcome.output = ctx.outcome.output.append(name, Entry(ctx.name, stack_tables(parts)))


class ForEach(Step):
    """Run ``steps`` once for each element of a list, or each row of a table, which they see as ``item``.

    Each iteration starts from the loop's input. Only what they write to the properties in ``collect`` comes out, in
    item order: tables concatenated, other values as a list. With ``errors_into``, an item whose iteration fails is
    added to that table and the others go on.

    Example::

        nf.ForEach(["north", "south"], nf.Read("{{ item }}.csv", into="sales"), collect=["sales"], parallel=2)
    """

    family = "loop"
    repeats = True
    items = _Items(required=True, help="A list, a template, or the name of a property or variable.")
    steps = Steps(help="What runs for each item.")
    as_ = settings.Name("item", required=True, help="The name by which the steps see the item.")
    parallel = settings.Count(1, required=True, help="How many iterations may run at once.")
    collect = settings.Properties((), required=True, help="The properties that come out of the loop.")
    errors_into = settings.Property(help="The table for items whose iteration fails.")

    def __init__(
        self,
        items: Any,
        steps: StepList,
        *,
        as_: str = "item",
        parallel: int = 1,
        collect: str | Sequence[str] = (),
        errors_into: str | None = None,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(
            items=items, steps=steps, as_=as_, parallel=parallel, collect=collect, errors_into=errors_into, **common
        )

    def summary(self) -> str:
        return f"{self.as_} in {describe(self.items)}"

    def inner(self) -> Sequence[Inner]:
        return [Inner("each", self.steps, (self.as_,))]

    def check(self, node: Node) -> None:
        check_variable(self.as_)
        _check_collect(node)

    def collects(self, node: Node) -> Iterable[str]:
        return node.declaration.writes

    def iterates_in_order(self) -> bool:
        return bool(self.parallel == 1)

    def run(self, ctx: StepContext) -> None:
        block, attempt = BlockContext(ctx), attempt_of(ctx)
        items = block.decide("items", lambda: self._items(attempt))
        iterations = _Iterations(self, ctx, block, items)
        block.together([iterations.work] * min(self.parallel, len(items)))
        outcome = combine([iterations.halting[index] for index in sorted(iterations.halting)], [ctx.input], ended=False)
        ran, rejected = block.iterations, dict(sorted(iterations.rejected.items()))
        if ran < len(items) and outcome.stopped_by:
            block.leave_undone(outcome.stopped_by)
        block.adopt(replace(outcome, cut=outcome.cut or (ran < len(items) and not iterations.halting)))
        if outcome.failures:
            return
        iterations.collector.give(attempt, appended_already=False)
        if self.errors_into:
            ctx.reject(self.errors_into, self._as_rows(items, list(rejected)), rejected.values())
        if stale := sum(map(block.is_reused, rejected)):
            ctx.warn(
                f"Resuming does not try again the {plural(stale, 'item')} in {self.errors_into!r}, since errors_into "
                f"handled the failure. Run the flow on those alone, or repeat all with from_step={ctx.name!r}."
            )
        ctx.say(f"Ran {ran:,} of {plural(len(items), 'item')}{f', {len(rejected):,} rejected' if rejected else ''}.")

    def _items(self, ctx: Attempt) -> AnyTable | list[Any]:
        source = ctx.compiled["items"]
        if source.value is None and source.name not in ctx.input:
            scope = {**ctx.variables, **ctx.scope.local}
            if source.name not in scope:
                near = suggest(source.name, [*ctx.input, *scope])
                raise UnknownName(f"there is no property or variable {source.name!r} to loop over. {near}")
            value = scope[source.name]
        else:
            value = ctx.read(source)
        if is_frame(value):
            return value if isinstance(value, DiskTable) else to_pandas(value)
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            fix = " Use {{ x | items }} for a dict's pairs." if isinstance(value, Mapping) else ""
            raise DataError(f"items must be a list or a table, not {brief(value)}.{fix}")
        found = [item for _, item in zip(range(MAX_ITERATIONS + 1), value, strict=False)]
        if len(found) > MAX_ITERATIONS:
            raise DataError(f"a loop can have {MAX_ITERATIONS:,} items at most. Work on whole tables instead.")
        return found

    def _as_rows(self, items: AnyTable | list[Any], positions: list[int]) -> pd.DataFrame:
        if not isinstance(items, list):
            return some_rows(items, positions)
        if items and all(isinstance(item, Mapping) for item in items):
            return as_table([items[position] for position in positions or [0]], "items").iloc[: len(positions)]
        return pd.DataFrame({self.as_: pd.Series([items[position] for position in positions])})


class _Iterations:
    """The iterations of one ForEach, which any number of threads take in item order."""

    def __init__(self, step: ForEach, ctx: StepContext, block: BlockContext, items: AnyTable | list[Any]) -> None:
        self.collector = _Collector(step.collect)
        self.halting: dict[int, Outcome] = {}
        """The outcomes that keep further iterations from starting."""
        self.rejected: dict[int, str] = {}
        self._step, self._ctx, self._block, self._total = step, ctx, block, len(items)
        self._pending = iter(
            items if isinstance(items, list) else (row for _, batch in batches_of(items) for row in rows(batch))
        )
        self._lock = threading.Lock()

    def work(self) -> None:
        block = self._block
        while True:
            with self._lock:
                index = block.iterations
                failed = next((o.failures[0].error.step for o in list(self.halting.values()) if o.failures), None)
                if index == self._total or ((self.halting or block.halted) and not self._catches_up(index, failed)):
                    return
                item = next(self._pending)
                iteration = block.next_iteration(_label(item))
            self._run(iteration, item, failed)

    def _catches_up(self, index: int, failed: str | None) -> bool:
        """Whether a halted loop still goes through an iteration, so that the next resume knows what is finished."""
        block = self._block
        if self._ctx.cancelled:
            return False
        return (
            block.reuses_from(index) if failed or block.halted else self._step.parallel > 1 and block.is_reused(index)
        )

    def _run(self, iteration: Records, item: Any, failed: str | None) -> None:
        ctx, block, may_reject = self._ctx, self._block, bool(self._step.errors_into)
        outcome = block.run_iteration(
            iteration, ctx.input, {self._step.as_: item}, total=self._total, may_reject=may_reject, halted_by=failed
        )
        if not outcome.failures:
            self.collector.take(iteration.index, ctx.input, outcome.output)
        elif may_reject and not ctx.cancelled:
            error = outcome.failures[0].error
            self.rejected[iteration.index] = error.message or error.type
            for failure in outcome.failures:
                failure.error.handled = True
            outcome = Outcome(ctx.input, stopped_by=outcome.stopped_by)
        if outcome.failures or outcome.stopped_by or outcome.cut:
            self.halting[iteration.index] = outcome


class While(Step):
    """Run ``steps`` again and again while the condition holds. Each iteration gets the last one's output.

    The properties in ``collect`` come out with what every iteration wrote to them. Passing ``max_iterations`` is
    an error.

    Example::

        nf.While("page < 3", nf.SetVariables({"page": "{{ page + 1 }}"}))
    """

    family = "loop"
    repeats = True
    lists_follow = True
    condition = settings.Condition(required=True, help="Read before each iteration.")
    steps = Steps(help="What repeats.")
    max_iterations = settings.Count(10_000, required=True, help="The most iterations that may run.")
    collect = settings.Properties((), required=True, help="The properties to gather from every iteration.")

    def __init__(
        self,
        condition: Expression | bool,
        steps: StepList,
        *,
        max_iterations: int = 10_000,
        collect: str | Sequence[str] = (),
        **common: Unpack[Common],
    ) -> None:
        super().__init__(condition=condition, steps=steps, max_iterations=max_iterations, collect=collect, **common)

    def summary(self) -> str:
        return describe(self.condition)

    def inner(self) -> Sequence[Inner]:
        return [Inner("repeat", self.steps)]

    def check(self, node: Node) -> None:
        _check_collect(node)

    def collects(self, node: Node) -> Iterable[str]:
        return node.declaration.writes

    def run(self, ctx: StepContext) -> None:
        block, attempt = BlockContext(ctx), attempt_of(ctx)
        collector, last = _Collector(self.collect), Outcome(ctx.input)
        count = 0
        while last.goes_on and self._repeats(attempt, block, count, last.output):
            if block.halted:
                last = replace(last, cut=True)
                break
            if count == self.max_iterations:
                raise StepError(
                    f"its condition still holds after {plural(count, 'iteration')}. "
                    "Check that the steps change what it reads, or raise max_iterations."
                )
            before = last.output
            last = replace(block.run_iteration(block.next_iteration(), before, {}), ended_by=None)
            if not last.failures:
                collector.take(count, before, last.output)
            count += 1
        if last.stopped_by:
            block.leave_undone(last.stopped_by)
        block.adopt(last)
        collector.give(attempt, appended_already=True)
        ctx.say(f"Ran {plural(count, 'iteration')}.")

    def _repeats(self, ctx: Attempt, block: BlockContext, count: int, pipeline: Pipeline) -> bool:
        def test() -> bool:
            scope = ctx.namespace()
            scope.input = pipeline
            return bool(ctx.compiled["condition"].test(scope))

        return block.decide(str(count), test, valid=count == 0 or block.is_reused(count - 1))


def _check_collect(node: Node) -> None:
    """Refuse to collect a name that no step inside can write."""
    inside = list(node.branches[0].walk())
    if all(each.step.is_built_in() and not each.takes_ctx() for each in inside):
        written = {name: None for each in inside for name in each.declaration.writes}
        for name in node.compiled["collect"]:
            if name not in written:
                raise FlowError(f"collect names {name!r}, which no step in the loop writes. {suggest(name, written)}")


def _label(item: Any) -> str:
    if isinstance(item, Row | dict):
        shown = [f"{key}={brief(item[key])}" for _, key in zip(range(_LABEL_COLUMNS), item, strict=False)]
        return ", ".join(shown + ["..."] * (len(item) > len(shown)))
    return shorten(item, 60) if isinstance(item, str) else brief(item)
