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
from typing import Any, NoReturn

_MAX_LISTED = 12


class NbflowError(Exception):
    """The base of every error that nbflow raises.

    Example::

        try:
            nf.Flow("f", nf.Raise("no rows")).run()
        except nf.NbflowError as error:
            print(error)
    """


class FlowError(NbflowError):
    """A flow is defined or called wrongly. Nothing has run.

    Example::

        nf.Flow("f", [nf.Log("hi", after="nobody")])  # raises FlowError
    """


class RepeatedWrite(FlowError):
    """A resume is refused because it would repeat a write, which ``keep_writes`` can let stand."""


class FlowFailed(NbflowError):
    """A run failed. ``run`` is its record.

    Example::

        try:
            nf.Flow("f", nf.Raise("no rows")).run()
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

        raise nf.StepError("the export has no rows. Run the report again.")  # raises StepError
    """


class Raised(StepError):
    """The flow asked for this failure.

    Example::

        nf.Flow("f", nf.Raise("no rows")).run(check=False).error.type
    """


class ExpressionError(StepError):
    """A condition, a template or a function's argument has no value.

    Example::

        nf.Flow("f", nf.Log("hi")).run().render("1 / 0")  # raises ExpressionError
    """


class DataError(StepError):
    """A file or table is not what the step needs.

    Example::

        run = nf.Flow("f", nf.Read("absent.csv", into="t")).run(check=False)
        assert isinstance(run.error.exception, nf.DataError)
    """


class ActionError(StepError):
    """A server, database or command refused or broke off.

    Example::

        nf.Database("sqlite://").query("SELECT * FROM absent")  # raises ActionError
    """


class NotebookError(StepError):
    """A called notebook failed. ``cell`` counts from 1, and is None if no cell is to blame.

    Example::

        run = nf.Flow("f", nf.ExecuteIntegration("absent.ipynb")).run(check=False)
        assert isinstance(run.error.exception, nf.NotebookError)
    """

    def __init__(self, message: str, notebook: str = "", cell: int | None = None, source: str = "") -> None:
        super().__init__(message)
        self.notebook = notebook
        self.cell = cell
        self.source = source


def raise_error(error: BaseException) -> NoReturn:
    """Raise from where only a call can stand: a lambda, or a ``partial`` that may be pickled."""
    raise error


def suggest(wrong: object, known: Iterable[object]) -> str:
    """Return the sentence that follows an unknown name: the nearest known one, or else a list of them."""
    names = [str(name) for name in known]
    folded = {name.casefold(): name for name in names}
    if near := difflib.get_close_matches(str(wrong).casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return f"There {'is' if len(names) == 1 else 'are'}: {', '.join(map(repr, names[:_MAX_LISTED]))}{more}."


def plural(count: int, noun: str) -> str:
    """Return a count with its noun: ``1 row``, ``1,200 rows``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise StepError(
            f"{purpose} needs the package {module!r}, which cannot be imported ({error}). "
            f"It comes with nbflow's {extra!r} extra. Run: pip install {_packages_of(extra) or module}"
        ) from error


def _packages_of(extra: str) -> str:
    """Return the extra's own packages, since ``nbflow[extra]`` could fetch the unrelated nbflow on PyPI."""
    from importlib import metadata

    lines = [line for each in metadata.distributions(name="nbflow") for line in each.requires or ()]
    parts = (line.partition(";") for line in dict.fromkeys(lines))
    return " ".join(f'"{package.strip()}"' for package, _, marker in parts if f"'{extra}'" in marker.replace('"', "'"))
