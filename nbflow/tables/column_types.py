"""Give each column its type: the one that is asked for, or else the one that all of its values prove."""

from __future__ import annotations

import datetime as dt
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbflow.core.errors import DataError, plural
from nbflow.core.stacking import stack_columns, take_with_gaps
from nbflow.core.table import column_from_arrow
from nbflow.core.text import brief
from nbflow.core.values import cells, column_of
from nbflow.tables.arrow_compute import TEXT, all_match, any_match, count, distinct, matches, only, side_by_side, texts
from nbflow.tables.formats import ReadOptions, Remarks
from nbflow.tables.parsing import (
    MISSING_MARKERS,
    AmbiguousFormat,
    AmbiguousMark,
    Parsed,
    parse_dates,
    parse_numbers,
    proves_point,
)
from nbflow.tables.plain_values import FLOAT, PlainValues, join_values, needs_no_text

# R and databases write these for every gap in a file, so in columns of text too.
_EXPORT_MARKERS = ("NA", "NULL", "\\N")
_COULD_BE_TYPED = r"(?is)[^a-z]*(?:[a-z]+[^a-z\d]+){0,2}\d.*|\s*(?:true|false|[+-]?inf(?:inity)?)\s*"
_SAMPLE = 200
_REPEATS_SAMPLE = 2_000
_MAX_LISTED = 6
_NOUNS = {"integer": "whole number", "number": "number", "date": "date", "boolean": "boolean"}
_ARROW_TYPES = {"integer": pa.int64(), "number": pa.float64(), "date": pa.timestamp("us"), "boolean": pa.bool_()}
_DTYPES = {"integer": ("int64", "Int64"), "number": ("float64",), "boolean": ("bool", "boolean")}


@dataclass
class TextColumn:
    """A column that has no type yet. Its text may be dictionary-encoded, with no unused value."""

    text: pa.Array | pa.ChunkedArray
    exact: pa.Array | pa.ChunkedArray | None = None
    """The text to parse, if some cells are numbers already."""
    text_cells: Literal["all", "some"] | None = None
    """In a format that has numbers of its own: how many of the cells were stored as text."""
    empty_is_missing: bool = False

    def __len__(self) -> int:
        return len(self.text)

    def decoded(self) -> pa.Array | pa.ChunkedArray:
        text = self.text.cast(TEXT)
        return only(text, pc.not_equal(text, "")) if self.empty_is_missing else text


class PlainColumn(TextColumn):
    """A column that has no type yet, and holds only plain numbers or times. Its text is made only if it is needed."""

    def __init__(self, blocks: Sequence[PlainValues], empty_is_missing: bool) -> None:
        self.blocks, self.empty_is_missing = blocks, empty_is_missing

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    @cached_property
    def text(self) -> pa.ChunkedArray:
        return pa.chunked_array([block.text() for block in self.blocks], TEXT)


RawColumn: TypeAlias = "TextColumn | pd.Series[Any]"


class Convention(NamedTuple):
    """What is usual in a kind of file: that 1.234 has decimals, that 1,234 has thousands, that 1,2 is no list."""

    decimal_point: bool = True
    thousands_comma: bool = False
    decimal_comma: bool = False


@dataclass
class RawTable:
    """A file's columns before they are typed."""

    columns: dict[Any, Any]
    rows: range | NDArray[np.intp]
    """Each row's number in the file."""
    convention: Convention = Convention()  # noqa: RUF009  (it is immutable)
    truncated: bool = False
    """Whether the file is known to go on past the limit."""
    axes: tuple[pd.Index[Any], pd.Index[Any]] | None = None
    """The index and the column labels that pandas stored."""
    other_names: Sequence[str] = ()
    """The file's columns that were not read."""


def from_blocks(blocks: Sequence[pa.Array | PlainValues], empty_is_missing: bool) -> TextColumn:
    """Join the blocks of a column of a text file."""
    if blocks and all(isinstance(block, PlainValues) for block in blocks):
        return PlainColumn(blocks, empty_is_missing)
    chunks = [block.text() if isinstance(block, PlainValues) else block for block in blocks]
    return TextColumn(pa.chunked_array(chunks or [texts([])]), empty_is_missing=empty_is_missing)


