"""Read CSV and TSV: find the separator, repair what Arrow's strict parser would refuse, and split the text."""

from __future__ import annotations

import dataclasses
import functools
import io
import re
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbflow.core.errors import DataError, plural
from nbflow.core.text import brief
from nbflow.tables.arrow_compute import TEXT, all_match, streamed
from nbflow.tables.column_types import Convention, RawTable, TextColumn, from_blocks
from nbflow.tables.csv_integers import IntegerParser
from nbflow.tables.formats import ReadOptions, Remarks
from nbflow.tables.grid import (
    HEAD_ROWS,
    data_rows,
    find_header,
    is_clear_header,
    name_columns,
    row_numbers,
    take_header,
)
from nbflow.tables.parsing import MISSING_MARKERS
from nbflow.tables.plain_values import INTEGER, PlainValues, needs_no_text, pack_values, plain_type

# The later wins a tie: a comma is the likeliest to be part of a value.
SEPARATORS = ",|;\t"
MAX_COLUMNS = 100_000

_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_LINE_END = r"\r\n|\r|\n"
_QUOTED_FIELD = re.compile(rf"(?<![^{SEPARATORS}\r\n]) *+{_QUOTED} *+(?![^{SEPARATORS}\r\n])".encode())
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_CONVENTIONS = {",": Convention(thousands_comma=True), ";": Convention(decimal_point=False, decimal_comma=True)}
_SNIFFED_BYTES = 200_000
_BLOCK, _MAX_BLOCK = 2**20, 2**31 - 2
# A stray quote must not make one block of all the rest of a file.
_MAX_QUOTED = 2**25
# Each column of each block costs a few calls, so a wide file gets larger blocks, and a very wide one is not packed.
_COLUMNS_A_BLOCK, _MAX_BLOCK_GROWTH, _MAX_PACKED_COLUMNS = 6, 16, 256
_REPEATED = pa.dictionary(pa.int32(), TEXT)


class CsvBlock(NamedTuple):
    """Some of a file's rows. ``empty`` marks the empty ones, which ``columns`` leaves out."""

    columns: list[pa.Array | PlainValues]
    empty: NDArray[np.bool_]
    quoted: bool


class _CsvLayout(NamedTuple):
    """How the columns are held until they are typed. ``packed`` has the type of each one that seems plain."""

    schema: pa.Schema
    packed: dict[int, pa.DataType]


class CsvHead(NamedTuple):
    """What a file's first ``text`` shows. The data starts at the byte ``start``, after ``before`` rows."""

    header: list[str]
    before: int
    start: int
    dialect: _Dialect
    sample: list[list[str]]
    text: bytes


def read_head(file: BinaryIO, default_separator: str, options: ReadOptions, remarks: Remarks) -> CsvHead:
    """Find the separator and the header."""
    text = _read_rows(file, _SNIFFED_BYTES, options.quotes)
    stated = _SEP_LINE.match(text)
    start = stated.end() if stated else 0
    separator = options.separator or (
        stated[1].decode() if stated else _find_separator(text, default_separator, options, remarks)
    )
    dialect = _Dialect(separator, options.quotes, options.trim)
    head: list[tuple[list[str], int]] = [([], start)] if stated else []
    rows = dialect.rows(text, start)
    while len(head) < bool(stated) + HEAD_ROWS + (options.header_row or 0):
        if row := next(rows, None):
            head.append(row)
        elif more := _read_rows(file, len(text), options.quotes):
            rows = dialect.rows(text := text + more, len(text) - len(more))
        else:
            break
    header, before = take_header([row for row, _ in head], options, remarks)
    _check_header(header)
    before = max(before, bool(stated))
    return CsvHead(header, before, head[before - 1][1] if before else 0, dialect, [r for r, _ in head[before:]], text)


