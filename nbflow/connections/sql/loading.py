"""Loading a table inside a transaction: deleting, writing, and reporting the refused rows."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from nbflow.connections.sql.backend import LoadTarget, Refusals, Rows, SqlBackend
from nbflow.connections.sql.columns import SqlKind, fit_values, holds_all
from nbflow.connections.sql.conversion import FrameRows
from nbflow.connections.sql.options import LoadOptions, LoadReport
from nbflow.connections.sql.targets import FoundTarget, find_target, guessed_columns, infer_type, representative_rows
from nbflow.core.disk_table import (
    AnyTable,
    batches_of,
    disk_of,
    map_batches,
    project,
    rows_at,
    with_index_as_columns,
    write_table,
)
from nbflow.core.errors import DataError, plural, suggest
from nbflow.core.values import column_of
from nbflow.tables.disk.ordering import labels_of_repeats
from nbflow.tables.frames import show_row
from nbflow.tables.hashing import cells

# Rows become Python objects this many at a time, which bounds the memory that a load takes.
_BLOCK_ROWS = 50_000


def load(backend: SqlBackend, table: AnyTable, name: str, options: LoadOptions, delete: AnyTable | None) -> LoadReport:
    """Delete the rows whose keys are in ``delete``, and then write ``table``."""
    table, key = _flat(table), options.key_columns
    delete = _flat(delete) if delete is not None and len(delete) else None
    if not table.columns.empty:
        _need_key(table, key, "the table")
    if delete is not None:
        _need_key(delete, key, "the table to delete")
    elif table.columns.empty and not options.check_deleted:
        key = []
    sample = representative_rows(table)
    found = find_target(backend, name, sample, key, options.new_columns)
    if found is None:
        return LoadReport(deferred=True)
    target, replace = found.target, options.mode == "replace"
    times = [
        each for each, column in zip(found.sources, target.columns, strict=True) if column.kind is SqlKind.TIMESTAMP
    ]
    zoned = any(infer_type(sample[each]) != "timestamp" for each in times)
    backend.prepare_load(target, zoned=zoned, check_each_row=options.set_aside and not replace)

    limited = options.check_deleted is not None
    before = backend.count(target) if delete is not None or (replace and limited) else 0
    old_keys = _stored_keys(backend, target) if replace and limited and key else None
    deleted = 0
    by_key = key and (options.mode == "upsert" or delete is not None)
    with backend.indexed(target) if by_key else contextlib.nullcontext():
        if replace:
            backend.run(f"DELETE FROM {backend.quote(target.schema, target.name)}")
        elif delete is not None:
            _delete(backend, target, project(delete, key))
            deleted = before - backend.count(target)
            if options.check_deleted:
                options.check_deleted(deleted, before)
        refused = _write(backend, table, name, found, options)
    rows = len(table) - len(refused)
    if replace and options.check_deleted:
        deleted = max(before - rows, 0) if old_keys is None else (old_keys - _stored_keys(backend, target)).total()
        options.check_deleted(deleted, before)
    if rows or deleted or replace:
        backend.finish_load(target, deleted=replace or deleted > 0)
    guessed = guessed_columns(backend, sample if found.created else sample[found.added])
    return LoadReport(rows, refused, deleted, found.created, added=found.added, ignored=found.ignored, guessed=guessed)


def _flat(table: AnyTable) -> AnyTable:
    """Return the table with text for names, and with a named index among its columns."""
    table = with_index_as_columns(table)
    if isinstance(table.columns, pd.MultiIndex):
        raise DataError("the table has several levels of column names. Give each column one name.")
    if (names := [str(name) for name in table.columns]) != list(table.columns):
        table = map_batches(table, lambda batch: batch.set_axis(names, axis="columns"))
    if repeated := [name for name, count in Counter(table.columns).items() if count > 1]:
        raise DataError(f"the table has more than one column named {repeated[0]!r}. Rename or drop one.")
    if table.columns.empty and len(table):
        raise DataError("the table has no columns.")
    checked: AnyTable = table
    return checked


def _need_key(table: AnyTable, key: list[str], what: str) -> None:
    for column in key:
        if column not in table.columns:
            raise DataError(f"the key {column!r} is not a column of {what}. {suggest(column, table.columns)}")


def _stored_keys(backend: SqlBackend, target: LoadTarget) -> Counter[tuple[Any, ...]]:
    stored = backend.run(f"SELECT {backend.listed(target.key)} FROM {backend.quote(target.schema, target.name)}")
    return Counter(map(tuple, stored))


def _fit_keys(table: pd.DataFrame, target: LoadTarget) -> tuple[list[list[Any]], dict[int, str]]:
    """Return the key's columns as the target would store them, and the reason for each row that has no such key."""
    columns, refused = [], {}
    for (_, values), column in zip(table.items(), target.key, strict=True):
        fitted, changed = fit_values(values, column, key=True)
        columns.append(fitted)
        refused.update(changed)
    missing = f"its key ({', '.join(map(repr, table.columns))}) is missing."
    return columns, dict.fromkeys(np.flatnonzero(table.isna().any(axis="columns")).tolist(), missing) | refused


def _delete(backend: SqlBackend, target: LoadTarget, keys: AnyTable) -> None:
    unusable: dict[int, str] = {}
    for start, batch in batches_of(keys):
        columns, unfit = _fit_keys(batch, target)
        backend.delete_keys(target, [key for at, key in enumerate(zip(*columns, strict=True)) if at not in unfit])
        unusable |= {start + at: why for at, why in unfit.items()}
    if unusable:
        at = min(unusable)
        backend.warnings.append(
            f"{plural(len(unusable), 'key')} to delete cannot be in {target.name!r}, and deleted nothing. "
            f"The first is {_show(keys, at)}: {unusable[at]}"
        )


