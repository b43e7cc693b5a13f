"""The file formats, and the options that reading and writing each of them takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Self

from nbflow.core.errors import FlowError, suggest

TITLES = {"csv": "CSV", "tsv": "TSV", "excel": "Excel", "parquet": "Parquet", "json": "JSON", "jsonl": "JSON Lines"}
EXTENSIONS = {
    **{f".{format}": format for format in ("csv", "tsv", "parquet", "json", "jsonl")},
    ".xlsx": "excel",
    ".txt": "csv",
    ".tab": "tsv",
    ".pq": "parquet",
    ".ndjson": "jsonl",
}
PAGE_TITLES = {"html": "HTML", "png": "PNG", "svg": "SVG", "pdf": "PDF"}
"""The formats of reports and figures, which are written and never read."""
WRITTEN_EXTENSIONS = {**EXTENSIONS, **{f".{format}": format for format in PAGE_TITLES}, ".htm": "html"}
READ_ONLY_WORKBOOKS = (".xls", ".xlsm", ".xlsb", ".ods")
COMPRESSION_SUFFIXES = (".gz", ".zip")

TYPES: dict[object, str] = {
    **dict.fromkeys(("text", "str", "string", str), "text"),
    **dict.fromkeys(("integer", "int", "int64", "Int64", int), "integer"),
    **dict.fromkeys(("number", "float", "float64", float), "number"),
    **dict.fromkeys(("boolean", "bool", bool), "boolean"),
    **dict.fromkeys(("date", "datetime"), "date"),
}

_DELIMITED = ("csv", "tsv")
_GRIDS = (*_DELIMITED, "excel")
_JSON = ("json", "jsonl")
PANDAS_NAMES = {
    "sep": "separator",
    "delimiter": "separator",
    "dtype": "types",
    "parse_dates": "types",
    "sheet_name": "sheet",
    "skiprows": "header_row",
    "header": "header_row",
    "skipfooter": "footer_rows",
    "na_values": "missing",
    "lineterminator": "line_ending",
    "thousands": "decimal",
    "usecols": "columns",
    "nrows": "limit",
}


@dataclass(kw_only=True)
class Remarks:
    """What a reader or writer has to say: ``notes`` for the step's message, ``warnings`` for the run."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def compression_suffix(name: str) -> str:
    """Return ``.gz`` or ``.zip`` if the name ends so, or else an empty text."""
    return next((suffix for suffix in COMPRESSION_SUFFIXES if name.lower().endswith(suffix)), "")


def extension(name: str) -> str:
    """Return the extension that tells the format: ``.csv`` for ``A.CSV.gz``."""
    return PurePosixPath(name.lower().removesuffix(compression_suffix(name))).suffix


def _option(default: Any, formats: Sequence[str], expected: str, accepts: Callable[[Any], bool]) -> Any:
    return field(default=default, metadata={"formats": formats, "expected": expected, "accepts": accepts})


def _flag(default: bool | None, formats: Sequence[str]) -> Any:
    return _option(default, formats, "True or False", lambda value: isinstance(value, bool))


def _choice(default: str | None, formats: Sequence[str], *choices: str) -> Any:
    return _option(default, formats, " or ".join(map(repr, choices)), lambda value: value in choices)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _is_names(value: Any) -> bool:
    return _is_texts(value) and 0 < len(value) == len(set(value))


def _is_missing_list(value: object) -> bool:
    lists = value.values() if isinstance(value, Mapping) else [value]
    return all(isinstance(texts, str) or _is_texts(texts) for texts in lists)


