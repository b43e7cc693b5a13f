import datetime as dt
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nbflow.views.html.profiles import COUNTED_ROWS, SAMPLE_ROWS, profile, sample
from tests.support.surfaces import members, showing


def arrow(values, kind=None):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no")


AWKWARD = {
    "no rows": members(0),
    "no columns": pd.DataFrame(index=range(3)),
    "500 columns": pd.DataFrame(np.arange(6000).reshape(12, 500)),
    "repeated names": pd.DataFrame([[2, "b"], [1, "a"]], columns=["x", "x"]),
    "MultiIndex": pd.DataFrame(
        [[2, 1], [1, 4]],
        index=pd.MultiIndex.from_tuples([("a", 1), ("b", None)], names=["k", None]),
        columns=pd.MultiIndex.from_tuples([("v", "sum"), ("v", "max")]),
    ),
    "name in the index too": pd.DataFrame({"id": [2, 1]}).set_index("id", drop=False),
    "nested": pd.DataFrame({"x": [{"a": [1, {"b": 2}]}, [1], np.arange(3), None, {1}, (1, 2)]}),
    "megabyte cells": pd.DataFrame({"x": ["a" * 10**6, "b" * 10**6], "y": [list(range(10**5)), b"\xff" * 10**6]}),
    "mixed": pd.DataFrame({"x": [1, "a", 2.5, dt.date(2024, 1, 1), None, Decimal(1), True]}),
    "broken text": pd.DataFrame({"x": pd.Series(["\ud800", "\x00", b"\xff"], dtype=object)}),
    "extremes": pd.DataFrame({"x": [np.inf, -1.7e308, 1.7e308, np.nan], "y": np.array([2**64 - 1, 0, 1, 1], "u8")}),
    "all missing": pd.DataFrame({"x": [np.nan] * 2, "y": [None] * 2, "z": [pd.NaT] * 2}),
    "pandas types": pd.DataFrame(
        {
            "zoned": pd.to_datetime(["2024-01-02", None, "2024-01-01"], utc=True),
            "span": pd.to_timedelta([1, None, 3], "D"),
            "category": pd.Categorical([1, None, 2]),
            "nullable": pd.array([1, None, 2], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "period": pd.period_range("2024-01", periods=3, freq="M"),
            "bins": pd.cut([1, 2, 3], 2),
            "complex": [1j, 2, 3],
            "sparse": pd.arrays.SparseArray([0.0, 1.0, np.nan]),
            "half": np.array([1, 2, 3], "f2"),
        }
    ),
    "Arrow types": pd.DataFrame(
        {
            "list": arrow([[1], None, [2, 3]]),
            "struct": arrow([{"a": 1}, None, {"a": 2}]),
            "date": arrow([dt.date(2024, 1, 2), None, dt.date(9999, 12, 31)]),
            "stamp": arrow([dt.datetime(2024, 1, 2), None, dt.datetime(2024, 1, 1)]),
            "decimal": arrow([Decimal("1.5"), None, Decimal(2)]),
            "bytes": arrow([b"\xff", None, b"a"]),
        }
    ),
}


def test_pages_turn_and_resize():
    screen = showing(members(35))
    screen.click("»")
    assert screen.column() == ["u30", "u31", "u32", "u33", "u34"]
    screen.click("\u2039")
    assert screen.text(".nbf-count") == "21\N{EN DASH}30 of 35 rows"
    screen.choose("100 rows")
    assert len(screen.column()) == 35


def test_a_heading_sorts_up_then_down_then_not_at_all_with_missing_values_last():
    screen, seen = showing(pd.DataFrame({"x": [2, None, 3, 1]})), []
    for _ in range(3):
        screen.click("x", "th")
        seen.append(" ".join(screen.column()))
    assert seen == ["1.0 2.0 3.0 missing", "3.0 2.0 1.0 missing", "2.0 missing 3.0 1.0"]


def test_search_is_plain_text_in_any_column_and_case():
    screen = showing(pd.DataFrame({"a": ["x.Y", "xzy", None], "n": [1, 205, 20], "on": pd.Timestamp("2024-03-01")}))
    for wanted, found in {"X.y": ["x.Y"], "205": ["xzy"], "nan": [], "2024-03": ["x.Y", "xzy", "missing"]}.items():
        screen.type(wanted)
        assert screen.column() == found


def test_the_line_of_python_gives_the_searched_and_sorted_rows():
    screen = showing(members())
    screen.type("eu")
    screen.click("age", "th")
    screen.click("age", "th")
    assert screen.column()[:2] == ["u28", "u26"]
    pd.testing.assert_frame_equal(screen.evaluate(), members().iloc[28::-2])


def test_a_heading_has_the_type_the_missing_count_and_a_distribution():
    screen = showing(pd.DataFrame({"n": [1.0, 1.0, None, 9.0], "s": list("aaab")}))
    assert screen.texts("thead th[data-do]") == ["n float64 · 1 missing 1 to 9", "s str · 0 missing a 75%"]
    assert [path["d"].count("M") for path in screen.all("thead path")] == [2, 2]


def test_a_large_table_says_that_it_is_sampled_until_all_rows_are_counted():
    values = np.ones(COUNTED_ROWS * 2)
    values[150] = np.nan
    screen = showing(pd.DataFrame({"x": values}))
    assert "≈ 0 missing" in screen.text("thead")
    assert "sample of 1,000 rows" in screen.text(".nbf-foot")
    screen.click("Count all")
    assert "· 1 missing" in screen.text("thead")
    assert "≈" not in screen.text()


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_table_shows_sorts_searches_and_traces_unchanged_and_small(name):
    table = AWKWARD[name]
    screen = showing(table)
    held = screen.run["Make"].output.entry("t").get()
    before = held.copy()
    assert len(screen.all(".nbf-table tbody tr")) == min(len(table), 10)
    assert len(screen.markup().encode()) < 100_000
    for place in range(min(table.shape[1], 10)):
        screen.enter(f'th[data-do="sort {place}"]')
        if len(table):
            screen.enter(f'td[data-do="cell 0 {place}"]')
    screen.type("1")
    screen.click("Changes")
    assert not screen.text(".nbf-fault, .nbf-note.nbf-is-failed")
    assert held.columns.equals(before.columns) and held.index.equals(before.index)
    assert str(held.to_numpy(object).tolist()) == str(before.to_numpy(object).tolist())


@pytest.mark.parametrize("name", ["repeated names", "MultiIndex", "name in the index too", "mixed"])
def test_the_line_of_python_sorts_an_awkward_table_as_shown(name):
    screen = showing(AWKWARD[name])
    screen.enter('th[data-do="sort 0"]')
    order = [int(cell["data-do"].split()[1]) for cell in screen.all('td[data-do$=" 0"]')]
    assert order != sorted(order)
    pd.testing.assert_frame_equal(screen.evaluate(), AWKWARD[name].iloc[order])


def test_the_fullest_page_is_under_100_kb():
    screen = showing(pd.DataFrame('"' * 1000, index=range(50), columns=[f"{n}" + "c" * 200 for n in range(50)]))
    assert len(screen.markup().encode()) < 100_000


def test_wide_tables_page_their_columns():
    screen = showing(AWKWARD["500 columns"])
    screen.choose("Columns 481")
    assert screen.column(-1)[0] == "499"


def test_a_click_opens_a_value_that_was_cut():
    screen = showing(pd.DataFrame({"x": ["a" * 60 + "z"]}))
    assert screen.column()[0].endswith("a…")
    screen.click("", "td")
    assert screen.text(".nbf-opened") == "a" * 60 + "z"


def test_export_saves_the_rows_found_with_formulas_escaped_and_replaces_no_file():
    screen = showing(pd.DataFrame({"x": ["=cmd()", "other"]}))
    screen.type("cmd")
    screen.choose("CSV")
    screen.choose("CSV")
    assert Path("nbflow-exports/Make-t.csv").read_text() == "x\n'=cmd()\n"
    assert screen.all(".nbf-links a")[0]["href"] == "./nbflow-exports/Make-t-2.csv"


def test_an_export_that_cannot_be_written_says_so():
    Path("nbflow-exports").write_text("a file")
    screen = showing(members())
    screen.faults = True
    screen.choose("Parquet")
    assert "Cannot write in" in screen.text(".nbf-fault")


def test_lists_of_dicts_and_series_show_as_tables():
    assert showing([{"a": 1}, {"a": 2}]).column() == ["1", "2"]
    assert showing(pd.Series([3], name="n")).evaluate().to_dict("list") == {"n": [3]}


def test_json_folds_and_says_what_it_leaves_out():
    screen = showing({"user": {"name": "Ada"}, "ids": list(range(10_000))})
    assert 'name "Ada"' in screen.text(".nbf-tree")
    assert "and 9,950 more" in screen.text(".nbf-tree")


def test_endless_huge_and_unprintable_values_show():
    endless = []
    endless.append(endless)
    assert "1 item" in showing(endless).text(".nbf-tree")
    assert "first 10,000 of 1,000,000 characters" in showing("x" * 10**6).text()
    assert "cannot be shown" in showing(Unprintable()).text(".nbf-text")
    assert "cannot be shown" in showing(pd.DataFrame({"x": [Unprintable()] * 2})).column()[0]


@pytest.mark.parametrize(("typed", "found"), [("12.50", ["a"]), ("0.666667", ["c"]), ("12.00", []), ("B", ["b"])])
def test_a_search_finds_what_a_cell_or_the_index_shows(typed, found):
    screen = showing(pd.DataFrame({"price": [12.5, 12.496, 2 / 3]}, index=pd.Index(list("abc"), name="sku")))
    screen.type(typed)
    assert screen.texts("tbody .nbf-label") == list(screen.evaluate().index) == found


@pytest.mark.parametrize("rows", [COUNTED_ROWS + 1, 299_994])
def test_the_sampled_histogram_of_an_evenly_rising_column_is_level(rows):
    found = profile(sample(pd.DataFrame({"id": range(rows)}))["id"])
    assert (found.rows, set(found.bars)) == (SAMPLE_ROWS, {71, 72})
