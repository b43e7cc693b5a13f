"""A feed on a real file system that has less and less room."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.system import slow

ROWS = 30_000
# The small file system exists only in the namespace of the command, and ends with it.
MOUNTED = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24M small small && exec "$@"', "sh"]
PROGRAM = """
import gc, json, os, shutil
import pandas as pd
os.environ.update(NBFLOW_HOME="small/.nbflow", NBFLOW_MEMORY="1MB", NBFLOW_DISK="1GB")
import nbflow as nf

found = []
for room in (20, 300, 900, 1500, 2200, 3000, 4000, 6000):
    flow = nf.Flow(f"f{room}", [
        nf.Read("orders.csv", into="t", on_disk=True),
        nf.DeltaHash("t", key="id"),
        nf.Sort("t", "id", descending=True),
        nf.Write("t", "small/out.csv"),
    ])
    nf.Flow("first", nf.DeltaHash("t", key="id")).run(input={"t": [{"id": room}]})
    with open("small/filler", "wb") as file:
        file.write(bytes(shutil.disk_usage("small").free - room * 1000))
    try:
        full = flow.run(check=False)
        said = [str(full.error or ""), *full.warnings]
    except nf.NbflowError as error:
        said = [str(error)]
    wrote = len(pd.read_csv("small/out.csv")) if os.path.exists("small/out.csv") else None
    os.remove("small/filler")
    found.append([said, wrote, len(flow.run().output["t"])])
    full = flow = None
    nf.Workspace().reset_state(f"f{room}")
    os.remove("small/out.csv")
    gc.collect()
print(json.dumps(found))
"""


@slow
def test_each_failure_is_clear_and_no_row_is_lost():
    Path("small").mkdir()
    if not shutil.which("unshare") or subprocess.run([*MOUNTED, "true"]).returncode:
        pytest.skip("needs the right to mount a tmpfs, which most containers withhold")
    pd.DataFrame({"id": range(ROWS), "item": [f"item {n} of many" for n in range(ROWS)]}).to_csv("orders.csv")
    done = subprocess.run([*MOUNTED, sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    for said, wrote, again in found:
        assert wrote in (None, ROWS)
        assert again == ROWS or (wrote, again) == (ROWS, 0)
        assert again == 0 or any(word in said[0].lower() for word in ("disk is full", "no space", "no room"))
    assert {wrote for _, wrote, _ in found} == {None, ROWS}
