"""Short forms of the Arrow text kernels that reading and writing use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

Item = TypeVar("Item")
Result = TypeVar("Result")

TEXT = pa.large_string()

_SAMPLE = 64
_ROWS_WORTH_THREADS = 20_000


def texts(values: Iterable[str | None]) -> pa.Array:
    """An Arrow array of text."""
    return pa.array(values, TEXT)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    """Whether each whole value matches an RE2 pattern."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def all_match(text: pa.Array, pattern: str) -> bool:
    """Whether every value matches. A sample says no at once for most columns."""
    return all(pc.all(matches(part, pattern), min_count=0).as_py() for part in (text[:_SAMPLE], text[_SAMPLE:]))


def any_match(text: pa.Array, pattern: str) -> bool:
    """Whether some value matches."""
    return any(pc.any(matches(part, pattern)).as_py() for part in (text[:_SAMPLE], text[_SAMPLE:]))


def count(flags: pa.Array) -> int:
    """How many are true."""
    return int(pc.sum(flags, min_count=0).as_py())


def only(values: pa.Array, kept: pa.Array) -> pa.Array:
    """The values, missing wherever ``kept`` is not true."""
    return pc.if_else(kept, values, pa.scalar(None, values.type))


def joined(*parts: Any, separator: str = "") -> pa.Array:
    """Arrays and constant texts, joined row by row. A missing part makes the row missing."""
    return pc.binary_join_element_wise(
        *(pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, separator))
    )


def distinct(text: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, pa.ChunkedArray]:
    """The different values in order of appearance, and each row's place among them."""
    chunks = pa.chunked_array(text if isinstance(text, pa.ChunkedArray) else [text]).dictionary_encode().chunks
    values = chunks[-1].dictionary if chunks else pa.array([], text.type)
    return values, pa.chunked_array([chunk.indices for chunk in chunks], pa.int32())


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item], rows: int) -> list[Result]:
    """``function`` of each item, on threads if the table is long: Arrow's kernels let go of the GIL."""
    if rows < _ROWS_WORTH_THREADS:
        return [function(item) for item in items]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, items))
