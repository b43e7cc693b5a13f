"""The Read step, and Convert, which gives Read's types to a table that is already there."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

from traitlets import Bool

from nbflow.connections.storage import Storage, download_to, folder_entries
from nbflow.core.disk_table import empty_like
from nbflow.core.errors import DataError, plural
from nbflow.core.fingerprints.watching import depend_on
from nbflow.model import settings
from nbflow.model.options import Expression
from nbflow.model.plan import Node
from nbflow.runtime.context import StepContext, attempt_of
from nbflow.steps.batches import disk_for, read_table
from nbflow.steps.formats import FormatOption, FormatStep
from nbflow.steps.paths import known_name, local_path, refuse_url, render_pattern
from nbflow.steps.rows import ERRORS_INTO, RowBatches, TableStep, keep
from nbflow.tables.derivation import Derivation, Origin
from nbflow.tables.disk.converting import converter
from nbflow.tables.disk.reading import read_to_disk
from nbflow.tables.disk.sources import refuse_too_large
from nbflow.tables.formats import ReadOptions, Remarks, extension
from nbflow.tables.frames import need_columns, with_columns
from nbflow.tables.globbing import find_files, has_wildcard
from nbflow.tables.reading import read_files


class _ParsingStep(FormatStep):
    """A step that parses text as numbers, dates and booleans."""

    options_class = ReadOptions
    decimal = FormatOption(help="The decimal mark: '.' or ','.")
    dayfirst = FormatOption(help="Whether 03/04/2024 is the 3rd of April.")
    yearfirst = FormatOption(False, help="Whether 24-01-15 is in 2024.")
    missing = FormatOption(help="The texts that mean no value: a list, or {column: list}.")


class Read(_ParsingStep):
    """Read CSV, TSV, Excel, Parquet, JSON or JSON Lines into a table, from a file, a folder or a glob.

    What is not given is read from the content, except the encoding. Identifiers such as ``00123`` stay as they are,
    and what could be read in two ways draws a warning. The message names all that was skipped.

    Several files are stacked in order of name, under one set of types. ``source`` names a column for each row's file,
    and a folder such as ``month=3`` becomes a column. ``columns`` and ``limit`` read part of the data.

    ``types`` is ``{column: "text" | "integer" | "number" | "boolean" | "date"}``, or ``"text"`` for all. ``missing``
    lists the texts that mean no value. ``header_row`` counts from 1; ``names`` is for a file with no header.
    ``connection`` is a Storage that holds the files. With ``on_disk`` the table is a DiskTable, which may be larger
    than memory.

    Example::

        nf.Read("members.csv", into="members", types={"zip": "text"}, dayfirst=True)
        nf.Read("sales/*.csv", into="sales", columns=["day", "amount"], source="file")
    """

    path = settings.Text(required=True, help="A file, which may be a .gz or .zip; a folder; or a glob.")
    into = settings.Property(required=True, help="The name of the table.")
    connection = settings.Connected(Storage, help="The Storage that holds the file. By default, this machine.")
    sheet = settings.Template(help="A sheet's name, or its number from 1. By default the first that has cells.")
    columns = FormatOption(help="The columns to read, in the order that they get. By default, all.")
    limit = FormatOption(help="The most rows to read.")
    source = FormatOption(help="The name of a new column that holds each row's file.")
    encoding = FormatOption("utf-8", help="The encoding of a text file.")
    separator = FormatOption(help="The character between fields.")
    header_row = FormatOption(help="The row that holds the columns' names, from 1.")
    types = FormatOption(help="{column: type}, or 'text' for all.")
    names = FormatOption(help="The columns' names, for a file that has no header.")
    footer_rows = FormatOption(0, help="How many rows at the end are not data.")
    trim = FormatOption(True, help="Whether spaces around a value are dropped.")
    quotes = FormatOption(True, help="False makes a quote an ordinary character.")
    records = FormatOption(help="The key under which a JSON file has its rows, such as 'data.items'.")
    format = FormatOption(help="csv, tsv, excel, parquet, json or jsonl, where the file does not tell.")
    on_disk = Bool(False, help="Whether the table stays on disk, as a DiskTable, so that it may be larger than memory.")

    def __init__(
        self, path: Expression | os.PathLike[str], into: str, *, connection: Storage | str | None = None, **options: Any
    ) -> None:
        super().__init__(path=path, into=into, connection=connection, **options)

    def check(self, node: Node) -> None:
        refuse_url(self.path)
        ReadOptions.of(self._options()).format_of(known_name(self.path) or "")

    def summary(self) -> str:
        return self.path if isinstance(self.path, str) else ""

    def local_files(self, ctx: StepContext) -> list[Path] | None:
        """Return the files that a run would read now, in order, or None if they are behind a connection.

        A single file is listed even if it is missing. A folder or glob with no files raises DataError.
        """
        return None if self.connection else [local_path(file) for file in self._find(ctx, Remarks())[1]]

    def run(self, ctx: StepContext) -> None:
        found = Remarks()
        path, files = self._find(ctx, found)

        def fetch(file: str) -> bytes | Path:
            ctx.check()
            if self.connection:
                return cast(bytes, ctx.connection(ctx.compiled["connection"]).download(file))
            depend_on("file", str(local_path(file)))
            return local_path(file)

        def fetch_to(file: str, target: Path) -> Path:
            if not self.connection:
                return cast(Path, fetch(file))
            download_to(ctx.connection(ctx.compiled["connection"]), file, target)
            return target

        options = ReadOptions.of(self._options(ctx))
        if self.on_disk:
            are_at_hand = not self.connection and all(os.path.isfile(local_path(file)) for file in files)
            result = read_to_disk(path, files, fetch_to, options, disk_for(ctx), ahead=are_at_hand)
        else:
            if not self.connection:
                refuse_too_large(path, list(map(local_path, files)), options)
            result = read_files(path, files, fetch, options)
        ctx.put(self.into, result.table)
        rows, columns = result.table.shape
        origin = repr(path) if files == [path] else f"{plural(result.files, 'file')} in {path!r}"
        result.notes[:0] = [*found.notes, *(["stopped at the limit"] if rows == self.limit else [])]
        self._tell(ctx, f"read {plural(rows, 'row')} and {plural(columns, 'column')} from {origin}", result)

    def _find(self, ctx: StepContext, remarks: Remarks) -> tuple[str, list[str]]:
        """Return the rendered path, and the files that it stands for."""
        path, pattern = render_pattern(ctx.compiled["path"], attempt_of(ctx).namespace())
        if not self.connection:
            if os.path.isfile(local_path(path)):
                return path, [path]
            path, pattern = path.replace(os.sep, "/"), pattern.replace(os.sep, "/")
            return path, find_files(path, pattern, _local_entries, remarks)
        # A server may let a user fetch a file but not list its folder. Spark names its folders *.parquet.
        if not has_wildcard(path, pattern) and extension(path) not in ("", ".parquet") and not path.endswith("/"):
            return path, [path]
        storage = ctx.connection(ctx.compiled["connection"])
        return path, find_files(path, pattern, partial(folder_entries, storage), remarks)


def _local_entries(folder: str) -> dict[str, bool] | None:
    try:
        with os.scandir(local_path(folder)) as entries:
            depend_on("listing", str(local_path(folder)))
            return {entry.name: entry.is_dir() for entry in entries}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise DataError(f"cannot read {folder!r}: {error.strerror}.") from None


class Convert(_ParsingStep, TableStep):
    """Give columns a type: "text", "integer", "number", "boolean" or "date", parsed as ``Read`` parses them.

    ``types`` is ``{column: type}``, or ``"text"`` for all. A value that does not fit fails the step; with
    ``errors_into`` its row moves to that table instead, as it came in. Gaps stay gaps.

    Example::

        nf.Convert("orders", {"amount": "number", "day": "date"}, decimal=",", dayfirst=True, errors_into="bad")
    """

    family = "table"
    types = FormatOption(required=True, of="table", help="{column: type}, or 'text' for all.")
    errors_into = settings.Property(help=ERRORS_INTO)
    into = settings.Property(otherwise="table", help="Names the result. By default it replaces the table.")

    def __init__(
        self,
        table: Any,
        types: Mapping[Any, Any] | str,
        *,
        errors_into: str | None = None,
        into: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(table=table, types=types, errors_into=errors_into, into=into, **options)

    def check(self, node: Node) -> None:
        super().check(node)
        ReadOptions.of(self._options())

    def summary(self) -> str:
        if not isinstance(self.types, Mapping):
            return "all as text"
        return ", ".join(f"{name} as {getattr(kind, '__name__', kind)}" for name, kind in self.types.items())

    def _derive_from(self, table: str, node: Node) -> Derivation | None:
        if isinstance(self.types, Mapping):
            return Derivation([table], {name: [Origin(table, name)] for name in self.types})
        return Derivation([table], rest=[Origin(table, None)])

    def run(self, ctx: StepContext) -> None:
        table, options, remarks = read_table(ctx), ReadOptions.of(self._options()), Remarks()
        names = list(self.types if isinstance(self.types, Mapping) else table.columns)
        # An empty list of dicts cannot say which columns it has.
        batches = RowBatches(ctx, with_columns(table, names, "") if table.shape == (0, 0) else table)
        need_columns(empty_like(batches.table), names, batches.name)
        for name in options.named_columns():
            if name not in names:
                raise DataError(f"missing names the column {name!r}, which is not in types. Give it a type.")
        result, convert = batches.writer(), converter(batches.table, names, options, remarks)
        for rows in batches:
            columns, reasons = convert(rows.frame)
            converted = keep(rows.frame, batches.reject(rows, reasons)).copy(deep=False)
            for name, column in columns.items():
                converted[name] = column.set_axis(converted.index)
            result.add(converted)
        counts = batches.settle("List the value in missing if it stands for none, or give errors_into.")
        ctx.put(ctx.compiled["into"], result.finish())
        self._tell(ctx, f"converted {plural(len(names), 'column')}. {counts[:-1]}", remarks)
