"""The exception tree, and the phrases that its messages share.

NbflowError
├── FlowError            a wrong definition or call
├── FlowFailed           a run failed; has ``.run``
├── WorkspaceError       history or saved state cannot be read or written
└── StepError            a step cannot do its job
    ├── Raised           Raise, or a Gate or FlowControl told to fail
    ├── ExpressionError  a condition, template or argument has no value
    ├── DataError        a file or table is not what the step needs
    ├── ActionError      a server, database or command refused or broke off
    └── NotebookError    a called notebook failed

A StepError's message gives the cause and the fix. The run puts the step's name before it.
"""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

_MOST_LISTED = 12


class NbflowError(Exception):
    """The base of every error that nbflow raises.

    Example::

        try:
            flow.run()
        except nf.NbflowError as error:
            print(error)
    """


class FlowError(NbflowError):
    """A flow is defined or called wrongly. Nothing has run.

    Example::

        nf.Flow("f", [nf.Log("hi", after="nobody")])  # raises FlowError
    """


class FlowFailed(NbflowError):
    """A run failed. ``run`` is its record.

    Example::

        try:
            flow.run()
        except nf.FlowFailed as failure:
            print(failure.run.error.step)
    """

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run


class WorkspaceError(NbflowError):
    """History or saved state cannot be read or written. Nothing stored has changed.

    Example::

        nf.Workspace().run("no-such-run")  # raises WorkspaceError
    """


class StepError(NbflowError):
    """A step cannot do its job. Raise it from your own steps, with the cause and the fix.

    Example::

        raise nf.StepError("the export has no rows. Run the report again.")
    """


class Raised(StepError):
    """The flow asked for this failure."""


class ExpressionError(StepError):
    """A condition, a template or a function's argument has no value."""


class DataError(StepError):
    """A file or table is not what the step needs."""


class ActionError(StepError):
    """A server, database or command refused or broke off."""


class NotebookError(StepError):
    """A called notebook failed. ``cell`` counts from 1, and is None if no cell is to blame."""

    def __init__(self, message: str, notebook: str = "", cell: int | None = None, source: str = "") -> None:
        super().__init__(message)
        self.notebook = notebook
        self.cell = cell
        self.source = source


def suggest(wrong: object, known: Iterable[object]) -> str:
    """The sentence that follows an unknown name: the nearest known one, or else a list of them."""
    names = [str(name) for name in known]
    folded = {name.casefold(): name for name in names}
    if near := difflib.get_close_matches(str(wrong).casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return f"There {'is' if len(names) == 1 else 'are'}: {', '.join(map(repr, names[:_MOST_LISTED]))}{more}."


def plural(count: int, noun: str) -> str:
    """``1 row``, ``1,200 rows``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise StepError(
            f"{purpose} needs the package {module!r}, which cannot be imported ({error}). "
            f'In your nbflow checkout, run: pip install ".[{extra}]"'
        ) from error
