"""Whole numbers that are parsed as the text is split give what their text would."""

import random

import pandas as pd
import pytest

from nbflow.tables import csv_reading
from nbflow.tables.csv_integers import IntegerParser
from nbflow.tables.reading import read_table

ODD = [
    *["007", "-0", "00", "+5", " 7", "7 ", "-", "1.0", "1e3", "1_000", "٣", "", "NA", "NULL", "\\N", "N/A", "x"],
    *["0x1F", "0XF4240", "0xF4240", "0xFFFFFFFFFF", "0xFFFFFFFFFFFFFFFF", str(2**63 - 1), str(-(2**63)), str(2**63)],
    *[
        "0xFFFFFFFF",
        "0xC4653601",
        "0x80000000",
        *(str(each) for each in (2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32 + 5)),
    ],
]


def read(text, **options):
    result = read_table(text.encode(), "t.csv", **options)
    return result.table, result.notes, result.warnings


def check(text, monkeypatch, **options):
    """Compare with the text alone, and return how many blocks took the short way."""
    parse, taken = IntegerParser.parse, []
    with monkeypatch.context() as patch:
        patch.setattr(csv_reading, "_BLOCK", 1500)
        patch.setattr(IntegerParser, "parse", lambda self, text: taken.append(parse(self, text)) or taken[-1])
        patch.setattr(csv_reading, "streamed", lambda function, items: (function(item) for item in items))
        table, *said = read(text, **options)
        patch.setattr(IntegerParser, "parse", lambda self, text: None)
        expected, *expected_said = read(text, **options)
    pd.testing.assert_frame_equal(table, expected, check_exact=True)
    assert said == expected_said
    return sum(map(bool, taken))


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("gap", ["", "NA"])
def test_one_odd_value_late_in_a_file_keeps_its_meaning(odd, gap, monkeypatch):
    rows = [f"{n - 50},{gap if n % 9 == 0 else n * 1001},w{n % 3}" for n in range(600)]
    rows[590] = f"{odd},5,w"
    assert check("\n".join(["a,b,c", *rows]), monkeypatch, trim=False) > 2


@pytest.mark.parametrize("gap", ["", "NA"])
def test_an_empty_line_cannot_make_up_for_zeros_in_front(gap, monkeypatch):
    rows = [f"{n},{gap if n % 9 == 0 else n},w" for n in range(600)]
    rows[590:592] = ["", "007,5,w"]
    check(text := "\n".join(["a,b,c", *rows]), monkeypatch)
    assert "007" in read(text)[0]["a"].tolist()


@pytest.mark.parametrize("seed", range(40))
def test_random_files(seed, monkeypatch):
    chance = random.Random(seed)
    gap, separator, end = (chance.choice(each) for each in (["", "NA", "\\N"], ",;\t", ["\n", "\r\n", "\r"]))

    def number(size):
        if chance.random() < 0.002:
            return chance.choice(ODD)
        return gap if chance.random() < 0.1 else str(chance.randrange(-size, size))

    size = 10 ** chance.randrange(1, 19)
    others = [["", "NA", "é", "word"], ["2024-01-02", "2024-03-04", gap], ["1.5", "2.25", gap]]
    rows = [separator.join([number(size), number(40000), *map(chance.choice, others)]) for _ in range(500)]
    check(end.join([separator.join("abcde"), *rows]) + chance.choice(["", end]), monkeypatch)
