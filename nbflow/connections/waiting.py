"""Waits inside an action that end when its step is cancelled or timed out."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from nbflow.connections.base import stop_if_cancelled

T = TypeVar("T")

POLL_SECONDS = 0.05


def pause(seconds: float) -> None:
    """Sleep."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))
        stop_if_cancelled()


def result_of(future: Future[T], abort: Callable[[], object]) -> T:
    """Wait for work on another thread, and ``abort`` it if the wait is cut short."""
    try:
        while not wait([future], POLL_SECONDS).done:
            stop_if_cancelled()
    except BaseException:
        abort()
        raise
    return future.result()
