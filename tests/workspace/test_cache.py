import copy
import errno
import gc
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbflow as nf
from nbflow.workspace import cache, cache_files
from tests.support.command import nbflow
from tests.support.kernel_memory import forget_cache

TOKEN = "made-up-token-0123456789"


def numbers(seed):
    return pd.DataFrame({"n": np.arange(5000) + seed, "text": f"row {seed}"})


def wider(numbers):
    return numbers.assign(twice=numbers.n * 2)


def run(seed=0):
    """Run as a new kernel would, check the result, and say which steps were cached."""
    forget_cache()
    done = nf.Flow("f", [numbers, wider], parameters={"seed": seed}, cache=True).run()
    pd.testing.assert_frame_equal(done.output["wider"], wider(numbers(seed)))
    assert done.warnings == []
    return [step.cached for step in done.steps.values()]


def files(pattern="*.*"):
    return sorted((nf.Workspace().home.path / "cache" / "v1").glob(pattern))


def test_tables_share_their_columns_on_disk_and_nothing_is_pickled():
    run()
    assert len([path for path in files() if path.stat().st_size > 10_000 and path.suffix == ".arrows"]) == 3
    assert {path.suffix for path in files()} == {".json", ".arrows"}


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_any_damaged_file_costs_only_time(harm):
    run()
    chance, misses = random.Random(0), 0
    for path in files():
        data = bytearray(path.read_bytes())
        data[chance.randrange(len(data))] ^= 1
        path.unlink() if harm == "delete" else path.write_bytes(data if harm == "flip" else data[: len(data) // 2])
        misses += not all(run())
        assert run() == [True, True]
    assert misses >= 5


def test_an_entry_under_another_key_is_a_miss():
    run(1), run(2)
    entries = files("*.json")
    for path, data in zip(entries, [each.read_bytes() for each in entries[1:] + entries[:1]], strict=True):
        path.write_bytes(data)
    assert run(1) == [False, False]


def test_the_least_recently_used_entries_go_past_the_limit(monkeypatch):
    run(1), run(2)
    size = sum(path.stat().st_size for path in files())
    monkeypatch.setenv("NBFLOW_CACHE", str(size + 20_000))
    for path in files():
        os.utime(path, (1e9, 1e9))
    run(1), run(3)
    assert sum(path.stat().st_size for path in files()) <= size + 20_000
    assert (run(1), run(3), run(2)[0]) == ([True, True], [True, True], False)


def test_a_result_that_is_larger_than_the_limit_stays_in_memory(monkeypatch):
    monkeypatch.setenv("NBFLOW_CACHE", "50kB")
    flow = nf.Flow("f", numbers, parameters={"seed": 0}, cache=True)
    assert [flow.run()["numbers"].cached for _ in range(2)] == [False, True]
    assert files("*.arrows") == []
    monkeypatch.setenv("NBFLOW_CACHE", "plenty")
    with pytest.raises(nf.FlowError, match="NBFLOW_CACHE must be"):
        flow.run()


def test_a_full_disk_is_a_warning_and_memory_still_serves(monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    flow = nf.Flow("f", numbers, parameters={"seed": 0}, cache=True)
    [warning] = flow.run().warnings
    assert "No space left" in warning
    assert flow.run()["numbers"].cached
    assert files() == []


def test_clearing_empties_memory_too_even_from_another_process():
    flow = nf.Flow("f", numbers, parameters={"seed": 0}, cache=True)
    flow.run()
    assert nf.Workspace().clear_cache() > 40_000
    assert (files(), flow.run()["numbers"].cached) == ([], False)
    held = dict(cache._held)
    assert "Emptied the cache" in nbflow("cache", "clear").stdout
    cache._held.update(held)
    assert not flow.run()["numbers"].cached


@pytest.mark.parametrize(
    "steps",
    [
        [nf.Select("t", {"auth": "{{ secret('TOKEN') }}"})],
        [nf.Select("t", {"size": "{{ secret('TOKEN') | length }}"})],
        [nf.Python(lambda: os.environ["TOKEN"], into="early"), nf.Log("{{ secret('TOKEN') }}")],
        [nf.Python(lambda: print(os.environ["TOKEN"])), nf.Log("{{ secret('TOKEN') }}")],
    ],
)
def test_no_secret_reaches_the_disk(steps, monkeypatch):
    import hashlib

    monkeypatch.setenv("TOKEN", TOKEN)
    flow = nf.Flow("f", steps, cache=True)
    runs = [flow.run(input={"t": numbers(0)}) for _ in range(2)]
    assert next(iter(runs[1].steps.values())).cached
    stored = b"".join(path.read_bytes() for path in files())
    assert TOKEN.encode() not in stored
    assert hashlib.sha256(TOKEN.encode()).hexdigest().encode() not in stored
    monkeypatch.setenv("TOKEN", "another-made-up-token")
    assert not next(iter(flow.run(input={"t": numbers(0)}).steps.values())).cached


def test_processes_that_share_evict_and_are_killed_give_right_results(monkeypatch):
    monkeypatch.setenv("NBFLOW_CACHE", "400kB")
    program = (
        "import itertools\nfrom tests.workspace.test_cache import run\n"
        "for turn in itertools.count():\n run(turn % 5)\n print(turn, flush=True)"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, stdout=subprocess.PIPE) as other:
        try:
            for turn in range(7):
                assert other.stdout.readline()
                run(turn % 5)
        finally:
            other.kill()
    for seed in range(5):
        run(seed)
        assert run(seed) == [True, True]


def kinds(seed):
    n = np.arange(5000) + seed
    return pd.DataFrame(
        {
            "whole": n,
            "widest": np.where(n % 2, -(2**63), 2**31),
            "edges": np.where(n % 2, -128, 128),
            "nullable": pd.array([None if each % 7 == 0 else each for each in n], "Int64"),
            "flag": n % 2 == 0,
            "day": pd.to_datetime(n, unit="D"),
            "text": n.astype(str),
        }
    )


def unread_run(**options):
    """A run whose table is still in the cache's files."""
    flow = nf.Flow("f", kinds, parameters={"seed": 0}, cache=True, **options)
    flow.run()
    forget_cache()
    done = flow.run()
    assert done["kinds"].cached
    assert not done.output.entry("kinds").held
    return flow, done


needs_pins = pytest.mark.skipif(not cache_files.MAX_PINNED > 0, reason="files cannot be kept open here")


@needs_pins
def test_a_new_kernel_reads_only_the_tables_that_are_needed(monkeypatch):
    read, reads = cache._read_table, []
    monkeypatch.setattr(cache, "_read_table", lambda *arguments: reads.append(1) or read(*arguments))
    for count in (1, 2):
        forget_cache()
        last = nf.Python(lambda wider, count: wider.head(count), into="top")
        done = nf.Flow("f", [numbers, wider, last], parameters={"seed": 0, "count": count}, cache=True).run()
    assert (len(reads), len(done.output["top"])) == (1, 2)


@needs_pins
def test_a_run_keeps_its_unread_tables_when_the_cache_is_emptied():
    _, done = unread_run()
    nf.Workspace().clear_cache()
    assert files() == []
    pd.testing.assert_frame_equal(done.output["kinds"], kinds(0))


@needs_pins
@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_run_s_data_has_its_unread_tables(copy_of):
    _, done = unread_run()
    pd.testing.assert_frame_equal(copy_of(done.output)["kinds"], kinds(0))


@needs_pins
def test_a_resume_runs_a_step_again_whose_unread_table_has_been_damaged():
    flow = nf.Flow("f", [kinds, nf.Raise("down")], parameters={"seed": 0}, cache=True)
    flow.run(check=False)
    forget_cache()
    failed = flow.run(check=False, keep="none")
    for path in files("*.arrows"):
        path.write_bytes(b"")
    resumed = nf.Flow("f", [kinds, nf.Log("up")], parameters={"seed": 0}, cache=True).run(resume=failed)
    assert "Step 'kinds' runs again. Cannot read the cache" in resumed.warnings[0]
    pd.testing.assert_frame_equal(resumed.output["kinds"], kinds(0))


@needs_pins
def test_the_history_has_the_first_rows_of_an_unread_table():
    _, done = unread_run()
    with pytest.warns(UserWarning, match="only the first"):
        kept = nf.Workspace().run(done.id).output["kinds"]
    assert 0 < len(kept) < 5000
    pd.testing.assert_frame_equal(kept, kinds(0).head(len(kept)))


@needs_pins
def test_damage_to_an_unread_table_between_two_runs_of_a_kernel_is_a_miss():
    flow, _ = unread_run()
    for path in files("*.arrows"):
        path.write_bytes(b"")
    again = flow.run()
    assert (again["kinds"].cached, "damaged" in again["kinds"].cache_reason) == (False, True)
    pd.testing.assert_frame_equal(again.output["kinds"], kinds(0))


@pytest.mark.parametrize("pinned", [0, 256])
def test_a_table_from_the_files_can_be_edited_in_place(pinned, monkeypatch):
    monkeypatch.setattr(cache_files, "MAX_PINNED", min(pinned, cache_files.MAX_PINNED))
    flow = nf.Flow("f", kinds, parameters={"seed": 0}, cache=True)
    flow.run()
    forget_cache()
    table = flow.run().output["kinds"]
    forget_cache()
    gc.collect()  # It is now the only owner of its memory, so pandas writes without a copy.
    table.iloc[1] = table.iloc[2]
    assert table.iloc[1].tolist() == kinds(0).iloc[2].tolist()
    pd.testing.assert_frame_equal(flow.run().output["kinds"], kinds(0))


@needs_pins
def test_files_are_closed_with_the_last_run_that_needs_them():
    flow, done = unread_run()
    assert len(cache_files._pinned) == 8  # Seven columns, and their labels.
    del flow, done
    cache._held.clear()
    gc.collect()
    assert len(cache_files._pinned) == 0


def test_a_cached_preview_does_not_carry_a_later_secret_into_the_history(monkeypatch):
    monkeypatch.setenv("LATER", later := "made-up-later-9876543210")
    flow = nf.Flow("f", nf.Python(lambda: pd.DataFrame({"t": [later] * 2000}), into="t"), cache=True)
    flow.run()
    nf.Flow("g", nf.Log("{{ secret('LATER') }}")).run()
    done = flow.run()
    stored = [path for path in nf.Workspace().home.path.rglob("*") if done.id in str(path) and path.is_file()]
    assert stored
    assert not any(later.encode() in path.read_bytes() for path in stored)