def from_cells(values: Sequence[Any], asked: str | None) -> RawColumn:
    """Make a finished column if the cells are of one type, or else text to be typed. None is a gap."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return TextColumn(texts(values), text_cells="all")
    if not asked:
        are_dates = kinds <= {dt.date, dt.datetime}
        column = pd.Series(values, dtype="datetime64[us]") if are_dates else column_of(list(values))
        if column.dtype != object or kinds == {dt.time} or kinds & {list, dict}:
            return column
    return _as_text(values, asked)


def from_series(column: pd.Series[Any], asked: str | None, force: bool = False) -> RawColumn:
    """Keep a column that needs no other type, and turn any other into text to be typed."""
    is_date = asked == "date" and pd.api.types.is_datetime64_any_dtype(column)
    if not asked or is_date or (str(column.dtype) in _DTYPES.get(asked, ()) and not force):
        return column
    if isinstance(column.dtype, pd.StringDtype):
        return TextColumn(pa.array(column, TEXT, from_pandas=True))
    if column.dtype == object:  # Factorizing would merge 1 with True, and fails on lists.
        return _as_text(cells(column), asked)
    codes, unique = pd.factorize(column)
    values = cells(pd.Series(unique))
    if column.dtype.kind == "f":
        values = [float(str(number)) for number in unique.to_numpy()]  # Keeps a float32's 0.1 at 0.1.
        # pandas makes floats of whole numbers to hold a gap, and they must not gain a ".0".
        values = [int(number) if number.is_integer() and abs(number) < 2**63 else number for number in values]
    elif column.dtype.kind == "b" and asked in ("integer", "number"):
        values = [int(flag) for flag in values]
    elif isinstance(unique, pd.DatetimeIndex) and unique.tz is None and unique.is_normalized:
        values = list(unique.date)
    found, indices = _as_text(values, asked), pa.array(codes, pa.int32(), mask=codes < 0)
    exact = None if found.exact is None else pa.DictionaryArray.from_arrays(indices, found.exact)
    return TextColumn(pa.DictionaryArray.from_arrays(indices, found.text), exact)


def _as_text(values: Sequence[Any], asked: str | None) -> TextColumn:
    has_numbers = asked in (None, "integer", "number") and any(isinstance(cell, float | Decimal) for cell in values)
    exact = texts([_without_mark(cell) for cell in values]) if has_numbers else None
    return TextColumn(texts([cell_text(cell) for cell in values]), exact, "some")


def cell_text(cell: Any) -> str | None:
    """Return a cell as a person would type it."""
    if isinstance(cell, list | dict | bool):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, float) and 1e15 <= abs(cell) < 1e21 and cell.is_integer():
        return str(int(Decimal(repr(cell))))
    return None if cell is None else str(cell)


def _without_mark(cell: Any) -> str | None:
    """Write a number with no decimal mark, so that a real 1.234 is not read like the text cells around it."""
    if not isinstance(cell, float | Decimal) or not math.isfinite(cell):
        return cell_text(cell)
    sign, digits, exponent = Decimal(str(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def stack_raw_columns(parts: Sequence[RawColumn | int]) -> RawColumn:
    """Join several files' columns of one name, so that they get one type. A number stands for that many gaps."""
    filled = [part for part in parts if (part if isinstance(part, int) else len(part))]
    if (plain := [part for part in filled if isinstance(part, PlainColumn)]) and len(plain) == len(filled):
        blocks = [block for part in plain for block in part.blocks]
        return PlainColumn(blocks, any(part.empty_is_missing for part in plain))
    parts = [
        len(part.text) if isinstance(part, TextColumn) and part.text.null_count == len(part.text) else part
        for part in parts
    ]
    only_cells = all(part.text_cells == "all" for part in parts if isinstance(part, TextColumn))
    if only_cells and any(isinstance(part, pd.Series) for part in parts):
        series = [column_from_arrow(part.text) if isinstance(part, TextColumn) else part for part in parts]
        column = stack_columns(series)
        if column.dtype != object or all(isinstance(p, int) or p.dtype == object or p.isna().all() for p in series):
            return column
        return from_cells(cells(column), None)
    columns = [_as_text(cells(part), None) if isinstance(part, pd.Series) else part for part in parts]
    given = [column for column in columns if isinstance(column, TextColumn)]
    kinds = {column.text_cells for column in given}
    has_exact = any(column.exact is not None for column in given)
    forms = {(column.text.type, column.empty_is_missing) for column in given}
    alike = len(forms) == 1 and not has_exact
    type, empty_is_missing = forms.pop() if alike else (TEXT, False)

    def join(array_of: Callable[[TextColumn], Any]) -> pa.ChunkedArray:
        arrays = [pa.nulls(column, type) if isinstance(column, int) else array_of(column) for column in columns]
        return pa.chunked_array([chunk for array in arrays for chunk in getattr(array, "chunks", [array])], type)

    text = join(lambda column: column.text if alike else column.decoded())
    exact = (
        join(lambda column: (column.text if column.exact is None else column.exact).cast(TEXT)) if has_exact else None
    )
    return TextColumn(text, exact, kinds.pop() if len(kinds) == 1 else "some", empty_is_missing)


