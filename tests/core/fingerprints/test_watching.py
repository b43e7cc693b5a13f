import os
import random
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nbflow.core.fingerprints import facts, packages
from nbflow.core.fingerprints.facts import observe, outdated
from nbflow.core.fingerprints.watching import watching

TABLE = pd.DataFrame({"a": range(10)})


def watched(call):
    with watching() as watch:
        call()
    return watch


def in_thread(call):
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()


def bind():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))


@pytest.mark.parametrize(
    "read",
    [
        lambda: pd.read_csv("data/a.csv"),
        lambda: Path("data/a.csv").read_text(),
        lambda: np.loadtxt("data/a.csv", skiprows=1),
        lambda: in_thread(Path("data/a.csv").read_bytes),
    ],
)
def test_a_file_that_is_rewritten_with_the_same_size_and_time_is_noticed(read):
    path = Path("data/a.csv")
    path.parent.mkdir()
    path.write_text("a\n1\n")
    watch, before = watched(read), path.stat()
    assert (watch.doubts, outdated(watch.facts.values())) == ([], [])
    path.write_text("a\n2\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    [label] = outdated(watch.facts.values())
    assert label.endswith("a.csv'")


def test_an_old_file_is_known_by_its_stamp_until_that_changes(monkeypatch):
    monkeypatch.setattr(facts, "_CLOCK_TICK_NS", -(10**9))
    Path("a").write_text("1")
    fact = observe("file", "a")
    assert fact._replace(digest="").holds()
    os.utime("a", (0, 0))
    assert fact.holds()
    Path("a").write_text("22")
    assert not fact.holds()


def test_work_for_a_pool_that_was_there_before_is_watched():
    Path("a").touch()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert ("file", "a") in watched(lambda: pool.submit(Path("a").read_text).result()).facts


@pytest.mark.parametrize(
    "look", [lambda: list(Path().glob("*.csv")), lambda: os.path.exists("b.csv"), lambda: Path("b.csv").is_file()]
)
def test_a_file_that_appears_is_noticed(look):
    watch = watched(look)
    assert outdated(watch.facts.values()) == []
    Path("b.csv").touch()
    assert outdated(watch.facts.values())


@pytest.mark.parametrize("path", ["parts", "parts/1.parquet", ["parts/1.parquet"]])
def test_parquet_that_arrow_reads_for_pandas_is_noticed(path):
    Path("parts").mkdir()
    TABLE.to_parquet("parts/1.parquet")
    watch = watched(lambda: pd.read_parquet(path))
    assert (watch.doubts, outdated(watch.facts.values())) == ([], [])
    (TABLE + 1).to_parquet("parts/1.parquet")
    assert outdated(watch.facts.values())


@pytest.mark.parametrize("look", [lambda: os.getenv("RATE"), lambda: "RATE" in os.environ, lambda: dict(os.environ)])
def test_an_environment_variable_is_noticed(look, monkeypatch):
    watch = watched(look)
    assert outdated(watch.facts.values()) == []
    monkeypatch.setenv("RATE", "2")
    assert outdated(watch.facts.values())


@pytest.mark.parametrize(
    ("doubt", "call"),
    [
        ("randomness", lambda: TABLE.sample(2)),
        ("randomness", lambda: random.random()),
        ("randomness", lambda: random.Random().random()),
        ("randomness", lambda: np.random.default_rng().random()),
        ("randomness", lambda: np.random.RandomState().rand()),
        ("changes the file 'out.csv'", lambda: TABLE.to_csv("out.csv")),
        ("changes the file 'out.parquet'", lambda: TABLE.to_parquet("out.parquet")),
        ("randomness", lambda: (np.random.rand(), np.random.seed(0))),
        ("randomness", lambda: np.random.seed()),
        ("randomness", lambda: pl.Series([1, 2]).sample(1, seed=None)),
        ("changes a file", lambda: os.mkdir("out")),
        ("database", lambda: sqlite3.connect(":memory:").close()),
        ("network", bind),
        ("process", lambda: subprocess.run([sys.executable, "-V"], capture_output=True)),
        ("environment", lambda: os.chdir(".")),
    ],
)
def test_an_effect_is_a_doubt(doubt, call):
    assert any(doubt in each for each in watched(call).doubts)


def test_seeded_randomness_and_an_import_are_no_doubt(monkeypatch):
    Path("late_module.py").write_text("import os\nHOME = os.getenv('HOME')")
    monkeypatch.syspath_prepend(os.getcwd())
    watch = watched(
        lambda: (
            TABLE.sample(2, random_state=0),
            np.random.default_rng(0).random(),
            random.Random(0).random(),
            __import__("late_module"),
        )
    )
    del sys.modules["late_module"]
    assert (watch.doubts, watch.facts) == ([], {})


def test_nothing_stays_replaced_after_a_watch():
    def state():
        return os.stat, threading.Thread.start, dict(vars(type(os.environ))), set(os.supports_fd)

    before = state()
    with pytest.raises(ZeroDivisionError), watching():
        assert os.stat in os.supports_fd
        raise ZeroDivisionError
    assert state() == before


def test_a_watch_can_be_the_first_to_ask_which_files_are_a_library_s():
    packages.library_folders.cache_clear()
    with watching() as watch:
        os.path.exists("data.csv")
    assert list(watch.facts) == [("exists", "data.csv")]
