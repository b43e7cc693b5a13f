"""One interface to the tables of every library.

A table is a pandas DataFrame or Series, a polars DataFrame, LazyFrame or Series, an Arrow table or record batch, a
DuckDB relation, or a `DiskTable`. Each has a `TableKind`. Kinds are found by the name of the class, so polars and
DuckDB are imported only by a program that already uses them. A *lazy* table is a query: asking for its rows runs it.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from types import UnionType
from typing import Annotated, Any, TypeGuard, Union, get_args, get_origin

import pandas as pd
import pyarrow as pa

from nbflow.core.errors import DataError, plural, require

_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    **{
        pa.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name)
        for name in ("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64")
    },
}


class TableKind:
    """How to work with one class of table. To add a class, subclass this and call `register`."""

    label = "table"
    """Names the class in messages and views."""
    lazy = False
    series = False

    def length(self, table: Any) -> int | None:
        """Return the number of rows, or None if that would run a query."""
        return None if self.lazy else len(table)

    def columns(self, table: Any) -> list[Hashable]:
        return list(table.columns)

    def size(self, table: Any) -> int:
        """Return about how many bytes of memory it holds."""
        return sys.getsizeof(table)

    def head(self, table: Any, count: int) -> Any:
        """Return the first rows as any kind of table."""
        return table.head(count)

    def copy(self, table: Any) -> Any:
        """Return a copy that shares the data but no later edit. A table that cannot be edited is its own copy."""
        return table

    def was_edited(self, table: Any, copy: Any) -> bool:
        """Return whether a table differs from the `copy` that was made of it earlier."""
        return table is not copy and not self.lazy and not table.equals(copy)

    def to_arrow(self, table: Any) -> pa.Table:
        raise NotImplementedError

    def to_pandas(self, table: Any) -> pd.DataFrame:
        arrow = self.to_arrow(table)
        return _frame([column_from_arrow(column) for column in arrow.columns], arrow.column_names, arrow.num_rows)

    def pandas_code(self, table: Any, code: str) -> str:
        """Return the Python by which a user gets a DataFrame, from the ``code`` that gives the table."""
        return f"{code}.to_pandas()"

    def to_lazy_polars(self, table: Any) -> Any:
        """Return a LazyFrame that reads the table without loading it, or None if this kind has no such way."""
        return None

    def to_relation(self, table: Any) -> Any:
        """Return a DuckDB relation that reads the table without loading it, or the table if there is no such way."""
        return table

    def convert(self, table: Any) -> Any:
        """Return a table of any kind as one of this kind, or unchanged if this kind cannot be asked for."""
        return table


class _PandasFrame(TableKind):
    label = "DataFrame"

    def copy(self, table: Any) -> Any:
        return table.copy(deep=False)

    def to_pandas(self, table: pd.DataFrame) -> pd.DataFrame:
        return table

    def pandas_code(self, table: Any, code: str) -> str:
        return code

    def to_arrow(self, table: Any) -> pa.Table:
        frame = index_as_columns(self.to_pandas(table))
        arrays = []
        for name, column in frame.items():
            try:
                arrays.append(pa.array(column, from_pandas=True))
            except (pa.ArrowException, OverflowError, TypeError) as error:
                raise DataError(
                    f"column {name!r} has no Arrow type ({error}). Give it one type, for example with Convert."
                ) from None
        return pa.Table.from_arrays(arrays, names=[str(name) for name in frame.columns])

    def convert(self, table: Any) -> Any:
        return to_pandas(table)


class _PandasSeries(_PandasFrame):
    """Its labels, such as the keys of a ``groupby``, are columns. Unnamed whole numbers only number the rows."""

    label = "Series"
    series = True

    def columns(self, table: Any) -> list[Hashable]:
        index = table.index
        names: list[Hashable] = []
        if index.nlevels > 1 or index.name is not None or index.dtype.kind not in "iu":
            unnamed = "index" if index.nlevels == 1 else "level_{}"
            names = [unnamed.format(level) if name is None else name for level, name in enumerate(index.names)]
        name = "value" if table.name is None or table.name in names else table.name
        while name in names:
            name = f"{name}_"
        return [*names, name]

    def to_pandas(self, table: Any) -> pd.DataFrame:
        names = self.columns(table)
        frame: pd.DataFrame = table.to_frame()
        if len(names) > 1:
            frame = frame.reset_index(allow_duplicates=True)
        return frame.set_axis(pd.Index(names, tupleize_cols=False), axis=1)

    def pandas_code(self, table: Any, code: str) -> str:
        *labels, name = self.columns(table)
        return f"{code}.reset_index(name={name!r})" if labels else f"{code}.to_frame({name!r})"

    def convert(self, table: Any) -> Any:
        return table


class _ArrowTable(TableKind):
    label = "Arrow table"

    def columns(self, table: Any) -> list[Hashable]:
        return list(table.schema.names)

    def head(self, table: Any, count: int) -> Any:
        return table.slice(0, min(count, len(table)))

    def to_arrow(self, table: Any) -> pa.Table:
        return table

    def convert(self, table: Any) -> Any:
        return to_arrow(table)


class _ArrowBatch(_ArrowTable):
    def to_arrow(self, table: Any) -> pa.Table:
        return pa.Table.from_batches([table])

    def convert(self, table: Any) -> Any:
        return table


class _PolarsFrame(TableKind):
    label = "polars DataFrame"

    def size(self, table: Any) -> int:
        return 0 if self.lazy else int(table.estimated_size())

    def copy(self, table: Any) -> Any:
        return table.clone()

    def was_edited(self, table: Any, copy: Any) -> bool:
        if self.lazy or self.series:
            return super().was_edited(table, copy)
        comparable = [name for name, dtype in table.schema.items() if not dtype.is_object()]
        return bool(table.schema != copy.schema) or not table.select(comparable).equals(copy.select(comparable))

    def collect(self, table: Any) -> Any:
        return table

    def to_arrow(self, table: Any) -> pa.Table:
        frame = self.collect(table)
        if any(map(self.lacks_arrow_type, frame.dtypes)):
            return to_arrow(to_pandas(frame))
        return frame.to_arrow()

    def to_pandas(self, table: Any) -> pd.DataFrame:
        frame = self.collect(table)
        columns = [
            _from_objects(column.to_list())
            if self.lacks_arrow_type(column.dtype)
            else column_from_arrow(column.to_arrow())
            for column in frame.get_columns()
        ]
        return _frame(columns, frame.columns, len(frame))

    def convert(self, table: Any) -> Any:
        polars = sys.modules["polars"]  # Whoever asks for its class has imported it.
        kind = _kind(table)
        return kind.collect(table) if isinstance(kind, _PolarsFrame) else polars.DataFrame(kind.to_arrow(table))

    @staticmethod
    def lacks_arrow_type(dtype: Any) -> bool:
        return dtype.is_object() or "Int128" in str(dtype)


class _PolarsLazyFrame(_PolarsFrame):
    label = "polars LazyFrame"
    lazy = True

    def columns(self, table: Any) -> list[Hashable]:
        with _computing(self):
            return list(table.collect_schema().names())

    def collect(self, table: Any) -> Any:
        with _computing(self):
            return table.collect()

    def pandas_code(self, table: Any, code: str) -> str:
        return f"{code}.collect().to_pandas()"

    def convert(self, table: Any) -> Any:
        lazy = table if kind_of(table) is self else _kind(table).to_lazy_polars(table)
        return super().convert(table).lazy() if lazy is None else lazy


class _PolarsSeries(_PolarsFrame):
    label = "polars Series"
    series = True

    def columns(self, table: Any) -> list[Hashable]:
        return [table.name or "value"]

    def collect(self, table: Any) -> Any:
        return table.to_frame(table.name or "value")

    def pandas_code(self, table: Any, code: str) -> str:
        return f"{code}.to_frame({self.columns(table)[0]!r}).to_pandas()"

    def convert(self, table: Any) -> Any:
        return table


class _DuckDBRelation(TableKind):
    label = "DuckDB relation"
    lazy = True
    _one_query = threading.Lock()  # Relations share their connection, which runs one query at a time.

    def head(self, table: Any, count: int) -> Any:
        with self._one_query, _computing(self):
            return table.limit(count)

    def pandas_code(self, table: Any, code: str) -> str:
        return f"{code}.df()"

    def convert(self, table: Any) -> Any:
        return _kind(table).to_relation(table)

    def to_arrow(self, table: Any) -> pa.Table:
        with self._one_query, _computing(self):
            # The alias is a new relation. In DuckDB 1, this one would skip the rows that the user has fetched.
            arrow = table.set_alias(table.alias).to_arrow_table()
        return whole_sums(table, arrow)


def whole_sums(relation: Any, arrow: pa.Table) -> pa.Table:
    """Return a relation's rows with its sums as whole numbers. DuckDB has 128 bits, which Arrow holds as decimals."""
    for position, sql_type in enumerate(relation.types):
        if str(sql_type) == "HUGEINT":
            with suppress(pa.ArrowInvalid):
                arrow = arrow.set_column(position, arrow.field(position).name, arrow[position].cast(pa.int64()))
    return arrow


