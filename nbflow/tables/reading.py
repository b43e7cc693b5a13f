"""Read files into a table, in whichever format they are."""

from __future__ import annotations

import codecs
import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from nbflow.core.errors import DataError, plural, suggest
from nbflow.core.portability import file_error
from nbflow.tables.arrow_compute import any_match, texts
from nbflow.tables.column_types import (
    Convention,
    RawTable,
    TextColumn,
    WeighStrays,
    listed,
    stack_raw_columns,
    type_columns,
)
from nbflow.tables.compression import unpack
from nbflow.tables.csv_reading import read_csv
from nbflow.tables.excel_reading import read_excel
from nbflow.tables.formats import ReadOptions, Remarks, compression_suffix
from nbflow.tables.json_files import read_json
from nbflow.tables.parquet_files import is_default_index, read_parquet

_SIGNATURES = {b"PAR1\x15": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}
_JSON_START = re.compile(rb'\s*(\[\s*[{\]]|\{\s*")')
_MARKUP_START = re.compile(rb"\s*<(!doctype|html|table|\?xml)\b", re.IGNORECASE)
_PARTITION = re.compile(r"(?<![^/])([^/=]+)=([^/]*)/")
_FIRST_BYTES = 2**20
_MAX_FILE_NOTES = 10
TOO_LARGE_FIX = "Give Read on_disk=True to keep the table on disk, or read less of it with columns or limit."


@dataclass
class ReadResult(Remarks):
    """A table that was read, with the notes and warnings about it."""

    table: Any
    files: int


def read_table(content: bytes | Path, name: str, **options: Any) -> ReadResult:
    """Read a file or its content. ``name`` tells the format and names the file in errors; the options are Read's.

    Example::

        read_table(b"id;price\\n007;1,5\\n", "prices.csv").table
    """
    return read_files(name, [name], lambda _: content, ReadOptions.of(options))


def read_files(
    path: str, files: Sequence[str], fetch: Callable[[str], bytes | Path], options: ReadOptions
) -> ReadResult:
    """Read the ``files`` that ``path`` stands for as one table, whose types are decided over all their rows."""
    parts: dict[str, RawTable] = {}
    said: dict[str, Remarks] = {}
    left, is_one_file = options.limit, list(files) == [path]
    for file in files:
        with blaming(file):
            said[file] = Remarks()
            part = parts[file] = read_file(fetch(file), file, dataclasses.replace(options, limit=left), said[file])
        if left is not None and not (left := left - len(part.rows)):
            break
    remarks = said[path] if is_one_file else merge_remarks(said)
    with blaming(path):
        if not is_one_file:
            names = {file: list(part.columns) for file, part in parts.items() if len(part.rows)}
            conventions = {file: part.convention for file, part in parts.items()}
            compare_files(names, conventions, lambda file: [parts[file]], options, remarks)
            for file, part in parts.items():
                add_partitions(file, part)
        pa.default_memory_pool().release_unused()
        table = type_tables(list(parts.items()), is_one_file, options, remarks)
    return ReadResult(table, len(parts), notes=remarks.notes, warnings=remarks.warnings)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Name the file in an error, unless the error names one already."""
    try:
        yield
    except UnicodeEncodeError:
        raise DataError(f"cannot read {name!r}: it holds half of a surrogate pair, which is not text.") from None
    except MemoryError:
        raise DataError(f"cannot read {name!r}: there is not enough memory. {TOO_LARGE_FIX}") from None
    except DataError as error:
        raise error if str(error).startswith("cannot read ") else DataError(f"cannot read {name!r}: {error}") from None


def add_partitions(file: str, table: RawTable) -> None:
    """Add a column for each folder such as ``month=3`` that the file is in."""
    for key, value in _PARTITION.findall(file):
        text = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        table.columns.setdefault(unquote(key), _constant(text, len(table.rows)))


def _constant(text: str | None, length: int) -> TextColumn:
    values = texts([text] if text and length else [])
    zeros = np.zeros(length, np.int32)
    return TextColumn(pa.DictionaryArray.from_arrays(pa.array(zeros, mask=None if text else zeros == 0), values))


def type_tables(
    parts: Sequence[tuple[str, RawTable]],
    is_one_file: bool,
    options: ReadOptions,
    remarks: Remarks,
    weigh: WeighStrays | None = None,
) -> pd.DataFrame:
    """Join the files' columns by name, and type them. The tables are emptied."""
    files, tables = [file for file, _ in parts], [table for _, table in parts]
    names = list(dict.fromkeys(name for table in tables for name in table.columns))
    known = [*names, *(name for table in tables for name in table.other_names)]
    for name in options.named_columns():
        if name not in known:
            option = next(key for key in ("columns", "types", "missing") if name in _names_in(getattr(options, key)))
            raise DataError(f"{option} names the column {name!r}, which is not in the file. {suggest(name, known)}")
    if options.source in names and options.source in (options.columns or names):
        raise DataError(f"it already has a column {options.source!r}. Give source another name.")
    lengths = [len(table.rows) for table in tables]
    starts = np.cumsum([0, *lengths])

    def locate(position: int) -> str:
        index = int(np.searchsorted(starts, position, "right")) - 1
        row = f"row {tables[index].rows[position - starts[index]]}"
        return row if is_one_file else f"{row} of {files[index]!r}"

    raw = tables[0].columns
    if len(tables) > 1:
        raw = {name: stack_raw_columns([t.columns.pop(name, len(t.rows)) for t in tables]) for name in names}
    convention = Convention(*map(all, zip(*(table.convention for table in tables), strict=True)))
    columns = type_columns(raw, locate, options, remarks, convention, weigh=weigh)
    if options.source:
        columns[options.source] = pd.Series(pd.array(files, dtype="str").repeat(lengths))
    result = pd.DataFrame(columns, index=pd.RangeIndex(starts[-1]), copy=False)
    if has_own_index(tables, is_one_file):
        indexes = [table.axes[0] if table.axes else pd.RangeIndex(len(table.rows)) for table in tables]
        result.index = indexes[0].append(indexes[1:]) if indexes[1:] else indexes[0]
    if tables[0].axes and list(tables[0].axes[1]) == list(columns):
        result.columns = tables[0].axes[1]
    return result


