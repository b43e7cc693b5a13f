"""The key of a step in the cache: the fingerprint of its settings and code, and of the content of what it reads."""

from __future__ import annotations

import calendar
import decimal
import marshal
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_128_hexdigest

from nbflow.core.fingerprints.arrays import Memo
from nbflow.core.fingerprints.fingerprint import Fingerprint
from nbflow.core.pipeline import Entry, Withheld
from nbflow.core.secrets import mask
from nbflow.model.signature import fingerprint_step
from nbflow.policies.cache.store import CacheMiss
from nbflow.runtime.context import Attempt

VALUE = "the value"
_WITHOUT_SHARING = 2
"""The last version of marshal whose bytes depend on the values alone."""


class Keys:
    """Makes the keys of one run, and fingerprints each value that cannot change only once."""

    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._entries: weakref.WeakKeyDictionary[Entry, Fingerprint] = weakref.WeakKeyDictionary()

    def of_value(self, value: Any) -> Fingerprint:
        return Fingerprint(memo=self._memo).add(VALUE, value)

    def of_entry(self, entry: Entry) -> Fingerprint:
        if (found := self._entries.get(entry)) is None:
            if type(value := entry.get()) is Withheld:
                raise CacheMiss(f"it reads what {value.step!r} did not give in this dry run")
            self.remember(entry, found := self.of_value(value))
        return found

    def remember(self, entry: Entry, fingerprint: Fingerprint) -> None:
        if is_inert(fingerprint):
            self._entries[entry] = fingerprint

    def of_step(self, attempt: Attempt, variables: Any) -> Fingerprint:
        """Return the step's key, or raise CacheMiss if what it reads cannot be fingerprinted."""
        node = attempt.node
        key = fingerprint_step(node, Fingerprint())
        for label, found in self._inputs(attempt, variables):
            if found.doubts:
                raise CacheMiss(found.doubts[0].replace(VALUE, label, 1))
            key.include(label, found)
        if node.declaration.reads is None:
            key.add("the names in the pipeline", list(attempt.input))
        if node.takes_ctx() or not node.step.is_built_in():
            key.add("its name", node.name).add("whether it is a dry run", attempt.dry_run)
        key.parts["a library option or time zone"] = _options_digest(key)
        return key.finish()

    def _inputs(self, attempt: Attempt, variables: Any) -> Iterator[tuple[str, Fingerprint]]:
        node, local, pipeline = attempt.node, attempt.scope.local, attempt.input
        names = node.declaration.reads
        if names is None:
            # "run" is always in scope, and is another each time.
            named = {name for expression, _ in node.step.expressions(node) for name in expression.names}
            named.update(name for binding in node.bindings() for name in binding.names)
            names = frozenset({*pipeline, *variables, *(name for name in local if name != "run" or name in named)})
        elif node.step.family == "table":
            folded = {name.casefold() for name in names}  # SQL ignores case.
            names = names.union(name for name in pipeline if name.casefold() in folded)
        for name in sorted(names):
            if name in local:
                yield f"the value of {name!r}", self.of_value(local[name])
            elif name in variables:
                kind = "parameter" if name in node.plan.parameters else "variable"
                yield f"the {kind} {name!r}", self.of_entry(Entry("", variables[name]))
            if (entry := pipeline.entry(name)) is not None:
                found = self.of_entry(entry)  # First, since rejected rows have a shape only once they are read.
                yield f"the {'table' if entry.shape else 'property'} {name!r}", found


def is_inert(fingerprint: Fingerprint) -> bool:
    """Return whether no step can change the value in place."""
    return not (fingerprint.objects or fingerprint.mutable_cells or fingerprint.has_code or fingerprint.doubts)


def holds_secret(fingerprint: Fingerprint) -> bool:
    """Return whether a secret went into the digest, from which a short one could be guessed."""
    return any(mask(text) != text for text in fingerprint.usage.texts)


def _options_digest(key: Fingerprint) -> str:
    """Return a digest of the settings of this process that change what libraries compute or print."""
    styles = {}
    if (matplotlib := sys.modules.get("matplotlib")) and any(".charts." in name for name in key.usage.library_names):
        now, first = dict.items(matplotlib.rcParams), dict(dict.items(matplotlib.rcParamsOrig))
        styles = {
            name: repr(each) for name, each in now if name not in ("backend", "interactive") and each != first.get(name)
        }
    numbers = decimal.getcontext()
    options: list[object] = [pd.options.d, styles, time.tzname, time.timezone, numbers.prec, numbers.rounding]
    options += [repr(np.get_printoptions()), calendar.firstweekday()]
    if "sklearn" in key.usage.packages and (sklearn := sys.modules.get("sklearn")):
        options.append(sklearn.get_config())
    if "plotly" in key.usage.packages and (express := sys.modules.get("plotly.express")):
        options.append([repr(getattr(express.defaults, name)) for name in express.defaults.__slots__])
        options.append(repr(sys.modules["plotly.io"].templates.default))
    with suppress(ValueError):  # An option may be a function, such as a float_format, or another object.
        return xxh3_128_hexdigest(marshal.dumps(options, _WITHOUT_SHARING))
    return Fingerprint().add(VALUE, options).digest
