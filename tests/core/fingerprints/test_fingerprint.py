import datetime as dt
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nbflow as nf
from nbflow.core.fingerprints.findings import TOO_LARGE
from nbflow.core.fingerprints.fingerprint import Fingerprint, changes, phrase

IMPORTS = "import pandas as pd, numpy as np, functools, dataclasses, enum, collections, typing, os, re\n"


def digest(value):
    found = Fingerprint().add("the value", value)
    assert found.doubts == []
    return found.digest


def of_source(source):
    names = {}
    exec(IMPORTS + source, names)
    return Fingerprint().add("its code", names["f"]).finish()


def distinct_values():
    one = pd.DataFrame({"a": [1, 2]})
    scalars = [None, 0, 0.0, -0.0, False, "0", b"0", 2**70, np.int64(0), np.float64(0), Decimal(0), Decimal("0.0")]
    columns = [
        *(pd.Series([1, 2], dtype=kind) for kind in ("int64", "uint64", "Int64", "int64[pyarrow]", object, "category")),
        *(pd.Series(texts, dtype="str") for texts in (["ab", "c"], ["a", "bc"], ["abc", ""], ["abc", None])),
        *(pd.Series(cells, dtype=object) for cells in (["1", 2], [[1], [2]], [[1, 2], []], [None, 1], [np.nan, 1])),
        *(pd.Series([1, 2], dtype=f"datetime64[{kind}]") for kind in ("s", "ms", "s, UTC", "s, Europe/Paris")),
        pd.Series([0, 1], dtype="Int64"),
        pd.Series([None, 1], dtype="Int64"),
        pd.Series(pd.Categorical([1, 2], ordered=True)),
        pd.Series(pd.Categorical([1, 2], categories=[1, 2, 3])),
        pd.cut(pd.Series([1, 2]), 2),
    ]
    return [
        *scalars,
        *columns,
        *([], (), {}, set(), [[]], [1, 2], [2, 1], [[1], 2], {"a": 1, "b": 2}, {"b": 2, "a": 1}, {1, 2}),
        *(dt.date(2024, 1, 1), dt.datetime(2024, 1, 1), pd.Timestamp("2024-01-01"), Path("0")),
        *(one, one.rename(columns={"a": "b"}), one.set_axis([1, 2]), one.rename_axis("k"), one[::-1], one.T),
        *(np.arange(4), np.arange(4).reshape(2, 2), np.arange(4).reshape(2, 2).T),
        *(pa.table({"a": [1, 2]}), pa.table({"a": [1, None]}), pa.table({"b": [1, 2]}), pa.table({"a": [[1], [2]]})),
        *(pl.DataFrame({"a": ["x", "y"]}), pl.DataFrame({"a": ["x", "z"]}), pl.Series("a", ["x", "y"])),
        *(pl.Series([each], dtype=pl.Categorical) for each in ("p", "q")),
    ]


