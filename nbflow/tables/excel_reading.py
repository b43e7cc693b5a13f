"""Read a sheet of a workbook."""

from __future__ import annotations

import io
import re
import tempfile
import zipfile
import zlib
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from nbflow.core.errors import DataError, plural, require, suggest
from nbflow.tables.arrow_compute import any_match
from nbflow.tables.column_types import Convention, RawTable, TextColumn, cell_text, from_cells
from nbflow.tables.compression import check_unpacked_size, raise_if_out_of_memory
from nbflow.tables.formats import ReadOptions, Remarks
from nbflow.tables.grid import HEAD_ROWS, data_rows, name_columns, row_numbers, take_header

# Excel keeps 15 digits of a number.
EXACT_BELOW = 10**15
MAX_CELLS = 100_000_000

# Text by accident, not by choice: Excel leaves a number so when it is spelt as in another country.
_FOREIGN_AMOUNT = r"-?[\d.]+[,\x{a0}\x{202f}]\d[\d.,\x{a0}\x{202f}]*"
_STATED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_ERROR_CELL = re.compile(rb'<(?:\w+:)?c\b(?=[^>]*\bt="e")[^>]*\br="(\w+)"')
_UNSAVED_FORMULA = re.compile(rb'<c\b(?![^>]*\bt="str")[^>]*\br="(\w+)"[^>]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')


def read_excel(data: bytes, options: ReadOptions, remarks: Remarks) -> RawTable:
    """Read the sheet that the options name, or else the first visible one that has cells."""
    calamine = require("python_calamine", "excel", "Reading a workbook")
    try:
        with _open(data, calamine) as workbook:
            sheet = _choose_sheet(data, workbook, calamine, options.sheet, remarks)
            grid = sheet.to_python(skip_empty_area=False)
    except calamine.PasswordError:
        raise DataError("the workbook has a password. Save a copy without one.") from None
    except calamine.CalamineError as error:
        raise_if_out_of_memory(error)
        raise DataError(f"it is not a whole workbook ({error}). Open it in Excel and save it again.") from None
    _report_broken_cells(data, sheet.name, remarks)
    rows = [[_value(cell, options.trim) for cell in row] for row in grid]

    def as_text(row: list[Any]) -> list[str]:
        return [cell_text(cell) or "" for cell in row]

    header, before = take_header(list(map(as_text, rows[: HEAD_ROWS + (options.header_row or 0)])), options, remarks)
    body = rows[before:]
    empty = np.array([row.count(None) == len(row) for row in body], bool)
    kept = data_rows(empty, before, lambda place: as_text(body[place]), options, remarks)[: options.limit]
    cells = list(zip(*(body[place] for place in kept), strict=True))
    cells += [(None,) * len(kept)] * (len(header) - len(cells))
    header += [""] * (len(cells) - len(header))
    columns = {}
    for name, place in name_columns(header, lambda place: cells[place].count(None) < len(kept), remarks).items():
        values = cells[place]
        if any(type(cell) is float and EXACT_BELOW <= abs(cell) < 1e20 for cell in values):
            if name in (options.columns or [name]):
                remarks.warnings.append(
                    f"Column {name!r} holds numbers of more than 15 digits, which Excel rounds. "
                    "If they are identifiers, have them exported as text cells."
                )
            if all(cell.is_integer() and abs(cell) < 2**63 for cell in values if type(cell) is float):
                values = tuple(int(Decimal(repr(cell))) if type(cell) is float else cell for cell in values)
        column = columns[name] = from_cells(values, options.type_of(name))
        if isinstance(column, TextColumn) and column.text_cells == "all" and any_match(column.text, _FOREIGN_AMOUNT):
            column.text_cells = "some"
    return RawTable(columns, row_numbers(kept, before), Convention(decimal_point=False))


def _open(data: bytes, calamine: Any) -> Any:
    """Open a workbook of any kind. From memory, calamine gives the same error whatever the cause."""
    try:
        return calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    except calamine.CalamineError as error:
        raise_if_out_of_memory(error)
        with suppress(zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, calamine.CalamineError):
            return calamine.CalamineWorkbook.from_filelike(_rezipped(data))
        with tempfile.TemporaryDirectory() as folder:
            for kind in ("xlsx", "xls", "ods"):
                (file := Path(folder, f"workbook.{kind}")).write_bytes(data)
                try:
                    calamine.CalamineWorkbook.from_path(file).close()
                except calamine.CalamineError as cause:
                    raise_if_out_of_memory(cause)
                    if isinstance(cause, calamine.PasswordError):
                        raise
        raise


