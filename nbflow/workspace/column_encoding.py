"""Encode a column as plain numbers or text, from which its pandas type rebuilds it exactly.

A column of one pandas type always gets one Arrow type, so that batches can be streamed through DuckDB.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nbflow.core.errors import DataError
from nbflow.tables.arrow_compute import TEXT
from nbflow.workspace.json_encoding import NotStorable, decode, encode

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_NARROW = [(np.iinfo(name), pa.type_for_alias(name)) for name in ("int8", "int16", "int32")]


def encode_column(column: pd.Series[Any]) -> pa.Array:
    """Return the column's values, or raise DataError if one cannot be stored."""
    dtype, array = column.dtype, column.array
    try:
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return pa.array(column.to_numpy(np.float32 if dtype == np.float16 else None))
        if _is_ticks(dtype):
            return pa.array(array.asi8)
        if isinstance(dtype, pd.CategoricalDtype):
            return pa.array(column.cat.codes.to_numpy(np.int32))
        if isinstance(array, _MASKED):
            return pa.array(array)
        if isinstance(dtype, pd.StringDtype):
            # This copies, since Arrow would pad a slice with the bytes that follow it.
            return pa.concat_arrays(pa.chunked_array(pa.array(array)).cast(TEXT).chunks or [pa.array([], TEXT)])
        if dtype == np.dtype(object) and pd.api.types.infer_dtype(column, skipna=True) == "date":
            texts = {(type(cell), cell): "" for cell in column}
            if len({kind for kind, cell in texts if pd.notna(cell)}) == 1:  # A datetime is a date too.
                texts = {key: _to_json(key[1]) for key in texts}
                return pa.array([texts[type(cell), cell] for cell in column], TEXT)
        return pa.array(list(map(_to_json, column.tolist())), TEXT)
    except (NotStorable, UnicodeError) as error:
        raise DataError(
            f"column {column.name!r} cannot be kept on disk: {error}. Turn it into text or numbers first."
        ) from None


def decode_column(values: pa.Array | pa.ChunkedArray, dtype: Any) -> pd.Series[Any]:
    """Return a column that may be edited. Whole numbers may be in a narrower type than they were given."""
    array: Any
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        array = np.array(values, dtype)
    elif _is_ticks(dtype):
        ticks = np.array(values, np.int64)
        if isinstance(dtype, pd.PeriodDtype):
            array = pd.arrays.PeriodArray(ticks, dtype=dtype)
        elif isinstance(dtype, pd.DatetimeTZDtype):
            array = pd.DatetimeIndex(ticks.view(f"M8[{dtype.unit}]"), tz="UTC").tz_convert(dtype.tz).array
        else:
            array = ticks.view(dtype)
    elif isinstance(dtype, pd.CategoricalDtype):
        array = pd.Categorical.from_codes(np.array(values), dtype=dtype, validate=False)
    elif not isinstance(dtype, np.dtype) and (kind := dtype.construct_array_type()) in _MASKED:
        numbers = np.array(values.fill_null(pa.scalar(0).cast(values.type)), dtype.numpy_dtype)
        array = kind(numbers, np.array(values.is_null()))
    elif isinstance(dtype, pd.StringDtype):
        array = dtype.__from_arrow__(values.cast(TEXT))  # type: ignore[attr-defined]
    else:
        array = _from_json(values)
        if dtype != np.dtype(object):
            array = pd.array(array.tolist(), dtype=dtype)
    column: pd.Series[Any] = pd.Series(array, dtype=dtype, copy=False)
    return column


def narrowed(values: pa.Array) -> pa.Array:
    """Return whole numbers in the smallest type that holds them, and text with short offsets."""
    if values.type == pa.large_string() and values.nbytes < 2**31:
        return values.cast(pa.string())
    if values.type == pa.int64() and values.null_count < len(values):
        low, high = (end.as_py() for end in pc.min_max(values).values())
        for bounds, narrow in _NARROW:
            if bounds.min <= low and high <= bounds.max:
                return values.cast(narrow, safe=False)
    return values


def _is_ticks(dtype: Any) -> bool:
    return isinstance(dtype, pd.DatetimeTZDtype | pd.PeriodDtype) or (
        isinstance(dtype, np.dtype) and dtype.kind in "mM"
    )


def _to_json(cell: Any) -> str:
    return json.dumps(encode(cell, _encode_other))


def _from_json(texts: pa.Array | pa.ChunkedArray) -> np.ndarray[Any, Any]:
    def parse(some: Any) -> np.ndarray[Any, Any]:
        return np.fromiter(decode(json.loads(f"[{','.join(some.to_pylist())}]"), _decode_other), object, len(some))

    encoded = pa.chunked_array(texts).combine_chunks().dictionary_encode()
    distinct = parse(encoded.dictionary)
    if any(isinstance(cell, list | dict | set | tuple | np.ndarray) for cell in distinct):  # Rows must not share these.
        return parse(texts)
    return distinct.take(np.asarray(encoded.indices))


def _encode_other(value: Any) -> list[Any]:
    if type(value) is pd.Period:
        return ["period", value.ordinal, value.freqstr]
    if type(value) is pd.Interval:
        return ["interval", encode([value.left, value.right]), value.closed]
    if type(value) is np.ndarray:
        return ["array", encode(list(value.ravel()), _encode_other), value.dtype.str, value.shape]
    if isinstance(value, dict):  # Such as a row that a template put in a cell.
        return ["dict", encode(dict(value), _encode_other)]
    raise NotStorable(f"it holds a {type(value).__name__}")


def _decode_other(data: list[Any]) -> Any:
    kind, content, *rest = data
    if kind == "period":
        return pd.Period(ordinal=content, freq=rest[0])
    found = decode(content, _decode_other)
    if kind == "interval":
        return pd.Interval(found[0], found[1], rest[0])
    return np.fromiter(found, rest[0], len(found)).reshape(rest[1]) if kind == "array" else found
