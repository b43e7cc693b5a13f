"""A digest of a step's edges, settings and code, by which a resumed run knows that the step is unchanged.

It is the same in every process with the same Python version. Globals and closures are not part of it, nor is where a
function stands in its file. Neither are the settings that cannot change a result: notes, retry and timeout.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import re
from collections.abc import Mapping
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nbflow.model.step import Steps, settings_of

if TYPE_CHECKING:
    from nbflow.model.plan import Node

_LEFT_OUT = ("name", "after", "notes", "retry", "timeout", "parallel")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def signature(node: Node) -> str:
    """The digest. A block's covers its own settings, not the steps inside."""
    step, kind = node.step, type(node.step)
    settings = {
        key: getattr(step, key)
        for key, trait in settings_of(kind).items()
        if key not in _LEFT_OUT and not isinstance(trait, Steps) and not hasattr(getattr(step, key), "plan")
    }
    # Under fork="first", the conditions of the edges before this one decide whether it is taken.
    edges = [
        (link.source.name, rival.condition and rival.condition.source)
        for link in node.incoming
        for rival in (link.source.outgoing if link.source.fork == "first" else [link])
        if rival.index <= link.index
    ]
    code = None if kind.__module__.startswith("nbflow.") else kind.run
    owner = node.branch.owner
    place = (owner and owner.name, node.branch.label)
    called = node.called and (node.called.name, node.called.variables, node.called.parameters)
    return digest((kind.__name__, code, place, edges, settings, called))


def digest(value: Any) -> str:
    """A digest that is equal for equal settings."""
    return hashlib.sha256(spell(value).encode(errors="surrogatepass")).hexdigest()[:24]


def spell(value: Any, depth: int = 50) -> str:
    """Text that is equal for equal settings."""
    if isinstance(value, str | int | float | bytes | None) or not depth:
        return f"{type(value).__name__}:{value!r}"
    if isinstance(value, set | frozenset):
        return str(sorted(spell(item, depth - 1) for item in value))
    if isinstance(value, list | tuple):
        return "[" + ",".join(spell(item, depth - 1) for item in value) + "]"
    parts = _parts(value)
    return _ADDRESS.sub("", repr(value)) if parts is None else type(value).__name__ + spell(parts, depth - 1)


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_freevars]
    if inspect.isfunction(value):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, getattr(value, "__wrapped__", None)]
    if inspect.ismethod(value):
        return [value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, pd.DataFrame | pd.Series):
        return _table_parts(pd.DataFrame(value))
    if isinstance(value, np.ndarray | pd.Index | pd.api.extensions.ExtensionArray):
        return [value.tolist()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, each.name) for each in dataclasses.fields(value)]
    if callable(value) and inspect.isfunction(type(value).__call__):
        return [type(value).__call__, getattr(value, "__wrapped__", None)]
    return None


def _table_parts(table: pd.DataFrame) -> list[Any]:
    # Text stands in for objects, which may be lists or dicts that pandas cannot hash.
    columns = [column.astype(str) if column.dtype == object else column for _, column in table.items()]
    hashes = [hashlib.sha256(pd.util.hash_pandas_object(column).to_numpy().data).hexdigest() for column in columns]
    return [list(table.columns), [str(kind) for kind in table.dtypes], hashes]