def _is_separator(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'


def _is_encoding(value: Any) -> bool:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class FormatOptions:
    """The options that reading and writing share."""

    format: str | None = _choice(None, tuple(TITLES), *TITLES)
    encoding: str = _option("utf-8", _DELIMITED + _JSON, "an encoding, such as 'utf-8' or 'cp1252'", _is_encoding)
    separator: str | None = _option(None, _DELIMITED, r"one ASCII character, such as ';' or '\t'", _is_separator)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Build the options, or raise FlowError for the first that is unknown or wrong. None is the default."""
        known = {option.name: option.metadata for option in dataclasses.fields(cls)}
        for name, value in given.items():
            if name not in known:
                meant = PANDAS_NAMES.get(name, name)
                raise FlowError(f"there is no option {name!r}. {suggest(meant if meant in known else name, known)}")
            if value is not None and not known[name]["accepts"](value):
                raise FlowError(f"{name} must be {known[name]['expected']}, not {value!r}.")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def check_fit(self, format: str) -> None:
        """Refuse an option that this format would ignore."""
        for option in dataclasses.fields(self):
            formats = option.metadata["formats"]
            if format not in formats and getattr(self, option.name) != option.default:
                titles = ", ".join(TITLES[fitting] for fitting in formats)
                title = (TITLES | PAGE_TITLES)[format]
                raise FlowError(f"{option.name} does not apply to {title} files, only to {titles}. Remove it.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FormatOptions):
    """The options of ``Read``, which describes them."""

    sheet: str | int | None = _option(
        None, ("excel",), "a sheet's name, or its number from 1", lambda value: _is_name(value) or _is_count(value, 1)
    )
    decimal: str | None = _choice(None, _GRIDS + _JSON, ".", ",")
    dayfirst: bool | None = _flag(None, _GRIDS + _JSON)
    yearfirst: bool = _flag(False, _GRIDS + _JSON)
    header_row: int | None = _option(
        None, _GRIDS, "a row number, from 1 (give names if there is no header)", lambda value: _is_count(value, 1)
    )
    footer_rows: int = _option(0, _GRIDS, "a number of rows", lambda value: _is_count(value, 0))
    names: Sequence[str] | None = _option(None, _GRIDS, "a list of different names", _is_names)
    columns: Sequence[str] | None = _option(None, tuple(TITLES), "a list of different names", _is_names)
    limit: int | None = _option(None, tuple(TITLES), "a number of rows", lambda value: _is_count(value, 0))
    source: str | None = _option(None, tuple(TITLES), "a name for a new column", _is_name)
    types: str | type | Mapping[str, Any] | None = _option(  # noqa: RUF009  (it gives a field)
        None,
        tuple(TITLES),
        "{column: type}, or 'text' for all",
        lambda value: isinstance(value, Mapping) or value in ("text", str),
    )
    missing: Sequence[str] | Mapping[str, Sequence[str]] | None = _option(
        None, _GRIDS + _JSON, "a list of texts, such as ['NA'], or {column: list}", _is_missing_list
    )
    trim: bool = _flag(True, _GRIDS)
    quotes: bool = _flag(True, _DELIMITED)
    records: str | None = _option(None, ("json",), "the key of a list, such as 'data' or 'data.items'", _is_name)

    def __post_init__(self) -> None:
        for column, kind in self.types.items() if isinstance(self.types, Mapping) else ():
            if not isinstance(kind, str | type) or kind not in TYPES:
                near = suggest(kind, dict.fromkeys(TYPES.values()))
                raise FlowError(f"types gives column {column!r} the unknown type {kind!r}. {near}")

    def format_of(self, name: str) -> str | None:
        """Return the format that the options or the file's name give, if they do."""
        suffix = extension(name)
        format = self.format or ("excel" if suffix in READ_ONLY_WORKBOOKS else EXTENSIONS.get(suffix))
        if format:
            self.check_fit(format)
        return format

    def named_columns(self) -> list[str]:
        """Return the columns of the file that the options mention."""
        mappings = [given for given in (self.types, self.missing) if isinstance(given, Mapping)]
        names = dict.fromkeys(name for given in (self.columns or (), *mappings) for name in given)
        return [name for name in names if name != self.source]

    def type_of(self, column: str) -> str | None:
        """Return the type asked for this column, if one is."""
        return TYPES.get(self.types.get(column) if isinstance(self.types, Mapping) else self.types)

    def missing_in(self, column: str) -> Sequence[str] | None:
        """Return the texts that mean "no value" in this column, or None if none are given."""
        texts = self.missing.get(column) if isinstance(self.missing, Mapping) else self.missing
        return [texts] if isinstance(texts, str) else texts


@dataclass(frozen=True, kw_only=True)
class WriteOptions(FormatOptions):
    """The options of ``Write``, which describes them."""

    format: str | None = _choice(None, (*TITLES, *PAGE_TITLES), *TITLES, *PAGE_TITLES)
    sheet: str | None = _option(None, ("excel",), "a sheet's name", _is_name)
    formats: Mapping[Any, str] | None = _option(
        None,
        ("excel",),
        "{column: Excel format}, such as {'total': '#,##0.00'}",
        lambda value: isinstance(value, Mapping) and all(_is_name(code) and "{" not in code for code in value.values()),
    )
    charts: Sequence[Any] | None = _option(None, ("excel",), "a list", lambda value: isinstance(value, list | tuple))
    decimal: str = _choice(".", _DELIMITED, ".", ",")
    date_format: str | None = _option(
        None, _DELIMITED, "a strftime format, such as '%d/%m/%Y'", lambda value: _is_name(value) and "%" in value
    )
    line_ending: str = _choice("\n", _DELIMITED, "\n", "\r\n")
    header: bool = _flag(True, _GRIDS)
    index: bool | None = _flag(None, tuple(TITLES))
    escape_formulas: bool = _flag(True, _DELIMITED)

    def format_of(self, name: str, sheets: bool = False) -> str:
        """Return the format that the options or the file's name give. ``sheets`` says that there are several tables."""
        suffix = extension(name)
        format = self.format or WRITTEN_EXTENSIONS.get(suffix)
        if format is None:
            near = suggest(".xlsx" if suffix in READ_ONLY_WORKBOOKS else suffix, WRITTEN_EXTENSIONS)
            raise FlowError(f"{name!r} does not end in a format that can be written. {near} Or give format='csv'.")
        if sheets and format != "excel":
            raise FlowError(f"only a workbook holds several tables. End {name!r} in .xlsx, or write one table.")
        if sheets and self.sheet:
            raise FlowError("{sheet: table} already names the sheets. Remove sheet.")
        self.check_fit(format)
        return format

    def separator_of(self, format: str) -> str:
        return self.separator or ("\t" if format == "tsv" else ",")
