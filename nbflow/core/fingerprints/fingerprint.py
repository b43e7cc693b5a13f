"""The fingerprint of values and of all the code and data that they reach, in named parts.

It is taken from what is in memory, not from source files, so it follows cells that are run again and reloaded modules.
The user's own functions and classes count by their content, and those of installed packages by their name.
"""

from __future__ import annotations

import marshal
import types
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from xxhash import xxh3_128

from nbflow.core.fingerprints.arrays import Memo
from nbflow.core.fingerprints.code_encoding import Encoder
from nbflow.core.fingerprints.data_encoding import OverBudget
from nbflow.core.fingerprints.hazards import Usage, find_hazards, names_in_texts
from nbflow.core.fingerprints.packages import is_library_function, is_users

UNKNOWN = "unknown"
"""Stands for the digest of a part that cannot be fingerprinted."""
TOO_LARGE = "too large"
"""Stands for the digest of a part that would take more than the budget."""


class Fingerprint:
    """Digests by label, such as ``the helper 'clean'``, so that two fingerprints can tell how they differ.

    ``budget`` bounds the work on each part, in Python objects. Give a ``memo`` only for tables that never change.
    ``imports`` lets it import those of the user's modules that a function imports when it is called.
    ``own_flow`` is the definition of the flow whose step this is. A step cannot run that, so its steps do not count.
    """

    def __init__(
        self, *, budget: float = float("inf"), memo: Memo | None = None, imports: bool = True, own_flow: object = None
    ) -> None:
        self.parts: dict[str, str] = {}
        self.doubts: list[str] = []
        """Why the result may differ although the parts are the same."""
        self.usage = Usage()
        self.objects: set[int] = set()
        """The ids of the objects that can be changed in place, and that a step is given without a copy."""
        self.held: set[int] = set()
        """Those of them that are in the added values themselves, and not in a class or a helper's variables."""
        self.mutable_cells = False
        """Whether a table or array holds lists or other objects, which are not copied for a step either."""
        self.inputs: set[str] = set()
        """The labels of the parts that are other fingerprints."""
        self.data: set[str] = set()
        """The labels of the parts that are variables and not code."""
        self.mutated: set[str] = set()
        """Those of them on which the code calls a method such as ``append``."""
        self.definitions: dict[str, Any] = {}
        """The user's classes, by label."""
        self.has_code = False
        self.incomplete = False
        """Whether a module was left out because it is not imported yet."""
        self._budget, self._memo, self._imports, self._own_flow = budget, memo, imports, own_flow
        self._labels: dict[object, str] = {}
        self._added: set[str] = set()
        self._alive: list[object] = []
        self._pending: list[tuple[str, Callable[[Encoder], None]]] = []
        self._namespaces: dict[int, dict[str, Any]] = {}

    def add(self, label: str, value: Any) -> Fingerprint:
        """Add a value as one part, and the helpers, classes and variables that it reaches as others."""
        if isinstance(value, types.FunctionType) and not is_library_function(value):
            self._part(id(value), label, lambda encoder: encoder.function(value), value)
        else:
            self._added.add(self._part(object(), label, lambda encoder: encoder.value(value), value))
        self._drain()
        return self

    def include(self, label: str, other: Fingerprint) -> None:
        """Add another fingerprint as one part."""
        self.parts[label] = other.digest
        self.inputs.add(label)
        self.doubts += [doubt.replace("the value", label, 1) for doubt in other.doubts]
        self.usage.update(other.usage)
        self.objects |= other.objects
        self.definitions |= {f"{name} in {label}": kind for name, kind in other.definitions.items()}
        self.has_code |= other.has_code
        self._namespaces |= other._namespaces

    def finish(self) -> Fingerprint:
        """Add what follows from all the parts together: the variables that texts name, and the hazards."""
        if not self.has_code:
            return self
        known = -1
        while known != len(self.parts):
            known = len(self.parts)
            for name in names_in_texts(self.usage):
                for namespace in list(self._namespaces.values()):
                    if name in namespace:
                        self._part((id(namespace), name, "named"), f"the global {name!r}", _reader(namespace, name))
            for name in sorted(self.usage.attributes):
                for kind in (pd.DataFrame, pd.Series):
                    if is_users(added := getattr(member := vars(kind).get(name), "_accessor", member)):
                        self._reference(added)
            self._drain()
        self.doubts += find_hazards(self.usage)
        return self

    def missed_globals(self, names: set[str]) -> list[str]:
        """Return those of these names that are global variables of the code, and that no text was seen to name."""
        return sorted(
            name
            for key, namespace in self._namespaces.items()
            for name in names & namespace.keys()
            if (key, name, "named") not in self._labels and (key, name) not in self._labels
        )

    @property
    def digest(self) -> str:
        """Return one digest of all the parts."""
        return xxh3_128(marshal.dumps(sorted(self.parts.items()), 2)).hexdigest()

    def _part(self, key: object, label: str, encode: Callable[[Encoder], None], keep: object = None) -> str:
        """Queue a part unless it is known, and return its label, which is all that the part that uses it holds."""
        if key not in self._labels:
            unique, number = label, 1
            while unique in self.parts:
                number += 1
                unique = f"{label} ({number})"
            self._labels[key], self.parts[unique] = unique, UNKNOWN
            self._alive.append(keep)
            self._pending.append((unique, encode))
        return self._labels[key]

    def _drain(self) -> None:
        for label, encode in self._pending:
            encoder = Encoder(self, label)
            try:
                encode(encoder)
                self.parts[label] = encoder.hasher.hexdigest()
            except OverBudget:
                self.parts[label] = TOO_LARGE
                self.doubts.append(f"{label} is too large to compare")
            except Exception as error:  # Other libraries' objects can raise anything when they are looked into.
                self.doubts.append(f"{label} cannot be fingerprinted ({type(error).__name__})")
        self._pending.clear()

    def _reference(self, value: Any) -> str:
        """Return the label of one of the user's functions, classes or modules."""
        if isinstance(value, type):
            label = self._part(id(value), f"the class {value.__name__!r}", lambda e: e.definition(value), value)
            self.definitions[label] = value
            return label
        if isinstance(value, types.ModuleType):
            return self._part(id(value), f"the module {value.__name__!r}", lambda e: e.module(value), value)
        name = value.__code__.co_qualname.rpartition("<locals>.")[2]
        label = "a lambda that it uses" if name == "<lambda>" else f"the helper {name!r}"
        return self._part(id(value), label, lambda encoder: encoder.function(value), value)


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the labels of the parts that differ. Parts that came or went count only if no other explains them."""
    differing = [label for label, digest in now.items() if before.get(label, digest) != digest]
    return differing or sorted(before.keys() ^ now.keys())


def phrase(labels: list[str]) -> str:
    """Return a clause such as ``the helper 'clean' and the global 'rate' changed``."""
    *first, last = labels if len(labels) <= 3 else [*labels[:2], f"{len(labels) - 2} other things"]
    return f"{', '.join(first)} and {last} changed" if first else f"{last} changed"


def _reader(namespace: dict[str, Any], name: str) -> Callable[[Encoder], None]:
    return lambda encoder: encoder.value(namespace[name])
