"""Compare two runs: where they part, and why a number changed."""

from __future__ import annotations

import datetime as dt
import functools
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from nbflow.core.disk_table import AnyTable, empty_like, map_batches, project, stack_tables
from nbflow.core.errors import DataError, FlowError, NbflowError, plural
from nbflow.core.fingerprints.findings import TOO_LARGE, UNKNOWN
from nbflow.core.pipeline import Entry
from nbflow.core.secrets import mask
from nbflow.core.text import brief
from nbflow.records.lineage import find_table
from nbflow.records.run import RunRecord, StepRecord, rows_written
from nbflow.tables.diffing import Diff, Key
from nbflow.tables.digests import BATCHED, Digests, batched_digest
from nbflow.tables.disk.comparing import diff, inspected, labelled
from nbflow.tables.disk.groups import group
from nbflow.tables.disk.streams import load
from nbflow.tables.equality import kinds_in
from nbflow.tables.frames import need_columns
from nbflow.tables.labels import as_labelled

_CALL = re.compile(r"\w\(|a lambda|random|\.\.\.")
"""Finds in a setting's text a call, such as ``now()``, or the mark of a cut that may hide one."""
_PLAIN = (str, int, float, dt.date)
_RESULTS = ("before", "now", "change")


class StepDifference(NamedTuple):
    """How one step differs. None stands for no table, or for what was not kept."""

    step: str
    code_changed: bool | None
    rows_before: int | None
    rows_now: int | None
    data_changed: bool | None

    @property
    def differs(self) -> bool:
        return bool(self.code_changed or self.data_changed)


