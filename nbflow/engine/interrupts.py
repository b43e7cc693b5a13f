"""Bookkeeping that runs inside a step, and that a first interrupt must not cut in two.

The signal handler looks at the stack, because a flag would have to be set by code that can itself be interrupted.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, ParamSpec, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")

_WHOLE: set[CodeType] = set()


def uninterrupted(function: Function) -> Function:
    """Inside this function a first interrupt cancels the run, and raises nothing."""
    _WHOLE.add(function.__code__)
    return function


def interruptibly(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call something that may block, from an ``uninterrupted`` function."""
    return function(*args, **kwargs)


def may_interrupt(frame: FrameType | None) -> bool:
    """Whether KeyboardInterrupt may be raised in this frame. The innermost of the two marks decides."""
    while frame is not None:
        if frame.f_code in _WHOLE:
            return False
        frame = frame.f_back
        if frame is not None and frame.f_code is interruptibly.__code__:
            break
    return True
