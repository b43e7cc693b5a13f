"""The stored encoding of values and rows, which depends on what a value is and not on how it is held.

Every value becomes a *cell* of 16 bytes. Most hold the value itself, as two little-endian 64-bit words; the
rest are the XXH3-128 digest of its bytes, seeded with its kind. A row's hash is the XXH3-128 digest of a
header and its cells. docs/reference/formats.md specifies it.
Saved states rely on every bit: a change needs a new VERSION.
"""

from __future__ import annotations

import datetime as dt
import math
import struct
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest as digest

from nbflow.core.errors import DataError
from nbflow.core.stacking import TEXT_LIKE

VERSION = 1
# Past this power of ten a Decimal is hashed by its digits, since working out its value could take hours.
MAX_EXPONENT = 1000

# Kinds that a cell holds in its first byte. Short text has its length there.
_MISSING, _BOOLEAN, _FLOAT, _INTEGER, _LOCAL_TIME, _INSTANT, _DURATION = range(16, 23)
# Kinds that seed a digest. Longer text has the default seed, 0.
_BYTES, _NUMBER, _TIME_OF_DAY, _LIST, _SET, _DICT, _PERIOD, _INTERVAL, _COMPLEX, _FOREIGN = range(1, 11)

_MISSING_CELL = struct.pack("<qq", _MISSING, 0)
_SHORT_TEXT = 12
_EPOCH = dt.datetime(1970, 1, 1)
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_CELLS_AT_ONCE = 2**21  # Bounds the memory, whatever the size of the table.
_CELLS_IN_CACHE = 2**15
_MIN_ROWS = 512

Words = NDArray[np.int64]
"""Cells or hashes: a row of two words for each."""
_Halves = tuple[NDArray[np.signedinteger[Any]] | int, NDArray[np.int64]]
"""The first and the second words of a column's cells. The first may be one number for them all."""


