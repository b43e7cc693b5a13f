"""Columns of awkward values, in every storage type that can hold them."""

import datetime as dt
from decimal import Decimal

import pandas as pd

_DAYS = [dt.datetime(2024, 2, 29), dt.datetime(1969, 12, 31), dt.datetime(1970, 1, 1)]
_MOMENTS = [*_DAYS, dt.datetime(1969, 12, 31, 23, 59, 59, 999000), dt.datetime(2024, 10, 27, 1, 30)]
_FAMILIES = [
    ([0, 1, 2, 127], ["int8", "uint16", "int64", "Int64", "UInt8", "float32", "float64", "Float64", "int32[pyarrow]"]),
    ([1, -1, 2**53, 2**53 + 1, -(2**53) - 1, 2**60, 2**63 - 1, -(2**63)], ["int64", "Int64", "int64[pyarrow]"]),
    ([1, 2**63, 2**64 - 1], ["uint64", "UInt64", "uint64[pyarrow]"]),
    ([0.0, -0.0, 0.1, 1.0, 2.0**53, 1e300, 5e-324, float("inf")], ["float64", "Float64", "double[pyarrow]"]),
    ([True, False], ["bool", "boolean", "bool[pyarrow]"]),
    (
        ["", " ", "1", "a", "a\0b", "a\0c", "é" * 6, "x" * 13, "é" * 200],
        ["str", "string", "string[python]", "utf8[pyarrow]"],
    ),
    (_DAYS, ["datetime64[s]", "date32[pyarrow]", "date64[pyarrow]"]),
    (_MOMENTS, ["datetime64[ms]", "datetime64[us]", "datetime64[ns]", "timestamp[us][pyarrow]"]),
    ([pd.Timestamp(1), pd.Timestamp(-1)], ["datetime64[ns]"]),
    ([dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31)], ["datetime64[s]", "datetime64[us]"]),
    (
        [moment.replace(tzinfo=dt.UTC) for moment in _MOMENTS],
        ["datetime64[ms, UTC]", "datetime64[ns, Europe/Oslo]", "timestamp[us, tz=Asia/Tokyo][pyarrow]"],
    ),
    ([dt.timedelta(0), dt.timedelta(-1, 5, 1000)], ["timedelta64[ms]", "timedelta64[ns]", "duration[us][pyarrow]"]),
    ([1, True, "1", 1.5, 2**53 + 1, _DAYS[0]], []),
]

# No two of these are the same value.
DISTINCT = [
    *(
        None,
        "",
        "\0",
        "a" * 12,
        "a" * 13,
        " ",
        "None",
        "nan",
        0,
        1,
        "1",
        b"1",
        b"",
        True,
        False,
        "True",
        "\ud800",
        "é",
        "e\u0301",
    ),
    *(2**53, 2**53 + 1, 2**64 + 1, -(2**64) - 1, 10**400, 0.1, 0.1 + 2**-56, float("inf"), float("-inf"), 1j),
    *(Decimal("0.1000000000000000000001"), Decimal("1E+2000"), Decimal("-1E+2000"), Decimal("1E-400")),
    *(dt.date(1970, 1, 1), "1970-01-01", pd.Timestamp(1), pd.Timestamp(0, tz="UTC"), dt.timedelta(0), dt.time(0)),
    *([], [[]], [None], ["ab", "c"], ["a", "bc"], ["c", "ab"], [[1], 2], [1, [2]], ["a", 1], {"a", 1}, set()),
    *({}, {"a": None}, {"a": 1}, {1: "a"}, {"a": {"b": 1}}, pd.Interval(0, 1), pd.Interval(0, 1, "left")),
    *(pd.Period("2024-01", "M"), pd.Period("2024-01-01", "D"), pd.Period("2024-01", "2M")),
]


def random_column(rng, rows):
    """Some plain values, and a column that holds them."""
    pool, dtypes = rng.choice(_FAMILIES)
    dtype = rng.choice([*dtypes, "object"])
    takes_gaps = "[" in dtype or not dtype.startswith(("int", "uint", "bool")) or dtype == "boolean"
    values = [rng.choice([*pool, None] if takes_gaps else pool) for _ in range(rows)]
    column = pd.Series(values, dtype=dtype)
    if dtype in ("int64", "str", "float64", "datetime64[us]", "datetime64[ms, UTC]") and rng.random() < 0.3:
        column = column.astype("category")
    return values, column
