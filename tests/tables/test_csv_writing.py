import csv
import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from nbflow.tables.formats import Remarks
from nbflow.tables.writing import csv_text, table_bytes


def random_table(seed, rows):
    chance = np.random.default_rng(seed)

    def gapped(values, dtype=None):
        return pd.Series(values, dtype=dtype).mask(chance.random(rows) < 0.2)

    def moments(unit):
        return gapped(pd.to_datetime(chance.integers(0, 20_000, rows), unit=unit))

    words = ["a" + "".join(chance.choice(list('bé ,;"\n='), chance.integers(4))) + "z" for _ in range(rows)]
    edges = [0.0, -0.0, np.inf, -np.inf, 1e-4, 9.9e-5, 1e10, 9999999999.0, 1e15, 1e16, 5e-324]
    columns = {
        "int": chance.integers(-(2**63), 2**63 - 1, rows),
        "small": chance.integers(0, 9, rows, dtype="uint8"),
        "gaps": gapped(chance.integers(-9, 9, rows), "Int64"),
        "float": gapped(chance.normal(size=rows) * 10.0 ** chance.integers(-8, 20, rows)),
        "cents": gapped(chance.integers(-999, 999, rows) / 100, "Float64"),
        "edges": gapped(chance.choice(edges, rows)),
        "single": chance.random(rows, dtype="float32"),
        "bool": chance.random(rows) < 0.5,
        "maybe": gapped(chance.random(rows) < 0.5, "boolean"),
        'a "text", too': gapped(words, "str"),
        "object": gapped(
            [[1, 2.5, "x", True, Decimal("1.10"), dt.date(2024, 1, 2)][n % 6] for n in range(rows)], object
        ),
        "category": gapped(words, "category"),
        "grade": gapped(chance.integers(0, 3, rows), "category"),
        "day": moments("D"),
        "second": moments("s"),
        "milli": moments("ms"),
        "nano": moments("ns"),
        "zoned": moments("h").dt.tz_localize("UTC").dt.tz_convert("America/St_Johns"),
        "span": gapped(pd.to_timedelta(chance.integers(0, 10**6, rows), unit="s")),
        "month": pd.period_range("2024-01", periods=rows, freq="M"),
        "arrow": gapped(chance.integers(0, 9, rows), "int64[pyarrow]"),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(("seed", "rows"), [*((seed, seed) for seed in range(15)), (15, 2500)])
@pytest.mark.parametrize("separator", [",", ";", "-"])
def test_the_text_is_what_pandas_writes(seed, rows, separator):
    table = random_table(seed, rows).iloc[rows // 5 :]
    expected = table.to_csv(index=False, sep=separator, lineterminator="\n")
    assert csv_text(table, separator=separator) + "\n" == expected


def test_a_long_table_keeps_its_rows_in_order():
    table = pd.DataFrame({"n": range(70_000), "m": np.arange(70_000) % 7 / 2, "text": "x"})
    assert table_bytes(table, "a.csv").data.decode() == table.to_csv(index=False, lineterminator="\n")


def test_what_a_reader_would_split_or_trim_is_quoted():
    assert csv_text(pd.DataFrame({"a": ["x\ry", " x"], "b": 1})) == 'a,b\n"x\ry",1\n" x",1'
    assert csv_text(pd.DataFrame({"a": ["x;y", None, ""]})) == 'a\n"x;y"\n""\n""'


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_formulas_are_escaped_and_counted(dtype):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=A1", " =A1", "-A1", '=T("a,b")', "=1+1"]
    table, remarks = pd.DataFrame({"=x": pd.Series(formulas, dtype=dtype), "n": -1}), Remarks()
    written = [row[0] for row in csv.reader(io.StringIO(csv_text(table, remarks)))]
    assert written == ["'" + text for text in ["=x", *formulas]]
    assert remarks.notes[0].startswith("escaped 10 values")
    assert "'" not in csv_text(table, escape_formulas=False)


def test_numbers_and_phone_numbers_are_never_altered():
    harmless = [
        "-5",
        "+3.5",
        "-1e-5",
        "-1,234.50",
        "-5%",
        "-$5",
        "+1 (555) 010-0199",
        "+44 20 7946 0958 x12",
        "-",
        "a=b",
    ]
    written = table_bytes(pd.DataFrame({"x": harmless, "n": 1}), "a.tsv")
    assert (written.data.decode().splitlines()[1:], written.notes) == ([f"{text}\t1" for text in harmless], [])


def test_options_shape_the_text():
    table = pd.DataFrame({"é": [1.5], "day": [pd.Timestamp("2024-01-31")], "exact": [Decimal("2.50")]})
    options = {"separator": ";", "decimal": ",", "date_format": "%d.%m.%Y", "line_ending": "\r\n", "encoding": "cp1252"}
    assert table_bytes(table, "a.csv", **options).data == b"\xe9;day;exact\r\n1,5;31.01.2024;2,50\r\n"
    assert csv_text(table, decimal=",", header=False) == '"1,5",2024-01-31,"2,50"'
