"""Serialize the values of a pipeline: exactly, or else as a preview."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nbflow.core import secrets
from nbflow.core.disk_table import DiskTable
from nbflow.core.errors import NbflowError, WorkspaceError
from nbflow.core.figures import Picture, ReportPage, is_figure, picture_of, shows_secret
from nbflow.core.pipeline import Withheld
from nbflow.core.secrets import Secret, mask
from nbflow.core.table import as_exact_arrow, column_arrays, from_exact_arrow, head, is_pandas, shape_of, to_pandas
from nbflow.core.text import brief, shorten
from nbflow.core.values import Row
from nbflow.tables.charts import Plot
from nbflow.workspace.arrow_encoding import HOLDS_SECRET, ColumnReader, ColumnWriter
from nbflow.workspace.blob_store import BlobRef, BlobStore
from nbflow.workspace.json_encoding import NotStorable, decode, encode
from nbflow.workspace.kept_tables import keep_table, load_table

PREVIEW_ROWS = 100
PREVIEW_CHARACTERS = 10_000
PREVIEW_POINTS = 10_000
PREVIEW_FIGURES = 20
PREVIEW_REPORT_CHARACTERS = 5_000_000


class Snapshots:
    """Store and load values. Tables and arrays go to the blob store, and the rest into the JSON of ``store``."""

    def __init__(self, blobs: BlobStore) -> None:
        self.blobs = blobs

    def store(self, value: Any) -> Any:
        """Return JSON for ``load``. Raise NotStorable if the value would not come back exactly."""
        try:
            return without_secrets(encode(value, self._store_other))
        except RecursionError:
            raise NotStorable("it holds itself") from None

    def store_preview(self, value: Any) -> Any:
        """Like ``store``, but replace a cell or value that cannot be stored with masked text."""
        with suppress(NotStorable):
            return self.store(value)
        if shape_of(value):
            with suppress(NotStorable):
                return self.store(self._readable(to_pandas(value)))
        with suppress(NbflowError):
            return self.store(_pictured(value))
        return as_text(value)

    def load(self, data: Any) -> Any:
        return decode(data, self._load_other)

    def load_from(self, ref: BlobRef) -> Any:
        """Load a value whose JSON is itself in the blob store."""
        return self.load(self.blobs.get_json(ref))

    def _readable(self, table: pd.DataFrame) -> pd.DataFrame:
        writer, columns = ColumnWriter(self.blobs, self._store_other), {}
        for number, (_, column) in enumerate(table.reset_index(drop=True).items()):
            try:
                writer.column(column)
            except NotStorable:
                column = pd.Series([as_text(cell) for cell in column], dtype="str").mask(column.isna())
            columns[number] = column
        return pd.DataFrame(columns).set_axis([as_text(label) for label in table.columns], axis="columns")

    def _store_other(self, value: Any) -> list[Any]:
        kind, writer = type(value), ColumnWriter(self.blobs, self._store_other)
        if kind is pd.DataFrame:
            return ["table", writer.table(value)]
        if kind is pd.Series:
            return ["series", writer.table(value.to_frame(0)), encode(value.name)]
        if kind is DiskTable and self.blobs.tables:
            return ["disk", keep_table(value, self.blobs.tables.folder, self.store)]
        if (exact := as_exact_arrow(value)) is not None:
            label, arrow = exact
            if mask(described := arrow.schema.to_string(truncate_metadata=False)) != described:
                raise NotStorable(HOLDS_SECRET)
            for chunk in (chunk for column in arrow.columns for chunk in column.chunks):
                if isinstance(chunk, pa.DictionaryArray):  # It may have values that no row uses.
                    without_secrets(chunk.dictionary.to_pylist())
            columns = {at: pd.arrays.ArrowExtensionArray(column) for at, column in enumerate(arrow.columns)}
            return [
                "arrow",
                label,
                writer.table(pd.DataFrame(columns, copy=False)),
                self.blobs.add(_schema_cell(arrow)),
            ]
        if isinstance(value, pd.Index):
            return ["index", writer.index(value)]
        if kind is np.ndarray:
            return ["array", writer.column(value.ravel()), value.shape]
        if kind is pd.Period:
            return ["period", value.ordinal, value.freqstr]
        if kind is pd.Interval:
            return ["interval", encode([value.left, value.right]), value.closed]
        if kind is Row:
            return ["row", encode(dict(value), self._store_other)]
        if kind is Plot:
            return ["chart", encode(vars(value), self._store_other)]
        if kind is Picture:
            return ["picture", value.format, self.blobs.add(pa.array([value.data], pa.large_binary()))]
        if kind is ReportPage:
            if value.masked() != value:
                raise NotStorable(HOLDS_SECRET)
            return ["report", self.blobs.add_json(value)]
        if kind is Withheld:
            return ["withheld", value.step]
        if kind is Secret:
            return ["secret", value.name]
        raise NotStorable(f"a value of type {kind.__name__} cannot be stored")

    def _load_other(self, data: list[Any]) -> Any:
        reader = ColumnReader(self.blobs, self._load_other)
        match data:
            case ["table", table]:
                return reader.table(table)
            case ["series", table, name]:
                series = reader.table(table)[0]
                series.name = decode(name)
                return series
            case ["arrow", label, table, place]:
                schema = pa.ipc.read_schema(self.blobs.get(place)[0][0].as_buffer())
                columns = [pa.array(column) for _, column in reader.table(table).items()]
                return from_exact_arrow(label, pa.Table.from_arrays(columns, schema=schema))
            case ["disk", table] if self.blobs.tables:
                return load_table(table, *self.blobs.tables, self.load)
            case ["index", index]:
                return reader.index(index)
            case ["array", column, shape]:
                return reader.column(column).reshape(shape)
            case ["period", ordinal, frequency]:
                return pd.Period(ordinal=ordinal, freq=frequency)
            case ["interval", ends, closed]:
                left, right = decode(ends)
                return pd.Interval(left, right, closed)
            case ["row", cells]:
                return Row(self.load(cells))
            case ["chart", fields]:
                return Plot(**self.load(fields))
            case ["picture", format, place]:
                return Picture(format, self.blobs.get(place)[0][0].as_py())
            case ["report", place]:
                return ReportPage(self.blobs.get_json(place))
            case ["withheld", step]:
                return Withheld(step)
            case ["secret", name]:
                return Secret(name)
        raise WorkspaceError(f"A stored value is a {data[0]!r}, which needs a newer version of nbflow.")


def without_secrets(data: Any) -> Any:
    """Return the JSON ``data``, or raise NotStorable if a secret is in it."""
    if secrets.spellings() and any(mask(text) != text for text in _texts(data)):
        raise NotStorable(HOLDS_SECRET)
    return data


def preview(value: Any) -> Any:
    """Return the first part of a large value, or a small value itself."""
    if shape := shape_of(value):
        if shape[0] <= PREVIEW_ROWS:  # That of a table on disk is kept on disk, so that it comes back as one.
            return value
        return _first_rows(value if is_pandas(value) else head(value, PREVIEW_ROWS))
    if isinstance(value, Plot):
        return value if len(value.points) <= PREVIEW_POINTS else _pictured(value)
    if isinstance(value, ReportPage) and len(value) <= PREVIEW_REPORT_CHARACTERS:
        return value
    if is_figure(value):
        return value
    if isinstance(value, str):
        return value if len(value) <= PREVIEW_CHARACTERS else as_text(value)
    if is_small(value):
        return value
    if isinstance(value, list) and is_small(value[:PREVIEW_ROWS]):
        return value[:PREVIEW_ROWS]
    return as_text(value)


def is_small(value: Any, room: int = 20 * PREVIEW_CHARACTERS) -> bool:
    """Tell whether its text would have no more than about ``room`` characters. It looks no further than that."""
    pending = [value]
    for item in pending:
        if shape := shape_of(item):
            room -= 1000 + shape[0] * shape[1] * 100
        elif isinstance(item, pd.Index | np.ndarray):
            room -= 1000 + item.size * 100
        elif isinstance(item, str | bytes):
            room -= len(item)
        elif isinstance(item, list | tuple | set | frozenset | dict):
            room -= 10 * len(item)
            if room >= 0:
                pending += [*item, *item.values()] if isinstance(item, dict) else item
        if room < 0:
            return False
    return True


def as_text(value: Any) -> str:
    """Describe a value in masked text of bounded length."""
    text = shorten(value, PREVIEW_CHARACTERS, mark="") if isinstance(value, str) else brief(value, PREVIEW_CHARACTERS)
    return text.encode(errors="replace").decode()


def _pictured(value: Any) -> Any:
    """Return a figure, or the first in a list, as a picture, and a report masked. Other values stay as they are."""
    if isinstance(value, ReportPage):
        return value.masked()
    if isinstance(value, list | tuple) and value and all(map(is_figure, value)):
        return [_pictured(each) if n < PREVIEW_FIGURES else as_text(each) for n, each in enumerate(value)]
    if is_figure(value):
        return "a figure that shows a secret" if shows_secret(value) else picture_of(value)
    return value


def _first_rows(table: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    first = table.iloc[:PREVIEW_ROWS]
    if isinstance(first.index, pd.MultiIndex):
        first.index = first.index.remove_unused_levels()
    if isinstance(first, pd.Series):
        return _without_unused(first)
    for number, array in enumerate(column_arrays(first)):
        if isinstance(array, pd.Categorical):
            first.isetitem(number, _without_unused(first.iloc[:, number]))  # type: ignore[arg-type]
    return first


def _without_unused(column: pd.Series) -> pd.Series:
    many = isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) > PREVIEW_ROWS
    return column.cat.remove_unused_categories() if many else column


def _schema_cell(table: pa.Table) -> pa.Array:
    return pa.array([table.schema.serialize().to_pybytes()], pa.large_binary())


def _texts(data: Any) -> list[str]:
    """Collect the texts in JSON, without its tags."""
    found, pending = [], [data]
    for item in pending:
        if type(item) is str:
            found.append(item)
        elif type(item) is dict:
            pending += item.values()
        elif isinstance(item, list):
            pending += item
    return found
