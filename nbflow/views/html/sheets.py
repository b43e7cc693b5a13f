"""A table as someone looks at it: searched, sorted and turned to a page. The table itself is never changed."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nbflow.core.disk_table import AnyTable, DiskTable, batches_of, columns_at, map_batches, project_at, rows_at
from nbflow.core.table import head, kind_of, to_pandas
from nbflow.core.values import cells
from nbflow.tables.disk.ordering import in_order, sort
from nbflow.tables.equality import Mask, Positions
from nbflow.tables.frames import as_table
from nbflow.tables.labels import label_names, with_labels
from nbflow.views.html.profiles import COUNTED_ROWS, Profile, profile, profile_on_disk, sample

PAGE_SIZES = (10, 25, 100)
PAGE_COLUMNS = 24
MAX_LAZY_ROWS = 100_000
_NUMBER = re.compile(r"[\d.e+-]*|-?[inf]+", re.IGNORECASE)
MAX_DECIMALS = 6
_DECIMAL = re.compile(r"-?\d*\.(\d{1,6})…?")
_TIME = re.compile(r"[\d:. +-]*")
_KEY_CANDIDATES = 24


class Sheet:
    """``total`` is the table's true number of rows, where ``frame`` holds only the first of them.

    ``numbers`` are the rows' positions in the table that they were picked from.
    """

    def __init__(self, frame: AnyTable, total: int | None = None, numbers: Positions | None = None) -> None:
        self.frame, self.numbers = frame, numbers
        self.first = frame.head(1)
        """The first row, which shows the columns and the kind of index."""
        self.total = len(frame) if total is None else total
        self.wanted = ""
        self.order: tuple[int, bool] | None = None
        """The position of the column that it is sorted by, and whether upward."""
        self.start = 0
        self.size = PAGE_SIZES[0]
        self.first_column = 0
        self.sampled = len(frame) > COUNTED_ROWS
        self._found: Mask | None = None
        self._sorted: Positions | None = None
        self._positions: Positions | None = None
        self._profiles: dict[int, list[Profile]] = {}

    def __len__(self) -> int:
        """The number of rows that the search leaves."""
        return len(self.frame if self._positions is None else self._positions)

    @property
    def columns(self) -> range:
        """The positions of the columns on the page."""
        return range(self.first_column, min(self.first_column + PAGE_COLUMNS, self.frame.shape[1]))

    def page(self) -> tuple[list[int], pd.DataFrame]:
        """The positions of the rows on the page, and their cells."""
        rows = slice(self.start, self.start + self.size)
        if self._positions is None and isinstance(window := self._window(), pd.DataFrame):
            return list(range(len(self.frame))[rows]), window.iloc[rows]
        positions = np.array(range(len(self))[rows], np.intp) if self._positions is None else self._positions[rows]
        return positions.tolist(), rows_at(self._window(), positions)

    def rows(self, table: AnyTable | None = None) -> Any:
        """Return all the rows that the search leaves, in their order, or those rows of a table that lines up."""
        table = self.frame if table is None else table
        return table if self._positions is None else in_order(table, self._positions)

    def row(self, position: int) -> pd.DataFrame:
        if isinstance(self.frame, DiskTable):
            return rows_at(self.frame, np.array([position]))
        return self.frame.iloc[position : position + 1]

    def cell(self, row: int, column: int) -> tuple[Hashable, Any]:
        """Return the name of a cell's column, and its value. Column -1 is the index's first level, -2 its second."""
        if column >= 0:
            return self.frame.columns[column], cells(self.row(row).iloc[:, column])[0]
        index, level = self.row(row).index, -1 - column
        name = label_names(self.first).get(level, index.names[level])
        return name, cells(pd.Series(index.get_level_values(level)))[0]

    def profiles(self) -> list[Profile]:
        """Those of the columns on the page, over the whole table or its sample."""
        if self.first_column not in self._profiles:
            rows = sample(self._window()) if self.sampled or len(self.frame) <= COUNTED_ROWS else self._window()
            self._profiles[self.first_column] = (
                [profile_on_disk(project_at(rows, [at])) for at in range(rows.shape[1])]
                if isinstance(rows, DiskTable)
                else [profile(column) for _, column in rows.items()]
            )
        return self._profiles[self.first_column]

    def count_all(self) -> None:
        self.sampled, self._profiles = False, {}

    def turn(self, start: int) -> None:
        """Go to the page that holds the row at this place."""
        self.start = max(0, min(start, len(self) - 1)) // self.size * self.size

    def resize(self, size: int) -> None:
        self.size = size
        self.turn(self.start)

    def sort(self, column: int) -> None:
        """Sort upward by a column; if that is the order now, downward; and after that not at all."""
        order = None if self.order == (column, False) else (column, self.order != (column, True))
        self._sorted = None if order is None else _ranking(project_at(self.frame, [column]), order[1])
        self.order = order
        self._arrange()

    def search(self, wanted: str) -> None:
        """Keep the rows in which some value or label contains this text, in any case."""
        found = None
        if wanted:
            found = np.zeros(len(self.frame), bool)
            for start, batch in batches_of(self.frame):
                for _, column in with_labels(batch).items():
                    found[start : start + len(batch)] |= contains(column, wanted)
        self.wanted, self._found = wanted, found
        self._arrange()

    def code(self, table: str) -> str:
        """The Python that gives ``rows()``, from the Python that gives the table."""
        if isinstance(self.frame, DiskTable) and (self.wanted or self.order):
            table += ".to_pandas()"
        if self.wanted:
            test = f"c.astype(str).str.contains({literal(self.wanted)}, case=False, regex=False)"
            if (decimals := _padding(self.wanted)) is not None:
                shown = f'{literal(self.wanted.rstrip("…"))} in f"{{v:.{decimals}f}}"'
                exact = f" and round(v, {decimals}) == v" * (decimals < MAX_DECIMALS)
                test += f" | c.map(lambda v: isinstance(v, float){exact} and {shown}).astype(bool)"
            if label_names(self.first):
                table += f".loc[lambda t: t.reset_index().apply(lambda c: {test}).any(axis=1).to_numpy()]"
            else:
                table += f".loc[lambda t: t.apply(lambda c: {test}).any(axis=1)]"
        if self.order is None:
            return table
        place, upward = self.order
        how = f'{"" if upward else "ascending=False, "}kind="stable"'
        column = self.first.iloc[:, place]
        if not _is_sortable(project_at(self.frame, [place])):
            how += ", key=lambda c: c.astype(str)"
        if self.frame.columns.is_unique and column.name not in self.first.index.names:
            return f"{table}.sort_values({literal(column.name)}, {how})"
        return f"{table}.iloc[lambda t: t.iloc[:, {place}].reset_index(drop=True).sort_values({how}).index]"

    def _window(self) -> Any:
        return columns_at(self.frame, self.columns)

    def _arrange(self) -> None:
        self.start = 0
        if self._sorted is None:
            self._positions = None if self._found is None else np.flatnonzero(self._found)
        else:
            self._positions = self._sorted if self._found is None else self._sorted[self._found[self._sorted]]


def tabulate(value: Any, code: str = "") -> tuple[AnyTable | None, str]:
    """The table that shows a value best, if any does, and the Python that gives it."""
    if isinstance(value, DiskTable):
        return value, code
    if (kind := kind_of(value)) is not None:
        return head(value, MAX_LAZY_ROWS) if kind.lazy else to_pandas(value), kind.pandas_code(value, code)
    if isinstance(value, list) and 0 < len(value) <= COUNTED_ROWS and all(isinstance(v, Mapping) for v in value):
        return as_table(value, ""), f"pd.DataFrame({code})"
    return None, code


def lazy_remark(value: Any, frame: AnyTable) -> str:
    """Return what to say if ``tabulate`` gave only the first rows of a lazy table."""
    kind = kind_of(value)
    cut = kind is not None and kind.lazy and len(frame) == MAX_LAZY_ROWS
    return f"This table is a query, and only its first {MAX_LAZY_ROWS:,} rows were computed." if cut else ""


def contains(column: pd.Series[Any], wanted: str) -> Mask:
    """Which values, as text, contain ``wanted``. Spelling out numbers is slow, so it is spared if hopeless."""
    if column.dtype.kind == "f" and (decimals := _padding(wanted)) is not None:
        codes, values = pd.factorize(column)
        digits, is_rounded = wanted.rstrip("…"), decimals == MAX_DECIMALS
        padded = [
            wanted in str(each) or (digits in f"{each:.{decimals}f}" and (is_rounded or round(each, decimals) == each))
            for each in values.tolist()
        ]
        return np.array([*padded, False])[codes]
    spelling = {"i": _NUMBER, "u": _NUMBER, "f": _NUMBER, "M": _TIME}.get(column.dtype.kind)
    if spelling is not None and not spelling.fullmatch(wanted):
        return np.zeros(len(column), bool)
    if column.dtype.kind in "iu" and isinstance(column.dtype, np.dtype):
        return _has(pd.Series(pa.array(column.to_numpy()).cast(pa.large_string()), dtype="str"), wanted)
    if spelling is None:
        return _has(_cell_texts(column), wanted)
    # Each different value is spelt once. A missing one has the code -1, which picks the False at the end.
    codes, values = pd.factorize(column)
    return np.append(_has(_cell_texts(pd.Series(values)), wanted), False)[codes]


def key_columns(*tables: AnyTable) -> list[int]:
    """The first table's columns that could tell rows apart, by a sample: in each table, all present and different."""
    first, found = tables[0], []
    samples = [sample(table) for table in tables]
    for place, name in enumerate(first.columns[:_KEY_CANDIDATES]):
        if all(list(table.columns).count(name) == 1 and _is_key(table[name]) for table in samples):
            found.append(place)
    return found