def _write(backend: SqlBackend, table: AnyTable, name: str, found: FoundTarget, options: LoadOptions) -> dict[int, str]:
    """Write the rows, and return the reasons for those that were set aside. Raise if a refusal must end the load."""
    refused: dict[int, str] = {}
    for position, why in _send(backend, project(table, found.sources), found.target, options.mode == "upsert"):
        # A trigger may fill such a column, so only a refusal shows that it was needed.
        if options.mode != "upsert" and (needed := [each for each in found.target.unfilled if _blames(why, each)]):
            raise DataError(f"{name!r} needs the column {needed[0]!r}, which the table does not have. Add it.")
        if not options.set_aside:
            fix = "Fix the row, or set such rows aside with Load's errors_into."
            if "cannot be stored as it is" in why:
                fix = "Change the value or the column's type, or set such rows aside with Load's errors_into."
            elif options.mode == "append" and re.search("unique constraint|duplicate entry", why, re.IGNORECASE):
                fix += ' To update the rows that are there, use mode="upsert".'
            raise DataError(f"{name!r} cannot take {_show(table, position)}: {why} Nothing was loaded. {fix}")
        refused[position] = why
    if options.mode == "replace" and refused and len(refused) == len(table):
        raise DataError(
            f"{name!r} refused every row, so it keeps its old ones. The first is {_show(table, 0)}: {refused[0]}"
        )
    return dict(sorted(refused.items()))


def _show(table: AnyTable, position: int) -> str:
    return show_row(rows_at(table, np.array([position])), 0, position)


def _send(backend: SqlBackend, table: AnyTable, target: LoadTarget, upsert: bool) -> Refusals:
    if not all(table.shape):
        return
    keys = [table.columns[target.columns.index(each)] for each in target.key] if upsert else []
    bad_keys = _bad_keys(backend, project(table, keys), target) if upsert else {}
    yield from sorted(bad_keys.items())
    skipped = np.array(sorted(bad_keys), np.intp)
    with backend.writer(target, upsert) as write:
        for first, batch in batches_of(table):
            left_out = skipped[slice(*skipped.searchsorted([first, first + len(batch)]))] - first
            positions = np.delete(np.arange(len(batch)), left_out)
            for start in range(0, len(positions), _BLOCK_ROWS):
                block = positions[start : start + _BLOCK_ROWS]
                part = batch.iloc[block] if len(left_out) else batch.iloc[start : start + _BLOCK_ROWS]
                rows, changed = _fit_rows(part, target)
                yield from ((first + int(block[offset]), why) for offset, why in sorted(changed.items()))
                block = np.delete(block, list(changed))
                if rows:
                    yield from ((first + int(block[offset]), why) for offset, why in write(rows))


def _fit_rows(table: pd.DataFrame, target: LoadTarget) -> tuple[Rows, dict[int, str]]:
    """Return the rows that the target would store unchanged, and by position the reason for each other row."""
    pairs = [(values, column) for (_, values), column in zip(table.items(), target.columns, strict=True)]
    if all(itertools.starmap(holds_all, pairs)):
        return FrameRows(table), {}
    columns: list[list[Any]] = []
    changed: dict[int, str] = {}
    for values, column in pairs:
        fitted, reasons = fit_values(values, column, key=column in target.key)
        columns.append(fitted)
        changed = reasons | changed
    return [row for at, row in enumerate(zip(*columns, strict=True)) if at not in changed], changed


def _bad_keys(backend: SqlBackend, keys: AnyTable, target: LoadTarget) -> dict[int, str]:
    """Return the reason for each row whose key is missing, cannot be stored, or is repeated in the target's terms."""
    refused: dict[int, str] = {}

    def as_stored(start: int, batch: pd.DataFrame) -> dict[int, Any]:
        columns, unfit = _fit_keys(batch, target)
        refused.update({start + at: why for at, why in unfit.items()})
        columns = [
            backend.collate(each, values) if each.collation else list(map(repr, values)) if each.item else values
            for each, values in zip(target.key, columns, strict=True)
        ]
        stored = dict(enumerate(columns[0] if len(columns) == 1 else zip(*columns, strict=True), start))
        return {at: key for at, key in stored.items() if at not in refused} if unfit else stored

    batches = itertools.starmap(as_stored, batches_of(keys))
    if disk := disk_of(keys):
        words = (pd.DataFrame(cells(column_of(list(each.values())), strict=False), list(each)) for each in batches)
        repeats = labels_of_repeats(disk, write_table(disk, words))
    else:
        counts = Counter((stored := next(batches)).values())
        repeats = [at for at, key in stored.items() if counts[key] > 1] if len(counts) < len(stored) else []
    how = "".join(f", as {each.collation} compares it" for each in target.key if each.collation)
    names = ", ".join(map(repr, keys.columns))
    repeated = f"its key ({names}) is repeated in the table{how}, so which row to keep is not known."
    return dict.fromkeys(repeats, repeated) | refused


def _blames(why: str, column: str) -> bool:
    """Return whether a refusal is for the lack of this column, in the words of PostgreSQL, MySQL or SQLite."""
    named = (f'null value in column "{column}"', f"Field '{column}' doesn't have a default")
    return any(words in why for words in named) or (why.startswith("NOT NULL") and why.endswith(f".{column}."))