def read_csv(file: BinaryIO, default_separator: str, options: ReadOptions, remarks: Remarks) -> RawTable:
    """Read delimited text from a seekable file. ``default_separator`` is taken if the text shows no other.

    Raises UnicodeDecodeError if it is not UTF-8.
    """
    origin = file.tell()
    header, before, start, dialect, sample, text = read_head(file, default_separator, options, remarks)
    truncated = False
    if options.limit is not None:
        text += _read_rows(file, -1, options.quotes)
        ends = [start, *islice(dialect.row_ends(text, start), options.limit + options.footer_rows + 1)]
        if truncated := len(ends) > options.limit + options.footer_rows + 1:
            file, origin = io.BytesIO(text[: ends[options.limit]]), 0
            options = dataclasses.replace(options, footer_rows=0)
    layout = choose_layout(header, sample, options)
    blocks = list(parse_blocks(file, origin, start, layout, dialect, options.footer_rows, remarks))
    empty = np.concatenate([block.empty for block in blocks] or [np.empty(0, bool)])
    kept = data_rows(empty, before, lambda at: row_in(blocks, at - int(empty[:at].sum())), options, remarks)
    kept = kept[: options.limit]

    def column_at(place: int) -> TextColumn:
        # Many programs quote every field, so "" is missing too, except where the user asks for the text as it is.
        filled = [block.columns[place] for block in blocks if len(block.columns[place])]
        column = from_blocks(filled, empty_is_missing=any(block.quoted for block in blocks))
        if options.footer_rows or options.limit is not None:  # A dictionary would keep the dropped rows' values.
            column.text = column.text[: len(kept)].cast(TEXT)
        return column

    places = name_columns(header, lambda at: bool(pc.any(pc.not_equal(column_at(at).text, "")).as_py()), remarks)
    columns = {name: column_at(place) for name, place in places.items()}
    for name, column in columns.items():
        column.empty_is_missing &= not options.type_of(name)
    return RawTable(columns, row_numbers(kept, before), dialect.convention, truncated)


def _read_rows(file: BinaryIO, size: int, quotes: bool) -> bytes:
    """Read about so many bytes, up to a line end after an even number of quotes. In tidy text, a row ends there."""
    parts = [file.read(size), file.readline()]
    is_open, more = quotes and sum(part.count(b'"') for part in parts if b'"' in part) % 2 == 1, 0
    while is_open and parts[-1] and more < _MAX_QUOTED:
        parts.append(file.read(more) + file.readline())
        is_open, more = parts[-1].count(b'"') % 2 == 0, more + len(parts[-1])
    text = b"".join(parts)
    if not text.isascii():
        text.decode()
    return text


def row_in(blocks: Sequence[CsvBlock], at: int) -> list[str]:
    """Return the values of one of the rows that are not empty."""
    for block in blocks:
        if at < len(block.columns[0]):
            break
        at -= len(block.columns[0])
    cells = (column.text(at, at + 1)[0] if isinstance(column, PlainValues) else column[at] for column in block.columns)
    return [cell.as_py() or "" for cell in cells]


def _find_separator(text: bytes, default: str, options: ReadOptions, remarks: Remarks) -> str:
    """Return the separator that splits the most rows as it splits the header. One inside quotes does not count."""
    sample = text[:_SNIFFED_BYTES]
    if options.quotes and b'"' in sample:
        sample = _QUOTED_FIELD.sub(lambda field: field[0].translate(None, f'{SEPARATORS}\r\n"'.encode()), sample)
    present = [separator for separator in SEPARATORS if separator.encode() in sample]
    if present == [default]:
        return default
    lines = sample.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines = lines[(options.header_row or 1) - 1 :][:HEAD_ROWS]
    scores = {}
    for order, separator in enumerate(present):
        head = [[cell.strip() for cell in line.split(separator)] for line in lines]
        place = 0 if options.header_row or options.names else find_header(head)
        if not head or place is None or (width := len(head[place])) < 2:
            continue
        widths = [len(row) for row in head[place:] if any(row)]
        # A few values with a bar in them are no reason to skip the header and the rows above them.
        if separator == default or is_clear_header(head, place) or (place == 1 and set(widths) == {width}):
            score = sum((each > 1) + (each == width) for each in widths)
            scores[separator] = (score, separator == default == "\t", width, order)
    best = max(scores, key=scores.__getitem__, default=default)
    if not scores:
        rivals = [each for each in present if sum(each in line for line in lines) * 2 > sum(map(bool, lines))]
    else:
        rivals = [each for each in scores if scores[each][0] == scores[best][0] and best != default]
    if rival := next((each for each in rivals if each != best), None):
        remarks.warnings.append(
            f"The separator is taken to be {best!r}, though most rows hold {rival!r}. Give separator to settle that."
        )
    return best


