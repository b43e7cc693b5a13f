"""What a fingerprint holds, and its encoders add to."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from nbflow.core.fingerprints.arrays import Memo
from nbflow.core.fingerprints.hazards import Usage

UNKNOWN = "unknown"
"""Stands for the digest of a part that cannot be fingerprinted."""
TOO_LARGE = "too large"
"""Stands for the digest of a part that would take more than the budget."""


class Findings:
    """The parts, those that wait for an encoder, and what was noticed on the way.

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
        self.budget, self.memo, self.imports, self.own_flow = budget, memo, imports, own_flow
        self._labels: dict[object, str] = {}
        self.added: set[str] = set()
        self._alive: list[object] = []
        self._pending: list[tuple[str, Callable[[Any], None]]] = []
        self.namespaces: dict[int, dict[str, Any]] = {}

    def queue(self, key: object, label: str, encode: Callable[[Any], None], keep: object = None) -> str:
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

    def reference(self, value: Any) -> str:
        """Return the label of one of the user's functions, classes or modules."""
        if isinstance(value, type):
            label = self.queue(id(value), f"the class {value.__name__!r}", lambda e: e.definition(value), value)
            self.definitions[label] = value
            return label
        if isinstance(value, types.ModuleType):
            return self.queue(id(value), f"the module {value.__name__!r}", lambda e: e.module(value), value)
        name = value.__code__.co_qualname.rpartition("<locals>.")[2]
        label = "a lambda that it uses" if name == "<lambda>" else f"the helper {name!r}"
        return self.queue(id(value), label, lambda encoder: encoder.function(value), value)