class Strays(NamedTuple):
    """How many of a column's ``filled`` cells are not of a type, and the first of them with its place."""

    number: int
    filled: int
    first: str


WeighStrays: TypeAlias = Callable[[Any, str, Callable[[int], Strays]], Strays | None]
"""For a batch: takes a column, a type and the strays from a row on. Gives the whole table's, or None if not known."""


@dataclass
class _Typed(Remarks):
    """A column's result: a Series, or its text."""

    values: Any
    mark: str | None = None
    proven: bool = False
    ambiguous_mark: bool = False
    markers: Sequence[str] = ()
    rejected: dict[int, str] = field(default_factory=dict)


def type_columns(
    columns: dict[Any, RawColumn],
    locate: Callable[[int], str],
    options: ReadOptions,
    remarks: Remarks,
    convention: Convention,
    rejected: dict[int, str] | None = None,
    weigh: WeighStrays | None = None,
) -> dict[Any, pd.Series[Any]]:
    """Type the columns that the options want. ``columns`` is emptied on the way, which frees their text.

    ``locate`` names the row at a position. A value that does not fit the type asked for is an error, or with
    ``rejected`` becomes a gap, and its row's position and the reason go there.
    """
    wanted = [name for name in options.columns or columns if name in columns]
    others = [name for name in columns if name not in options.columns] if options.columns else []
    length = max((len(c) for c in columns.values() if isinstance(c, TextColumn)), default=0)
    if weigh and pa.cpu_count() <= 2:  # This is a batch, and the other core is parsing the next.
        length = 0

    def infer(name: Any, default_mark: str | None = None) -> _Typed:
        column = columns[name]
        if not isinstance(column, TextColumn):
            return _Typed(values=column)
        asked = None if name in others else options.type_of(name)
        result = _Inference(name, column, asked, locate, options, default_mark, rejected is not None, weigh).run()
        if not result.ambiguous_mark:
            del columns[name]
        return result

    typed = dict(zip(wanted, side_by_side(infer, wanted, length), strict=True))
    if others and any(map(_depends_on_others, typed.values())):
        typed |= zip(others, side_by_side(infer, others, length), strict=True)
    if not options.decimal:
        _resolve_marks(typed, infer, options, convention)
    _spread_markers(typed, wanted, options, remarks)
    for name in wanted:
        remarks.notes += typed[name].notes
        remarks.warnings += typed[name].warnings
        for position, reason in typed[name].rejected.items():
            assert rejected is not None
            rejected[position] = f"{rejected[position]}; {reason}" if position in rejected else reason
    values = {name: typed[name].values for name in wanted}
    return {name: v if isinstance(v, pd.Series) else pd.Series(pd.array(v, dtype="str")) for name, v in values.items()}


def convert_columns(
    columns: Mapping[Any, pd.Series[Any]], options: ReadOptions, remarks: Remarks
) -> tuple[dict[Any, pd.Series[Any]], dict[int, str]]:
    """Give columns the types asked for. Return them without the rows that do not fit, and each such row's reason."""
    raw: dict[Any, RawColumn] = {}
    for name, column in columns.items():
        # A value to be read as missing may be a number already, such as -999.
        raw[name] = from_series(column, options.type_of(name), force=bool(options.missing_in(name)))
    rejected: dict[int, str] = {}
    typed = type_columns(raw, lambda position: f"row {position + 1}", options, remarks, Convention(), rejected)
    for name, column in typed.items() if rejected else ():
        typed[name] = column = column.iloc[np.delete(np.arange(len(column)), list(rejected))]
        if str(column.dtype) in ("Int64", "boolean") and not column.hasnans:
            typed[name] = column.astype("int64" if column.dtype == "Int64" else "bool")
    return typed, rejected


