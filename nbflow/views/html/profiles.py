"""What a table's columns hold: the missing values and a small distribution of each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbflow.core.disk_table import AnyTable, DiskTable, map_batches, rows_at
from nbflow.core.errors import DataError
from nbflow.tables.disk.groups import group
from nbflow.tables.disk.ordering import sort
from nbflow.views.html.previews import one_line

COUNTED_ROWS = 20_000
"""A table of more rows is sampled, so that a click on it costs no more than on a small one."""
SAMPLE_ROWS = 1_000
_BARS = 14
_NESTED = "nested values"
_MAX_LABEL_LENGTH = 16


@dataclass(frozen=True)
class Profile:
    """``bars`` are counts: of a histogram if ``ordered``, else of the commonest values. ``caption`` is masked."""

    rows: int
    missing: int
    bars: tuple[int, ...] = ()
    ordered: bool = False
    caption: str = ""


def sample(frame: AnyTable) -> pd.DataFrame:
    """All of a small table. Of a large one, stretches of rows from its start to its end.

    Picking single rows would not do: Arrow first joins all of a column's chunks for that.
    """
    if len(frame) <= COUNTED_ROWS:
        return frame.to_pandas() if isinstance(frame, DiskTable) else frame
    # A stretch for each bar, or the histogram of a sorted column would show gaps.
    lengths = np.diff(np.linspace(0, SAMPLE_ROWS, _BARS + 1).astype(int))
    starts = np.linspace(0, len(frame) - lengths[-1], _BARS).astype(int)
    stretches = list(zip(starts, starts + lengths, strict=True))
    if isinstance(frame, DiskTable):
        return rows_at(frame, np.concatenate([np.arange(*each) for each in stretches])).reset_index(drop=True)
    # Joining pieces of an index, or of a column's categories, may look at all its levels.
    unlabelled = frame.reset_index(drop=True)
    return pd.concat([unlabelled.iloc[start:stop] for start, stop in stretches], ignore_index=True)


def profile(column: pd.Series[Any]) -> Profile:
    absent = np.asarray(column.isna())
    rows, missing = len(column), int(absent.sum())
    if missing == rows:
        return Profile(rows, missing)
    present = column[~absent] if missing else column
    if column.dtype.kind in "iufMm":
        numbers = _halved(present)
        bars = np.trim_zeros(_histogram(numbers, numbers, column.dtype.kind), "b")
        return Profile(rows, missing, tuple(bars.tolist()), True, _span(present))
    if isinstance(column.dtype, pd.CategoricalDtype):
        present = present.astype(object) if len(column.cat.categories) > rows else present
    try:
        counts = present.value_counts()
    except (TypeError, NotImplementedError):
        return Profile(rows, missing, caption=_NESTED)
    counts = counts[counts > 0]
    return _counted(rows, missing, counts.iloc[:_BARS], len(counts))


def profile_on_disk(table: DiskTable) -> Profile:
    """Return what ``profile`` does, for a table of one column."""

    def present() -> Iterator[pd.Series[Any]]:
        return filter(len, (batch.iloc[:, 0].dropna() for batch in table.batches()))

    rows, missing, kind = len(table), len(table) - sum(map(len, present())), table.dtypes.iloc[0].kind
    if missing == rows:
        return Profile(rows, missing)
    if kind in "iufMm":
        ends = pd.concat([each.take(np.array([each.argmin(), each.argmax()])) for each in present()])
        finite = np.array([end for each in map(_halved, present()) if len(each) for end in (each.min(), each.max())])
        bars = np.sum([_histogram(_halved(each), finite, kind) for each in present()], axis=0)
        return Profile(rows, missing, tuple(np.trim_zeros(bars, "b").tolist()), True, _span(ends))
    if (first := profile(next(present()))).caption == _NESTED:
        return Profile(rows, missing, caption=first.caption)
    values = map_batches(table, lambda batch: batch.set_axis(["value"], axis=1).dropna())
    try:
        groups = group(values, ["value"], {"count": "rows"})
    except DataError:  # Its values have no order.
        return Profile(rows, missing, caption="mixed values")
    commonest = sort(groups, ["count"], [True], _BARS).to_pandas()
    return _counted(rows, missing, commonest.set_index("value")["count"], len(groups))


def _counted(rows: int, missing: int, commonest: pd.Series[Any], different: int) -> Profile:
    if different == rows - missing > 1:
        return Profile(rows, missing, caption="all different")
    caption = f"{one_line(commonest.index[0], _MAX_LABEL_LENGTH)} {commonest.iloc[0] / (rows - missing):.0%}"
    if different > 2:
        caption += f", {different - 1:,} others"
    return Profile(rows, missing, tuple(commonest), False, caption)


def _span(present: pd.Series[Any]) -> str:
    return f"{_bound(present.min())} to {_bound(present.max())}"


def _halved(present: pd.Series[Any]) -> NDArray[np.float64]:
    """Return the finite values as numbers. Halved, the distance between the largest floats does not overflow."""
    if present.dtype.kind in "Mm":
        times = pd.DatetimeIndex(present) if present.dtype.kind == "M" else pd.TimedeltaIndex(present)
        present = pd.Series(times.astype("int64"))
    numbers = present.to_numpy(dtype=float)
    return np.asarray(numbers[np.isfinite(numbers)] / 2)


def _histogram(numbers: NDArray[np.float64], ends: NDArray[np.float64], kind: str) -> NDArray[np.intp]:
    """Count the numbers in bins that reach from the least of ``ends`` to the greatest."""
    if not len(numbers):
        return np.zeros(_BARS, np.intp)
    low, span = ends.min(), np.ptp(ends)
    bins = _BARS if kind == "f" else int(min(_BARS, span * 2 + 1))
    return np.bincount(np.minimum((numbers - low) / (span or 1) * bins, bins - 1).astype(int), minlength=_BARS)


def _bound(value: Any) -> str:
    if isinstance(value, float | np.floating):
        value = f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    return one_line(value.date() if isinstance(value, pd.Timestamp) else value, 24)