def has_own_index(tables: Sequence[RawTable], is_one_file: bool) -> bool:
    """Return whether the index that pandas stored is kept. Bare numbers would repeat from file to file."""
    indexes = [table.axes[0] for table in tables if table.axes and not is_default_index(table.axes[0])]
    return any(is_one_file or index.names != [None] or index.dtype.kind not in "iu" for index in indexes)


def _names_in(option: Any) -> Any:
    return option if isinstance(option, Mapping | list | tuple) else ()


def merge_remarks(said: Mapping[str, Remarks]) -> Remarks:
    """Give each note or warning once, with the files that it is about."""
    merged = Remarks()
    for kind, start in (("notes", "in"), ("warnings", "In")):
        files_of: dict[str, list[str]] = {}
        for file, remarks in said.items():
            for text in getattr(remarks, kind):
                files_of.setdefault(text, []).append(file)
        for text, (first, *others) in files_of.items():
            more = f" and {plural(len(others), 'more file')}" if others else ""
            getattr(merged, kind).append(f"{start} {first!r}{more}: {text}")
    if (extra := len(merged.notes) - _MAX_FILE_NOTES) > 1:
        merged.notes[_MAX_FILE_NOTES:] = [f"and {extra:,} more such notes"]
    return merged


def compare_files(
    columns: Mapping[str, Collection[Any]],
    conventions: Mapping[str, Convention],
    tables_of: Callable[[str], Iterable[RawTable]],
    options: ReadOptions,
    remarks: Remarks,
) -> None:
    """Warn of files that differ. ``columns`` has the names in each file that has rows."""
    _warn_of_absent_columns(columns, options, remarks)
    semicolons = [file for file, convention in conventions.items() if convention.decimal_comma]
    if len(semicolons) < len(conventions) and not options.decimal:
        _warn_of_mixed_conventions(((file, each) for file in semicolons for each in tables_of(file)), options, remarks)


def _warn_of_absent_columns(filled: Mapping[str, Collection[Any]], options: ReadOptions, remarks: Remarks) -> None:
    names = dict.fromkeys(name for columns in filled.values() for name in columns)
    absent: dict[tuple[str, ...], list[Any]] = {}
    for name in names:
        files = tuple(file for file, own in filled.items() if name not in own)
        if files and name in (options.columns or names):
            absent.setdefault(files, []).append(name)
    for files, columns in absent.items():
        remarks.warnings.append(
            f"The files differ: there is no column {listed(columns)} in {listed(files, 'file')}, so those rows have "
            "gaps there. Check the files, or give columns to read only those that all have."
        )


def _warn_of_mixed_conventions(parts: Iterable[tuple[str, RawTable]], options: ReadOptions, remarks: Remarks) -> None:
    """Warn where another kind of file could decide how 1.234 between semicolons is read."""
    for file, part in parts:
        for name, column in part.columns.items():
            if name in (options.columns or [name]) and any_match(column.decoded(), r"-?[1-9]\d{0,2}[.,]\d{3}"):
                remarks.warnings.append(
                    f"{file!r} has semicolons, unlike other files, so the numbers in its column {name!r} may have "
                    "another decimal mark. Give decimal if all have the same, or else read the files apart."
                )
                return


