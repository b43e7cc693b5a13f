"""Runs one step: its policies, its record, its error branch, and what ``on_error`` makes of a failure."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nbflow.core.errors import raise_error
from nbflow.core.pipeline import NeedsWithheld, Pipeline
from nbflow.core.secrets import mask
from nbflow.model.plan import Node
from nbflow.records.run import ENDED, STOPPED, StepRecord
from nbflow.runtime.cancellation import Abandoned
from nbflow.runtime.capture import running
from nbflow.runtime.context import Attempt
from nbflow.runtime.policy import Call, Policy
from nbflow.runtime.scheduler import run_list, skip_step
from nbflow.runtime.scope import FlowRun, Handler, Outcome, Scope


class StepRunner:
    """Runs steps under these policies, of which the first is the outermost."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self.policies = policies
        self._before, self._after = self._hooks("before_step"), self._hooks("after_step")
        self._wrappers = self._hooks("wrap")[::-1]

    def flow_started(self, flow: FlowRun) -> None:
        for policy in self.policies:
            policy.flow_started(flow)

    def flow_ended(self, flow: FlowRun) -> None:
        for policy in self.policies:
            policy.flow_ended(flow)

    def run_step(
        self, node: Node, pipeline: Pipeline, edges: tuple[str, ...], fault: BaseException | None, scope: Scope
    ) -> Outcome:
        """Run a step to its end, error branch included. ``fault`` is what an edge's condition raised."""
        refusal = record = outcome = None
        for before in self._before:
            refusal = before(node, scope) or refusal
        if takes_slot := scope.threaded and not node.is_block:
            scope.session.slots.acquire(scope.token)
        try:
            if refusal:
                skip_step(node, scope, edges, refusal, "policy")
                return Outcome(pipeline)
            handler = scope.handler
            may_be_cut = scope.token.cancelled or scope.decisions or handler.aborted_by or handler.parent
            if may_be_cut and (why := _why_cut(node, scope)):
                skip_step(node, scope, edges, why, "cut")
                return Outcome(pipeline, cut=True)
            flow = scope.flow
            record = scope.records.own[node.name] = StepRecord(
                flow.outlines[node.name], "running", pipeline, pipeline, flow.variables.snapshot, edges, time.time()
            )
            if node.enabled or fault is not None:
                scope.session.events.emit("step_started", flow.record, scope.records, record)
                outcome = self._attempt(node, record, fault, scope)
            else:
                record.status, record.skip, record.message = "skipped", "disabled", "It is disabled."
                outcome = Outcome(pipeline)
        finally:
            if takes_slot:
                scope.session.slots.release(scope.token)
            for after in self._after:
                after(node, scope, outcome and record, outcome)
        if not outcome.goes_on:
            return _conclude(node, scope, record, outcome)
        if record.status == "running":
            record.status = "succeeded"
        _end(node, scope, record, outcome.output)
        return outcome

    def _attempt(self, node: Node, record: StepRecord, fault: BaseException | None, scope: Scope) -> Outcome:
        if node.is_block and node.on_error in ("continue", "stop"):
            scope = replace(scope, handler=Handler(scope.handler))
        attempt = Attempt(node, record, scope, {})
        if fault is None:
            record.attempts = 1
            call: Call = invoke
            for wrap in self._wrappers:
                call = wrap(node, call)
            outcome = call(attempt)
        else:
            outcome = invoke(attempt, lambda _: raise_error(fault))
        if scope.token.cancelled and scope.token.abandoned:
            raise Abandoned
        return outcome

    def _hooks(self, name: str) -> list[Callable[..., Any]]:
        """Return the policies' own versions of a hook, so that a step pays for no empty one."""
        return [getattr(each, name) for each in self.policies if getattr(type(each), name) is not getattr(Policy, name)]


def invoke(attempt: Attempt, work: Callable[[Attempt], object] | None = None) -> Outcome:
    """Run an attempt's work, or ``work`` in its place, on this thread. Turn whatever it raises into an outcome."""
    token = attempt.scope.token
    try:
        try:
            running.set(None if attempt.node.is_block else attempt)
            (work or attempt.work)(attempt)
        finally:
            running.set(None)
    except Abandoned:
        raise
    except NeedsWithheld as need:
        attempt.withhold(f"Skipped, because {need}.")
    except KeyboardInterrupt as interrupt:
        attempt.session.interrupted(interrupt)
        return attempt.cut_short()
    except BaseException as exception:
        return attempt.cut_short() if token.cancelled else attempt.fail(exception)
    return attempt.cut_short() if token.cancelled else attempt.commit()


def _why_cut(node: Node, scope: Scope) -> str:
    if scope.token.cancelled:
        return "It was cancelled before it could start."
    if scope.decisions and (why := scope.decisions.why_cut(node)) is not None:
        return why
    aborter = scope.handler.aborter()
    return f"{aborter!r} failed and aborted it." if aborter else ""


def _conclude(node: Node, scope: Scope, record: StepRecord, outcome: Outcome) -> Outcome:
    """End a step after which the flow does not simply go on."""
    if outcome.cut and (scope.token.cancelled or not outcome.failures):
        aborter = scope.handler.aborter()
        record.status = "cancelled"
        record.message = f"{aborter!r} failed and aborted it." if aborter else "It was cancelled."
    elif outcome.failures:
        return _fail(node, scope, record, outcome)
    else:
        record.status = "succeeded"
        record.cause = (STOPPED, outcome.stopped_by) if outcome.stopped_by else (ENDED, outcome.ended_by or node.name)
    _end(node, scope, record, outcome.output)
    return outcome


def _fail(node: Node, scope: Scope, record: StepRecord, outcome: Outcome) -> Outcome:
    pipeline, failures, action = record.input, outcome.failures, node.on_error
    record.status = "failed"
    record.error = error = failures[0].error
    record.message = error.cause if error.step == node.name else f"{error.step!r} failed."
    _end(node, scope, record, pipeline)
    if node.on_failure:
        own = replace(scope, handler=Handler(), local={**scope.local, "error": error})
        branch = run_list(node.on_failure, pipeline, own)
        if branch.failures or branch.cut:
            failures += branch.failures
            action = "abort" if action == "abort" else "fail"
    if action in ("continue", "stop") and not scope.token.cancelled:
        for failure in failures:
            failure.error.handled = True
            scope.tally.passed.append((node.order, failure.error))
        record.excused = True
        stopped_by = outcome.stopped_by or (node.name if action == "stop" else None)
        return Outcome(pipeline, stopped_by=stopped_by, excused=True)
    if action == "abort" or scope.handler.is_try:
        scope.handler.aborted_by = scope.handler.aborted_by or error.step
    return Outcome(pipeline, failures, outcome.stopped_by)


def _end(node: Node, scope: Scope, record: StepRecord, output: Pipeline) -> None:
    flow = scope.flow
    record.output = output
    if node.branch is flow.plan.main:
        flow.record.output = output
    record.snapshot = flow.variables.snapshot
    record.seconds = time.time() - (record.started or 0.0)
    if record.message:
        record.message = mask(record.message)
    scope.session.events.emit("step_ended", flow.record, scope.records, record)
