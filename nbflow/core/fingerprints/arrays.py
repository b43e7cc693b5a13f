"""Digests of columns, taken from their memory without a loop over the values."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from xxhash import xxh3_128, xxh3_128_digest

_MIN_REMEMBERED_ROWS = 1000
_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_TEXT_OFFSETS = {pa.string(): "i4", pa.binary(): "i4", pa.large_string(): "i8", pa.large_binary(): "i8"}

Memo = dict[Hashable, tuple[weakref.ref[Any], bytes]]
"""Digests by memory address, for one run's tables, which never change and share most of their columns."""


def array_digest(array: Any, memo: Memo | None = None, owner: object = None) -> bytes | None:
    """Return the digest of a NumPy, Arrow or pandas array's values, or None if it holds Python objects or other arrays.

    With a ``memo``, the same memory is not read again for as long as ``owner``, which holds the array, lives.
    """
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        array = array.__arrow_array__()
    elif isinstance(array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray | pd.arrays.PeriodArray):
        array = array.view("i8")
    elif isinstance(array, pd.arrays.NumpyExtensionArray):
        array = np.asarray(array)
    if isinstance(array, np.ndarray) and not array.dtype.hasobject:
        compute = _numpy_digest
    elif isinstance(array, _MASKED):
        compute = _masked_digest
    elif isinstance(array, pa.Array | pa.ChunkedArray):
        array, compute = pa.chunked_array(array) if isinstance(array, pa.Array) else array, _arrow_digest
    else:
        return None
    if memo is None or owner is None or len(array) < _MIN_REMEMBERED_ROWS or (address := _address(array)) is None:
        return compute(array)
    if (known := memo.get(address)) and known[0]() is not None:
        return known[1]
    digest = compute(array)
    memo[address] = weakref.ref(owner), digest
    return digest


def _address(array: Any) -> Hashable | None:
    if isinstance(array, np.ndarray):
        return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    if isinstance(array, _MASKED):
        # By their bytes, since ``.values`` can write to them. That still saves a copy. pandas has no public way there.
        parts = getattr(array, "_data", None), getattr(array, "_mask", None)
        return tuple(map(_numpy_digest, parts)) if all(isinstance(part, np.ndarray) for part in parts) else None
    if array.type not in _TEXT_OFFSETS and not pa.types.is_primitive(array.type):
        return None
    return array.type, *((c.offset, len(c), *(b and b.address for b in c.buffers())) for c in array.chunks)


def _numpy_digest(array: Any) -> bytes:
    return xxh3_128_digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _masked_digest(array: Any) -> bytes:
    gaps = array.isna()
    values = array.to_numpy(array.dtype.type, na_value=0) if gaps.any() else array.to_numpy(array.dtype.type)
    return _numpy_digest(values) + _numpy_digest(gaps)


def _arrow_digest(array: Any) -> bytes:
    """Give equal values the same digest however they are split into chunks."""
    if array.type not in _TEXT_OFFSETS:
        return _stream_digest(array)
    gaps, lengths, characters = xxh3_128(), xxh3_128(), xxh3_128()
    for chunk in filter(len, array.chunks):
        _, offsets, data = chunk.buffers()
        ends = np.frombuffer(offsets, _TEXT_OFFSETS[array.type], chunk.offset + len(chunk) + 1)[chunk.offset :]
        lengths.update(np.diff(ends).data)
        characters.update(memoryview(data or b"")[ends[0] : ends[-1]])
        if array.null_count:
            gaps.update(chunk.is_null().to_numpy(zero_copy_only=False).data)
    return gaps.digest() + lengths.digest() + characters.digest()


def _stream_digest(array: Any) -> bytes:
    # The copy drops whatever lies beside a slice in memory.
    whole = pa.concat_arrays(array.chunks) if array.num_chunks else pa.array([], array.type)
    table, sink = pa.table([whole], names=[""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return xxh3_128_digest(sink.getvalue())