def _check_header(header: list[str]) -> None:
    if any("\0" in name for name in header):
        raise DataError(
            "its header holds NUL characters. If it is text at all, give its encoding, such as 'utf-16-le'."
        )
    if len(header) > MAX_COLUMNS:
        raise DataError(f"it has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. Check the separator.")


def choose_layout(header: list[str], sample: list[list[str]], options: ReadOptions) -> _CsvLayout:
    """Choose from the first rows how to hold each column. That affects time and memory, and never the result."""
    may_pack = len(header) <= _MAX_PACKED_COLUMNS and options.limit is None and not options.footer_rows
    types, packed = [], {}
    for place, name in enumerate(header):
        values = {row[place] for row in sample if place < len(row)}
        repeats, asked = len(values) * 2 < len(sample), options.type_of(name)
        type = plain_type(values) if may_pack and options.missing_in(name) is None else None
        if type and needs_no_text(type, asked) and (type == INTEGER or not repeats):
            packed[place] = type
        repeats |= all(len(value) <= 6 for value in values)
        filled = values.difference(MISSING_MARKERS, [""])
        # Words will stay text, which a dictionary would only have to give back.
        are_words = not asked and any(value[0].isalpha() and value.lower() not in ("true", "false") for value in filled)
        stays = are_words and name in (options.columns or [name])
        types.append(_REPEATED if repeats and place not in packed and not stays else TEXT)
    return _CsvLayout(pa.schema((str(place), type) for place, type in enumerate(types)), packed)


def parse_blocks(
    file: BinaryIO,
    origin: int,
    start: int,
    layout: _CsvLayout,
    dialect: _Dialect,
    footer_rows: int,
    remarks: Remarks,
    max_bytes: int = _MAX_BLOCK,
) -> Iterator[CsvBlock]:
    """Yield the rows from ``start`` on, in the text that begins at ``origin``."""
    width, places = len(layout.schema), {place for place, type in layout.packed.items() if type == INTEGER}
    integers = IntegerParser(layout.schema, places, dialect.separator, functools.partial(_split, dialect, False))

    def split(text: bytes) -> tuple[CsvBlock | None, int]:
        try:
            return _block(text, layout, dialect, integers) if dialect.is_tidy(text) else None, len(text)
        except pa.ArrowInvalid:  # A row is of another length.
            return None, len(text)

    size = min(_BLOCK * min(1 + width // _COLUMNS_A_BLOCK, _MAX_BLOCK_GROWTH), max_bytes)
    ragged = _RaggedRows(footer_rows)
    file.seek(origin + start)
    with closing(streamed(split, iter(lambda: _read_rows(file, size, dialect.quotes), b""))) as results:
        for block, length in results:
            if block is None:
                break
            yield block
            start, ragged.exact = start + length, True
        else:
            return
    file.seek(origin)
    while start:
        text = file.read(min(size, start))
        while text.endswith(b"\r") and len(text) < start and (more := file.read(1)):  # A CRLF is one line end.
            text += more
        start, ragged.line = start - len(text) if text else 0, ragged.line + _count_lines(text)
    for text in dialect.pieces(file, size):
        yield _block(dialect.repair(text, width, ragged), layout, dialect, integers)
    ragged.warn(width, dialect.separator, remarks)


def _block(text: bytes, layout: _CsvLayout, dialect: _Dialect, integers: IntegerParser) -> CsvBlock:
    quoted = dialect.quotes and b'"' in text
    if not quoted and (columns := integers.parse(text)):
        empty = np.zeros(len(columns[0]), bool)
    else:
        cells = _split(dialect, quoted, text, layout.schema)
        if (empty := _empty_rows(cells, quoted)).any():
            cells = cells.filter(~empty)
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in cells.columns]
    for place, type in layout.packed.items() if len(columns[0]) else ():
        if not isinstance(columns[place], PlainValues):
            columns[place] = pack_values(columns[place], type) or columns[place]
    return CsvBlock(columns, empty, quoted)


def _split(dialect: _Dialect, quoted: bool, text: bytes, schema: pa.Schema, gap: str | None = None) -> pa.Table:
    """An empty field that has no quotes is missing. With ``gap``, that text is instead, and only among numbers."""
    from pyarrow import csv

    # As one block of Arrow's: it drops the LF of a quoted CRLF that falls between two.
    return csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=schema.names, block_size=_MAX_BLOCK, use_threads=False),
        csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
        ),
        csv.ConvertOptions(
            column_types=schema,
            null_values=[gap or ""],
            strings_can_be_null=gap is None,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )


