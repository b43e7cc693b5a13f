"""The table that a load goes to: finding, creating or widening it, and matching columns to it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from nbflow.connections.sql.backend import LoadTarget, SqlBackend
from nbflow.connections.sql.conversion import fits_float, is_zoned, plain_values
from nbflow.core.disk_table import AnyTable, batches_of, project_at, rows_at
from nbflow.core.errors import ActionError, DataError, suggest
from nbflow.core.values import MAX_EXACT_FLOAT

_PART = r'"(?:[^"]|"")+"|[^."][^.]*'
_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})", re.DOTALL)
_BY_DTYPE_KIND = {"b": "boolean", "i": "integer", "f": "float", "m": "duration"}
_BY_CLASS: dict[type, str] = {bool: "boolean", date: "date", time: "time", bytes: "bytes"}
# Room for later loads, where a decimal column needs a fixed size.
_USUAL_PRECISION, _USUAL_SCALE = 38, 9
# The columns that errors_into adds, which are text even in a table with no rows.
_ERROR_COLUMNS = ["error", "step"]
_NO_TYPE = {"unknown": "has no values", "mixed": "mixes text and other values"}


@dataclass(frozen=True)
class FoundTarget:
    """A load's target, and what was done to make it fit."""

    target: LoadTarget
    #: The table's own names for ``target.columns``.
    sources: list[str]
    created: bool
    added: list[str]
    ignored: list[str]


def find_target(
    backend: SqlBackend, target: str, table: pd.DataFrame, key: list[str], new_columns: str
) -> FoundTarget | None:
    """Return the target, created if it is missing. Return None if the table is too empty to say what it should be."""
    schema, name, exists = _locate(backend, target)
    if not exists:
        if not len(table) and not _has_known_types(backend, table):
            return None
        _check_name(backend, name)
        types = {column: _new_column(backend, column, table[column], column in key) for column in table.columns}
        backend.create_table(schema, name, types, key)

    defined = {column.name: column for column in backend.columns(schema, name)}
    extra = [column for column in table.columns if _match(column, defined) is None]
    if lacking := [column for column in key if _match(column, defined) is None] or (new_columns == "fail" and extra):
        fix = "" if lacking[0] in key else ' For a new column, give new_columns="add" or "ignore".'
        raise DataError(
            f"column {lacking[0]!r} is not in the database's table {target!r}. {suggest(lacking[0], defined)}{fix}"
        )
    # A column with no values is added by the first load that shows its type.
    added = [
        column
        for column in extra
        if new_columns == "add" and ("unknown" in backend.types or infer_type(table[column]) != "unknown")
    ]
    for column in added:
        backend.add_column(schema, name, column, _new_column(backend, column, table[column], False))
    if added:
        defined = {column.name: column for column in backend.columns(schema, name)}

    sources: dict[str, str] = {}
    for column in table.columns:
        if (found := _match(column, defined)) in sources:
            raise DataError(f"two columns would both go to {found!r} in {target!r}. Drop one.")
        if found is not None:
            sources[found] = column
    if len(table) and not sources:
        raise DataError(f"none of the table's columns is in the database's table {target!r}.")
    unfilled = [column.name for column in defined.values() if column.required and column.name not in sources]
    keys = [defined[str(_match(column, defined))] for column in key]
    found_target = LoadTarget(schema, name, [defined[column] for column in sources], keys, unfilled)
    ignored = [column for column in extra if column not in added]
    return FoundTarget(found_target, list(sources.values()), not exists, added, ignored)


def _locate(backend: SqlBackend, target: str) -> tuple[str | None, str, bool]:
    """Lock the target. Return its schema and name as the database spells them, and whether it exists."""
    parts = _NAME.fullmatch(target) if isinstance(target, str) else None
    if parts is None:
        raise ActionError(
            f"target is 'table' or 'schema.table', not {target!r}. Put a name with a dot in double quotes."
        )
    schema, name = _unquoted(parts[1]) if parts[1] else None, _unquoted(parts[2])
    backend.lock(name)
    if schema is not None:
        schemas = backend.schemas()
        if (found := _match(schema, schemas)) is None:
            raise ActionError(f"the database has no schema {schema!r}. {suggest(schema, schemas)}")
        schema = found
    existing = _match(name, backend.tables(schema))
    return schema, existing or name, existing is not None or backend.has_table(schema, name)


