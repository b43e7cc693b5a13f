"""A table that stays on disk, and the writer that makes one from DataFrames.

It is a list of *parts*, each of which fits in memory. A part has a *chunk* for each column, and tables share the chunks
that they have in common. ``workspace/table_files.py`` has the files.
"""

from __future__ import annotations

import bisect
import itertools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from nbflow.core.errors import DataError, plural, require, suggest
from nbflow.core.memory_limit import show_bytes, usable_memory
from nbflow.core.prefetching import prefetched
from nbflow.core.stacking import stack, stack_columns, take_with_gaps, without_categories
from nbflow.core.table import TableKind, index_as_columns, register, to_arrow, to_pandas
from nbflow.core.values import cells

_BYTES_WORTH_A_THREAD = 2**21
_OBJECT_BYTES = 80
_SAMPLE_ROWS = 1000
_WHOLE_TABLE_FIX = (
    'Work on it batch by batch with Python(..., per_batch="name"), or make it smaller first with Filter or Group.'
)


class Chunk(Protocol):
    """The values of one column in one part."""

    @property
    def dtype(self) -> Any: ...

    @property
    def size(self) -> int:
        """The bytes that it takes in memory."""

    @property
    def checksum(self) -> int: ...

    def load(self) -> pd.Series[Any]: ...


class Disk(Protocol):
    """Where tables are written, and the memory that work on them may use."""

    @property
    def budget(self) -> int: ...

    @property
    def batch_bytes(self) -> int: ...

    def check(self) -> None:
        """End the running step here if it is cancelled."""

    def write(self, columns: Sequence[pd.Series[Any]], known: Mapping[int, Chunk]) -> list[Chunk]:
        """Store columns. One whose checksum is ``known`` is not stored again."""

    def encode(self, column: pd.Series[Any]) -> pa.Array:
        """Return a column as plain numbers or text, which pass through DuckDB unchanged."""

    def decode(self, values: pa.Array | pa.ChunkedArray, dtype: Any) -> pd.Series[Any]:
        """Return the column that ``encode`` was given."""

    def database(self, **config: Any) -> AbstractContextManager[Any]:
        """Open a DuckDB connection that keeps to the budget, spills here, and ends with a cancel."""

    def scratch(self) -> AbstractContextManager[Path]:
        """Give an empty folder for the length of a ``with`` block."""


class Part(NamedTuple):
    index: range | tuple[Chunk, ...]  # type: ignore[assignment]
    columns: tuple[Chunk, ...]
    rows: int


