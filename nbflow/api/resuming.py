"""What a resumed run takes from the earlier one, and when resuming is refused."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from nbflow.api.host import WorkspaceHost
from nbflow.engine.execution import prepare
from nbflow.engine.pipeline import Pipeline
from nbflow.engine.resume import Reuse, plan_reuse
from nbflow.engine.run import RunRecord
from nbflow.errors import FlowError, NbflowError
from nbflow.model.plan import Plan
from nbflow.model.signature import spell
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

    same = all(name in carried and _same(value, carried[name]) for name, value in parameters.items())
    same = same and all(name in before and _same(value, before[name]) for name, value in inputs.items())
    return plan_reuse(plan, run.outline, earlier, from_step, same)


def _refuse_if_state_moved(plan: Plan, host: WorkspaceHost, earlier: RunRecord) -> None:
    for name, its_host in dict.fromkeys(_flows(plan, host, set())):
        saved = StateStore(its_host.home).last_saved(name)
        if saved and saved[0] != earlier.id and saved[1] > earlier.started.timestamp():
            raise FlowError(
                f"Run {saved[0]} has saved the state of {name!r} since run {earlier.id}, so resuming that one "
                "could send old rows over newer ones. Run the flow afresh."
            )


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


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, pd.DataFrame | pd.Series):
        return type(one) is type(other) and one.equals(other)
    return one is other or spell(one) == spell(other)