@contextmanager
def _computing(kind: TableKind) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise DataError(f"the query of a {kind.label} failed. {type(error).__name__}: {error}") from error


_KINDS: dict[tuple[str, str], TableKind] = {
    ("pandas", "DataFrame"): _PandasFrame(),
    ("pandas", "Series"): _PandasSeries(),
    ("pyarrow", "Table"): _ArrowTable(),
    ("pyarrow", "RecordBatch"): _ArrowBatch(),
    ("polars", "DataFrame"): _PolarsFrame(),
    ("polars", "LazyFrame"): _PolarsLazyFrame(),
    ("polars", "Series"): _PolarsSeries(),
    ("duckdb", "DuckDBPyRelation"): _DuckDBRelation(),
}


def _key(cls: type) -> tuple[str, str]:
    return str(cls.__module__).partition(".")[0].lstrip("_"), cls.__name__


def _find_kind(cls: type) -> TableKind | None:
    return next((_KINDS[key] for key in map(_key, cls.__mro__) if key in _KINDS), None)


_cached_kind = functools.lru_cache(maxsize=512)(_find_kind)
kind_of_class: Callable[[type], TableKind | None] = _cached_kind
"""Return the kind of table that instances of a class are, or None."""


def register(cls: type, kind: TableKind) -> None:
    """Make instances of a class count as tables."""
    _KINDS[_key(cls)] = kind
    _cached_kind.cache_clear()


