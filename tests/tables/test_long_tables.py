"""Long tables take other paths than short ones: threads, batches and sorts."""

import numpy as np
import pandas as pd
import pytest

import nbflow as nf
from nbflow.tables.diffing import diff
from nbflow.tables.equality import identify
from nbflow.tables.reading import read_table
from nbflow.tables.writing import table_bytes

ROWS = 40_000


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": random.permutation(ROWS) * 7919 - 10**6,
            "count": pd.array(random.integers(-9, 99, ROWS), "Int64"),
            "price": random.uniform(0, 500, ROWS).round(2),
            "note": random.choice(["plain", "a, b", 'say "hi"', "é" * 20], ROWS),
        }
    ).assign(**{name: lambda t, name=name: t[name].mask(random.random(ROWS) < 0.1) for name in ("count", "note")})


@pytest.mark.parametrize("spread", [1, 2**20, 2**49, 2**50, 2**51, 2**58])
def test_rows_get_the_same_number_only_if_they_are_equal_however_far_apart_their_keys(spread):
    keys = pd.DataFrame(np.random.default_rng(0).integers(-4, 4, (1000, 3)) * spread)
    (first, second), bound = identify([keys[:600], keys[600:]])
    numbers = np.concatenate([first, second])
    assert pd.factorize(numbers)[0].tolist() == keys.groupby([0, 1, 2], sort=False).ngroup().tolist()
    assert 0 <= numbers.min() <= numbers.max() < bound <= 4 * len(keys)


@pytest.mark.parametrize(
    "rows",
    [range(ROWS), range(30_000), [*range(ROWS), 7, 7], [*range(ROWS - 2), ROWS - 1, ROWS - 2]],
    ids=["the same", "fewer", "more", "the last two swapped"],
)
def test_tables_that_start_alike_are_numbered_by_their_keys(table, rows):
    keys = table[["note", "id"]]
    (first, second, third), _ = identify([keys, keys.take(rows), keys[5:8]])
    assert len(set(first)) == ROWS
    assert (second.tolist(), third.tolist()) == (first[list(rows)].tolist(), first[5:8].tolist())


def test_a_long_table_is_written_as_pandas_writes_it_and_reads_back(table):
    data = table_bytes(table, "long.csv").data
    assert data.decode() == table.to_csv(index=False, lineterminator="\n")
    pd.testing.assert_frame_equal(read_table(data, "long.csv").table, table, check_exact=True)


def test_a_long_diff_finds_the_changed_cells(table):
    after = table.sample(frac=1, random_state=0)
    after.loc[5, "price"], after.loc[39_000, "note"] = -1, "edited"
    cells = diff(table, after, "id").changed_cells.stack()
    assert sorted(cells.index[cells]) == [(5, "price"), (39_000, "note")]


def test_deltahash_passes_only_the_changed_rows_of_a_long_table(table):
    flow = nf.Flow("long", nf.DeltaHash("table", key="id"))
    assert len(flow.run(input={"table": table}).output["table"]) == ROWS
    table.loc[[5, 39_000], "price"] = -1
    assert flow.run(input={"table": table[::-1]}).output["table"].index.tolist() == [39_000, 5]


def test_a_value_that_cannot_be_hashed_fails_deltahash_on_a_long_table(table):
    run = nf.Flow("long", nf.DeltaHash("table", key="id")).run(input={"table": table.assign(x=object())}, check=False)
    assert "column 'x' has a value of type object" in run.error.message


def test_numbers_after_many_words_with_digits_still_draw_the_warning():
    lines = [f"room {n}" for n in range(100)] + [f"({n}.5)" for n in range(3000)]
    [warning] = read_table("\n".join(["place", *lines]).encode(), "places.csv").warnings
    assert "'room 0' in row 2 is not a number (and 99 more values)" in warning