def _depends_on_others(column: _Typed) -> bool:
    """Return whether the file's other columns could change how this one is read."""
    if isinstance(column.values, pd.Series):
        return column.mark == "," and not column.proven
    return column.ambiguous_mark or count(pc.is_in(column.values, texts(_EXPORT_MARKERS))) > 0


def _resolve_marks(
    typed: dict[Any, _Typed], infer: Callable[[Any, str], _Typed], options: ReadOptions, convention: Convention
) -> None:
    """Read numbers such as 1.234 by the decimal mark of the other columns, and warn where that is not certain."""
    proven = {column.mark for column in typed.values() if column.mark and column.proven}
    for name, column in typed.items():
        if column.mark == "," and "," not in proven and not convention.decimal_comma:
            column.warnings.append(
                f"The commas in column {name!r} are read as decimal marks, but could also separate a list. "
                f"Give types={{{name!r}: 'number'}} or decimal=',' to confirm that, or else types={{{name!r}: 'text'}}."
            )
            column.mark = None if convention.thousands_comma else ","
    marks = proven or {column.mark for column in typed.values() if column.mark}
    for name, column in typed.items():
        if not column.ambiguous_mark:
            continue
        found = "," if any_match(column.values, ".*,.*") else "."
        usual = convention.thousands_comma if found == "," else convention.decimal_point
        mark = next(iter(marks)) if len(marks) == 1 else "." if usual and not marks else None
        if mark is None:
            if options.type_of(name) and name in (options.columns or [name]):
                raise DataError(column.warnings[0])
            continue
        typed[name] = column = infer(name, mark)
        if not proven and not (usual and found == mark):
            column.warnings.append(
                f"The {'commas' if found == ',' else 'points'} in column {name!r} are read as "
                f"{'decimal marks' if found == mark else 'thousands separators'}, which is a guess. "
                f"Give decimal={mark!r} to confirm that, or else decimal={'.' if mark == ',' else ','!r}."
            )


