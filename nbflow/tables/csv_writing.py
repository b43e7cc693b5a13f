"""Writing CSV and TSV: the text that ``DataFrame.to_csv`` gives, made with Arrow's kernels."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbflow.core.errors import plural
from nbflow.core.stacking import without_categories
from nbflow.tables.arrow_compute import TEXT, count, fewer, joined, matches, side_by_side, streamed, texts
from nbflow.tables.formats import Remarks, WriteOptions

_FORMULA = r"(?s)(?:[\t\r]|\s*[=+\-@]).*"
# Signed numbers, amounts and phone numbers: a spreadsheet can call nothing with these characters.
_HARMLESS = (
    r"\s*[+-](?:[$€£¥]?[\d\s().,/'\-\x{a0}\x{202f}]*(?:[eE][+-]?\d+|[%$€£¥]|(?i:x|ext\.?) ?\d+)?|(?i:inf|infinity))"
    r"|\s*[=@]?"
)
_STARTS_FORMULA = np.isin(np.arange(256), list(b"=+-@ \t\r\n\f"))
_BATCH_FIELDS, _MIN_ROWS = 2**19, 2**10
_END = 2**62  # A place past the end of any text.


def csv_bytes(table: pd.DataFrame, separator: str, options: WriteOptions, remarks: Remarks) -> bytes:
    """Return the table as UTF-8 text in which every line is ended."""
    content = io.BytesIO()
    content.writelines(csv_chunks(table, separator, options, remarks))
    return content.getvalue()


def csv_chunks(table: pd.DataFrame, separator: str, options: WriteOptions, remarks: Remarks) -> Iterator[pa.Buffer]:
    """Yield the text of ``csv_bytes`` a few thousand lines at a time."""
    return csv_batches([table], separator, options, remarks, {})


def csv_batches(
    tables: Iterable[pd.DataFrame], separator: str, options: WriteOptions, remarks: Remarks, finest: Mapping[int, Any]
) -> Iterator[pa.Buffer]:
    """Yield the text of a table's batches. ``finest`` has the `finest_moment` of each column of times, by place."""
    first = next(tables := iter(tables))
    if not len(first.columns):
        return
    writer = _Writer(separator, options, alone=len(first.columns) == 1)
    endings = [*[separator] * (len(first.columns) - 1), options.line_ending]

    def lines(table: pd.DataFrame) -> Iterator[pa.Buffer]:
        columns = [column for _, column in table.items()]
        for at, moment in finest.items():  # It is formatted with the others, and lies past the rows that are written.
            columns[at] = pd.concat([columns[at], pd.Series([moment], dtype=columns[at].dtype)])
        pieces = side_by_side(lambda at: writer.pieces(columns[at], endings[at]), range(len(columns)), len(table))
        return _lines([piece for column in pieces for piece in column], len(table))

    if options.header:
        names = writer.filled(writer.text_fields(texts(list(first.columns))))
        yield _characters(joined(names, texts(endings)))
    for table in itertools.chain([first], tables):
        yield from lines(table)
    if escaped := sum(writer.escaped):
        remarks.notes.append(
            f"escaped {plural(escaped, 'value')} that a spreadsheet would run as a formula, with a leading ' "
            "(escape_formulas=False turns this off)"
        )


def finest_moment(moments: Any) -> list[Any]:
    """Return the time or duration that needs the most digits, in a list that is empty if there is none."""
    found = pd.Index(list(moments) if isinstance(moments, list) else without_categories(moments)).dropna()
    local = np.asarray(found.tz_localize(None) if isinstance(found, pd.DatetimeIndex) else found)
    for unit in ("us", "ms", "s", "D") if len(found) else ():
        if (is_finer := local.astype(f"{local.dtype.kind}8[{unit}]") != local).any():
            return [found[int(is_finer.argmax())]]
    return list(found[:1])


class _CsvFields(NamedTuple):
    """A column's fields: either one for each row, or the different ones and each row's place among them."""

    text: pa.Array
    places: pa.Array | pa.ChunkedArray | None = None
    first: int = 0
    """The number that the places count from."""


class _LinePiece(NamedTuple):
    """A piece of every line: its texts, and each row's place among them, counted from ``first``."""

    text: pa.Array
    places: NDArray[np.integer[Any]] | None = None
    first: int = 0