def _rezipped(data: bytes) -> io.BytesIO:
    """Copy an archive. calamine refuses one in which a part's two headers differ, as some exporters write them."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(copy, "w") as target:
        check_unpacked_size(sum(part.file_size for part in archive.infolist()))
        for name in dict.fromkeys(archive.namelist()):
            target.writestr(name, archive.read(name))
    copy.seek(0)
    return copy


def _value(cell: Any, trim: bool) -> Any:
    if type(cell) is str:
        return (cell.strip(" \t") if trim else cell) or None
    # A workbook stores every number as a float.
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < EXACT_BELOW else cell


def _choose_sheet(data: bytes, workbook: Any, calamine: Any, wanted: str | int | None, remarks: Remarks) -> Any:
    def load(name: str) -> Any:
        _check_extent(_sheet_xml(data, name), name)
        # From 0.12 on, calamine warns unless it is told whether to list the merged cells.
        told = {"load_merged_cells": False} if hasattr(calamine, "MergedCellsNotLoaded") else {}
        return workbook.get_sheet_by_name(name, **told)

    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if isinstance(wanted, int) and wanted <= len(names):
        return load(names[wanted - 1])
    if wanted is not None:
        if str(wanted) not in names:
            raise DataError(f"it has no sheet {wanted!r}. {suggest(wanted, names)}")
        return load(str(wanted))
    visible = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    sheet = next((sheet for sheet in map(load, visible or names) if sheet.height), None)
    if sheet is None:
        raise DataError("it is empty, without even a header. Check the export that made it.")
    if others := ", ".join(repr(name) for name in names if name != sheet.name):
        remarks.notes.append(f"read the sheet {sheet.name!r}, not {others}")
        if sheet.width == 1:
            remarks.warnings.append(
                f"The sheet {sheet.name!r} has one column, and may be a cover. Give sheet to confirm it or "
                f"to choose another: {others}."
            )
    return sheet


def _check_extent(xml: bytes, sheet: str) -> None:
    """Refuse a far stray cell: calamine allocates every cell up to it, which could end the process."""
    # The stated size also covers cells that are only formatted, so a large one needs a closer look.
    if (stated := _STATED_CORNER.search(xml)) and _column_number(stated[1]) * int(stated[2]) <= MAX_CELLS:
        return
    last_rows = {cell[1]: int(cell[2]) for cell in _FILLED_CELL.finditer(xml)}
    column, row = max(last_rows, key=_column_number, default=b""), max(last_rows.values(), default=0)
    if _column_number(column) * row > MAX_CELLS:
        raise DataError(
            f"the sheet {sheet!r} reaches column {column.decode()} and row {row:,}, past the limit of "
            f"{MAX_CELLS:,} cells. Delete any stray cells there."
        )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _report_broken_cells(data: bytes, sheet: str, remarks: Remarks) -> None:
    """Warn of errors such as #DIV/0! and of formulas with no saved result: calamine gives both as empty cells."""
    xml = _sheet_xml(data, sheet)
    for sign, pattern, cause, fix in (
        (b't="e"', _ERROR_CELL, "an error, such as #N/A or #DIV/0!", "Fix the formulas"),
        (b"<f", _UNSAVED_FORMULA, "a formula with no saved result", "Open the workbook in Excel and save it"),
    ):
        if sign in xml and (found := pattern.findall(xml)):
            more = f" (and {plural(len(found) - 1, 'more cell')})" if len(found) > 1 else ""
            remarks.warnings.append(f"Cell {found[0].decode()}{more} holds {cause}, and is read as missing. {fix}.")


def _sheet_xml(data: bytes, name: str) -> bytes:
    """Return the sheet's part of an .xlsx file. Other kinds of workbook have none."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_unpacked_size(sum(part.file_size for part in archive.infolist()))
            sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[name]
            link = next(value for key, value in attributes.items() if key.endswith("}id"))
            target = {each.attrib["Id"]: each.attrib["Target"] for each in links}[link]
            return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (zipfile.BadZipFile, zlib.error, KeyError):
        return b""
