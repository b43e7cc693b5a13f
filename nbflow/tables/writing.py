"""Turn a table, a figure or a report into a file's content, in the format that the file's name tells."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from nbflow.core.errors import DataError, plural
from nbflow.core.figures import IMAGE_FORMATS, ReportPage, figure_bytes, is_figure
from nbflow.core.table import is_table
from nbflow.expressions.proxies import describe
from nbflow.tables.compression import pack
from nbflow.tables.csv_writing import csv_bytes
from nbflow.tables.excel_writing import excel_bytes
from nbflow.tables.flattening import flatten, meaningful_levels
from nbflow.tables.formats import TITLES, Remarks, WriteOptions
from nbflow.tables.frames import as_table
from nbflow.tables.html_writing import block_html, html_page
from nbflow.tables.json_files import json_text
from nbflow.tables.parquet_files import parquet_bytes


@dataclass
class Written(Remarks):
    """A file's content, with what the writer has to say about it."""

    data: bytes | Path | Callable[[BinaryIO], None]
    """The content, the temporary file that holds it, or a call that writes it and then sets the remarks."""
    rows: int | None = None
    """The number of rows, if it holds tables."""


def file_bytes(value: Any, source: str, name: str, **options: Any) -> Written:
    """Return the content of the file ``name`` for the property ``source``. The options are Write's."""
    if isinstance(value, Mapping) and any(map(is_table, value.values())):
        return table_bytes({sheet: as_table(each, str(sheet)) for sheet, each in value.items()}, name, **options)
    format = WriteOptions.of(options).format_of(name)
    if format == "html":
        if not isinstance(value, str):
            body = block_html(value, source, Remarks(), None) or block_html(as_table(value, source), source, Remarks())
            value = html_page(body or "", source)
        return Written(pack(value.encode(), name))
    if is_figure(value) and format in IMAGE_FORMATS:
        return Written(pack(figure_bytes(value, format), name))
    if isinstance(value, ReportPage):
        raise DataError(f"{source!r} is a report, which is written as HTML. End {name!r} in .html.")
    if is_figure(value):
        fix = f" To put it in a workbook, write a table with charts=[{source!r}]." * (format == "excel")
        raise DataError(f"{source!r} is a figure. End {name!r} in .png, .svg, .pdf or .html.{fix}")
    if format in IMAGE_FORMATS:
        raise DataError(f"{source!r} is {describe(value)}, and {name!r} needs a figure. Make one with Chart.")
    return table_bytes(as_table(value, source), name, **options)


def table_bytes(table: pd.DataFrame | Mapping[str, pd.DataFrame], name: str, **options: Any) -> Written:
    """Return the content of the file ``name`` for a table, or a workbook for ``{sheet: table}``.

    Example::

        table_bytes(pd.DataFrame({"id": [1, 2]}), "ids.csv").data
    """
    chosen, remarks = WriteOptions.of(options), Remarks()
    format = chosen.format_of(name, sheets=isinstance(table, Mapping))
    with blaming_file(name, chosen):
        if isinstance(table, Mapping) or format == "excel":
            sheets = table if isinstance(table, Mapping) else {chosen.sheet or "Sheet1": table}
            flat = {sheet: flat_for(each, format, chosen, remarks) for sheet, each in sheets.items()}
            data = excel_bytes(flat, chosen, remarks)
        else:
            data = _content(table, format, chosen, remarks)
    rows = sum(map(len, table.values())) if isinstance(table, Mapping) else len(table)
    return Written(pack(data, name), rows, notes=remarks.notes, warnings=remarks.warnings)


@contextmanager
def blaming_file(name: str, options: WriteOptions) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError as error:
        raise DataError(f"cannot write {name!r}: {_unencodable(error, options.encoding)}") from None
    except DataError as error:
        raise DataError(f"cannot write {name!r}: {error}") from None


def csv_text(table: pd.DataFrame, remarks: Remarks | None = None, **options: Any) -> str:
    """Return the table as CSV, with no newline at the end, and no index unless ``index=True``. It adds to ``remarks``.

    Example::

        csv_text(pd.DataFrame({"id": [1, 2]}))
    """
    chosen, remarks = WriteOptions.of(options), remarks or Remarks()
    chosen.check_fit("csv")
    if chosen.index is None and (levels := meaningful_levels(table)):
        names = ", ".join(repr(table.index.names[level] or "index") for level in levels)
        remarks.warnings.append(
            f"The table's index ({names}) is not in the CSV. Give index=True to write it, or index=False to confirm."
        )
        table = table.reset_index(drop=True)
    try:
        data = csv_bytes(flat_for(table, "csv", chosen, remarks), chosen.separator or ",", chosen, remarks)
    except UnicodeEncodeError as error:
        raise DataError(_unencodable(error, "utf-8")) from None
    return str(memoryview(data)[: -len(chosen.line_ending)], "utf-8")


def _content(table: pd.DataFrame, format: str, options: WriteOptions, remarks: Remarks) -> bytes:
    if format == "parquet":  # It holds an index as an index.
        index = bool(meaningful_levels(table)) if options.index is None else options.index
        return parquet_bytes(flat_for_parquet(table, remarks), index, remarks)
    table = flat_for(table, format, options, remarks)
    if format in ("json", "jsonl"):
        return json_text(table, format == "jsonl", remarks).encode(options.encoding)
    data = csv_bytes(table, options.separator_of(format), options, remarks)
    return data if options.encoding == "utf-8" else data.decode().encode(options.encoding)


def flat_for_parquet(table: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    return flat_for(table.reset_index(drop=True), "parquet", WriteOptions(), remarks).set_axis(table.index)


def flat_for(
    table: pd.DataFrame, format: str, options: WriteOptions, remarks: Remarks, levels: Sequence[int] | None = None
) -> pd.DataFrame:
    """Flatten the table as the options ask, and refuse one that the format cannot hold."""
    flat = flatten(table, levels if options.index is None else range(table.index.nlevels * options.index))
    if options.index is None:
        added = flat.columns[: flat.shape[1] - table.shape[1]]
        remarks.notes += [f"wrote the index as the column {name!r}" for name in added]
    if len(flat) and not len(flat.columns):
        raise DataError(f"the table has {plural(len(flat), 'row')} but no columns.")
    if format in ("json", "jsonl", "parquet") and not flat.columns.is_unique:
        repeated = flat.columns[flat.columns.duplicated()][0]
        raise DataError(f"two columns are called {repeated!r}, which {TITLES[format]} cannot hold. Rename one.")
    return flat


def _unencodable(error: UnicodeEncodeError, encoding: str) -> str:
    character = error.object[error.start]
    if "\ud800" <= character <= "\udfff":
        return f"the table holds {character!r}, half of a surrogate pair. Read its source with the right encoding."
    return f"the table holds {character!r}, which the encoding {encoding!r} does not have. Give encoding='utf-8'."
