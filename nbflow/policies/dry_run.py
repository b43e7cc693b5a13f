"""A dry run: each write says what it would have sent, and is skipped."""

from __future__ import annotations

from nbflow.model.plan import Node
from nbflow.runtime.context import Attempt, StepContext
from nbflow.runtime.policy import Call, Policy
from nbflow.runtime.scope import FlowRun, Outcome, Session


class DryRun(Policy):
    def __init__(self, warn: bool) -> None:
        self._warn = warn

    def wrap(self, node: Node, call: Call) -> Call:
        if node.is_block or not node.is_write:
            return call

        def preview(attempt: Attempt) -> Outcome:
            attempt.work = _preview
            return call(attempt)

        return preview

    def run_ending(self, session: Session, flow: FlowRun) -> None:
        """Name the users' code that really ran, since it may write without saying so."""
        records = (step for run in flow.record.with_called() for step in run.steps.walk())
        steps = (step for step in records if not (step.reused or step.cached))
        ran = (step for step in steps if step.attempts and step.status != "skipped" and step.outline.runs_code)
        if self._warn and (names := {repr(step.name): None for step in ran}):
            flow.record.add_warning(
                f"This dry run really ran {', '.join(names)}. Give a step writes=True to have it skipped."
            )


def _preview(attempt: Attempt) -> None:
    what = attempt.node.step.preview(StepContext(attempt))
    attempt.withhold(f"Dry run: {what.rstrip('.')}.")