def _empty_rows(cells: pa.Table, quoted: bool) -> NDArray[np.bool_]:
    if cells.num_columns == 1:  # There, "" is how a row with a gap differs from an empty line.
        return np.asarray(pc.is_null(cells[0]))
    if not quoted and not all(column.null_count for column in cells.columns):
        return np.zeros(len(cells), bool)
    empty = np.ones(len(cells), bool)
    for column in cells.columns:
        if len(rows := np.flatnonzero(empty)):
            values = column if len(rows) == len(column) else column.take(rows)
            empty[rows] = np.asarray(pc.equal(values, "").fill_null(True) if quoted else pc.is_null(values))
    return empty


class _Dialect:
    """A separator and its quoting rules. Arrow forgives an unclosed quote and keeps padding, so this checks first."""

    def __init__(self, separator: str, quotes: bool = True, trim: bool = True) -> None:
        self.separator, self.quotes = separator, quotes
        self.convention = _CONVENTIONS.get(separator, Convention())
        blanks = " \t".replace(separator, "")
        self._padding = blanks if trim else ""
        self._special = self._padding + ('"' if quotes else "")
        self._sep = sep = f"\\x{ord(separator):02x}"
        self._bare = bare = rf"[^{sep}\r\n]"
        quoted = rf"[{blanks}]*+({_QUOTED})[{blanks}]*+" if quotes else "(?!)()"
        self._field = re.compile(rf"(?:{quoted}|({bare}*+))({sep}|{_LINE_END}|\Z)".encode())
        # With no group: Python's re can fail on one inside a possessive repeat.
        field = rf"(?>[{blanks}]*+{_QUOTED}[{blanks}]*+(?!{bare})|{bare}*+)" if quotes else f"{bare}*+"
        self._row = re.compile(rf"(?:{field}{sep})*+{field}(?:{_LINE_END}|\Z)".encode())
        closed = rf'(?![{blanks}]*+"[^"]*+(?:""[^"]*+)*+\Z){field}' if quotes else field
        self._whole_rows = re.compile(rf"(?:(?:{closed}{sep})*+{closed}(?:{_LINE_END}))*+".encode())

    def pieces(self, file: BinaryIO, size: int) -> Iterator[bytes]:
        """Yield the rest of a file in pieces of about this size that end where a row does, however untidy it is."""
        rest = b""
        while more := _read_rows(file, max(size, len(rest)), quotes=False):
            text = rest + more
            whole = self._whole_rows.match(text) if b'"' in text and len(rest) < _MAX_QUOTED else None
            end = whole.end() if whole else len(text)
            if end:
                yield text[:end]
            rest = text[end:]
        if rest:
            yield rest

    def rows(self, text: bytes, position: int) -> Iterator[tuple[list[str], int]]:
        """Yield each row's values, and where the row ends. Bad quotes are left for ``repair`` to report."""
        while position < len(text):
            fields, position = self._fields(text, position)
            yield [field[1:-1].replace('""', '"') if self._is_quoted(field) else field for field in fields], position

    def row_ends(self, text: bytes, position: int) -> Iterator[int]:
        """Yield the end of each row that has a value."""
        blanks = f'{self.separator} \t\r\n"'.encode()
        return (row.end() for row in self._row.finditer(text, position) if row[0].strip(blanks))

    def is_tidy(self, text: bytes) -> bool:
        """Return whether every quote is in order, and no field is padded."""
        if not any(character in text for character in self._special.encode()):
            return True
        first, last = (rf"[^{self._sep}\r\n{barred}]" for barred in (self._special, self._padding))
        field = ('(?:"[^"]*")+|' if self.quotes else "") + f"{first}(?:{self._bare}*{last})?|"
        # As one value of an array, the text is not copied, and RE2 passes over it in one linear scan.
        bounds = pa.array([0, len(text)], pa.int64()).buffers()[1]
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, bounds, pa.py_buffer(text)])
        return all_match(whole, rf"(?:(?:{field})[{self._sep}\r\n])*(?:{field})")

    def repair(self, text: bytes, width: int, ragged: _RaggedRows) -> bytes:
        """Return the text with every row unpadded and ``width`` fields long."""
        unpadded = f"(?<![{self._padding}])" if self._padding else ""
        field = rf"[^{self._sep}\r\n{self._special}]{self._bare}*+{unpadded}|"
        field = f"(?>{_QUOTED}|{field})" if self.quotes else f"(?>{field})"
        tidy_rows = re.compile(rf"(?:(?:{field}{self._sep}){{{width - 1}}}{field}(?:{_LINE_END})){{1,1000}}".encode())
        parts: list[bytes] = []
        start = 0
        ragged.look_for_footer(text)
        while start < len(text):
            if run := tidy_rows.match(text, start):
                parts.append(run[0])
                start, ragged.exact = run.end(), ragged.exact or bool(run[0].strip())
                ragged.line += _count_lines(run[0])
                continue
            fields, end = self._fields(text, start)
            fields = [self._well_quoted(field, ragged.line) for field in fields]
            if any(field not in ("", '""') for field in fields[width:]):
                raise DataError(
                    f"line {ragged.line} has {len(fields)} fields, but the header has {width}: "
                    f"{brief(text[start:end].decode().rstrip())}. Put quotes around a value that holds "
                    f"{self.separator!r}, or give separator or header_row if they were misread."
                )
            if any(fields):
                ragged.exact |= len(fields) == width
                if len(fields) != width:
                    (ragged.short if len(fields) < width else ragged.long).append(ragged.line)
            # After a bare CR, an empty line that ended in LF would merge with it.
            parts.append(f"{self.separator.join(fields[:width] + [''] * (width - len(fields)))}\r\n".encode())
            start, ragged.line = end, ragged.line + _count_lines(text[start:end])
        return b"".join(parts)

    def _fields(self, text: bytes, position: int) -> tuple[list[str], int]:
        """Return one row's fields, with their quotes and without padding, and where the row ends."""
        fields, separator = [], self.separator.encode()
        for match in self._field.finditer(text, position):
            quoted, bare, end = match.groups()
            # A sample of a file may end inside a character.
            fields.append((quoted or bare).decode(errors="replace").strip(self._padding))
            if end != separator:
                break
        return fields, match.end()

    def _is_quoted(self, field: str) -> bool:
        return self.quotes and field.startswith('"') and re.fullmatch(_QUOTED, field) is not None

    def _well_quoted(self, field: str, line: int) -> str:
        if not self.quotes or not field.startswith('"') or self._is_quoted(field):
            return field
        if field.count('"') % 2 or field.endswith('"'):
            raise DataError(
                f"line {line} has a quote that is not closed where its field ends: {brief(field)}. "
                'Check that the file is whole and that a quote inside quotes is doubled (""), '
                "or give quotes=False if quotes are ordinary characters in it."
            )
        return '"' + field.replace('"', '""') + '"'  # Text that only starts with a quotation: "Big" Jim.


