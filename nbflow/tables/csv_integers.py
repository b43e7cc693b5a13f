"""Let Arrow parse a block's whole numbers as it splits the text, which takes half the time of doing so afterwards.

Arrow also takes "007", "-0" and " 7", whose spelling would be lost. Each of those is longer than its number is when
plainly written. So if the fields' plain lengths add up to the block's length, all are plain.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbflow.tables.arrow_compute import TEXT, only, texts
from nbflow.tables.plain_values import INTEGER, PlainValues

_USUAL_GAPS = ("NA", "NULL", "\\N")
_SEARCHED_BYTES = 200_000
_LEAST_SHORT_HEXADECIMAL = 10**6
"""From here on, "0xF4240" is no longer than its number."""
_TOO_LARGE = 10**17  # For `pack_values`, which takes 18 characters.

Split = Callable[[bytes, pa.Schema, str], pa.Table]
"""Splits text into columns of these types. A whole number is missing where the field is the given text."""


class IntegerParser:
    """Parses the blocks of one file, which have no quotes, and gives up once it meets a block that it cannot."""

    def __init__(self, schema: pa.Schema, places: Collection[int], separator: str, split: Split) -> None:
        self._schema, self._places, self._separator, self._split = schema, places, separator, split
        self._narrow, self._wide = (
            pa.schema((name, type if at in places else TEXT) for at, name in enumerate(schema.names))
            for type in (pa.int32(), INTEGER)
        )
        self._needs_wide = False
        self._gap: str | None = None
        self._hopeless = len(schema) < 2 or not places

    def parse(self, text: bytes) -> list[pa.Array | PlainValues] | None:
        """Return the columns, or None unless every whole number is plain, every gap alike, and no row empty."""
        if self._hopeless:
            return None
        gap = self._gap = self._gap_in(text[:_SEARCHED_BYTES]) if self._gap is None else self._gap
        try:
            columns = self._columns(text, gap)
        except pa.ArrowInvalid:
            columns = None
        if columns is None:
            self._gap = self._gap_in(text)
            self._hopeless = self._gap == gap
        return columns

    def _gap_in(self, text: bytes) -> str:
        return next((gap for gap in _USUAL_GAPS if f"{self._separator}{gap}{self._separator}".encode() in text), "")

    def _table(self, text: bytes, gap: str) -> pa.Table:
        """Parse 32-bit numbers, which is a tenth quicker, until a block needs more."""
        if not self._needs_wide:
            with suppress(pa.ArrowInvalid):
                return self._split(text, self._narrow, gap)
        table = self._split(text, self._wide, gap)
        self._needs_wide = True
        return table

    def _columns(self, text: bytes, gap: str) -> list[pa.Array | PlainValues] | None:
        table = self._table(text, gap)
        arrays = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        line_ends = text.count(b"\r") + text.count(b"\n") if b"\r" in text else len(table) - (text[-1:] != b"\n")
        length = line_ends + len(table) * (len(arrays) - 1) * len(self._separator.encode())
        columns: list[pa.Array | PlainValues] = []
        for at, array in enumerate(arrays):
            if at in self._places:
                values, characters, size = _integers(array, gap)
                if size >= _TOO_LARGE or (size >= _LEAST_SHORT_HEXADECIMAL and (b"0x" in text or b"0X" in text)):
                    return None
                columns.append(values)
            else:
                sizes = np.diff(np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset))
                characters, arrays[at] = int(sizes.sum()), array if sizes.all() else only(array, pa.array(sizes > 0))
                columns.append(arrays[at] if self._schema.types[at] == TEXT else arrays[at].dictionary_encode())
            length += characters
        return columns if length == len(text) and (gap or not _has_empty_row(arrays)) else None


def _integers(array: pa.Array, gap: str) -> tuple[PlainValues, int, int]:
    """Return the numbers, how many characters they and the gaps take when plainly written, and the largest size."""
    gaps = np.flatnonzero(array.is_null()) if array.null_count else np.empty(0, np.intp)
    values = (array.fill_null(0) if array.null_count else array).to_numpy()
    lowest, highest = int(values.min()), int(values.max())
    size = max(-lowest, highest)
    values = values.astype(np.int16 if size < 2**15 else np.int32 if size < 2**31 else np.int64, copy=False)
    sizes = np.abs(values) if lowest < 0 else values
    characters = len(values) + len(gaps) * (len(gap) - 1) + (np.count_nonzero(values < 0) if lowest < 0 else 0)
    characters += sum(np.count_nonzero(sizes >= 10**digits) for digits in range(1, len(str(size))))
    spellings = pa.repeat(pa.scalar(gap or None, TEXT), len(gaps)) if len(gaps) else texts([])
    markers = frozenset([gap] if gap and len(gaps) else [])
    return PlainValues(INTEGER, values, gaps, markers, gaps, spellings, ""), int(characters), size


def _has_empty_row(arrays: list[pa.Array]) -> bool:
    if not all(array.null_count for array in arrays):
        return False
    return bool(np.logical_and.reduce([np.asarray(pc.is_null(array)) for array in arrays]).any())