class RunComparison:
    """The differences between an ``earlier`` run and a ``later`` one. ``run.compare(earlier)`` gives it.

    Example::

        flow = nf.Flow("f", nf.Filter("t", "this.x > low"), parameters={"low": 0})
        earlier, later = (flow.run({"low": low}, input={"t": [{"x": 1}, {"x": 2}]}) for low in (0, 1))
        later.compare(earlier).first_difference
    """

    def __init__(self, earlier: RunRecord, later: RunRecord) -> None:
        for run in (earlier, later):
            if not run.ended:
                raise FlowError(f"Run {run.id} is still {run.status}. Wait until it has ended, and compare it then.")
        self.earlier, self.later = earlier, later
        self._digest = Digests().of
        self._compared: dict[tuple[Entry, Entry], bool | None] = {}

    @functools.cached_property
    def parameters(self) -> dict[str, tuple[Any, Any]]:
        """``{name: (earlier, now)}`` for the parameters that differ. One that a run does not hold is None there."""
        old, new = self.earlier.parameters, self.later.parameters
        pairs = {name: (old.get(name), new.get(name)) for name in {**new, **old}}
        return {name: pair for name, pair in pairs.items() if self._digest(pair[0]) != self._digest(pair[1])}

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each step of either run. ``data_changed`` is missing where the data to tell was not kept."""
        types = {"code_changed": "boolean", "rows_before": "Int64", "rows_now": "Int64", "data_changed": "boolean"}
        return pd.DataFrame(self.differences, columns=StepDifference._fields).astype({"step": "str", **types})

    @property
    def first_difference(self) -> str | None:
        """The first step whose code or data differs, or None if the runs are the same."""
        first, unknown = self.parting()
        if unknown and first is None:
            raise DataError(self.verdict())
        if unknown:
            warnings.warn(self.verdict(), stacklevel=2)
        return first

    def parting(self) -> tuple[str | None, list[str]]:
        """Return the first step that is known to differ, and the earlier ones of which that is not known."""
        unknown: list[str] = []
        steps = self.earlier.outline.steps | self.later.outline.steps
        for each in self.differences:
            # A block's data is that of the steps in it, which come later and say more.
            is_block = bool(steps[each.step].branches)
            if each.code_changed or (each.data_changed and not is_block):
                return each.step, unknown
            if each.data_changed is None and not is_block:
                unknown.append(each.step)
        return next((each.step for each in self.differences if each.differs), None), unknown

    def verdict(self) -> str:
        """Return where the runs part, in words."""
        first, unknown = self.parting()
        if first is None:
            return f"The runs show no difference, but {_not_kept(unknown)}" if unknown else "No step differs."
        return f"The runs part at {first!r}" + (f" or before, since {_not_kept(unknown)}" if unknown else ".")

    @functools.cached_property
    def differences(self) -> list[StepDifference]:
        """The rows of ``steps``. A step that is gone comes after the one that it used to follow."""
        gone: defaultdict[str | None, list[str]] = defaultdict(list)
        last = None
        for name in self.earlier:
            if name in self.later:
                last = name
            else:
                gone[last].append(name)
        old, new = _records(self.earlier), _records(self.later)
        found = []
        for name in [*gone[None], *(each for kept in self.later for each in (kept, *gone[kept]))]:
            code = self._code_changed(name, old[name], new[name])
            data = self._data_changed(old[name], new[name], same_code=code is False)
            found.append(StepDifference(name, code, _rows(old[name]), _rows(new[name]), data))
        return found

    def diff(self, table: str, key: Key = None, at: str | None = None) -> Diff:
        """Return how a table differs, as the runs left it or as the step ``at`` did. Rows are matched by ``key``.

        Example::

            flow = nf.Flow("f", nf.Sort("t", "id"))
            earlier, later = (flow.run(input={"t": [{"id": 1, "x": x}]}) for x in (5, 7))
            later.compare(earlier).diff("t", key="id").changed
        """
        return diff(*compared_tables(self, table, at), key)

    def explain(self, table: str, column: Hashable, by: Key, at: str | None = None) -> pd.DataFrame:
        """Return a column's sum ``before`` and ``now`` for each value of ``by``, with the largest ``change`` first.

        Example::

            flow = nf.Flow("f", nf.Sort("t", "region"))
            earlier, later = (flow.run(input={"t": [{"region": "EU", "x": x}]}) for x in (5, 7))
            later.compare(earlier).explain("t", "x", by="region")
        """
        keys = list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [] if by is None else [by]
        if taken := [name for name in keys if name in _RESULTS]:
            raise DataError(f"by cannot be {taken[0]!r}, since the answer has a column of that name. Rename it first.")
        sides = zip(compared_tables(self, table, at), _RESULTS, ("now", "before"), strict=False)
        parts = [_summands(rows, table, column, keys, side, other) for rows, side, other in sides]
        sums = load(group(stack_tables(parts), keys, {side: (side, "sum") for side in _RESULTS[:2]}))
        # Python's numbers neither overflow nor, if unsigned, wrap round.
        before, now = (sums[side].fillna(0).astype(object) for side in _RESULTS[:2])
        sums = sums.assign(before=before, now=now, change=now - before)
        sums[list(_RESULTS)] = sums[list(_RESULTS)].infer_objects()
        return sums.sort_values("change", key=abs, ascending=False, kind="stable", ignore_index=True)

    def tables(self, table: str, at: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return a whole table from the earlier run and from the later, or raise DataError if it was not kept.

        Example::

            flow = nf.Flow("f", nf.Sort("t", "x"))
            earlier, later = (flow.run(input={"t": [{"x": x}]}) for x in (5, 7))
            before, now = later.compare(earlier).tables("t")
        """
        before, now = (as_labelled(rows, table) for rows in compared_tables(self, table, at))
        return before, now

    def __repr__(self) -> str:
        lines = [f"Run {self.later.id} against {self.earlier.id}. {self.verdict()}"]
        lines += [f"{name}: {brief(old)} -> {brief(new)}" for name, (old, new) in self.parameters.items()]
        return mask("\n".join([*lines, self.steps.to_string(index=False, max_rows=60)]))

    def _code_changed(self, name: str, old: Sequence[StepRecord], new: Sequence[StepRecord]) -> bool | None:
        if name not in self.earlier or name not in self.later:
            return True
        first, second = (run.outline for run in (self.earlier, self.later))
        was, now = first.steps[name], second.steps[name]
        parts = [next((each.fingerprint for each in records if each.fingerprint), {}) for records in (old, new)]
        pairs = ({digest, parts[1].get(label, digest)} for label, digest in parts[0].items())
        if any(len(pair) > 1 and pair.isdisjoint((TOO_LARGE, UNKNOWN)) for pair in pairs):
            return True
        if was.called and now.called and _differ(was.called.signatures, now.called.signatures):
            return True
        signatures = first.signatures.get(name), second.signatures.get(name)
        # A signature also covers the step's place, which a new neighbour changes.
        moved = [edge.source for edge in was.edges] != [edge.source for edge in now.edges]
        if None not in signatures and (signatures[0] == signatures[1] or not moved):
            return signatures[0] != signatures[1]
        if (was.kind, was.settings) != (now.kind, now.settings):
            return True
        return None if now.runs_code and not all(parts) else False

    def _data_changed(self, old: Sequence[StepRecord], new: Sequence[StepRecord], same_code: bool) -> bool | None:
        if [each.status for each in old] != [each.status for each in new]:
            return True
        answers: set[bool | None] = set()
        for was, now in zip(old, new, strict=True):
            before, after = _written(was), _written(now)
            if before is None or after is None:
                answers.add(None)
            elif before.keys() != after.keys():
                return True
            else:
                pairs = [(before[name], after[name]) for name in after]
                unknown = [pair for pair in pairs if self._entries_differ(*pair) is None]
                if unknown and same_code and self._had_same_input(was, now):
                    self._compared |= dict.fromkeys(unknown, False)
                answers |= {self._compared[pair] for pair in pairs}
                if not (was.dropped or now.dropped):
                    answers.add(self._digest(_assigned(was)) != self._digest(_assigned(now)))
        return True if True in answers else None if None in answers else False

    def _had_same_input(self, was: StepRecord, now: StepRecord) -> bool:
        """Return whether a table step must have given the same, since all that it read is known to be the same."""
        step = now.outline
        calls = any(_CALL.search(text) for text in step.settings.values())
        if not (step.derivation and step.derivation.tables) or step.reads is None or step.kind == "DeltaHash" or calls:
            return False
        old, new = was.snapshot or {}, now.snapshot or {}
        for name in set(step.reads) - {"this"}:
            first, second = was.input.entry(name), now.input.entry(name)
            if first is not None and second is not None:
                if self._entries_differ(first, second) is not False:
                    return False
            elif not (name in old and name in new and isinstance(old[name], _PLAIN) and old[name] == new[name]):
                return False
        return True

    def _entries_differ(self, old: Entry, new: Entry) -> bool | None:
        if (old, new) not in self._compared:
            self._compared[old, new] = self._compare_entries(old, new)
        return self._compared[old, new]

    def _compare_entries(self, old: Entry, new: Entry) -> bool | None:
        if old.removed or new.removed:
            return old.removed != new.removed
        if old.shape and new.shape and old.shape != new.shape:
            return True
        digests = [self._entry_digest(entry) for entry in (old, new)]
        if None not in digests and len({str(each).startswith(BATCHED) for each in digests}) > 1:  # One is on disk.
            if not (old.whole and new.whole):
                return None
            digests = [batched_digest(inspected(entry.get(), "")) for entry in (old, new)]
        if None not in digests:
            return digests[0] != digests[1]
        return None if any(map(_is_missing_data, (old, new))) else False

    def _entry_digest(self, entry: Entry) -> str | None:
        with suppress(NbflowError):
            return self._digest(entry.get()) if entry.whole else entry.digest
        return None


