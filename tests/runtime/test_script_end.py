"""Runs that are still going when their script's last line has run."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

STARTED = """
import time
import nbflow as nf
from nbflow.runtime.threads import script_has_ended

def outlast():
    while not script_has_ended():
        time.sleep(0.05)

steps = [
    nf.Python(outlast, name="Outlast"),
    nf.Read("in.csv", into="t", on_disk={on_disk}),
    nf.DeltaHash("t", key="id"),
    nf.Write("t", "out.csv", name="CSV"),
    nf.Write("t", "out.parquet", name="Parquet"),
]
nf.Flow("late", steps).start(pause_before={pause_before!r})
"""
ON_OWN_THREAD = """
import threading
import nbflow as nf

flow = nf.Flow("late", nf.Write("t", "out.csv"))
flow.run(input={"t": [{"id": 1}]})
threading.Thread(target=lambda: threading.main_thread().join() or flow.run(input={"t": [{"id": 2}]})).start()
"""


def run_script(source):
    ended = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_started_run_does_all_its_work_on_a_long_table(on_disk):
    table = pd.DataFrame({"id": range(200_000), "name": "a name"})
    table.to_csv("in.csv", index=False)
    run_script(STARTED.format(on_disk=on_disk, pause_before=[]))
    for written in (pd.read_csv("out.csv"), pd.read_parquet("out.parquet")):
        pd.testing.assert_frame_equal(written, table)


def test_a_started_run_ends_at_a_pause():
    Path("in.csv").write_text("id\n1\n")
    run_script(STARTED.format(on_disk=False, pause_before=["Parquet"]))
    assert [path.name for path in Path().glob("out.*")] == ["out.csv"]


def test_a_run_on_the_script_s_own_thread_writes_its_file():
    run_script(ON_OWN_THREAD)
    assert Path("out.csv").read_text() == "id\n2\n"
