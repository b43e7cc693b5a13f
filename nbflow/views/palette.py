"""The palette: every kind of step, with its help and a snippet to copy."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
import textwrap
from typing import Any

import nbflow.steps
from nbflow.model.settings import Setting
from nbflow.model.step import Step, settings_of

CONTROL = ("block", "loop", "gate")
_FAMILIES = (*CONTROL, "code", "call", "variable", "table", "file", "database", "network")


def palette() -> Any:
    """A widget that lists the components, your own included, each with its help and a snippet to copy.

    Example::

        nf.palette()
    """
    from nbflow.views.live.palette import Palette

    return Palette().surface.widget


def step_classes() -> list[type[Step]]:
    """Every kind of step that has been defined, each after its base."""
    found = list(Step.__subclasses__())
    for kind in found:
        found += kind.__subclasses__()
    return list(dict.fromkeys(found))


def components() -> list[type[Step]]:
    """The kinds of step that can be used now, by family. Of a class whose cell was run twice, the later one."""
    for module in pkgutil.iter_modules(nbflow.steps.__path__, "nbflow.steps."):
        importlib.import_module(module.name)
    usable = (kind for kind in step_classes() if kind.run is not Step.run and not kind.__name__.startswith("_"))
    latest = {(kind.__module__, kind.__qualname__): kind for kind in usable}
    return sorted(latest.values(), key=lambda kind: ((*_FAMILIES, kind.family).index(kind.family), kind.__name__))


def snippet_of(kind: type[Step]) -> str:
    """The example in its docstring, or else a call with the settings that it needs."""
    if example := re.search(r"Example::\n((?:\n| +.*)+)", docstring_of(kind)):
        return textwrap.dedent(example[1]).strip()
    needed = [name for name, trait in settings_of(kind).items() if is_needed(trait)]
    return f"{'nf.' * is_ours(kind)}{kind.__name__}({', '.join(f'{name}=...' for name in needed)})"


def is_ours(kind: type[Step]) -> bool:
    return kind.__module__.startswith("nbflow.")


def is_needed(trait: Any) -> bool:
    return isinstance(trait, Setting) and trait.required and trait.default_value is None


def docstring_of(kind: type[Step]) -> str:
    """Its own. An inherited one would describe another step."""
    return inspect.cleandoc(kind.__doc__ or "")