@dataclass
class _Inference:
    """Types one column. It parses each different value once."""

    name: Any
    column: TextColumn
    asked: str | None
    locate: Callable[[int], str]
    options: ReadOptions
    default_mark: str | None
    tolerate: bool
    weigh: WeighStrays | None

    def run(self) -> _Typed:
        missing = self.options.missing_in(self.name)
        if isinstance(self.column, PlainColumn) and missing is None and (plain := self._plain(self.column.blocks)):
            return plain
        markers = texts(["", *(MISSING_MARKERS if missing is None else missing)])
        if self.asked == "text" or not (self.asked or self._could_be_typed(markers)):
            return self._as_text()
        source = self.column.text
        if self.column.exact is not None:
            source = only(self.column.exact.cast(TEXT), pc.is_valid(self._as_text().values))
        different, places = _different_values(source)
        is_marker = pc.is_in(different, markers)
        is_filled = ~np.asarray(is_marker) & np.asarray(pc.is_valid(different))
        filled = different if is_filled.all() else different.filter(is_filled)
        if not len(filled) and not self.asked:
            return self._as_text()

        def by_row(values: pa.Array) -> pd.Series[Any]:
            column = column_from_arrow(values)
            if len(filled) < len(different):
                column = take_with_gaps(column, np.where(is_filled, np.cumsum(is_filled) - 1, -1))
            if places is None:
                return column
            if places.min(initial=0) < 0:  # A gap at the end serves the position -1, and a plain take frees the GIL.
                column = take_with_gaps(column, np.append(np.arange(len(column)), -1))
            return pd.Series(column.array.take(places), dtype=column.dtype, copy=False)

        # Text was chosen for these cells over the format's own numbers. It has no dates, or people type them.
        chosen_text = self.column.text_cells == "all" and not self.asked and not self.options.decimal
        for kind in [self.asked] if self.asked else ["number", "date", "boolean"]:
            stays = chosen_text and kind != "date"
            try:
                parsed = self._parse(kind, filled)
            except AmbiguousFormat as doubt:
                return self._stored_as_text(kind) if stays else self._ambiguous(doubt)
            if parsed is None and self.asked:
                parsed = Parsed(pa.nulls(len(filled), _ARROW_TYPES[kind]))
            if parsed is None or (parsed.values.null_count and stays):
                continue
            if stays:
                return self._stored_as_text("integer" if pa.types.is_integer(parsed.values.type) else kind)
            result = _Typed(values=None, mark=parsed.mark, proven=parsed.proven)
            if parsed.values.null_count:
                is_stray = by_row(pc.is_null(parsed.values))
                strays_from = partial(self._strays, is_stray)
                found = self.weigh(self.name, kind, strays_from) if self.weigh else strays_from(0)
                if found is None or (not self.asked and found.number * 2 > found.filled):
                    continue
                if not self.tolerate:
                    return self._refuse(kind, found)
                strays = np.flatnonzero(is_stray.to_numpy(bool, na_value=False))
                for row, value in zip(strays.tolist(), self.column.text.take(strays).to_pylist(), strict=True):
                    result.rejected[row] = f"column {self.name!r}: {brief(value)} is not {self._expected(kind)}"
            result.values = by_row(parsed.values)
            result.markers = different.filter(is_marker).unique().to_pylist() if missing is None else ()
            result.notes += [f"column {self.name!r} {parsed.note}"] if parsed.note else []
            result.warnings += [f"Column {self.name!r} {parsed.warning}."] if parsed.warning else []
            return result
        return self._as_text()

    def _plain(self, blocks: Sequence[PlainValues]) -> _Typed | None:
        """Return the values as they were parsed, if their text could not be read in any other way."""
        first = blocks[0]
        if any(block.type != first.type for block in blocks) or all(len(block.gaps) == len(block) for block in blocks):
            return None
        if not needs_no_text(first.type, self.asked):
            return None
        if first.type == FLOAT:
            sample = first.text(stop=_REPEATS_SAMPLE).filter(~np.isnan(first.values[:_REPEATS_SAMPLE]))
            if self.options.decimal == "," or not proves_point(sample):
                return None
        markers, mark = [*{each for block in blocks for each in block.markers}], "." if first.type == FLOAT else None
        return _Typed(values=join_values(blocks), mark=mark, proven=bool(mark), markers=markers)

    def _could_be_typed(self, markers: pa.Array) -> bool:
        """Return False if the first values show that this is text, which saves looking at the rest."""
        sample = self.column.text[:_SAMPLE].cast(TEXT).drop_null()
        sample = sample.filter(pc.invert(pc.is_in(pc.utf8_trim_whitespace(sample), markers)))
        return len(sample) < _SAMPLE // 4 or any_match(sample, _COULD_BE_TYPED)

    def _parse(self, kind: str, text: pa.Array) -> Parsed | None:
        if not len(text):
            return None
        if kind == "date":
            return parse_dates(text, self.options.dayfirst, self.options.yearfirst, bool(self.asked))
        if kind == "boolean":
            true, false = (r"true|t|yes|y|1(\.0)?", r"false|f|no|n|0(\.0)?") if self.asked else ("true", "false")
            return Parsed(only(matches(text, f"(?i){true}"), matches(text, f"(?i){true}|{false}")))
        parsed = parse_numbers(text, self.options.decimal, self.default_mark, self.asked)
        if parsed and parsed.mark == "." and self.column.text_cells and not (self.asked or parsed.values.null_count):
            zeros = text.filter(matches(text, r"\d+\.\d*0"))
            if len(zeros) and not self.options.decimal:
                raise AmbiguousFormat(
                    f"holds {brief(zeros[0].as_py())} as text among numbers, whose last 0 a number would lose. "
                    "Its type 'number' converts it"
                )
        return parsed

    def _as_text(self, *, note: str = "", warning: str = "") -> _Typed:
        text = self.column.decoded()
        if missing := self.options.missing_in(self.name):
            text = only(text, pc.invert(pc.is_in(text, texts(missing))))
        return _Typed(values=text, notes=[note] if note else [], warnings=[warning] if warning else [])

    def _stored_as_text(self, kind: str) -> _Typed:
        fix = f"types={{{self.name!r}: {kind!r}}} converts them"
        return self._as_text(note=f"column {self.name!r} holds {_NOUNS[kind]}s stored as text ({fix})")

    def _ambiguous(self, doubt: AmbiguousFormat) -> _Typed:
        message = f"Column {self.name!r} stays text: it {doubt}; types={{{self.name!r}: 'text'}} keeps it as it is."
        if self.asked:
            message = f"column {self.name!r} {doubt}."
            if not isinstance(doubt, AmbiguousMark):
                raise DataError(message)
        result = self._as_text(warning=message)
        result.ambiguous_mark = isinstance(doubt, AmbiguousMark)
        return result

    def _expected(self, kind: str) -> str:
        option = {"integer": "decimal", "number": "decimal", "date": "dayfirst"}.get(kind, "")
        given = getattr(self.options, option, None)
        return f"a {_NOUNS[kind]}" + ("" if given is None else f" with {option}={given!r}")

    def _strays(self, is_stray: pd.Series[Any], start: int) -> Strays:
        rows = np.flatnonzero(is_stray.iloc[start:].to_numpy(bool, na_value=False)) + start
        first = (f"{brief(self.column.text[row].as_py())} in {self.locate(row)}" for row in rows[:1].tolist())
        return Strays(len(rows), int(is_stray.iloc[start:].count()), "".join(first))

    def _refuse(self, kind: str, strays: Strays) -> _Typed:
        cause = f"{strays.first} is not {self._expected(kind)}"
        if strays.number > 1:
            cause += f" (and {plural(strays.number - 1, 'more value')})"
        fix = f"Correct it, list the value in missing if it stands for none, or give types={{{self.name!r}: 'text'}}"
        if self.asked:
            raise DataError(f"in column {self.name!r}, {cause}. {fix}.")
        return self._as_text(warning=f"Column {self.name!r} stays text: {cause}. {fix}.")


