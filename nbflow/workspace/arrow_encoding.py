"""Encode tables as Arrow arrays, losslessly.

Each column of a long table is a stream of its own, so snapshots that share a column share it on disk too. All that
Arrow would lose or change (labels, the index, pandas' types) is in a JSON description.
"""

from __future__ import annotations

import datetime as dt
import json
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.frequencies import to_offset

from nbflow.core import secrets
from nbflow.core.table import column_arrays
from nbflow.workspace.blob_store import BlobRef, BlobStore
from nbflow.workspace.json_encoding import Hook, NotStorable, decode, encode

HOLDS_SECRET = "it holds a secret"

# Up to here, a stream for each column would cost more than sharing saves.
MAX_ROWS_TOGETHER = 1000
_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_CELL_TYPES = {str: pa.large_string(), bytes: pa.large_binary(), dt.date: pa.date32(), bool: pa.bool_()}
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class ColumnWriter:
    """Add columns to a blob store and describe them. ``other`` encodes cells that are not plain values."""

    def __init__(self, blobs: BlobStore, other: Hook) -> None:
        self._blobs, self._other = blobs, other
        self._rows: int | None = None
        self._together: list[pa.Array] = []

    def table(self, table: pd.DataFrame) -> dict[str, Any]:
        """Describe a table. Use a new writer for each."""
        self._rows = len(table) if len(table) <= MAX_ROWS_TOGETHER else None
        return {
            "labels": self.index(table.columns),
            "index": self.index(table.index),
            "columns": list(map(self.table_column, column_arrays(table))),
            "attrs": encode(table.attrs, self._other),
            "duplicates": table.flags.allows_duplicate_labels,
            "together": self._blobs.add(*self._together) if self._together else None,
        }

    def table_column(self, array: Any) -> list[Any]:
        return self.column(array)

    def index(self, index: pd.Index) -> list[Any]:
        names = encode(list(index.names))
        if isinstance(index, pd.RangeIndex):
            return ["range", names, index.start, index.stop, index.step]
        if isinstance(index, pd.MultiIndex):
            levels = [self.index(level) for level in index.levels]
            return ["multi", names, levels, [self.column(codes) for codes in index.codes]]
        step = index.freq if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
        if step is not None and not _has_name(step):
            raise NotStorable(f"its index has the frequency {step!r}")
        return ["flat", names, self.column(index), step and step.freqstr]

    def column(self, column: Any) -> list[Any]:
        """Describe a Series, an index or an array of one dimension."""
        try:
            return self._describe(column, column.dtype)
        except (pa.ArrowException, UnicodeError) as error:
            raise NotStorable(f"Arrow cannot hold a column of type {column.dtype} ({error})") from None

    def _describe(self, column: Any, dtype: Any) -> list[Any]:
        if isinstance(dtype, np.dtype):
            return self._numpy(np.asarray(column))
        array = getattr(column, "array", column)
        if isinstance(dtype, pd.StringDtype):
            return ["text", self._add(array.__arrow_array__()), dtype.storage, dtype.na_value is pd.NA]
        if isinstance(array, _MASKED):
            numbers = array.to_numpy(dtype.numpy_dtype, na_value=0)
            return ["nullable", self._add(pa.array(numbers, mask=array.isna())), dtype.name]
        if isinstance(dtype, pd.CategoricalDtype):
            return ["category", self.column(array.codes), self.index(array.categories), bool(dtype.ordered)]
        if isinstance(dtype, pd.DatetimeTZDtype):
            return ["zoned", self.column(array.tz_convert(None)), encode(pd.Timestamp(0, tz=dtype.tz))]
        if isinstance(dtype, pd.PeriodDtype):
            return ["period", self.column(array.asi8), dtype.name]
        if isinstance(dtype, pd.IntervalDtype):
            return ["interval", self.column(array.left), self.column(array.right), array.closed]
        if isinstance(dtype, pd.SparseDtype):
            return ["sparse", self.column(array.to_dense()), encode(dtype.fill_value), array.kind]
        if isinstance(dtype, pd.ArrowDtype) and "extension<" not in str(dtype):
            return ["arrow", self._add(array.__arrow_array__())]
        raise NotStorable(f"a column of type {dtype} cannot be stored")

    def _numpy(self, array: np.ndarray[Any, Any]) -> list[Any]:
        kind = array.dtype.kind
        if kind in "biuf":
            return ["numpy", self._add(pa.array(array)), array.dtype.str]
        if kind in "mM":
            return ["numpy", self._add(pa.array(array.view("i8"))), array.dtype.str]
        if kind not in "OcSU":
            raise NotStorable(f"a column of type {array.dtype} cannot be stored")
        cells = array.tolist()
        types = set(map(type, cells)) - {type(None)}
        if len(types) == 1 and (plain := _CELL_TYPES.get(types.pop())):
            return ["cells", self._add(pa.array(cells, plain)), array.dtype.str]
        texts = [json.dumps(encode(cell, self._other)) for cell in cells]
        return ["json", self._add(pa.array(texts, pa.large_string())), array.dtype.str]

    def _add(self, array: pa.Array | pa.ChunkedArray) -> BlobRef | int:
        if _holds_secret(array):
            raise NotStorable(HOLDS_SECRET)
        if isinstance(array, pa.ChunkedArray) and (self._rows is not None or not pa.types.is_primitive(array.type)):
            # Arrow pads a slice with the bytes that follow it, which may be another row's secret.
            array = pa.chunked_array([pa.concat_arrays([chunk]) for chunk in array.chunks], array.type)
        if len(array) != self._rows:
            return self._blobs.add(array)
        self._together.append(array)
        return len(self._together) - 1