def read_file(content: bytes | Path, name: str, options: ReadOptions, remarks: Remarks) -> RawTable:
    if isinstance(content, bytes):
        return _read_bytes(content, name, options, remarks)
    with opening(content) as file:
        return _read_open_file(file, name, options, remarks)


@contextmanager
def opening(content: Path) -> Iterator[BufferedReader]:
    """Open a file, and explain a failure to read it."""
    try:
        with content.open("rb") as file:
            yield file
    except FileNotFoundError:
        folder = content.absolute().parent
        if not folder.is_dir():
            raise DataError(f"there is no folder {str(folder)!r}.") from None
        files = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
        raise DataError(f"there is no such file in {str(folder)!r}. {suggest(content.name, files)}") from None
    except OSError as error:
        raise DataError(f"{file_error(error, content)}.") from None


def _read_open_file(file: BufferedReader, name: str, options: ReadOptions, remarks: Remarks) -> RawTable:
    """Load no more of a file than ``columns`` and ``limit`` need, where its format allows that."""
    format = None if compression_suffix(name) else options.format_of(name)
    if format == "parquet" and file.peek(4).startswith(b"PAR1"):
        return read_parquet(file, options)
    if format in ("csv", "tsv") and options.limit is None and options.encoding == "utf-8" and _is_delimited(file):
        file.seek(len(codecs.BOM_UTF8) * file.peek().startswith(codecs.BOM_UTF8))
        with suppress(UnicodeDecodeError):  # It shows again below, where its line is known.
            return read_csv(file, "\t" if format == "tsv" else ",", options, remarks)
        file.seek(0)
    data = b""
    while options.limit is not None and format in ("csv", "tsv", "jsonl"):
        data += file.read(_FIRST_BYTES + 3 * len(data))
        if not file.peek(1):
            break
        with suppress(DataError):  # The cut may have fallen inside a quoted value. A real fault shows again below.
            table = _read_bytes(data[: data.rfind(b"\n") + 1], name, options, trial := Remarks())
            if table.truncated:
                remarks.notes, remarks.warnings = trial.notes, trial.warnings
                return table
    return _read_bytes(data + file.read(), name, options, remarks)


def _is_delimited(file: BufferedReader) -> bool:
    """Return whether a file can be read in blocks: it is no pipe, and its first bytes show no other format."""
    first = file.peek().removeprefix(codecs.BOM_UTF8).lstrip()
    return file.seekable() and first[:1] not in (b"", b"<", b"[", b"{") and not first.startswith(tuple(_SIGNATURES))


def _read_bytes(data: bytes, name: str, options: ReadOptions, remarks: Remarks) -> RawTable:
    data, name = unpack(data, name)
    format = binary_format(data, name, options)
    if format in ("excel", "parquet"):
        if not data:
            raise DataError("it is empty. Check the export that made it.")
        options.check_fit(format)
        return read_excel(data, options, remarks) if format == "excel" else read_parquet(data, options)
    text = _as_utf8(data, options.encoding)
    format = text_format(text, format, options)
    if format in ("json", "jsonl"):
        return read_json(text.decode(), format == "jsonl", options, remarks)
    return read_csv(BytesIO(text), "\t" if format == "tsv" else ",", options, remarks)


def binary_format(start: bytes, name: str, options: ReadOptions) -> str | None:
    """Return the format that the options, a file's first bytes or its name give."""
    named = options.format_of(name)
    return options.format or next((each for sign, each in _SIGNATURES.items() if start.startswith(sign)), named)


def text_format(start: bytes, format: str | None, options: ReadOptions) -> str | None:
    """Return the format of a file that is text, and check that the options fit it."""
    if not options.format and _MARKUP_START.match(start):
        raise DataError("it holds HTML or XML, not a table. A download may have saved a login or error page.")
    if not options.format and format != "jsonl" and _JSON_START.match(start):
        format = "json"
    options.check_fit(format or "csv")
    return format


def _as_utf8(data: bytes, encoding: str) -> bytes:
    if encoding == "utf-8" and data.isascii():  # Spares two copies of a large file.
        return data
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeDecodeError as error:
        raise undecodable(error, encoding) from None


def undecodable(error: UnicodeDecodeError, encoding: str, lines_before: int = 0) -> DataError:
    line = lines_before + len(error.object[: error.start + 1].splitlines())
    return DataError(
        f"line {line} is not {encoding.upper()} text (byte 0x{error.object[error.start]:02x}). Give the file's "
        "encoding: Excel on Windows often saves encoding='cp1252', and its Unicode text is encoding='utf-16'."
    )
