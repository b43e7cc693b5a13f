"""The memory that a value takes, by buffer, so that what two values share can be counted once."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

Footprint = dict[int, int]
"""Bytes by address."""

_SAMPLE = 20


def footprint(value: Any, depth: int = 4) -> Footprint:
    """Exact for columns of numbers and text. Python objects are estimated from a sample."""
    if isinstance(value, pd.DataFrame | pd.Series):
        columns = [value] if isinstance(value, pd.Series) else [column for _, column in value.items()]
        found = _of_index(value.index, depth)
        for column in columns:
            found |= _of_array(column.array, depth)
        return found
    if isinstance(value, np.ndarray):
        return _of_numpy(value, depth)
    size = sys.getsizeof(value, 0)
    if isinstance(value, list | tuple | set | frozenset | dict):
        size += _of_items(value.values() if isinstance(value, dict) else value, depth)
    return {id(value): size}


def _of_index(index: pd.Index, depth: int) -> Footprint:
    if isinstance(index, pd.RangeIndex):
        return {}
    if isinstance(index, pd.MultiIndex):
        parts = [*(_of_index(level, depth) for level in index.levels), *(_of_numpy(c, depth) for c in index.codes)]
        return {address: size for part in parts for address, size in part.items()}
    return _of_array(index.array, depth)


def _of_array(array: Any, depth: int) -> Footprint:
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        buffers = [buffer for chunk in pa.chunked_array(pa.array(array)).chunks for buffer in chunk.buffers()]
        return {buffer.address: buffer.size for buffer in buffers if buffer is not None}
    if isinstance(array, pd.Categorical):
        return _of_numpy(array.codes, depth) | _of_index(array.categories, depth)
    if isinstance(array, pd.arrays.NumpyExtensionArray):
        return _of_numpy(np.asarray(array), depth)
    # pandas has no public way to the buffer of a nullable column. Without it, a shared column only counts twice.
    inner = getattr(array, "asi8", getattr(array, "_data", None))
    return _of_numpy(inner, depth) if isinstance(inner, np.ndarray) else {id(array): array.nbytes}


def _of_numpy(array: np.ndarray[Any, Any], depth: int) -> Footprint:
    """A view keeps the whole of its base alive."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    size = array.nbytes
    if array.dtype == object and array.size:
        sample = array.flat[:: -(-array.size // _SAMPLE)]
        size += _of_items(sample, depth) * array.size // len(sample)
    return {array.__array_interface__["data"][0]: size}


def _of_items(items: Collection[Any], depth: int) -> int:
    sample = list(itertools.islice(items, _SAMPLE)) if depth else []
    sampled = sum(sum(footprint(item, depth - 1).values()) for item in sample)
    return sampled * len(items) // max(len(sample), 1)
