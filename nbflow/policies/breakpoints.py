"""Pausing before a step, and going on by one step or to the next pause."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable

from nbflow.model.plan import Node
from nbflow.records.run import StepRecord
from nbflow.runtime.cancellation import Token
from nbflow.runtime.handle import Stepper
from nbflow.runtime.scope import Outcome, Scope, Session
from nbflow.runtime.threads import POLL_SECONDS, script_has_ended

_SETTLING_SECONDS = 0.02


class Breakpoints(Stepper):
    """A gate that every step passes before it starts. While it holds, steps wait there and running ones finish."""

    def __init__(self, breakpoints: Iterable[str]) -> None:
        self.breakpoints = set(breakpoints)
        self._changed = threading.Condition()
        self._holding = False
        self._waiting: dict[object, Node] = {}
        self._working: list[Token] = []
        self._last_move = 0.0

    def before_step(self, node: Node, scope: Scope) -> None:
        session, ticket = scope.session, object()
        with self._changed:
            self._last_move = time.monotonic()
            if node.name in self.breakpoints and scope.flow.record is session.record:
                self._holding = True
            if self._holding and not session.token.cancelled:
                self._waiting[ticket] = node
                while ticket in self._waiting and not session.token.cancelled:
                    self._changed.wait(POLL_SECONDS if session.record.status == "paused" else _SETTLING_SECONDS)
                    self._pause_if_still(session, ticket)
                if self._waiting.pop(ticket, None):
                    self._unpause(session)
            if not node.is_block:
                self._working.append(scope.token)
            self._last_move = time.monotonic()

    def after_step(self, node: Node, scope: Scope, record: StepRecord | None, outcome: Outcome | None) -> None:
        with self._changed:
            self._last_move = time.monotonic()
            if not node.is_block:
                self._working.remove(scope.token)

    def step(self, session: Session) -> None:
        with self._changed:
            if self._waiting:
                del self._waiting[min(self._waiting, key=lambda ticket: self._waiting[ticket].order)]
                self._unpause(session)

    def proceed(self, session: Session) -> None:
        with self._changed:
            self._holding = False
            self._waiting.clear()
            self._unpause(session)

    def _pause_if_still(self, session: Session, ticket: object) -> None:
        """Pause the run once no step works and the other threads have had a moment to reach the gate."""
        if script_has_ended():  # Nobody is left to go on.
            session.token.mark()
        settled = time.monotonic() - self._last_move >= _SETTLING_SECONDS
        still = settled and all(token.abandoned for token in self._working)
        names = [node.name for node in sorted(self._waiting.values(), key=lambda node: node.order)]
        if still and ticket in self._waiting and names != session.record.paused_before:
            session.pause(names)

    def _unpause(self, session: Session) -> None:
        self._last_move = time.monotonic()
        session.unpause()
        self._changed.notify_all()