def literal(value: Any) -> str:
    """A name or a value as Python source."""
    if isinstance(value, str) and '"' not in value and "'" not in value:
        return f'"{repr(str(value))[1:-1]}"'
    if isinstance(value, pd.Timestamp):
        return f'pd.Timestamp("{value}")'
    return repr(value.item() if isinstance(value, np.generic) else value)


def _padding(wanted: str) -> int | None:
    """Return the decimals of a number that only a cell would spell so: with zeros at its end, or rounded."""
    found = _DECIMAL.fullmatch(wanted)
    return len(found[1]) if found and (found[1].endswith("0") or len(found[1]) == MAX_DECIMALS) else None


def _has(texts: pd.Series[Any], wanted: str) -> Mask:
    return texts.str.contains(wanted, case=False, regex=False, na=False).to_numpy(bool)


def _is_key(column: pd.Series[Any]) -> bool:
    # Amounts and times are often all different, and yet identify nothing.
    plausible = column.dtype.kind in "iu" or pd.api.types.is_string_dtype(column)
    return plausible and not column.hasnans and column.is_unique


def _cell_texts(column: pd.Series[Any]) -> pd.Series[Any]:
    try:
        return column.astype(str)
    except (UnicodeError, NotImplementedError):  # Bytes that are not text, broken text, or Arrow's nested types.
        return pd.Series([None if value is None else str(value) for value in cells(column)], column.index, object)


def _is_sortable(column: AnyTable) -> bool:
    """Return whether the values of a table's only column have an order."""
    if isinstance(dtype := column.dtypes.iloc[0], pd.ArrowDtype):
        return not dtype.pyarrow_dtype.num_fields
    if dtype != np.dtype(object):
        return True
    kinds = {pd.api.types.infer_dtype(batch.iloc[:, 0]) for _, batch in batches_of(column)} - {"empty"}
    return len(kinds) < 2 and not any(kind.startswith(("mixed", "unknown")) for kind in kinds)


def _ranking(column: AnyTable, upward: bool) -> Positions:
    is_sortable = _is_sortable(column)
    values = map_batches(
        column, lambda rows: (rows.iloc[:, 0] if is_sortable else _cell_texts(rows.iloc[:, 0])).to_frame(0)
    )
    if isinstance(values, pd.DataFrame):
        return np.asarray(values[0].array.argsort(ascending=upward, kind="stable"), np.intp)
    order = np.empty(len(values), np.intp)
    for start, batch in batches_of(sort(values, [0], [not upward])):
        order[start : start + len(batch)] = batch.index
    return order