def kind_of(value: object) -> TableKind | None:
    """Return the kind of table that a value is, or None."""
    return kind_of_class(type(value))


def _kind(table: object) -> TableKind:
    if (kind := kind_of(table)) is None:
        raise TypeError(f"a {type(table).__name__} is not a table")
    return kind


def is_table(value: object) -> bool:
    """Return whether a value is a table of any library. A Series is one; a list of dicts is not."""
    return kind_of_class(type(value)) is not None


def is_frame(value: object) -> bool:
    """Return whether a value is a table other than a Series, for places where a Series is a list of its values."""
    return (kind := kind_of(value)) is not None and not kind.series


def is_pandas(value: object) -> TypeGuard[pd.DataFrame | pd.Series[Any]]:
    """Return whether a value is a pandas DataFrame or Series."""
    return isinstance(value, pd.DataFrame | pd.Series)


def shape_of(value: object) -> tuple[int, int] | None:
    """Return a table's numbers of rows and columns. Return None for a lazy table and for any other value."""
    kind = kind_of_class(type(value))
    if kind is None or (length := kind.length(value)) is None:
        return None
    return value.shape if isinstance(value, pd.DataFrame) else (length, len(kind.columns(value)))


def describe_table(table: object) -> str:
    """Return ``a table of 3 rows``, or ``a polars LazyFrame`` where counting would run a query."""
    kind = _kind(table)
    length = kind.length(table)
    return f"a {kind.label}" if length is None else f"a table of {plural(length, 'row')}"