def compared_tables(runs: RunComparison, name: str, at: str | None = None) -> tuple[AnyTable, AnyTable]:
    """Return a whole table from both runs. One that is too large to load stays on disk."""
    return _whole_table(runs.earlier, name, at), _whole_table(runs.later, name, at)


def _summands(table: AnyTable, name: str, column: Hashable, keys: list[Hashable], side: str, other: str) -> Any:
    """Return the keys, with the column's values as ``side`` and zeros as ``other``."""
    rows, used = labelled(table), list(dict.fromkeys([*keys, column]))
    if rows.shape == (0, 0):  # An empty list of dicts cannot say which columns it has.
        rows = load(rows).reindex(columns=used)
    need_columns(empty_like(rows), used, name)

    def of(batch: pd.DataFrame) -> pd.DataFrame:
        values = batch[column]
        if kinds := [kind for kind in kinds_in(values) if kind not in ("numbers", "booleans")]:
            raise DataError(f"column {column!r} of {name!r} holds {kinds[0]}, which has no sum. Choose numbers.")
        if values.dtype.kind == "b" or not len(values):
            values = values.astype("Int64")
        return batch[keys].assign(**{side: values.array, other: 0})

    return map_batches(project(rows, used), of)


def _whole_table(run: RunRecord, name: str, at: str | None) -> Any:
    record = None if at is None else run[at]
    if record is not None and run.outline.loops(record.name):
        raise FlowError(f"Step {at!r} ran once for each iteration of a loop. Compare what the loop collects.")
    if record is None and name not in run.output:
        entry = find_table(run, name)
        in_loop = entry.step in run and run.outline.loops(entry.step)
        fix = "Add it to the loop's collect." if in_loop else f"Name a step that has it, as in at={entry.step!r}."
        raise FlowError(f"Run {run.id} ended without the table {name!r}. {fix}")
    entry = find_table(run, name, record)
    if not entry.whole:
        size = f"all {plural(entry.shape[0], 'row')} of " if entry.shape else ""
        fix = f"give the flow keep_tables=[{name!r}]" if entry is run.output.entry(name) else 'run with keep="all"'
        raise DataError(f"The history has not kept {size}{name!r} of run {run.id}. To compare later runs, {fix}.")
    return inspected(entry.get(), name)


def _is_missing_data(entry: Entry) -> bool:
    """Return whether a value could be compared if it had been kept. A figure, say, never can."""
    try:
        return not entry.whole and bool(entry.shape or entry.digest or isinstance(entry.get(), list | str))
    except NbflowError:
        return True


def _records(run: RunRecord) -> defaultdict[str, list[StepRecord]]:
    """Return the records of each step that started: one for each iteration."""
    found = defaultdict(list)
    for record in run.steps.walk():
        if record.status != "skipped":
            found[record.name].append(record)
    return found


def _rows(records: Sequence[StepRecord]) -> int | None:
    counts = [count for count in map(rows_written, records) if count is not None]
    return sum(counts) if counts else None


def _written(record: StepRecord) -> dict[str, Entry] | None:
    """Return what a step itself wrote and rejected, or None if that is not known."""
    if record.result is None:
        return None if record.dropped and record.status == "succeeded" else {}
    return record.result.written | {f"rejected into {name}": part for name, part in record.result.rejected}


def _assigned(record: StepRecord) -> dict[str, Any]:
    return {name: value for _, name, value in record.result.assigned} if record.result else {}


def _differ(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    return any(old.get(name, digest) != digest for name, digest in new.items())


def _not_kept(steps: Sequence[str]) -> str:
    more = f" and {plural(len(steps) - 1, 'more step')}" if len(steps) > 1 else ""
    return f'the data of {steps[0]!r}{more} was not kept. Run with keep="all" to keep all of it.'
