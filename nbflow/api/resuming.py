"""What a resumed run takes from the earlier one, and when resuming is refused."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from nbflow.api.host import WorkspaceHost
from nbflow.engine.execution import prepare
from nbflow.engine.pipeline import Pipeline
from nbflow.engine.record import Records
from nbflow.engine.replanning import has_written, is_in_main, plan_reuse
from nbflow.engine.resume import Reuse
from nbflow.engine.run import RunRecord
from nbflow.errors import FlowError, NbflowError
from nbflow.model.plan import Plan
from nbflow.model.signature import spell
from nbflow.workspace.history import History, UnknownRun
from nbflow.workspace.state import StateStore


def prepare_resume(
    run: RunRecord,
    plan: Plan,
    host: WorkspaceHost,
    earlier: RunRecord,
    parameters: Mapping[str, Any],
    inputs: Mapping[str, Any],
    from_step: str | None,
) -> Reuse:
    """Fill in ``run`` with the earlier run's parameters and input, under those given now, and plan what it reuses."""
    if earlier.flow != plan.name:
        raise FlowError(f"Run {earlier.id} is a run of {earlier.flow!r}, so {plan.name!r} cannot resume it.")
    if not earlier.ended:
        raise FlowError(f"Run {earlier.id} is still {earlier.status}. Wait for it, or cancel it, before you resume it.")
    _refuse_if_state_moved(plan, host, earlier)
    if from_step is None:
        _refuse_if_cut_while_catching_up(host, earlier)

    if lost := sorted(earlier.supplied.intersection(plan.parameters) - {*earlier.parameters, *parameters}):
        raise FlowError(f"The history does not hold the parameter {lost[0]!r} of run {earlier.id}. Pass it again.")
    before = _kept(earlier.input)
    if lost := [name for name in earlier.input if name not in before and name not in inputs]:
        raise FlowError(f"The history does not hold the input {lost[0]!r} of run {earlier.id}. Pass it again.")
    carried = {name: value for name, value in earlier.parameters.items() if name in plan.parameters}
    supplied = {name: value for name, value in carried.items() if name in earlier.supplied}
    prepare(run, plan, host, {**supplied, **parameters}, {**before, **inputs})
    run.parameters |= {name: value for name, value in carried.items() if name not in parameters}
    run.resumed_from = earlier.id

    same = all(name in carried and same_value(value, carried[name]) for name, value in parameters.items())
    same = same and all(name in before and same_value(value, before[name]) for name, value in inputs.items())
    return plan_reuse(plan, run, earlier, from_step, same)


def _refuse_if_state_moved(plan: Plan, host: WorkspaceHost, earlier: RunRecord) -> None:
    for name, its_host in dict.fromkeys(_flows(plan, host, set())):
        saved = StateStore(its_host.home).last_saved(name)
        if saved and saved[0] != earlier.id and saved[1] > earlier.started.timestamp():
            raise FlowError(
                f"Run {saved[0]} has saved the state of {name!r} since run {earlier.id}, so resuming that one "
                "could send old rows over newer ones. Run the flow afresh."
            )


def _refuse_if_cut_while_catching_up(host: WorkspaceHost, earlier: RunRecord) -> None:
    """A resumed run that was cancelled early has no record of the writes that it had yet to reuse."""
    if earlier.status != "cancelled" or earlier.resumed_from is None:
        return
    try:
        first = History(host.home).load(earlier.resumed_from, RunRecord)
    except UnknownRun:
        return
    if forgotten := set(_writes(first.steps)) - set(_writes(earlier.steps)):
        name = min(forgotten, key=str)[-1]
        raise FlowError(
            f"Run {earlier.id} was cancelled before it had reused {name!r}, a write that succeeded in run {first.id}, "
            f"so resuming it would repeat that write. Resume run {first.id} instead, or pass from_step={name!r}."
        )


def _writes(records: Records, place: tuple[object, ...] = ()) -> Iterator[tuple[object, ...]]:
    """The writes that succeeded in the main branch, each after the loops, iterations and calls that led to it."""
    for name, step in records.own.items():
        if not is_in_main(records.outline, name):
            continue
        if step.child is not None:
            yield from _writes(step.child.steps, (*place, name))
        elif has_written(step):
            yield (*place, name)
        for iteration in step.iterations:
            yield from _writes(iteration, (*place, name, iteration.index))


def _flows(plan: Plan, host: WorkspaceHost, seen: set[Plan]) -> Iterator[tuple[str, WorkspaceHost]]:
    seen.add(plan)
    yield plan.name, host
    for node in plan.nodes:
        if node.called and node.called not in seen:
            yield from _flows(node.called, host.for_called(node.called), seen)


def _kept(pipeline: Pipeline) -> dict[str, Any]:
    """The properties that can be had whole."""
    found = {}
    for name, write in pipeline.entries().items():
        try:
            if write.whole:
                found[name] = write.get()
        except NbflowError:
            continue
    return found


def same_value(one: Any, other: Any) -> bool:
    if isinstance(one, pd.DataFrame | pd.Series):
        return type(one) is type(other) and pd.DataFrame(one).equals(pd.DataFrame(other))
    return one is other or spell(one) == spell(other)