def hash_rows(table: pd.DataFrame) -> Words:
    """Return the 128-bit hash of each row. It covers the columns' names, but not their order nor the index.

    Raises DataError for a value of a type whose content cannot be told.
    """
    names = [cell(name) for name in table.columns]
    order = sorted(range(len(names)), key=names.__getitem__)
    header = digest(b"".join(sorted(names)), VERSION)
    columns = [table.iloc[:, position] for position in order]
    width = len(columns) + 1
    records = np.empty((min(len(table), max(_MIN_ROWS, _CELLS_IN_CACHE // width)), width, 2), "<i8")
    records[:, :1] = _words([header])
    rows = [row.data for row in records]
    hashes: list[bytes] = []
    step = max(_MIN_ROWS, _CELLS_AT_ONCE // width)
    for start in range(0, len(table), step):
        encoded = [_encode(column.iloc[start : start + step], strict=True) for column in columns]
        hashes += _digest_rows(encoded, min(step, len(table) - start), records, rows)
    return _words(hashes)


def _digest_rows(columns: list[_Halves], length: int, records: Words, rows: list[memoryview]) -> Iterator[bytes]:
    """Lay the cells out a few rows at a time, so that ``records``, with its ``rows``, stays in the cache."""
    varying = []
    for position, halves in enumerate(columns, 1):
        for half, words in enumerate(halves):
            if isinstance(words, int):
                records[:, position, half] = words
            else:
                varying.append((records[:, position, half], words))
    for start in range(0, length, len(records)):
        count = min(len(records), length - start)
        for target, words in varying:
            target[:count] = words[start : start + count]
        yield b"".join(map(digest, rows[:count]))


def cells(column: pd.Series, *, strict: bool = True) -> Words:
    """Return the cell of each value. With ``strict=False``, an object of an unknown type goes by its ``repr``."""
    out = np.empty((len(column), 2), "<i8")
    if len(column):
        out[:, 0], out[:, 1] = _encode(column, strict)
    return out


def as_text(column: pd.Series) -> pd.Series:
    """Return the column with the ``str`` type, if it holds only text and missing values; otherwise as it is."""
    if column.dtype == object and pd.api.types.infer_dtype(column, skipna=True) == "string":
        with suppress(UnicodeError):  # Arrow cannot hold half a surrogate pair.
            return column.astype("str")
    return column


def _encode(column: pd.Series, strict: bool) -> _Halves:
    """Return what ``cell`` gives for each value, by whole columns where the type allows."""
    column = as_text(column)
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes, used = column.array.factorize(use_na_sentinel=False)
        words = cells(pd.Series(list(used), dtype=object), strict=strict).take(codes, axis=0)
    elif dtype.type is str and getattr(dtype, "storage", None) == "pyarrow" and dtype.kind in "OU":
        words = _text_cells(pa.chunked_array(pa.array(column)).combine_chunks().cast(pa.large_binary()))
    elif dtype.kind in "mM" and not isinstance(dtype, pd.SparseDtype):
        return _time_halves(column)
    elif (numbers := _numbers(column)) is not None:
        return _blank(_number_halves(numbers), np.asarray(column.array.isna()))
    else:
        try:
            words = _words([cell(value, strict) for value in column.tolist()])
        except (DataError, RecursionError) as error:
            cause = error if isinstance(error, DataError) else "a value that holds itself, or is nested too deeply"
            raise DataError(
                f"column {column.name!r} has {cause}, so a change in it cannot be told. "
                "Turn it into text, or leave it out with columns=[...]."
            ) from None
    return words[:, 0], words[:, 1]


def _words(parts: Iterable[bytes]) -> Words:
    return np.frombuffer(b"".join(parts), "<i8").reshape(-1, 2)


def _blank(halves: _Halves, missing: NDArray[np.bool_]) -> _Halves:
    """Put the missing cell in the given places. This may write to ``halves``."""
    if not len(places := np.flatnonzero(missing)):
        return halves
    first, second = halves
    first = np.full(len(second), first, np.int8) if isinstance(first, int) else first
    first[places], second[places] = _MISSING, 0
    return first, second


def _text_cells(texts: pa.Array) -> Words:
    is_long = pc.greater(pc.binary_length(texts), _SHORT_TEXT)
    if is_long.true_count == len(texts):
        encoded = texts.dictionary_encode()
        distinct = _words(map(digest, encoded.dictionary.to_numpy(zero_copy_only=False).tolist()))
        return np.asarray(distinct.take(encoded.indices.to_numpy(), axis=0))
    # The Arrow format lays out the view of a short text just as its cell is.
    views = (pc.if_else(is_long, b"", texts) if is_long.true_count else texts).cast(pa.binary_view())
    whole = np.frombuffer(views.buffers()[1], "V16", len(views), 16 * views.offset)
    if is_long.true_count or texts.null_count:
        whole = whole.copy()
    if is_long.true_count:
        whole[pc.indices_nonzero(is_long).to_numpy()] = _text_cells(texts.filter(is_long)).view("V16").ravel()
    if texts.null_count:
        whole[pc.indices_nonzero(texts.is_null()).to_numpy()] = _MISSING_CELL
    return whole.view("<i8").reshape(-1, 2)


def _numbers(column: pd.Series) -> NDArray[Any] | None:
    """Return the column as booleans, int64 or float64, if one holds it exactly. Missing integers become 0."""
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf" or dtype.itemsize > 8:
        return None
    if isinstance(column.dtype, np.dtype):
        numbers = column.to_numpy()
    else:
        numbers = column.array.to_numpy(dtype, na_value=np.nan if dtype.kind == "f" else dtype.type(0).item())
    if dtype.kind == "u" and numbers.max(initial=0) >= 2**63:
        return None
    return numbers.astype({"b": bool, "f": np.float64}.get(dtype.kind, np.int64), copy=False)


def _number_halves(numbers: NDArray[Any]) -> _Halves:
    if numbers.dtype == bool:
        return _BOOLEAN, numbers.astype(np.int64)
    with np.errstate(invalid="ignore"):
        floats = numbers + 0.0  # This also turns -0.0 into 0.0.
        if numbers.dtype.kind == "f" or -(2**53) <= numbers.min() <= numbers.max() <= 2**53:
            return _FLOAT, floats.view(np.int64)
        rounded = (floats >= 2.0**63) | (floats.astype(np.int64) != numbers)
    return np.where(rounded, _INTEGER, _FLOAT), np.where(rounded, numbers, floats.view(np.int64))


def _time_halves(column: pd.Series) -> _Halves:
    if isinstance(column.dtype, np.dtype):
        times, zone = column.to_numpy(), None
    else:
        array = pa.array(column)
        times, zone = np.asarray(array), getattr(array.type, "tz", None)
    if np.datetime_data(times.dtype)[0] == "D":
        times = times.astype("M8[s]")
    ticks_a_second = _TICKS_A_SECOND[np.datetime_data(times.dtype)[0]]
    seconds = times.view(np.int64) // ticks_a_second
    nanoseconds = (times.view(np.int64) - seconds * ticks_a_second) * (10**9 // ticks_a_second)
    kind = _DURATION if times.dtype.kind == "m" else _INSTANT if zone else _LOCAL_TIME
    return _blank((nanoseconds << 8 | kind, seconds), np.isnat(times))


def cell(value: Any, strict: bool = True) -> bytes:
    """Return the 16 bytes that stand for one value."""
    if isinstance(value, str):
        text = value.encode(errors="surrogatepass")
        return struct.pack("<i12s", len(text), text) if len(text) <= _SHORT_TEXT else digest(text)
    if value is None or value is pd.NA or value is pd.NaT:
        return _MISSING_CELL
    if isinstance(value, float):
        return _MISSING_CELL if math.isnan(value) else struct.pack("<qd", _FLOAT, value + 0.0)
    if isinstance(value, bool | np.bool_):
        return struct.pack("<qq", _BOOLEAN, bool(value))
    if isinstance(value, dt.date | dt.timedelta | np.datetime64 | np.timedelta64):
        return _time_cell(value)
    if isinstance(value, int | np.integer):
        return _ratio_cell(int(value), 1)
    if isinstance(value, Decimal):
        return _decimal_cell(value)
    if isinstance(value, np.floating) and not np.isfinite(value):
        return cell(float(value))
    if isinstance(value, np.floating | Fraction):
        return _ratio_cell(*value.as_integer_ratio())
    if isinstance(value, bytes | bytearray | memoryview):
        return digest(bytes(value), _BYTES)
    if isinstance(value, dt.time):
        return digest(value.isoformat().encode(), _TIME_OF_DAY)
    if isinstance(value, TEXT_LIKE):
        return cell(str(value))
    if isinstance(value, Enum):
        return cell(value.value, strict)
    return _compound_cell(value, strict)


def _compound_cell(value: Any, strict: bool) -> bytes:
    def of(kind: int, parts: Iterable[Any]) -> bytes:
        return digest(b"".join([cell(part, strict) for part in parts]), kind)

    if isinstance(value, np.ndarray):
        return of(_LIST, value) if value.ndim else cell(value[()], strict)
    if isinstance(value, list | tuple):
        return of(_LIST, value)
    if isinstance(value, Mapping):
        return digest(b"".join(sorted(cell(key, strict) + cell(item, strict) for key, item in value.items())), _DICT)
    if isinstance(value, Set):
        return digest(b"".join(sorted(cell(item, strict) for item in value)), _SET)
    if isinstance(value, pd.Period):
        return of(_PERIOD, [value.asfreq("s", "start").ordinal, value.asfreq("s", "end").ordinal, value.ordinal])
    if isinstance(value, pd.Interval):
        return of(_INTERVAL, [value.left, value.right, value.closed])
    if isinstance(value, complex | np.complexfloating):
        return of(_COMPLEX, [value.real, value.imag])
    if strict:
        raise DataError(f"a value of type {type(value).__name__}")
    return of(_FOREIGN, [type(value).__qualname__, repr(value)])


def _ratio_cell(numerator: int, denominator: int) -> bytes:
    with suppress(OverflowError):
        if (nearest := numerator / denominator).as_integer_ratio() == (numerator, denominator):
            return struct.pack("<qd", _FLOAT, nearest)
    if denominator == 1 and -(2**63) <= numerator < 2**63:
        return struct.pack("<qq", _INTEGER, numerator)
    return digest(f"{numerator:x}/{denominator:x}".encode(), _NUMBER)


def _decimal_cell(value: Decimal) -> bytes:
    if not value.is_finite():
        return _MISSING_CELL if value.is_nan() else cell(float(value))
    if value and abs(value.adjusted()) > MAX_EXPONENT:
        sign, digits, _ = value.as_tuple()
        return digest(f"{'-' * sign}{''.join(map(str, digits)).rstrip('0')}E{value.adjusted()}".encode(), _NUMBER)
    numerator, denominator = value.as_integer_ratio()
    # A price of 19.99 is the same price whether the driver gives a Decimal or a float.
    if denominator != 1 and Decimal(repr(nearest := float(value))) == value:
        return cell(nearest)
    return _ratio_cell(numerator, denominator)


def _time_cell(value: Any) -> bytes:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return cell(pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value))
    if isinstance(value, dt.timedelta):
        kind = _DURATION
    else:
        kind = _INSTANT if isinstance(value, dt.datetime) and value.utcoffset() is not None else _LOCAL_TIME
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        nanoseconds = int(value.asm8.view(np.int64)) * (10**9 // _TICKS_A_SECOND[value.unit])
    else:
        if isinstance(value, dt.datetime):
            value = value.replace(tzinfo=None) - _EPOCH - (value.utcoffset() or dt.timedelta())
        elif isinstance(value, dt.date):
            value -= _EPOCH.date()
        nanoseconds = value // dt.timedelta(microseconds=1) * 1000
    seconds, nanoseconds = divmod(nanoseconds, 10**9)
    return struct.pack("<qq", nanoseconds << 8 | kind, seconds)
