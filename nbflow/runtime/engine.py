"""Drives one whole run: its thread, its interrupts, and its end."""

from __future__ import annotations

import _thread
import contextvars
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from nbflow.core.errors import FlowError, StepError, require
from nbflow.core.pipeline import in_dry_run
from nbflow.records.events import Listener
from nbflow.runtime.cancellation import may_interrupt
from nbflow.runtime.capture import capturing, running
from nbflow.runtime.flows import close_record, run_flow
from nbflow.runtime.handle import RunHandle, Stepper, active_runs
from nbflow.runtime.options import RunOptions
from nbflow.runtime.policy import Policy
from nbflow.runtime.runner import StepRunner
from nbflow.runtime.scope import FlowRun, Session
from nbflow.runtime.threads import POLL_SECONDS, outlast_script


class Engine:
    """Runs a prepared flow to its end, on the calling thread or on one of its own."""

    def __init__(
        self, flow: FlowRun, options: RunOptions, policies: Sequence[Policy], listeners: Iterable[Listener]
    ) -> None:
        self._flow, self._policies = flow, policies
        self._session = session = Session(flow.record, options, StepRunner(policies), listeners)
        self._done = threading.Event()
        if options.cluster is not None:
            session.cluster = session.resources.hold(_connect, lambda: _connect(options.cluster))
        flow.record.dry_run = options.dry_run

    def run(self) -> None:
        """Run on this thread. An interrupt cancels the run, and is raised again after cleanup."""
        # This run may itself be inside a step of another, which must not take its output or its interrupts.
        outer = running.set(None)
        try:
            with self._taking_interrupts():
                self._begin()
                self._run(threaded=False)
        finally:
            running.reset(outer)
        if interrupt := self._session.interrupt:
            raise interrupt.with_traceback(None)

    def start(self) -> None:
        """Run on another thread. An interrupt before that is going is handled as in ``run``."""
        context = contextvars.copy_context()
        context.run(running.set, None)
        with self._taking_interrupts():
            self._begin()
            # Not a daemon: a script that ends must not cut off a run that it started.
            thread = threading.Thread(target=context.run, args=(self._run, True), name="nbflow run")
            thread.start()
            outlast_script(thread)
        if self._session.interrupt:
            self._wait(None)

    def _begin(self) -> None:
        session = self._session
        stepper = next((policy for policy in self._policies if isinstance(policy, Stepper)), None)
        active_runs[session.record] = RunHandle(session, self._wait, stepper)
        session.events.emit("run_started", session.record)

    def _wait(self, timeout: float | None) -> bool:
        session = self._session
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._taking_interrupts():
            # A cancelled run is about to leave its pause.
            while not (self._done if session.token.cancelled else session.at_rest).wait(POLL_SECONDS):
                if deadline is not None and time.monotonic() >= deadline:
                    return False
        if interrupt := session.interrupt:
            session.interrupt = None
            raise interrupt.with_traceback(None)
        return True

    def _run(self, threaded: bool) -> None:
        session, flow, record = self._session, self._flow, self._flow.record
        before = in_dry_run.set(session.options.dry_run)
        try:
            with capturing():
                run_flow(session, flow, session.token, threaded)
        except KeyboardInterrupt as interrupt:
            session.interrupted(interrupt)
            record.steps.abandon()
            flow.cancelled = True
        except BaseException as fault:
            # A fault of the engine's own. It must end the run like any other, and save nothing.
            session.root_token.abandon()
            record.steps.abandon()
            flow.fail(fault, record.outline.start_name)
        in_dry_run.reset(before)
        try:
            for connection, error in session.connections.release():
                record.add_warning(f"{connection!r} could not be closed: {error}")
                record.unclosed = True
            for policy in self._policies:
                policy.run_ending(session, flow)
        except Exception as fault:
            flow.fail(fault, record.outline.start_name)
        finally:
            session.resources.release()
            close_record(session, flow)
            del active_runs[record]
            self._done.set()
            session.at_rest.set()

    @contextmanager
    def _taking_interrupts(self) -> Iterator[None]:
        """Let an interrupt break into a step's own code only, never into the engine's bookkeeping."""
        previous = signal.getsignal(signal.SIGINT)
        usual = previous is signal.default_int_handler or isinstance(getattr(previous, "__self__", None), Engine)
        if not usual or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, self._on_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        session = self._session
        insistent = session.root_token.abandoned
        interrupt = KeyboardInterrupt()
        # This thread may hold any lock, so the callbacks run on another, started in the one way that takes none.
        _thread.start_new_thread(session.escalate(interrupt).cancel, ())
        attempt = running.get()
        if insistent or (attempt is not None and attempt.cancelled and may_interrupt(frame)):
            session.signalled = interrupt
            raise interrupt


def _connect(cluster: object) -> Any:
    try:
        require("distributed", "dask", "cluster=")
    except StepError as error:
        raise FlowError(str(error)) from None
    from nbflow.runtime.cluster import Cluster

    return Cluster(cluster)