def columns_of(table: object) -> list[Hashable]:
    """Return the names of a table's columns, without computing its rows."""
    return _kind(table).columns(table)


def head(table: object, count: int) -> pd.DataFrame:
    """Return a table's first rows as a DataFrame. A lazy table computes only those."""
    return to_pandas(_kind(table).head(table, count))


def to_pandas(table: object) -> pd.DataFrame:
    """Return a table as a DataFrame with the same values: whole numbers with gaps stay whole, and lists stay lists."""
    return _kind(table).to_pandas(table)


def to_arrow(table: object) -> pa.Table:
    """Return a table as an Arrow table. A named index becomes columns."""
    return _kind(table).to_arrow(table)


def convert(value: Any, annotation: Any) -> Any:
    """Return a table as the class of table that an annotation names, and any other value as it is.

    A union names its first class of table, unless the table already is of one of them.
    """
    kind, wanted = kind_of(value), _kinds_named(annotation)
    return value if kind is None or not wanted or kind in wanted else wanted[0].convert(value)


def _kinds_named(annotation: Any) -> list[TableKind]:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Annotated):
        return [kind for member in members[: 1 if origin is Annotated else None] for kind in _kinds_named(member)]
    cls = origin or annotation
    return [kind] if isinstance(cls, type) and (kind := kind_of_class(cls)) else []


def as_exact_arrow(value: Any) -> tuple[str, pa.Table] | None:
    """Return an Arrow table or a polars DataFrame in a form from which `from_exact_arrow` rebuilds it, or else None."""
    kind = kind_of(value)
    if type(kind) is _ArrowTable and value.num_columns:
        return "pyarrow", value
    if type(kind) is _PolarsFrame and value.width and not any(map(kind.lacks_arrow_type, value.dtypes)):
        arrow = value.to_arrow()
        if from_exact_arrow("polars", arrow.slice(0, 0)).schema == value.schema:
            return "polars", arrow
    return None


def from_exact_arrow(library: str, arrow: pa.Table) -> Any:
    """Return an Arrow table as a table of the library that it came from."""
    return require("polars", "polars", "A stored polars table").DataFrame(arrow) if library == "polars" else arrow


def column_arrays(frame: pd.DataFrame) -> list[Any]:
    """Return each column's NumPy or pandas array, only to read. Making a Series of each takes twenty times as long."""
    quick = getattr(type(frame), "_iter_column_arrays", None)
    return list(quick(frame)) if quick else [_array_of(column) for _, column in frame.items()]


def _array_of(column: pd.Series[Any]) -> Any:
    return column.to_numpy() if type(column.array) is pd.arrays.NumpyExtensionArray else column.array


def index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Move the named levels of the index, such as a ``groupby``'s keys, into the columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def column_from_arrow(values: pa.Array | pa.ChunkedArray) -> pd.Series[Any]:
    """Return an Arrow column as a Series with the same values, which may be edited."""
    if pa.types.is_nested(values.type):  # to_pandas makes arrays of lists, and floats of the whole numbers in them.
        return pd.Series(values.to_pylist(), dtype=object)
    column: pd.Series[Any] = values.to_pandas(types_mapper=_NULLABLE.get if values.null_count else None)
    return column.rename(None).copy()  # Arrow's memory is read-only.


def _from_objects(values: list[Any]) -> pd.Series[Any]:
    whole = all(value is None or (type(value) is int and -(2**63) <= value < 2**63) for value in values)
    return pd.Series(values, dtype=object if not whole else "Int64" if None in values else "int64")


def _frame(columns: list[pd.Series[Any]], names: list[str], length: int) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(length), copy=False).set_axis(names, axis=1)
