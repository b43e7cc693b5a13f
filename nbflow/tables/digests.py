"""Digests of whole tables, by which two runs are compared when the history has kept only their first rows."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_128, xxh3_128_digest

from nbflow.core.disk_table import AnyTable, DiskTable, batches_of
from nbflow.core.figures import is_figure
from nbflow.core.fingerprints.arrays import Memo, array_digest
from nbflow.core.fingerprints.fingerprint import Fingerprint
from nbflow.core.table import column_arrays, is_pandas, is_table, shape_of, to_pandas
from nbflow.tables.hashing import cells
from nbflow.tables.labels import with_labels

BATCHED = "batched "
_BYTES_PER_OBJECT = 4000
"""A Python object takes about as long as this many bytes of an array."""
_BYTES_PER_CONVERTED_CELL, _BYTES_PER_CELL_ON_DISK = 50, 2000
_BYTES_PER_CHARACTER = 4
_MIN_BYTES_PER_CELL = 4
_MIN_REMEMBERED_ROWS = 20_000


class Digests:
    """Digests the values of one run. Its tables never change and share most of their columns, which are read once.

    ``allowance`` is about how many bytes it may read in all. A value that would take more has no digest.
    """

    def __init__(self, allowance: float = math.inf, memo: Memo | None = None) -> None:
        self._allowance = allowance
        self._memo = {} if memo is None else memo
        self._seen: set[tuple[Hashable, int]] = set()

    def of(self, value: Any) -> str | None:
        """Return a digest of any value, or None if it has none, as a figure does."""
        if is_pandas(value):
            return self._table(to_pandas(value))
        if not self._afford(_cost(value)) or is_figure(value):
            return None
        if isinstance(value, DiskTable):
            return batched_digest(value)
        if is_table(value):
            return self._table(to_pandas(value))
        found = Fingerprint().add("the value", value.item() if isinstance(value, np.generic) else value)
        return None if found.doubts else found.digest

    def _afford(self, cost: float) -> bool:
        if cost > self._allowance:
            return False
        self._allowance -= 0 if math.isinf(cost) else cost
        return True

    def _table(self, table: pd.DataFrame) -> str | None:
        """Digest the columns' names, types and values, in order. An index counts if it holds data."""
        flat, length = with_labels(table), len(table)
        names = flat.columns.tolist()
        is_new = [(name, length) not in self._seen for name in names]
        if sum(is_new) * length * _MIN_BYTES_PER_CELL > self._allowance:
            return None
        arrays = column_arrays(flat)
        types = [_spell_type(array.dtype) for array in arrays]
        new = itertools.compress(zip(arrays, types, strict=True), is_new)
        if not self._afford(sum(length * _BYTES_PER_OBJECT if kind == "object" else each.nbytes for each, kind in new)):
            return None
        self._seen.update((name, length) for name, kind in zip(names, types, strict=True) if kind != "object")
        whole = xxh3_128(repr([length, names, types]).encode())
        # The copy of an index dies before its table, so its memory must not be remembered.
        remembered = len(arrays) - table.shape[1] if length >= _MIN_REMEMBERED_ROWS else len(arrays)
        for place, array in enumerate(arrays):
            whole.update(self._column(array, table if place >= remembered else None))
        return whole.hexdigest()

    def _column(self, array: Any, owner: pd.DataFrame | None) -> bytes:
        if isinstance(array, pd.Categorical):
            codes, used = array.factorize()
            return xxh3_128_digest(codes.data) + xxh3_128_digest(cells(pd.Series(list(used)), strict=False).tobytes())
        found = array_digest(array, self._memo, owner)
        return found or xxh3_128_digest(cells(pd.Series(array), strict=False).tobytes())


def batched_digest(table: AnyTable) -> str:
    """Digest a table a batch at a time, however it is cut. Only another such digest can be compared with it."""
    first = with_labels(table.head(1))
    columns = [xxh3_128() for _ in first.columns]
    for _, batch in batches_of(table):
        for digest, (_, column) in zip(columns, with_labels(batch).items(), strict=True):
            digest.update(cells(column, strict=False).tobytes())
    described = [len(table), list(first.columns), list(map(_spell_type, first.dtypes)), [c.digest() for c in columns]]
    return BATCHED + xxh3_128(repr(described).encode()).hexdigest()


def _spell_type(dtype: Any) -> str:
    # A categorical type is named without its values, which a cache would keep alive.
    return "category" if isinstance(dtype, pd.CategoricalDtype) else _type_name(dtype)


_type_name = functools.lru_cache(maxsize=256, typed=True)(str)


def _cost(value: Any) -> float:
    """Return the work of digesting a value that is no pandas table, in bytes."""
    if shape := shape_of(value):
        per_cell = _BYTES_PER_CELL_ON_DISK if isinstance(value, DiskTable) else _BYTES_PER_CONVERTED_CELL
        return shape[0] * shape[1] * per_cell
    if isinstance(value, list) and value:
        return len(value) * (len(value[0]) if isinstance(value[0], dict) else 1) * _BYTES_PER_OBJECT
    return len(value) * _BYTES_PER_CHARACTER if isinstance(value, str) else math.inf
