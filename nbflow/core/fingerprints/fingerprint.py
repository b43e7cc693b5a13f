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

from nbflow.core.fingerprints.code_encoding import Encoder
from nbflow.core.fingerprints.data_encoding import OverBudget
from nbflow.core.fingerprints.findings import TOO_LARGE, Findings
from nbflow.core.fingerprints.hazards import find_hazards, names_in_texts
from nbflow.core.fingerprints.packages import is_library_function, is_users


class Fingerprint(Findings):
    """Digests by label, such as ``the helper 'clean'``, so that two fingerprints can tell how they differ."""

    def add(self, label: str, value: Any) -> Fingerprint:
        """Add a value as one part, and the helpers, classes and variables that it reaches as others."""
        if isinstance(value, types.FunctionType) and not is_library_function(value):
            self.queue(id(value), label, lambda encoder: encoder.function(value), value)
        else:
            self.added.add(self.queue(object(), label, lambda encoder: encoder.value(value), value))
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
        self.namespaces |= other.namespaces

    def finish(self) -> Fingerprint:
        """Add what follows from all the parts together: the variables that texts name, and the hazards."""
        if not self.has_code:
            return self
        known = -1
        while known != len(self.parts):
            known = len(self.parts)
            for name in names_in_texts(self.usage):
                for namespace in list(self.namespaces.values()):
                    if name in namespace:
                        self.queue((id(namespace), name, "named"), f"the global {name!r}", _reader(namespace, name))
            for name in sorted(self.usage.attributes):
                for kind in (pd.DataFrame, pd.Series):
                    if is_users(added := getattr(member := vars(kind).get(name), "_accessor", member)):
                        self.reference(added)
            self._drain()
        self.doubts += find_hazards(self.usage)
        return self

    def missed_globals(self, names: set[str]) -> list[str]:
        """Return those of these names that are global variables of the code, and that no text was seen to name."""
        return sorted(
            name
            for key, namespace in self.namespaces.items()
            for name in names & namespace.keys()
            if (key, name, "named") not in self._labels and (key, name) not in self._labels
        )

    @property
    def digest(self) -> str:
        """Return one digest of all the parts."""
        return xxh3_128(marshal.dumps(sorted(self.parts.items()), 2)).hexdigest()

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