class ColumnReader:
    """Rebuild what ColumnWriter described."""

    def __init__(self, blobs: BlobStore, other: Hook) -> None:
        self._blobs, self._other = blobs, other
        self._together: list[pa.ChunkedArray] = []

    def table(self, data: dict[str, Any]) -> pd.DataFrame:
        self._together = self._blobs.get(data["together"]) if data["together"] else []
        index = self.index(data["index"])
        columns = {number: self.series(column) for number, column in enumerate(data["columns"])}
        table = pd.DataFrame(columns, index=pd.RangeIndex(len(index)), copy=False)
        table.index, table.columns = index, self.index(data["labels"])
        table.attrs = decode(data["attrs"], self._other)
        return table.set_flags(allows_duplicate_labels=data["duplicates"])

    def series(self, data: list[Any]) -> pd.Series:
        array = self.column(data)
        return pd.Series(array, dtype=array.dtype, copy=False)

    def index(self, data: list[Any]) -> pd.Index:
        kind, names, *parts = data
        names = decode(names)
        if kind == "range":
            return pd.RangeIndex(*parts, name=names[0])  # type: ignore[misc]
        if kind == "multi":
            levels: list[Any] = [self.index(level) for level in parts[0]]
            return pd.MultiIndex(levels, [self.column(codes) for codes in parts[1]], names=names)
        array, step = self.column(parts[0]), parts[1]
        index: pd.Index = pd.Index(array, dtype=array.dtype, name=names[0], tupleize_cols=False)
        return type(index)(index, freq=step) if step else index  # type: ignore[call-overload]

    def column(self, data: list[Any]) -> Any:
        match data:
            case ["numpy", ref, dtype]:
                return self._numbers(self._array(ref), np.dtype(dtype))
            case ["cells", ref, dtype]:
                return _from_cells(self._array(ref).to_pylist(), dtype)
            case ["json", ref, dtype]:
                cells = json.loads(f"[{','.join(self._array(ref).to_pylist())}]")
                return _from_cells(decode(cells, self._other), dtype)
            case ["text", ref, storage, nullable]:
                text: Any = pd.StringDtype(storage, pd.NA if nullable else np.nan)
                return text.__from_arrow__(self._array(ref))
            case ["nullable", ref, name]:
                stored, dtype = self._array(ref), pd.api.types.pandas_dtype(name)
                numbers = self._numbers(stored, dtype.numpy_dtype)  # type: ignore[union-attr]
                return dtype.construct_array_type()(numbers, np.array(stored.is_null()))  # type: ignore
            case ["category", codes, categories, ordered]:
                return pd.Categorical.from_codes(self.column(codes), self.index(categories), ordered)
            case ["zoned", moments, sample]:
                return pd.DatetimeIndex(self.column(moments), tz="UTC").tz_convert(decode(sample).tz).array
            case ["period", ordinals, name]:
                return pd.arrays.PeriodArray(self.column(ordinals), dtype=pd.PeriodDtype(name))
            case ["interval", left, right, closed]:
                return pd.arrays.IntervalArray.from_arrays(self.column(left), self.column(right), closed)
            case ["sparse", dense, fill, kind]:
                array = self.column(dense)
                return pd.arrays.SparseArray(array, dtype=pd.SparseDtype(array.dtype, decode(fill)), kind=kind)
            case ["arrow", ref]:
                return pd.arrays.ArrowExtensionArray(self._array(ref))
        raise ValueError(f"unknown kind of column {data[0]!r}")

    def _numbers(self, stored: pa.ChunkedArray, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        """Return values that may be edited, with anything in their gaps. Fresh memory costs more than reading does."""
        if stored.type.bit_width < dtype.itemsize * 8 and dtype.kind != "b":
            stored = stored.cast(pa.int64())
        if stored.num_chunks == 1 and len(stored) > MAX_ROWS_TOGETHER and dtype.kind != "b":
            stream = values = stored.chunk(0).buffers()[1]
            while stream.parent is not None:
                stream = stream.parent
            if stream.is_mutable:
                return np.frombuffer(stream, dtype, len(stored), values.address - stream.address)
        filled = stored.fill_null(pa.scalar(0).cast(stored.type)) if stored.null_count else stored
        return np.array(filled.to_numpy().view(dtype))

    def _array(self, ref: BlobRef | int) -> pa.ChunkedArray:
        return self._together[ref] if isinstance(ref, int) else self._blobs.get(ref)[0]


def _from_cells(cells: list[Any], dtype: str) -> np.ndarray[Any, Any]:
    return np.fromiter(cells, object, len(cells)).astype(dtype, copy=False)


def _has_name(step: Any) -> bool:
    try:
        return bool(to_offset(step.freqstr) == step)
    except ValueError:
        return False


def _holds_secret(array: pa.Array | pa.ChunkedArray) -> bool:
    spellings = secrets.spellings()
    if not spellings or pa.types.is_primitive(array.type):
        return False
    import pyarrow.compute as pc

    if array.type not in _TEXTS:
        text = repr(array.to_pylist())
        return secrets.mask(text) != text
    pattern = b"|".join(re.escape(each.encode(errors="surrogateescape")) for each in spellings)
    return bool(pc.any(pc.match_substring_regex(array.cast(pa.large_binary()), pattern)).as_py())
