"""Threads for steps that overlap, and the limit on how many of them work at once.

They are daemon threads, unlike those of ``concurrent.futures``, so an abandoned step cannot keep the process alive.
"""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  (its exit hook must be older than ours)
import contextvars
import functools
import queue
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Self, TypeVar

from nbflow.runtime.cancellation import Abandoned, Token

T = TypeVar("T")

POLL_SECONDS = 0.05

_script_ended = threading.Event()
_outlasting: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def outlast_script(thread: threading.Thread) -> None:
    """Have an ending script wait for a thread before Python closes its thread pools, which pandas and Arrow need."""
    _outlasting.add(thread)
    _add_exit_hook()


@functools.cache
def _add_exit_hook() -> None:
    def wait() -> None:
        _script_ended.set()
        while going := [thread for thread in threading.enumerate() if thread in _outlasting]:
            going[0].join()

    # Python has no public hook this early. Without it the threads still go on, but with no pools.
    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(wait)  # type: ignore[attr-defined]


def script_has_ended() -> bool:
    return _script_ended.is_set() or not threading.main_thread().is_alive()


class ThreadPool(Generic[T]):
    """Up to ``width`` threads, started as needed, that run jobs and hand back their results as they come."""

    def __init__(self, width: int, token: Token, interrupted: Callable[[KeyboardInterrupt], None]) -> None:
        self.pending = 0
        self._width, self._token, self._interrupted = width, token, interrupted
        self._threads: list[threading.Thread] = []
        self._jobs: queue.SimpleQueue[Callable[[], T] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[list[T] | BaseException] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, job: Callable[[], T]) -> None:
        if len(self._threads) < min(self.pending + 1, self._width):
            thread = threading.Thread(target=contextvars.copy_context().run, args=(self._work,), name="nbflow step")
            thread.daemon = True
            thread.start()
            self._threads.append(thread)
        self.pending += 1
        self._jobs.put(job)

    def take(self) -> T:
        """The next result. Raises Abandoned if the jobs outlive a cancel."""
        while not (found := self.poll(POLL_SECONDS)):
            pass
        return found[0]

    def poll(self, seconds: float) -> list[T]:
        """A list of the next result, or an empty one if none comes in that time."""
        try:
            result = self._results.get(timeout=seconds)
        except KeyboardInterrupt as interrupt:
            self._interrupted(interrupt)
        except queue.Empty:
            if self._token.overdue:
                self._token.abandon()
        else:
            self.pending -= 1
            if isinstance(result, BaseException):
                raise result
            return result
        if self._token.abandoned:
            raise Abandoned
        return []

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        if not self.pending:
            for thread in self._threads:
                thread.join()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                self._results.put([job()])
            except BaseException as error:
                self._results.put(error)


class Slots:
    """Lets ``limit`` steps work at once. Blocks take no slot, so nesting cannot deadlock."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._holders: list[Token] = []
        self._freed = threading.Condition(threading.Lock())

    def acquire(self, token: Token) -> None:
        """Wait for a slot. Cancelled work gets one at once, since it will start nothing."""
        with self._freed:
            while len(self._holders) >= self._limit and not token.cancelled:
                if sum(not holder.abandoned for holder in self._holders) < self._limit:
                    break
                self._freed.wait(POLL_SECONDS)
            self._holders.append(token)

    def release(self, token: Token) -> None:
        with self._freed:
            self._holders.remove(token)
            self._freed.notify()