def _different_values(text: pa.Array | pa.ChunkedArray) -> tuple[pa.ChunkedArray, NDArray[np.int32] | None]:
    """Return a column's different values, trimmed, and each row's position among them, or -1 for a gap.

    If the first values show that few repeat, return all the rows and None, which saves a search and a copy.
    """
    places = None
    if pa.types.is_dictionary(text.type):
        encoded = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        text, places = encoded.dictionary, encoded.indices
    elif len(text[:_REPEATS_SAMPLE].unique()) < 0.9 * _REPEATS_SAMPLE:
        text, places = distinct(text)
    chunks = []
    for chunk in getattr(text, "chunks", [text]):
        trimmed = pc.utf8_trim_whitespace(chunk)
        chunks.append(chunk if trimmed.equals(chunk) else trimmed)
    return pa.chunked_array(chunks, TEXT), None if places is None else np.asarray(places.fill_null(-1))


def _spread_markers(typed: Mapping[Any, _Typed], wanted: list[Any], options: ReadOptions, remarks: Remarks) -> None:
    """Note where a marker was read as missing, and read an export's marker as missing in its text columns too."""
    for marker in MISSING_MARKERS:
        is_export = marker in _EXPORT_MARKERS and any(marker in column.markers for column in typed.values())
        read, kept = [name for name in wanted if marker in typed[name].markers], []
        for name in wanted if is_export else ():
            column = typed[name]
            if isinstance(column.values, pd.Series) or options.type_of(name) or options.missing_in(name) is not None:
                continue
            marked = pc.equal(column.values, marker)
            if not count(marked):
                continue
            others = column.values.filter(pc.invert(marked))
            # Beside real gaps, or codes such as DE and EMEA, NA may well be Namibia or North America.
            if column.values.null_count or not len(others) or (marker == "NA" and _are_codes(others)):
                kept.append(name)
            else:
                column.values = only(column.values, pc.invert(marked))
                read.append(name)
        if read:
            remarks.notes.append(f"read {marker!r} as missing in {listed(read)}")
        if kept:
            remarks.notes.append(f"kept {marker!r} as text in {listed(kept)} (missing=[{marker!r}] changes that)")


def _are_codes(text: pa.ChunkedArray) -> bool:
    is_short = pc.less_equal(pc.binary_length(text), 5)
    short = text.filter(is_short).unique()
    return any_match(short, "[A-Z]{2}") or (count(is_short) == len(text) and all_match(short, "[A-Z]{2,5}"))


def listed(names: Sequence[Any], noun: str = "column") -> str:
    """Quote the first few names, and count the rest."""
    more = f" and {plural(len(names) - _MAX_LISTED, f'more {noun}')}" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(repr, names[:_MAX_LISTED])) + more
