import datetime as dt
from pathlib import Path

import pandas as pd
import pytest

import nbflow as nf
from tests.support.notebooks import write_notebook


def test_an_empty_workspace_has_empty_tables_and_creates_nothing(tmp_path):
    workspace = nf.Workspace()
    assert list(workspace.runs()) == ["id", "flow", "status", "started", "seconds"]
    assert [len(table) for table in (workspace.runs(), workspace.states(), workspace.integrations())] == [0, 0, 0]
    assert (workspace.prune(), workspace.reset_state("f"), list(tmp_path.iterdir())) == (0, 0, [])


def test_runs_are_listed_newest_first():
    good = nf.Flow("good", nf.Log("hi"))
    first, second = good.run(), nf.Flow("bad", nf.Raise("no")).run(check=False)
    runs = nf.Workspace().runs()
    assert runs[["id", "flow", "status"]].values.tolist() == [
        [second.id, "bad", "failed"],
        [first.id, "good", "succeeded"],
    ]
    assert (runs["started"][1], runs["seconds"][1]) == (first.started, first.seconds)
    assert nf.Workspace().runs(good)["id"].tolist() == [first.id]


def test_a_workspace_with_a_path_stays_there(monkeypatch, tmp_path):
    workspace = nf.Workspace("own")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    nf.Flow("f", [], workspace=workspace).run()
    assert (workspace.path, len(nf.Workspace(tmp_path / "own").runs())) == (tmp_path / "own", 1)
    assert nf.Workspace().runs().empty


def test_integrations_lists_notebooks_with_their_parameters_or_their_problem():
    write_notebook(Path("report.ipynb"), "pass", parameters="region = 'EU'")
    Path("torn.ipynb").write_text("{")
    found = nf.Workspace().integrations().set_index("name")
    assert found["parameters"].to_dict() == {"report": {"region": "EU"}, "torn": None}
    assert pd.isna(found["problem"]["report"]) and "not a Jupyter notebook" in found["problem"]["torn"]


def test_resetting_a_flows_state_sends_every_row_again():
    flow, workspace = nf.Flow("f", nf.DeltaHash("t", key="id")), nf.Workspace()
    flow.run(input={"t": [{"id": 1}]})
    assert workspace.states()[["flow", "keys"]].values.tolist() == [["f", 1]]
    assert workspace.reset_state(flow) == 1
    assert len(flow.run(input={"t": [{"id": 1}]}).output["t"]) == 1


def test_prune_removes_data_then_old_runs_and_never_state():
    flow, workspace = nf.Flow("f", nf.DeltaHash("t", key="id")), nf.Workspace()
    runs = [flow.run(input={"t": [{"id": number}]}) for number in range(3)]
    assert (workspace.prune(), workspace.prune(1), workspace.prune(1)) == (0, 2, 0)
    assert [path.name for path in Path(".nbflow/runs").iterdir()] == [runs[-1].id]
    assert (workspace.prune(older_than=dt.timedelta(days=1)), len(workspace.runs())) == (0, 3)
    assert (workspace.prune(older_than=dt.timedelta(0)), len(workspace.runs())) == (3, 0)
    assert (list(Path(".nbflow/runs").iterdir()), workspace.states()["keys"].tolist()) == ([], [3])


@pytest.mark.parametrize(
    "call",
    [
        lambda: nf.Workspace(3),
        lambda: nf.Workspace().run(0),
        lambda: nf.Workspace().reset_state(None),
        lambda: nf.Workspace().prune(-1),
        lambda: nf.Workspace().prune(older_than=30),
    ],
)
def test_a_wrong_argument_is_refused(call):
    with pytest.raises(nf.FlowError, match=r"must be|takes"):
        call()