class DiskTable:
    """A table that is kept on disk, so that it may be larger than memory. ``Read(..., on_disk=True)`` gives one.

    It never changes, even if its source does. Its files are removed when nothing refers to it any more.

    Example::

        flights = nf.Flow("look", [nf.Read("members.csv", into="t", on_disk=True)]).run().output["t"]
        total = sum(len(batch) for batch in flights.batches())
    """

    def __init__(self, disk: Disk, empty: pd.DataFrame, parts: Sequence[Part]) -> None:
        self._disk, self._empty, self._parts = disk, empty, tuple(parts)
        self._starts = [0, *itertools.accumulate(part.rows for part in parts)]

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def columns(self) -> pd.Index[Any]:
        """The names of the columns."""
        return self._empty.columns.copy()

    @property
    def dtypes(self) -> pd.Series[Any]:
        """The pandas type of each column, which is the same in every batch."""
        return self._empty.dtypes

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self), self._empty.shape[1]

    def head(self, n: int = 5) -> pd.DataFrame:
        """Return the first ``n`` rows as a DataFrame."""
        count = len(range(len(self))[:n])
        return self.to_pandas() if count == len(self) else rows_at(self, np.arange(count))

    def batches(self) -> Iterator[pd.DataFrame]:
        """Yield the rows in order, as DataFrames that fit the memory budget. A table with no rows yields none."""
        is_large = len(self._parts) > 1 and size_in_memory(self) >= _BYTES_WORTH_A_THREAD * len(self._parts)
        loaded = map(self._load, self._parts)
        yield from prefetched(loaded) if is_large else loaded

    def to_pandas(self) -> pd.DataFrame:
        """Return all the rows as one DataFrame. Raise DataError if they cannot fit in memory."""
        if (size := size_in_memory(self)) > usable_memory() / 2:
            raise DataError(
                f"the table on disk has {plural(len(self), 'row')} and would take {show_bytes(size)} as a DataFrame, "
                f"too much for the {show_bytes(usable_memory())} of memory that this process has. {_WHOLE_TABLE_FIX}"
            )
        return join_batches(list(self.batches()) or [self._empty.copy()])

    def to_polars(self) -> Any:
        """Return a polars LazyFrame, which reads only the columns that its query uses."""
        polars = require("polars", "polars", "DiskTable.to_polars")
        schema = arrow_schema(self)

        def scan(columns: list[str] | None, predicate: Any, limit: int | None, _: int | None) -> Iterator[Any]:
            for batch in _arrow_batches(self, schema, columns):
                frame = polars.DataFrame(batch)[:limit]
                yield frame if predicate is None else frame.filter(predicate)
                if limit is not None and not (limit := limit - len(frame)):
                    return

        from polars.io.plugins import register_io_source

        return register_io_source(scan, schema=polars.DataFrame(schema.empty_table()).schema)

    def to_duckdb(self, connection: Any = None) -> Any:
        """Return a DuckDB relation, on this connection or else on DuckDB's default one."""
        import duckdb

        return (connection or duckdb).from_arrow(self)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = arrow_schema(self)
        batches = (batch for table in _arrow_batches(self, schema) for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"<DiskTable of {plural(len(self), 'row')} and {plural(self.shape[1], 'column')}>\n{self.head()}"

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and (hasattr(pd.DataFrame, name) or name in self._empty.columns):
            raise AttributeError(_not_a_frame(f"has no {name!r}"))
        raise AttributeError(f"a DiskTable has no {name!r}")

    def __getitem__(self, key: object) -> Any:
        raise TypeError(_not_a_frame("cannot be indexed"))

    def __setitem__(self, key: object, value: object) -> None:
        raise TypeError(_not_a_frame("cannot be changed"))

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(_not_a_frame("gives its rows by batches()"))

    def __deepcopy__(self, _: object) -> DiskTable:
        return self

    def _load(self, part: Part, positions: NDArray[np.intp] | None = None) -> pd.DataFrame:
        self._disk.check()

        def load(chunk: Chunk, dtype: Any) -> pd.Series[Any]:
            column = chunk.load()
            return _conform(column if positions is None else take_with_gaps(column, positions), dtype)

        index: pd.Index[Any]
        if isinstance(part.index, range):
            index = pd.RangeIndex.from_range(part.index)
            index = (index if positions is None else index.take(positions)).set_names(self._empty.index.names)
        else:
            levels = zip(part.index, index_columns(self._empty), strict=True)
            index = index_of([load(chunk, level.dtype) for chunk, level in levels], self._empty.index.names)
        return frame_of(list(map(load, part.columns, self._empty.dtypes)), self._empty.columns, index)


AnyTable: TypeAlias = pd.DataFrame | DiskTable


def _not_a_frame(what: str) -> str:
    return (
        f'a DiskTable {what}. To get DataFrames in a function, give its step per_batch="name", or annotate the '
        "argument as pd.DataFrame to load the table whole, or as polars.LazyFrame."
    )


class _DiskKind(TableKind):
    label = "table on disk"

    def head(self, table: Any, count: int) -> Any:
        return table.head(count)

    def to_pandas(self, table: Any) -> pd.DataFrame:
        frame: pd.DataFrame = table.to_pandas()
        return frame

    def to_arrow(self, table: Any) -> pa.Table:
        return to_arrow(table.to_pandas())

    def to_lazy_polars(self, table: Any) -> Any:
        return table.to_polars()

    def to_relation(self, table: Any) -> Any:
        return table.to_duckdb()


register(DiskTable, _DiskKind())


# Reading. Each function also takes a DataFrame where its argument is AnyTable, which then is its only batch.


def disk_of(*tables: object) -> Disk | None:
    """Return the disk of the first of these that is on one."""
    return next((table._disk for table in tables if isinstance(table, DiskTable)), None)


def parts_of(table: DiskTable) -> tuple[Part, ...]:
    return table._parts


def empty_like(table: AnyTable) -> pd.DataFrame:
    """Return the table's columns, types and index names, with no rows."""
    return table._empty.copy() if isinstance(table, DiskTable) else table.iloc[:0]


def batches_of(table: AnyTable) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield the position of each batch's first row, and the batch. A table with no rows has one empty batch."""
    if isinstance(table, DiskTable):
        return zip(table._starts, table.batches() if len(table) else [empty_like(table)], strict=False)
    return iter([(0, table)])


def size_in_memory(table: AnyTable) -> int:
    """Return about how many bytes its rows take when they are loaded."""
    if isinstance(table, DiskTable):
        return sum(chunk.size for chunk in chunks_of(table))
    return sum(column_size(column) for _, column in table.items())


def column_size(column: pd.Series[Any]) -> int:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return int(column.cat.codes.nbytes)
    if column.dtype != object:
        return int(column.nbytes)
    sample = column.iloc[:: len(column) // 20 + 1]
    return sum(max(sys.getsizeof(cell), _OBJECT_BYTES) for cell in sample) * len(column) // max(len(sample), 1)


def chunks_of(table: DiskTable) -> Iterator[Chunk]:
    for part in table._parts:
        yield from part.columns if isinstance(part.index, range) else (*part.index, *part.columns)


def project(table: AnyTable, names: Sequence[Hashable]) -> Any:
    """Return these columns alone, with the rows numbered afresh. Nothing is read or written."""
    known = list(table.columns)
    for name in names:
        if name not in known:
            raise DataError(f"column {name!r} is not in the table. {suggest(name, known)}")
    return project_at(table, [known.index(name) for name in names])


def project_at(table: AnyTable, places: Sequence[int]) -> Any:
    """Return the columns at these places, as ``project`` does."""
    if not isinstance(table, DiskTable):
        return table.iloc[:, list(places)].reset_index(drop=True)
    parts = [
        Part(range(start, start + part.rows), tuple(part.columns[at] for at in places), part.rows)
        for start, part in zip(table._starts, table._parts, strict=False)
    ]
    return DiskTable(table._disk, project_at(table._empty, places), parts)


def columns_at(table: AnyTable, places: range) -> Any:
    """Return these columns with the index. Nothing is read or written."""
    window = slice(places.start, places.stop)
    if not isinstance(table, DiskTable):
        return table.iloc[:, window]
    parts = [part._replace(columns=part.columns[window]) for part in table._parts]
    return DiskTable(table._disk, table._empty.iloc[:, window], parts)


def rows_at(table: AnyTable, positions: NDArray[np.intp]) -> pd.DataFrame:
    """Return the rows at these positions, in this order. Only the parts that hold them are read."""
    if not isinstance(table, DiskTable):
        return table.take(positions)
    order = np.argsort(positions, kind="stable")
    found = list(take_batches(table, [np.asarray(positions)[order]])) or [empty_like(table)]
    return join_batches(found).take(np.argsort(order))


def some_rows(table: Any, positions: Sequence[int]) -> pd.DataFrame:
    """Do what ``rows_at`` does, for a table of any library."""
    return rows_at(table if isinstance(table, DiskTable) else to_pandas(table), np.array(positions, np.intp))


def take_batches(table: DiskTable, positions: Iterable[NDArray[np.intp]]) -> Iterator[pd.DataFrame]:
    """Yield the rows at these positions, which must never go down, a part at a time."""
    waiting: list[NDArray[np.intp]] = []
    number = 0

    def taken() -> pd.DataFrame:
        return table._load(table._parts[number], np.concatenate(waiting) - table._starts[number])

    for some in positions:
        while len(some):
            if some[0] >= table._starts[number + 1]:
                if waiting:
                    yield taken()
                waiting, number = [], bisect.bisect_right(table._starts, some[0]) - 1
            end = np.searchsorted(some, table._starts[number + 1])
            waiting.append(some[:end])
            some = some[end:]
    if waiting:
        yield taken()


class Slicer:
    """Gives ranges of a table's rows. It holds the part that it read last, so ranges in order read each part once."""

    def __init__(self, table: AnyTable) -> None:
        self._table = table
        self._held: tuple[int, pd.DataFrame] | None = None

    def __getitem__(self, rows: slice) -> pd.DataFrame:
        if isinstance(table := self._table, pd.DataFrame):
            return table.iloc[rows]
        start, stop, _ = rows.indices(len(table))
        pieces = []
        while start < stop:
            number = bisect.bisect_right(table._starts, start) - 1
            if self._held is None or self._held[0] != number:
                self._held = number, table._load(table._parts[number])
            pieces.append(self._held[1].iloc[start - table._starts[number] : stop - table._starts[number]])
            start += len(pieces[-1])
        return join_batches(pieces or [empty_like(table)])


def one_part(table: DiskTable, number: int) -> DiskTable:
    return DiskTable(table._disk, table._empty, table._parts[number : number + 1])


def join_batches(batches: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return batches end to end with their index, in types that hold all their values."""
    first = batches[0]
    if len(batches) == 1:
        return first
    columns = [stack_columns([batch.iloc[:, at] for batch in batches]) for at in range(first.shape[1])]
    if all(isinstance(batch.index, pd.RangeIndex) for batch in batches):
        return frame_of(columns, first.columns, first.index.append([batch.index for batch in batches[1:]]))
    levels = zip(*map(index_columns, batches), strict=True)
    return frame_of(columns, first.columns, index_of(list(map(stack_columns, levels)), first.index.names))


def index_columns(frame: pd.DataFrame) -> list[pd.Series[Any]]:
    """Return each level of the index as a column."""
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    return [pd.Series(level, dtype=level.dtype, copy=False) for level in levels]


def index_of(levels: Sequence[pd.Series[Any]], names: Sequence[Hashable]) -> pd.Index[Any]:
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels, names=list(names))
    index: pd.Index[Any] = pd.Index(levels[0].array, dtype=levels[0].dtype, name=names[0], tupleize_cols=False)
    return index


def frame_of(columns: Sequence[pd.Series[Any]], names: pd.Index[Any], index: pd.Index[Any]) -> pd.DataFrame:
    """Return a DataFrame that shares these columns, each of which has the default index."""
    frame = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(len(index)), copy=False)
    frame.index, frame.columns = index, names
    return frame


def arrow_schema(table: DiskTable) -> pa.Schema:
    """Return the Arrow types that hold every batch. Columns of Python objects are read to find theirs."""
    schema = to_arrow(_plain(table._empty)).schema.remove_metadata()
    shift = len(schema) - table.shape[1]
    for at in (at for at, dtype in enumerate(table._empty.dtypes) if dtype == np.dtype(object)):
        found = {to_arrow(batch).schema.remove_metadata() for _, batch in batches_of(project_at(table, [at]))}
        try:
            schema = schema.set(shift + at, pa.unify_schemas(list(found), promote_options="permissive").field(0))
        except pa.ArrowException as error:
            raise DataError(
                f"column {table.columns[at]!r} has no Arrow type ({error}). Give it one type, for example with Convert."
            ) from None
    return schema


def _arrow_batches(table: DiskTable, schema: pa.Schema, names: list[str] | None = None) -> Iterator[pa.Table]:
    labels = list(map(str, table.columns))
    if names and set(names) <= set(labels):
        table = project_at(table, list(map(labels.index, names)))
    wanted = pa.schema(map(schema.field, names)) if names else schema
    for batch in table.batches():
        arrow = to_arrow(_plain(batch))
        yield (arrow.select(names) if names else arrow).cast(wanted)


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    """Decode categories, since a stream cannot repeat its dictionaries cheaply."""
    for at, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            frame = frame.copy(deep=False)
            frame.isetitem(at, without_categories(frame.iloc[:, at]).array)
    return frame


# Writing


class TableWriter:
    """Collects batches that have the same columns. With no ``disk`` it takes one DataFrame, and gives that back.

    With ``renumber`` the index is dropped. Chunks that the ``sources`` already have are shared with them.
    """

    def __init__(self, disk: Disk | None, *sources: object, renumber: bool = False) -> None:
        self._disk, self._renumber = disk, renumber
        self._known = {c.checksum: c for each in sources if isinstance(each, DiskTable) for c in chunks_of(each)}
        self._empty: pd.DataFrame | None = None
        self._waiting: list[pd.DataFrame] = []
        self._waiting_bytes = 0
        self._parts: list[Part] = []
        self.rows = 0

    def add(self, batch: pd.DataFrame) -> None:
        if self._disk is None:
            self._empty, self.rows = batch, len(batch)
            return
        if self._renumber:
            batch = batch.set_axis(pd.RangeIndex(self.rows, self.rows + len(batch)))
        if self._empty is None or (len(batch) and not self.rows):
            self._empty = batch.take(np.empty(0, np.intp))
        if len(batch):
            self.rows += len(batch)
            size = size_in_memory(batch)
            if size >= self._disk.batch_bytes / 4:
                self._flush()
            self._waiting.append(batch)
            self._waiting_bytes += size
            if self._waiting_bytes >= self._disk.batch_bytes / 4:
                self._flush()

    def finish(self) -> Any:
        """Return the table. It must have been given a batch, if only an empty one."""
        assert self._empty is not None
        if self._disk is None:
            return self._empty
        self._flush()
        return assemble(self._disk, self._empty, self._parts)

    def _flush(self) -> None:
        if not self._waiting:
            return
        assert self._disk is not None
        frame, count = join_batches(self._waiting), max(1, round(self._waiting_bytes / self._disk.batch_bytes))
        self._waiting, self._waiting_bytes = [], 0
        step = -(-len(frame) // count)
        for start in range(0, len(frame), step):
            self._disk.check()
            batch = frame.iloc[start : start + step]
            index, columns = batch.index, [column for _, column in batch.items()]
            levels = [] if isinstance(index, pd.RangeIndex) else index_columns(batch)
            chunks = tuple(self._disk.write([*levels, *columns], self._known))
            labels = range(index.start, index.stop, index.step) if isinstance(index, pd.RangeIndex) else None
            self._parts.append(Part(labels or chunks[: len(levels)], chunks[len(levels) :], len(batch)))


def write_table(disk: Disk | None, batches: Iterable[pd.DataFrame], *sources: object, renumber: bool = False) -> Any:
    """Return one or more batches as a table, as a `TableWriter` does."""
    writer = TableWriter(disk, *sources, renumber=renumber)
    for batch in batches:
        writer.add(batch)
    return writer.finish()


def map_batches(table: AnyTable, change: Callable[[pd.DataFrame], pd.DataFrame], *, renumber: bool = False) -> Any:
    """Return the table that ``change`` makes of each batch: on disk if this one is, and else as a DataFrame."""
    return write_table(disk_of(table), (change(batch) for _, batch in batches_of(table)), table, renumber=renumber)


def with_index_as_columns(table: AnyTable) -> Any:
    """Move the named levels of the index into the columns."""
    is_named = any(name is not None for name in (table._empty if isinstance(table, DiskTable) else table).index.names)
    return map_batches(table, index_as_columns) if is_named else table


def stack_tables(tables: Sequence[Any], warn: Callable[[str], object] | None = None) -> Any:
    """Return what ``stack`` does, but on disk if any of the tables is."""
    if (disk := disk_of(*tables)) is None:
        return stack(tables, warn)
    tables = [table if isinstance(table, DiskTable) else to_pandas(table) for table in tables]
    empty = stack([table.head(_SAMPLE_ROWS) for table in tables], warn).iloc[:0]
    names = {tuple(empty_like(table).index.names) for table in tables if len(table)}
    batches = (stack([empty, batch]) for table in tables for _, batch in batches_of(table) if len(batch))
    renumber = len(names) > 1 or names <= {(None,)}
    return write_table(disk, itertools.chain([empty], batches), *tables, renumber=renumber)


def concatenate(tables: Sequence[DiskTable]) -> DiskTable:
    """Return the tables end to end. If they have the same columns, nothing is written and the index is kept."""
    first, *others = filled = [table for table in tables if len(table)] or tables[:1]
    labels = first._empty.columns, first._empty.index.names
    if all(each._empty.columns.equals(labels[0]) and each._empty.index.names == labels[1] for each in others):
        return assemble(first._disk, first._empty, [part for table in filled for part in table._parts])
    stacked: DiskTable = stack_tables(filled)
    return stacked


def moved_to(table: DiskTable, disk: Disk) -> DiskTable:
    """Return the same table, such that what is made from it goes to another disk."""
    return table if table._disk == disk else DiskTable(disk, table._empty, table._parts)


def on_disk(table: AnyTable, disk: Disk) -> DiskTable:
    """Return a table on disk as it is, and write a DataFrame there."""
    written: DiskTable = table if isinstance(table, DiskTable) else write_table(disk, [table])
    return written


def assemble(disk: Disk, empty: pd.DataFrame, parts: Sequence[Part]) -> DiskTable:
    """Return the table of these parts, in which each column has a type that holds all its chunks' values."""
    if not parts:
        return DiskTable(disk, empty, parts)
    columns = [_common_type(chunks) for chunks in zip(*(part.columns for part in parts), strict=True)]
    index: pd.Index[Any] = pd.RangeIndex(0, name=empty.index.names[0])
    if labelled := [part.index for part in parts if not isinstance(part.index, range)]:
        index = index_of([_common_type(chunks) for chunks in zip(*labelled, strict=True)], empty.index.names)
    return DiskTable(disk, frame_of(columns, empty.columns, index), parts)


def _common_type(chunks: Sequence[Chunk]) -> pd.Series[Any]:
    """Return a column with no rows, of the type that ``stack_columns`` would give these chunks."""
    dtypes = [chunk.dtype for chunk in chunks]
    if all(dtype == dtypes[0] for dtype in dtypes):
        return pd.Series([], dtype=dtypes[0])
    if set(map(str, dtypes)) in ({"int64", "Int64"}, {"bool", "boolean"}):
        return pd.Series([], dtype=next(dtype for dtype in dtypes if not isinstance(dtype, np.dtype)))
    return pd.Series([], dtype=stack_columns([_deciding_values(chunk.load()) for chunk in chunks]).dtype)


def _deciding_values(column: pd.Series[Any]) -> pd.Series[Any]:
    """Return a few of a column's values that need the same type as all of them."""
    missing = column.isna().to_numpy()
    filled = np.flatnonzero(~missing)
    places = [*np.flatnonzero(missing)[:1], *filled[:1]]
    if len(filled) and column.dtype.kind in "iufmM":
        places += [column.argmin(), column.argmax()]
    if column.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            places += list(np.flatnonzero(column.to_numpy(float, na_value=np.nan) % 1 > 0)[:1])
    if column.dtype == object:
        places += list({type(cell): at for at, cell in enumerate(column)}.values())
    return column.take(places)


def _conform(column: pd.Series[Any], dtype: Any) -> pd.Series[Any]:
    """Give a chunk its table's type, which holds its values exactly."""
    if column.dtype == dtype and not isinstance(dtype, pd.CategoricalDtype):
        return column
    if dtype == np.dtype(object):
        return pd.Series(cells(column), dtype=object)
    if column.isna().all():
        return take_with_gaps(pd.Series([], dtype=dtype), np.full(len(column), -1))
    if isinstance(dtype, pd.CategoricalDtype):  # Equal types may still order their categories differently.
        return column.cat.set_categories(dtype.categories, dtype.ordered)
    return without_categories(column).astype(dtype)