class _RaggedRows:
    """The lines at which rows have too few or too many fields. ``exact`` says that some row had just enough."""

    def __init__(self, footer_rows: int) -> None:
        self.line, self.exact = 1, False
        self.short, self.long = array("q"), array("q")
        self._footer: deque[int] = deque(maxlen=footer_rows)

    def look_for_footer(self, text: bytes) -> None:
        if self._footer.maxlen:
            self._footer.extend(number for number, line in enumerate(text.splitlines(), self.line) if line.strip())

    def warn(self, width: int, separator: str, remarks: Remarks) -> None:
        while self.short and self._footer and self.short[-1] >= self._footer[0]:
            self.short.pop()
        if self.short:
            remarks.warnings.append(
                f"{_lines(self.short)} fewer fields than the header's {width}; the last columns are missing there. "
                "Check that the file is whole, or give footer_rows for a footer."
            )
        if self.long and self.exact:
            remarks.warnings.append(
                f"{_lines(self.long)} extra, empty fields at the end, unlike other lines. "
                f"Check that no value there holds an unquoted {separator!r}."
            )


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def _lines(numbers: Sequence[int]) -> str:
    first = f"Line {numbers[0]}"
    return f"{first} has" if len(numbers) == 1 else f"{first} and {plural(len(numbers) - 1, 'more line')} have"
