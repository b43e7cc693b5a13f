import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd

import nbflow as nf
from tests.support.command import nbflow

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys("sqlalchemy httpx paramiko s3fs distributed xlsxwriter python_calamine".split()))
from nbflow.cli import main
main(["demo"])
"""


def test_the_demo_sends_everything_then_stops_at_the_gate_then_sends_the_edited_row():
    folder = Path("nbflow-demo")
    first = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True, check=True)
    assert "344 rows were new or changed" in first.stdout and "Gorman" in first.stdout and first.stderr == ""
    assert [path.name for path in Path().iterdir()] == ["nbflow-demo"]
    penguins = pd.read_csv(folder / "penguins.csv")
    pd.testing.assert_frame_equal(pd.read_csv(folder / "changes.csv"), penguins)
    summary = pd.read_csv(folder / "summary.csv", index_col="species")
    assert summary.penguins.to_dict() == {"Adelie": 152, "Chinstrap": 68, "Gentoo": 124}

    assert "No row is new or changed since the last run, so the gate stopped" in nbflow("demo").stdout
    assert nf.Workspace(folder).run(nf.Workspace(folder).runs().id[0]).stopped_by == "Gate"

    # Saved by pandas, as a spreadsheet would: whole numbers gain a ".0".
    penguins.loc[penguins.id == 200, "body_mass_g"] = 9999
    penguins.to_csv(folder / "penguins.csv", index=False)
    assert "1 row was new or changed" in nbflow("demo").stdout
    assert pd.read_csv(folder / "changes.csv")[["id", "body_mass_g"]].values.tolist() == [[200, 9999]]
    assert pd.read_csv(folder / "summary.csv").values.tolist() == [["Gentoo", 1, 9999]]


def test_the_demo_explains_a_bad_edit_also_from_inside_its_folder(monkeypatch):
    Path("nbflow-demo").mkdir()
    monkeypatch.chdir("nbflow-demo")
    Path("penguins.csv").write_text("id,species\n1,Adelie\n1,Gentoo\n")
    result = nbflow("demo", code=1)
    assert "Step 'Detect changes'" in result.stderr and "start afresh" in result.stdout


def test_the_demo_says_so_if_it_cannot_make_its_folder():
    Path("nbflow-demo").touch()
    assert "nbflow-demo" in nbflow("demo", code=1).stderr


def test_a_new_notebook_is_valid_takes_parameters_and_runs():
    nbflow("new", "jobs/it's {new}")
    nbformat.validate(nbformat.read("jobs/it's {new}.ipynb", 4))
    [run] = json.loads(nbflow("run", "jobs/it's {new}.ipynb", "-p", "least", "200", "--json").stdout)["runs"]
    assert (run["flow"], run["steps"][-1]["message"]) == ("it's {new}", "Orders of 200 or more: 1")


def test_new_never_replaces_a_file():
    Path("mine.ipynb").write_text("my work")
    assert "exists already" in nbflow("new", "mine.ipynb", code=2).stderr
    assert Path("mine.ipynb").read_text() == "my work"
    assert "mine.ipynb" in nbflow("new", "mine.py", code=2).stderr
