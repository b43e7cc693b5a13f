"""A step's result as an entry of the cache, and back."""

from __future__ import annotations

import copy
import itertools
import sys
from typing import Any

import numpy as np
import pandas as pd

from nbflow.core.fingerprints.fingerprint import Fingerprint
from nbflow.core.pipeline import Entry
from nbflow.core.values import isolate
from nbflow.policies.cache.keys import VALUE, Keys, holds_secret, is_inert
from nbflow.policies.cache.store import CacheEntry, CacheMiss, Header, UnreadTable
from nbflow.records.results import StepResult
from nbflow.records.run import MAX_LOG_LENGTH, StepRecord
from nbflow.runtime.capture import PRINTED, running
from nbflow.runtime.context import Attempt, StepContext

_WRITTEN, _REMOVED, _REJECTED, _ASSIGNED, _DECIDED = "written", "removed", "rejected", "assigned", "decided"


class Packed:
    """What a step that has just succeeded gave. Raises CacheMiss if that cannot be given again."""

    def __init__(self, attempt: Attempt, key: Fingerprint, keys: Keys) -> None:
        record, result = attempt.record, attempt.result
        if result.pending or result.troubles or result.sent:
            raise CacheMiss("it sends rows or keeps state")
        given = [(_REMOVED if entry.removed else _WRITTEN, name, entry) for name, entry in result.written.items()]
        given += [(_REJECTED, name, entry) for name, entry in result.rejected]
        given += [(_ASSIGNED, name, Entry("", value)) for _, name, value in result.assigned]
        given += [(_DECIDED, name, Entry("", value)) for name, value in result.decisions.items()]
        self.values: list[Any] = []
        self.private = False
        slots = []
        classes: dict[str, int] = {}
        for role, name, entry in given:
            value = None if entry.removed else entry.get()
            found = keys.of_value(None) if entry.removed else keys.of_entry(entry)
            if found.doubts:
                raise CacheMiss(found.doubts[0].replace(VALUE, "its result", 1))
            if found.held & key.objects:
                raise CacheMiss("its result holds an object that it did not make, and that other code may change")
            self.private |= holds_secret(found)
            self.values.append(_copy(value, {}) if found.objects else isolate(value))
            trusted = type(value) is pd.DataFrame and is_inert(found)
            slots.append([role, name, found.parts, trusted, bool(found.objects)])
            classes |= {
                label: id(kind) for label, kind in key.definitions.items() if kind in found.definitions.values()
            }
        self.header: Header = {
            "slots": slots,
            "classes": classes,
            "step": attempt.name if result.rejected else None,
            "message": record.message,
            "log": record.log,
            "printed": _joined(attempt.kept.get(PRINTED, [])),
            "warnings": list(result.warnings),
            "signal": result.signal,
        }


class Unpacked:
    """An entry, checked and ready to be given as a step's result. Raises CacheMiss if it cannot be."""

    def __init__(self, entry: CacheEntry, attempt: Attempt, key: Fingerprint, keys: Keys) -> None:
        self._header = header = entry.header
        if header["step"] not in (None, attempt.name):
            raise CacheMiss("its name changed, and its rejected rows carry that")
        # A cell that is run again makes its classes anew, and the result must be of the new ones.
        renewed = {old: key.definitions[label] for label, old in header["classes"].items()}
        self._result = result = StepResult(warnings=header["warnings"], signal=header["signal"])
        self._assigned: dict[str, Any] = {}
        self._fingerprints: dict[str, Fingerprint] = {}
        values, heads = entry.load()
        for at, (role, name, parts, trusted, has_objects) in enumerate(header["slots"]):
            kept = values[at]
            if isinstance(kept, UnreadTable) and not (trusted and role == _WRITTEN):
                kept = kept.read()
            value = _copy(kept, renewed) if has_objects else isolate(kept)
            found = Fingerprint() if trusted else keys.of_value(value)
            if trusted:
                found.parts = parts
            elif found.parts != parts:
                raise CacheMiss("its earlier result has been changed in place, or cannot be stored exactly")
            if any(renewed.get(id(kind), kind) is not kind for kind in found.definitions.values()):
                raise CacheMiss("the class of its result has been defined again")
            if role == _REJECTED:
                result.rejected = (*result.rejected, (name, Entry(attempt.name, value)))
            elif role in (_ASSIGNED, _DECIDED):
                (self._assigned if role == _ASSIGNED else result.decisions)[name] = value
            else:
                result.written[name] = Entry.removal(attempt.name) if role == _REMOVED else _entry(attempt.name, value)
                result.written[name].head = heads.get(at)
                self._fingerprints[name] = found
        self._keys = keys

    def give(self, attempt: Attempt) -> None:
        """Do what the step did, without running it."""
        header, pipeline, reads = self._header, attempt.input, attempt.node.declaration.reads
        for name in pipeline if reads is None else reads:
            for watcher in entry.watchers if (entry := pipeline.entry(name)) else ():
                watcher(pipeline)
        earlier = StepRecord(attempt.record.outline, attempts=1, message=header["message"], result=self._result)
        earlier.add_log(header["log"])
        attempt.replay(earlier)
        attempt.assign(self._assigned)
        for name, entry in attempt.result.written.items():
            self._keys.remember(entry, self._fingerprints[name])
        if generator := header.get("generator"):
            np.random.set_state(generator)
        inside = running.set(None)  # The log has it already.
        try:
            for stream, text in header["printed"]:
                print(text, end="", file=getattr(sys, stream))
        finally:
            running.reset(inside)
        attempt.node.step.restore(StepContext(attempt))


def _entry(step: str, value: Any) -> Entry:
    if isinstance(value, UnreadTable):
        return Entry(step, load=value.read, shape=value.shape)
    return Entry(step, value)


def _joined(printed: list[tuple[str, str]]) -> list[list[str]]:
    """Return the texts with those in a row on one stream as one."""
    joined = [[stream, "".join(text for _, text in run)] for stream, run in itertools.groupby(printed, lambda p: p[0])]
    if sum(len(text) for _, text in joined) > MAX_LOG_LENGTH:
        raise CacheMiss(f"it prints more than {MAX_LOG_LENGTH:,} characters")
    return joined


def _copy(value: Any, renewed: dict[int, Any]) -> Any:
    """Return a deep copy, whose objects are of the new classes. ``renewed`` has those by the ids of the old."""
    copies: dict[int, Any] = {}
    try:
        copied = copy.deepcopy(value, copies)
        for each in copies.values():
            if (kind := renewed.get(id(type(each)), type(each))) is not type(each):
                object.__setattr__(each, "__class__", kind)
        return copied
    except Exception:
        raise CacheMiss(f"its result, a {type(value).__name__}, cannot be copied") from None