def _lines(pieces: list[_LinePiece], length: int) -> Iterator[pa.Buffer]:
    """Yield the rows' text in batches that fit the processor's cache. One ``take`` picks all of a batch's pieces."""
    size = max(_MIN_ROWS, _BATCH_FIELDS // len(pieces))

    def batch(start: int) -> pa.Buffer:
        rows = min(size, length - start)
        picked, in_order = np.empty((len(pieces), rows), np.int32), np.arange(rows, dtype=np.int32)
        choices, offset = [], 0
        for row, (text, places, first) in zip(picked, pieces, strict=True):
            if places is not None and len(text) <= rows:
                np.add(places[start : start + rows], np.int64(offset - first), out=row, casting="unsafe")
            else:
                text = text[start : start + rows] if places is None else text.take(places[start : start + rows] - first)
                np.add(in_order, offset, out=row)
            choices.append(text)
            offset += len(text)
        return _characters(pc.take(pa.concat_arrays(choices), picked.T.ravel(), boundscheck=False))

    return streamed(batch, range(0, length, size))


class _Writer:
    def __init__(self, separator: str, options: WriteOptions, alone: bool) -> None:
        self.separator, self.options, self.alone = separator, options, alone
        self.escaped: list[int] = []
        # In a file of one column, any usual separator would be taken for the file's own.
        self.separators = separator + (",;|\t" if alone else "")
        self.needs_quotes = rf'["\r\n{re.escape(self.separators)}]|^[ \t]|[ \t]$'

    def fields(self, column: pd.Series[Any]) -> _CsvFields:
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            # Through objects for whole numbers and booleans, which a gap would turn into floats.
            kept = object if dtype.categories.dtype.kind in "iub" else dtype.categories.dtype
            return self.fields(column.astype(kept))
        if dtype.kind in "iu":
            numbers, places, first = _integers(_arrow(column))
            return _CsvFields(self._quoted_if(numbers.cast(TEXT), "-0123456789"), places, first)
        if dtype.kind == "b":
            return _CsvFields(self._quoted(texts(["False", "True"])), _arrow(column).cast(pa.int8()))
        if dtype.kind == "f":
            text, places = _floats(_arrow(column).to_numpy(zero_copy_only=False))
            if self.options.decimal != ".":
                text = pc.replace_substring(text, ".", self.options.decimal)
            return _CsvFields(self._quoted_if(text, f"+-0123456789einf{self.options.decimal}"), places)
        if dtype.kind == "M" and not isinstance(dtype, pd.ArrowDtype):
            places, moments = pd.factorize(column)
            text = _moments(pd.DatetimeIndex(moments), self.options.date_format)
            return _CsvFields(self._quoted(text), pa.array(places, mask=places < 0))
        if pd.api.types.is_object_dtype(dtype):
            column = column.map(self._object_text, na_action="ignore")
        return _CsvFields(self.text_fields(_arrow(column.astype("str")).cast(TEXT)))

    def text_fields(self, text: pa.Array) -> pa.Array:
        if self.options.escape_formulas and _may_hold_formula(text):
            risky = matches(text, _FORMULA)
            if count(risky) and (escaped := count(risky := pc.and_not(risky, matches(text, _HARMLESS)))):
                self.escaped.append(escaped)
                text = pc.if_else(risky, joined("'", text), text)
        return self._quoted(text)

    def filled(self, text: pa.Array) -> pa.Array:
        text = text.fill_null("") if text.null_count else text
        # An empty line would not be read as a row.
        return pc.if_else(pc.equal(text, ""), pa.scalar('""', TEXT), text) if self.alone else text

    def pieces(self, column: pd.Series[Any], ending: str) -> list[_LinePiece]:
        """Return what the column adds to each line: its field, with no gap, and ``ending``."""
        text, places, first = self.fields(column)
        if places is None:
            return [_LinePiece(self.filled(text)), _LinePiece(texts([ending]), np.broadcast_to(0, len(text)))]
        if places.null_count:
            text, places = pa.concat_arrays([text, texts([""])]), places.fill_null(first + len(text))
        return [_LinePiece(pc.binary_replace_slice(self.filled(text), _END, _END, ending), np.asarray(places), first)]

    def _object_text(self, value: object) -> str:
        if self.options.date_format and hasattr(value, "year") and hasattr(value, "strftime"):
            return str(value.strftime(self.options.date_format))
        return str(value).replace(".", self.options.decimal) if pd.api.types.is_number(value) else str(value)

    def _quoted_if(self, text: pa.Array, alphabet: str) -> pa.Array:
        return self._quoted(text) if self.separator in alphabet else text

    def _quoted(self, text: pa.Array) -> pa.Array:
        if not _holds(text, f'"\r\n \t{self.separators}'):
            return text
        needed = pc.match_substring_regex(text, self.needs_quotes)
        return (
            pc.if_else(needed, joined('"', pc.replace_substring(text, '"', '""'), '"'), text) if count(needed) else text
        )


def _arrow(column: pd.Series[Any]) -> pa.Array:
    values = pa.array(column.to_numpy() if isinstance(column.dtype, pd.SparseDtype) else column)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _characters(text: pa.Array) -> pa.Buffer:
    """The values' bytes, end to end."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return pa.py_buffer(b"")
    bounds = np.frombuffer(offsets, np.int64)
    return data[bounds[text.offset] : bounds[text.offset + len(text)]]


def _holds(text: pa.Array, characters: str) -> bool:
    """Whether any value has one of these ASCII characters: far quicker than a pattern on each value."""
    content = _characters(text).to_pybytes()
    return any(character in content for character in characters.encode())


def _may_hold_formula(text: pa.Array) -> bool:
    """Tell whether any value starts as a formula can, which is far quicker than a pattern on each value."""
    if not _holds(text, "=+-@\t\r"):
        return False
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int64, len(text), 8 * text.offset)
    return bool(_STARTS_FORMULA.take(np.frombuffer(data, np.uint8).take(starts, mode="clip")).any())


def _integers(numbers: pa.Array) -> tuple[pa.Array, pa.Array | pa.ChunkedArray, int]:
    """Return the numbers to spell, each row's place among them, and the number that the places count from."""
    lowest, highest = (end.as_py() for end in pc.min_max(numbers).values())
    # In a narrow range, a number is its own place.
    if lowest is not None and highest - lowest < len(numbers) // 8 and max(-lowest, highest) < 2**62:
        return pa.array(np.arange(lowest, highest + 1)), numbers.cast(pa.int64()), lowest
    return *fewer(numbers), 0


def _floats(column: NDArray[Any]) -> tuple[pa.Array, pa.ChunkedArray]:
    # Compared by their bits, since 0.0 and -0.0 are equal but are not written alike.
    bits, places = fewer(pa.array(column.view(f"i{column.itemsize}"), mask=np.isnan(column)))
    numbers = bits.to_numpy().view(column.dtype)
    if numbers.dtype != np.float64:
        return texts(numbers.astype(str).tolist()), places
    text = pa.array(numbers).cast(TEXT)
    text = pc.if_else(numbers == np.trunc(numbers), joined(text, ".0"), text)
    # Arrow finds the same digits as Python, but turns to exponents at other sizes.
    size = np.abs(numbers)
    unlike = (size >= 1e10) | ((size < 1e-4) & (size > 0))
    return pc.replace_with_mask(text, unlike, texts(list(map(repr, numbers[unlike].tolist())))), places


def _moments(moments: pd.DatetimeIndex, date_format: str | None) -> pa.Array:
    """Dates alone if all are midnight, and otherwise with as many decimals as the finest needs."""
    if date_format:
        return texts(moments.strftime(date_format).tolist())
    local = moments.tz_localize(None).to_numpy()
    units = ("D", "s", "ms", "us", "ns")[moments.tz is not None :]
    rounded = next(cut for unit in units if ((cut := local.astype(f"datetime64[{unit}]")) == local).all())
    text = pa.array(rounded).cast(TEXT)
    if moments.tz is None:
        return text
    _, firsts, places = np.unique(local - moments.tz_convert(None).to_numpy(), return_index=True, return_inverse=True)
    offsets = [re.sub(r"^[\d:.]+", "", moments[first].isoformat().partition("T")[2]) for first in firsts]
    return joined(text, texts(offsets).take(places))
