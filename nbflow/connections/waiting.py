"""Waits inside an action that end when its step is cancelled or timed out."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.05

# Not an argument of each action, so that it also reaches a connection that is used inside a user's own.
_check: ContextVar[Callable[[], object]] = ContextVar("check", default=lambda: None)


@contextmanager
def watching(check: Callable[[], object]) -> Iterator[None]:
    """Inside this block, waits keep calling ``check``, which raises to end them."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def checkpoint() -> None:
    """Raise if the step should not go on."""
    _check.get()()


def pause(seconds: float) -> None:
    """Sleep."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))
        checkpoint()


def result_of(future: Future[T], abort: Callable[[], object]) -> T:
    """Wait for work on another thread, and ``abort`` it if the wait is cut short."""
    try:
        while not wait([future], POLL_SECONDS).done:
            checkpoint()
    except BaseException:
        abort()
        raise
    return future.result()
