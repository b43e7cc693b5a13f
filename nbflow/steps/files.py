"""Steps that write files: Write, ToCsv and Upload."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import pandas as pd

from nbflow.connections.filesystems.content import LocalContent, StreamedContent
from nbflow.connections.storage import Storage
from nbflow.core.disk_table import DiskTable
from nbflow.core.errors import DataError, FlowError, StepError, plural
from nbflow.core.figures import is_figure
from nbflow.expressions.proxies import describe
from nbflow.expressions.templates import Value, compile_value
from nbflow.model import settings
from nbflow.model.options import Expression
from nbflow.model.plan import Node
from nbflow.model.settings import Compiled, Source
from nbflow.runtime.context import StepContext, attempt_of
from nbflow.steps.batches import disk_for
from nbflow.steps.formats import FormatOption, FormatStep, report_outcome
from nbflow.steps.paths import known_name, local_path, refuse_url, render_path
from nbflow.tables.disk.writing import STREAMED_FORMATS, streamed_file, write_file
from nbflow.tables.excel_writing import sheet_name_fault
from nbflow.tables.formats import WRITTEN_EXTENSIONS, Remarks, WriteOptions, compression_suffix, extension
from nbflow.tables.frames import as_table
from nbflow.tables.writing import Written, csv_text, file_bytes


class _Tables(settings.Table):
    """A table, or ``{sheet: table}``, which compiles to a list of each name and source."""

    info_text = "the name of a table, a template that gives one, or {sheet: table}"

    def validate(self, obj: Any, value: Any) -> Any:
        are_names = isinstance(value, list | tuple) and value and all(isinstance(name, str) for name in value)
        return super().validate(obj, {name: name for name in value} if are_names else value)

    def accepts(self, value: Any) -> bool:
        return all(map(super().accepts, value.values() if isinstance(value, Mapping) else [value]))

    def compile(self, value: Any, node: Node) -> Source | list[tuple[Value, Source]]:
        if isinstance(value, Mapping):
            return [(compile_value(sheet), Source.of(table)) for sheet, table in value.items()]
        return Source.of(value)

    def expressions(self, compiled: Any) -> Iterable[Compiled]:
        if isinstance(compiled, Source):
            return super().expressions(compiled)
        return [value for sheet, source in compiled for value in (sheet, source.value) if value]


class _Figures(settings.Properties):
    """The names of properties that hold figures. It compiles to a ``Source`` for each."""

    def compile(self, value: Any, node: Node) -> list[Source]:
        return [Source(name, None) for name in value or ()]

    def produces(self, compiled: Any) -> Iterable[str]:
        return ()


class _CsvWriting(FormatStep):
    options_class = WriteOptions
    separator = FormatOption(help="The character between fields.")
    decimal = FormatOption(".", help="The decimal mark: '.' or ','.")
    date_format = FormatOption(help="A strftime format for dates. By default, ISO.")
    line_ending = FormatOption("\n", help=r"'\n' or '\r\n'.")
    header = FormatOption(True, help="Whether the columns' names are written.")
    index = FormatOption(help="Whether the index is written.")
    escape_formulas = FormatOption(True, help="Whether text that a spreadsheet would run gets a ' in front.")


class _Sending(_CsvWriting):
    writes = True
    path = settings.Text(required=True, help="The file. Its extension tells the format.")
    sheet = settings.Text(help="The name of a workbook's only sheet.")
    encoding = FormatOption("utf-8", help="The encoding of a text file.")
    format = FormatOption(help="csv, tsv, excel, parquet, json, jsonl, html, png, svg or pdf, in place of the path's.")
    formats = FormatOption(of="table", help="A workbook's number formats, as {column: Excel format}.")
    charts = _Figures(help="The names of figures to put in a workbook, beside its first table.")

    def summary(self) -> str:
        return self.path if isinstance(self.path, str) else ""

    def preview(self, ctx: StepContext) -> str:
        path = render_path(ctx.compiled["path"], attempt_of(ctx).namespace())
        with ExitStack() as stack:
            written = self._content(ctx, path, stack)
        for warning in written.warnings:
            ctx.warn(warning)
        return "; ".join([f"would have written {_amount(written)} to {path!r}", *written.notes])

    def run(self, ctx: StepContext) -> None:
        path = render_path(ctx.compiled["path"], attempt_of(ctx).namespace())
        with ExitStack() as stack:
            connection = ctx.compiled["connection"]
            written = self._content(ctx, path, stack if connection else None)
            data: Any = written.data
            if not isinstance(data, bytes):
                data = LocalContent(data) if connection else StreamedContent(data)
            if connection:
                ctx.connection(connection).upload(data, path)
            else:
                file = local_path(path).absolute()
                Storage(file.parent).upload(data, file.name)
        ctx.count_sent(written.rows or 0)
        report_outcome(ctx, f"wrote {_amount(written)} to {path!r}", written)

    def _content(self, ctx: StepContext, path: str, stack: ExitStack | None) -> Written:
        """``stack`` holds a temporary file. Without one, the content may be made as it is written."""
        raise NotImplementedError

    def _file(self, ctx: StepContext, value: Any, name: str, path: str, stack: ExitStack | None) -> Written:
        options = self._options(ctx)
        if isinstance(value, DiskTable) and WriteOptions.of(options).format_of(path) in STREAMED_FORMATS:
            if stack is None:
                return streamed_file(value, path, **options)
            return write_file(value, path, stack.enter_context(disk_for(ctx).scratch()) / "content", **options)
        is_plain = stack is None and isinstance(value, pd.DataFrame) and not compression_suffix(path)
        if is_plain and WriteOptions.of(options).format_of(path) in ("csv", "tsv"):
            return streamed_file(as_table(value, name), path, **options)
        if self.charts:
            options["charts"] = [figure for chart in self.charts for figure in _figures(ctx.input[chart], chart)]
        return file_bytes(value, name, path, **options)


class Write(_Sending):
    """Write a table as CSV, TSV, Excel, Parquet, JSON or JSON Lines, by the path's extension, whole or not at all.

    ``{sheet: table}``, or a list of names, writes a workbook. Missing folders are made, and an old file is replaced.
    An index that is more than row numbers is written too, unless ``index=False``. In CSV, text that a spreadsheet
    would run as a formula gets a ``'`` in front, unless ``escape_formulas=False``. A workbook takes
    ``formats={column: Excel format}`` and ``charts=[figure]``. A figure is written as ``.png``, ``.svg`` or ``.pdf``,
    and a report, a figure or a table as ``.html``.

    Example::

        nf.Write("members", "out/members-{{ region }}.csv", separator=";")
        nf.Write({"Members": "members", "Totals": "totals"}, "report.xlsx")
    """

    table = _Tables(required=True, help="The table, figure or report, or {sheet: table} for a workbook.")
    connection = settings.Connected(Storage, help="The Storage that gets the file. By default, this machine.")

    def __init__(
        self,
        table: Expression | Mapping[str, Expression] | Sequence[str],
        path: Expression | os.PathLike[str],
        *,
        connection: Storage | str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(table=table, path=path, connection=connection, **options)

    def check(self, node: Node) -> None:
        refuse_url(self.path)
        options, has_sheets = WriteOptions.of(self._options()), isinstance(self.table, Mapping)
        if (name := known_name(self.path)) or options.format:
            options.format_of(name or "", has_sheets)
        sheets = node.compiled["table"] if has_sheets else [(node.compiled["sheet"], None)]
        known = [sheet.source for sheet, _ in sheets if sheet.constant and sheet.source is not None]
        if (known or not sheets) and (fault := sheet_name_fault(known)):
            raise FlowError(fault)

    def _content(self, ctx: StepContext, path: str, stack: ExitStack | None) -> Written:
        tables = ctx.compiled["table"]
        if isinstance(tables, Source):
            return self._file(ctx, attempt_of(ctx).read(tables), tables.name or "table", path, stack)
        names = [sheet.render_text(attempt_of(ctx).namespace()) for sheet, _ in tables]
        if fault := sheet_name_fault(names):
            raise DataError(fault)
        sheets = {
            name: as_table(attempt_of(ctx).read(source), source.name or name)
            for name, (_, source) in zip(names, tables, strict=True)
        }
        return self._file(ctx, sheets, "table", path, stack)


class Upload(_Sending):
    """Send text, bytes, a table, a figure or a report to a Storage. The file appears whole or not at all.

    Text and bytes go as they are. Anything else takes the format that the path tells, with the options of ``Write``.

    Example::

        nf.Upload("partner", "members", "in/members.csv", escape_formulas=False)
    """

    family = "network"
    connection = settings.Connected(Storage, required=True, help="A Storage, or its key in the flow's connections.")
    source = settings.Table(required=True, help="The name of the property to send.")

    def __init__(
        self, connection: Storage | str, source: Expression, path: Expression | os.PathLike[str], **options: Any
    ) -> None:
        super().__init__(connection=connection, source=source, path=path, **options)

    def check(self, node: Node) -> None:
        refuse_url(self.path)
        options, name = WriteOptions.of(self._options()), known_name(self.path) or ""
        if options.format or extension(name) in WRITTEN_EXTENSIONS:
            options.format_of(name)

    def _content(self, ctx: StepContext, path: str, stack: ExitStack | None) -> Written:
        source = ctx.compiled["source"]
        value, name = attempt_of(ctx).read(source), source.name or "source"
        if not isinstance(value, str | bytes | bytearray):
            return self._file(ctx, value, name, path, stack)
        options = self._options()
        encoding = options.pop("encoding", "utf-8") if isinstance(value, str) else ""
        if options:
            raise StepError(f"{name!r} is not a table, so {', '.join(options)} cannot apply. Upload the table itself.")
        try:
            return Written(value.encode(encoding) if isinstance(value, str) else bytes(value))
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise DataError(f"{name!r} holds {character!r}, which the encoding {encoding!r} does not have.") from None


class ToCsv(_CsvWriting):
    """Turn a table into CSV text: a header, minimal quoting, no newline at the end, and no index unless asked for.

    Text that a spreadsheet would run as a formula gets a ``'`` in front, unless ``escape_formulas=False``.

    Example::

        nf.ToCsv("members", into="csv", separator=";")
    """

    family = "table"
    table = settings.Table(required=True, help="The table.")
    into = settings.Property(required=True, help="The name of the text.")

    def __init__(self, table: Expression, into: str, **options: Any) -> None:
        super().__init__(table=table, into=into, **options)

    def check(self, node: Node) -> None:
        WriteOptions.of(self._options())

    def summary(self) -> str:
        return str(self.into)

    def run(self, ctx: StepContext) -> None:
        table, remarks = ctx.table(), Remarks()
        ctx.put(self.into, csv_text(table, remarks, **self._options()))
        report_outcome(ctx, f"turned {plural(len(table), 'row')} into CSV", remarks)


def _figures(value: Any, name: str) -> list[Any]:
    """Return the figure that a property holds, or its list of figures."""
    figures = value if isinstance(value, list) else [value]
    if not all(map(is_figure, figures)):
        raise DataError(f"charts names {name!r}, which is {describe(value)}, not a figure. Make one with Chart.")
    return figures


def _amount(written: Written) -> str:
    if written.rows is None and isinstance(written.data, bytes):
        return plural(len(written.data), "byte")
    return plural(written.rows or 0, "row")