def test_values_have_the_same_digest_only_if_they_are_the_same_in_every_way():
    first, second = ([digest(value) for value in distinct_values()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)


def test_a_table_has_the_same_digest_however_it_lies_in_memory():
    table = pd.DataFrame({"t": ["a", None, "ccc", "dd"] * 600, "n": np.arange(2400.0)})
    pieces = pd.concat([table[:7], table[7:]], ignore_index=True)
    part = pd.concat([table, table], ignore_index=True)[:2400]
    assert digest(table) == digest(pieces) == digest(part) == Fingerprint(memo={}).add("the value", part).digest


def test_a_table_that_is_changed_in_place_gets_another_digest():
    table = pd.DataFrame({"n": np.arange(5000)})
    before = digest(table)
    table.loc[4000, "n"] = -1
    assert digest(table) != before


def test_a_part_past_the_budget_is_marked():
    assert Fingerprint(budget=10).add("it", list(range(11))).parts == {"it": TOO_LARGE}


EDITS = {
    "its code": "def f(): return ¤",
    "its code ": "def f(n=¤): return n",
    "its code  ": "def f(): return [x in {¤, 'a'} for x in (lambda: [0])()]",
    "the global 'rate'": "rate = ¤\ndef f(): return rate",
    "the global 'rate' ": "rate = ¤\ndef f(xs): return [x * rate for x in xs]",
    "the global 'table'": "table = pd.DataFrame({'a': [¤]})\ndef f(): return table.a.sum()",
    "the global 'least'": "least = ¤\ndef f(df): return df.query('x > @least')",
    "the global 'least' ": "least = ¤\nwhere = 'x > @least'\ndef f(df): return df.query(where)",
    "the global 'k'": "k = ¤\ndef f(): return pd.eval('k + 1')",
    "the global 'c'": "class C: pass\nc = C()\nc.n = ¤\ndef f(): return c.n",
    "the global 'c' ": "class C:\n def __getstate__(s): return {}\nc = C()\nc.n = ¤\ndef f(): return c.n",
    "the global 'g'": "g = functools.partial(max, ¤)\ndef f(): return g(0)",
    "the enclosed variable 'n'": "def make(n): return lambda: n\nf = make(¤)",
    "the enclosed variable 'n' ": "def make(n): return lambda: (lambda: n)()\nf = make(¤)",
    "the helper 'deep'": "def deep(): return ¤\ndef mid(): return deep() or mid()\ndef f(): return mid()",
    "the helper 'h'": "@functools.cache\ndef h(): return ¤\ndef f(): return h()",
    "the helper 'h' ": "@np.vectorize\ndef h(x): return ¤\ndef f(): return h([1])",
    "the helper 'h'  ": "g = functools.singledispatch(abs)\n@g.register(int)\ndef h(x): return ¤\nf=lambda:g(1)",
    "the helper 'h'   ": "import contextlib\n@contextlib.contextmanager\ndef h(): yield ¤\nf = lambda: h()",
    "a lambda that it uses": "rules = {'a': lambda: ¤}\ndef f(): return rules['a']()",
    "the helper 'A.m'": "class A:\n def m(s): return ¤\nclass B(A): pass\ndef f(): return B().m()",
    "the helper 'A.p'": "class A:\n @property\n def p(s): return ¤\na = A()\ndef f(): return a.p",
    "the class 'A'": "class A: n = ¤\ndef f(): return A.n",
    "the class 'A' ": "class A(enum.Enum): n = ¤\ndef f(): return A.n.value",
}


@pytest.mark.parametrize(("label", "source"), EDITS.items(), ids=range(len(EDITS)))
def test_an_edit_changes_the_part_that_it_is_in_and_no_other(label, source):
    one, same, two = (of_source(source.replace("¤", number)) for number in "112")
    assert (one.doubts, one.parts) == ([], same.parts)
    assert changes(one.parts, two.parts) == [label.strip()]


@pytest.mark.parametrize(
    "source",
    [
        "@dataclasses.dataclass\nclass A: n: int = ¤\ndef f(): return A()",
        "class A(typing.NamedTuple): n: int = ¤\ndef f(): return A()",
        "A = collections.namedtuple('A', 'n', defaults=[¤])\ndef f(): return A()",
        "d = collections.defaultdict(int, a=¤)\npattern = re.compile('a')\ndef f(): return d['a'], pattern",
        "def twice(g):\n @functools.wraps(g)\n def w(): return ¤ * g()\n return w\n@twice\ndef f(): return 1",
        "import logging\nlog = logging.getLogger('a¤')\ndef f(): log.info('hi')",
    ],
)
def test_what_the_standard_library_makes_is_seen_through(source):
    one, same, two = (of_source(source.replace("¤", number)) for number in "112")
    assert one.doubts == []
    assert one.digest == same.digest != two.digest


def test_comments_docstrings_position_and_unused_names_do_not_count():
    plain = of_source("unused = 1\ndef h(): return 1\ndef f(x): return h() + x")
    dressed = of_source('unused = 2\n\ndef f(x):\n """Add."""\n # why\n return h() + x\ndef h():\n "One."\n return 1')
    assert plain.parts == dressed.parts


def test_a_method_that_the_user_added_to_pandas_counts(monkeypatch):
    found = []
    for method in (lambda df: 1, lambda df: 2):
        monkeypatch.setattr(pd.DataFrame, "tidy", method, raising=False)
        found.append(of_source("def f(df): return df.tidy()").digest)
    assert found[0] != found[1]


@pytest.mark.parametrize(
    "source",
    [
        "import own.tools\ndef f(): return own.tools.used()",
        "from own.tools import used\ndef f(): return used()",
        "def f():\n import own.tools\n return own.tools.used()",
        "def f():\n import own.tools as t\n return t.used()",
        "def f():\n from own import tools\n return tools.used()",
        "def f():\n from own.tools import RATE, used as u\n return u()",
    ],
)
def test_of_the_users_module_what_is_used_counts(source, monkeypatch):
    Path("own").mkdir()
    Path("own/__init__.py").touch()
    Path("own/tools.py").write_text("RATE = 1\nOTHER = 1\ndef used(): return RATE")
    monkeypatch.syspath_prepend(os.getcwd())
    try:
        first = of_source(source)
        sys.modules["own.tools"].OTHER = 2
        assert of_source(source).parts == first.parts
        sys.modules["own.tools"].RATE = 2
        assert "'RATE'" in phrase(changes(first.parts, of_source(source).parts))
    finally:
        del sys.modules["own"], sys.modules["own.tools"]


def test_the_version_of_a_package_counts(monkeypatch):
    before = of_source("def f(): return np.sqrt(2)").parts
    monkeypatch.setattr(np, "__version__", "99")
    assert changes(before, of_source("def f(): return np.sqrt(2)").parts) == ["the package 'numpy'"]


@pytest.mark.parametrize(
    ("doubt", "source"),
    [
        ("clock", "import time\nf = lambda: time.time()"),
        ("clock", "from time import perf_counter as c\nf = lambda: c()"),
        ("clock", "def f():\n import time as t\n return t.strftime('%Y')"),
        ("clock", "from datetime import date\nf = lambda: date.today()"),
        ("clock", "from datetime import datetime\nclock = datetime.now\nf = lambda: clock()"),
        ("clock", "day = 'today'\nf = lambda: pd.Timestamp(day)"),
        ("randomness", "from uuid import uuid4\nf = lambda: uuid4()"),
        ("randomness", "f = lambda: os.urandom(3)"),
        ("randomness", "import pyarrow.compute as pc\nf = lambda: pc.random(2)"),
        ("randomness", "import tempfile\nf = lambda: tempfile.mktemp()"),
        ("clock", "f = lambda df: df.query('day < \"today\"')"),
        ("machine", "import psutil\nf = lambda: psutil.virtual_memory()"),
        ("network", "f = lambda day: pd.read_csv(f's3://bucket/{day}.csv')"),
        ("read_html", "f = lambda path: pd.read_html(path)"),
        ("remembers", "RATE = 1\n@functools.cache\ndef rate(): return RATE\nf = lambda: rate()"),
        ("randomness", "from numpy.random import seed\nf = lambda: seed(0)"),
        ("randomness", "from random import seed\nf = lambda: seed(0)"),
        ("randomness", "import polars as pl\nf = lambda df: df.select(pl.col('a').shuffle())"),
        ("network", "import httpx\nf = lambda url: httpx.get(url)"),
        ("database", "import duckdb\nf = lambda: duckdb.sql('FROM \"a.csv\"')"),
        ("database", "def f():\n from duckdb import sql\n return sql('FROM t')"),
        ("Connection, which cannot", "import sqlite3\nc = sqlite3.connect(':memory:')\nc.close()\nf = lambda: c"),
        ("polars.read_csv", "import polars as pl\nf = lambda path: pl.read_csv(path)"),
        ("read_table", "from pyarrow.parquet import read_table\nf = lambda path: read_table(path)"),
        ("write_csv", "import polars as pl\nf = lambda: pl.DataFrame().write_csv('a')"),
        ("LazyFrame", "import polars as pl\nlazy = pl.LazyFrame()\nf = lambda: lazy.collect()"),
        ("with eval", "f = lambda text: eval(text)"),
        ("with globals", "f = lambda: globals()['x']"),
        ("changes the global 'n'", "def f():\n global n\n n = 1"),
        ("generator", "g = (x for x in [1])\nf = lambda: next(g)"),
        ("remembers", "@functools.cache\ndef load(): return open('a').read()\nf = lambda: load()"),
        ("size or times", "f = lambda path: os.path.getmtime(path)"),
        ("size or times", "f = lambda path: path.stat().st_size"),
        ("displays", "from IPython.display import display\nf = lambda df: display(df)"),
    ],
)
def test_what_cannot_be_seen_is_a_doubt(doubt, source):
    assert doubt in of_source(source).doubts[0]


def test_ordinary_analysis_raises_no_doubt():
    source = """
import time, json, math, datetime as dt, polars as pl
from pathlib import Path
z = (x for x in [1])
@functools.cache
def steps(n): return n and math.floor(1 + steps(n - 1))
def f(df):
    time.sleep(0)
    df.assign(today=steps(3)).eval("z = x * 2").query("~(z > 1)").name.str.split("x@")
    print(json.load(open("a")), Path("b").read_text(), math.pi, os.environ["C"], dt.date(2024, 1, 1), df.d.dt.time)
    return pl.from_pandas(pd.read_csv("c")), np.random.default_rng(0).normal(), df.email.str.split("@")
"""
    assert of_source(source).doubts == []


def test_a_fingerprint_is_the_same_in_another_process():
    source = IMPORTS + "names = {'a', 'b', 'c'}\nclass A: n = 1\ndef f(x): return x in {'p', 'q', 'r'}, names, A"
    program = "from nbflow.core.fingerprints.fingerprint import *\n" + source
    program += "\nprint(Fingerprint().add('its code', f).finish().digest)"
    other = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": "7"}, text=True
    )
    assert other.strip() == of_source(source).digest


def test_a_flow_counts_by_its_definition_and_not_by_its_last_run():
    flow = nf.Flow("f", nf.Log("a"))
    before = Fingerprint().add("x", flow)
    flow.run()
    assert Fingerprint().add("x", flow).digest == before.digest
    assert Fingerprint().add("x", nf.Flow("f", nf.Log("b"))).digest != before.digest
    assert "x holds a flow, which cannot be fingerprinted" in before.doubts
    assert Fingerprint().add("x", flow.run()).digest != Fingerprint().add("x", flow.run()).digest