def infer_type(column: pd.Series) -> str:
    """Return a key of `SqlBackend.types` for a column's data, or "unknown" or "mixed"."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(column.dtype.categories)
    kind = column.dtype.kind
    if kind == "M" and "date32" not in str(column.dtype):
        return "timestamp" if column.dt.tz is None else "zoned"
    if kind in _BY_DTYPE_KIND:
        return _BY_DTYPE_KIND[kind]
    if column.isna().all():
        # A blank column of a file is text only for want of values.
        return "integer" if kind == "u" else "date" if kind == "M" else "unknown"
    if isinstance(column.dtype, pd.StringDtype):
        return "text"
    values = [value for value in plain_values(column) if value is not None]
    types = set(map(type, values))
    if types == {int} and all(-(2**63) <= value < 2**63 for value in values):
        return "integer"
    if types in ({float}, {int, float}) and all(abs(each) <= MAX_EXACT_FLOAT for each in values if type(each) is int):
        return "float"
    if types <= {int, float, Decimal}:
        return "decimal"
    if types <= {datetime, pd.Timestamp}:
        return "zoned" if is_zoned(values) else "timestamp"
    if types <= {timedelta, pd.Timedelta}:
        return "duration"
    if types <= {dict, list}:
        return "json"
    return _BY_CLASS.get(types.pop(), "text") if len(types) == 1 else "mixed"


def representative_rows(table: AnyTable) -> pd.DataFrame:
    """Return a DataFrame as it is, and of a table on disk a few rows that need the same SQL types as all."""
    if isinstance(table, pd.DataFrame):
        return table
    found: dict[Any, int] = {None: 0} if len(table) else {}
    for at, dtype in enumerate(table.dtypes):
        for start, batch in () if dtype.kind in _BY_DTYPE_KIND else batches_of(project_at(table, [at])):
            filled = np.flatnonzero(batch.iloc[:, 0].notna())
            goes_by_values = dtype.kind in "Ou" and not isinstance(dtype, pd.StringDtype | pd.CategoricalDtype)
            filled = filled if goes_by_values else filled[:1]
            for row, value in zip(filled.tolist(), plain_values(batch.iloc[filled, 0]), strict=True):
                found.setdefault((at, _traits(value)), start + row)
            if len(filled) and not goes_by_values:
                break
    return rows_at(table, np.array(sorted(set(found.values())), np.intp))


def _traits(value: Any) -> tuple[Any, ...]:
    """Return all of a value that bears on its column's type."""
    if type(value) in (int, float, Decimal) and (number := Decimal(str(value))).is_finite():
        limits = abs(number) <= MAX_EXACT_FLOAT, -(2**63) <= number < 2**63
        return type(value), number.adjusted(), number.as_tuple().exponent, fits_float(number), limits
    return type(value), getattr(value, "tzinfo", None) is None


def column_type(backend: type[SqlBackend], dialect: sa.Dialect, column: pd.Series, key: bool = False) -> str:
    """Return the SQL type that keeps a column's values."""
    kind, size = infer_type(column), {}
    if kind == "decimal":
        numbers = [Decimal(str(value)) for value in plain_values(column) if value is not None]
        if backend.max_decimal:
            size = _decimal_size(numbers, *backend.max_decimal)
            kind = kind if size else "text"
        elif backend.name == "sqlite" and not all(map(fits_float, numbers)):
            kind = "text"
    if kind not in backend.types:
        kind = "text"
    declared = backend.types["key" if key and kind == "text" else kind]
    return declared.format(**size) if isinstance(declared, str) else declared.compile(dialect)


def _decimal_size(numbers: list[Decimal], max_precision: int, max_scale: int) -> dict[str, Any]:
    """Return a precision and scale that hold these numbers, or nothing if the database has none."""
    finite = [number for number in numbers if number.is_finite()]
    whole = max([1, *(number.adjusted() + 1 for number in finite)])
    decimals = max([0, *(-int(number.as_tuple().exponent) for number in finite)])
    if decimals > max_scale or whole + decimals > max_precision:
        return {}
    scale = max(decimals, min(_USUAL_SCALE, max_precision - whole))
    return {"precision": max(_USUAL_PRECISION, whole + scale), "scale": scale}


def _has_known_types(backend: SqlBackend, empty: pd.DataFrame) -> bool:
    """Return whether a table with no rows has the columns and types that its rows would have.

    An empty JSON list has no columns, and a file with only a header has only text.
    """
    own = [column for name, column in empty.items() if name not in _ERROR_COLUMNS]
    unknown = [column for column in own if infer_type(column) == "unknown"]
    if "unknown" in backend.types:
        return bool(own)
    return len(unknown) < len(own) and all(column.dtype != object for column in unknown)


def _new_column(backend: SqlBackend, name: str, values: pd.Series, key: bool) -> str:
    _check_name(backend, name)
    return column_type(type(backend), backend.connection.dialect, values, key)


def guessed_columns(backend: SqlBackend, table: pd.DataFrame) -> dict[str, str]:
    """Return the columns that are created as text for want of a better type, each with the reason."""
    kinds = {str(name): infer_type(column) for name, column in table.items() if name not in _ERROR_COLUMNS}
    return {name: _NO_TYPE[kind] for name, kind in kinds.items() if kind not in backend.types}


def _check_name(backend: SqlBackend, name: str) -> None:
    limit = backend.connection.dialect.max_identifier_length
    if not 0 < len(name.encode()) <= limit:
        raise DataError(f"{name!r} cannot be a name in this database, whose names have 1 to {limit} bytes. Rename it.")


def _match(name: str, known: Iterable[str]) -> str | None:
    """Return ``name`` itself, or the only known name that differs from it in case."""
    alike = [other for other in known if other.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def _unquoted(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part
