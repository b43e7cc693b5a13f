import json
from pathlib import Path

import pytest

import nbflow as nf
from nbflow.views.panel.links import save, source_of, visible_copy


@pytest.fixture
def executed(tmp_path):
    path = tmp_path / ".nbflow" / "report-1.ipynb"
    path.parent.mkdir()
    path.write_text(json.dumps({"metadata": {"papermill": {"input_path": str(tmp_path / "report.ipynb")}}}))
    return path


def test_an_executed_copy_is_copied_out_of_the_hidden_folder_once(executed, tmp_path):
    assert visible_copy(executed) == visible_copy(executed) == tmp_path / "nbflow-exports" / "report-1.ipynb"


def test_a_copy_that_the_user_edited_is_kept(executed):
    visible_copy(executed).write_text("edited")
    assert visible_copy(executed).read_bytes() == executed.read_bytes()
    assert Path("nbflow-exports/report-1.ipynb").read_text() == "edited"


def test_the_source_is_found_from_the_copy_and_its_absence_is_explained(executed, tmp_path):
    with pytest.raises(nf.NbflowError, match="no longer at"):
        source_of(executed)
    (tmp_path / "report.ipynb").touch()
    assert source_of(executed) == tmp_path / "report.ipynb"
    executed.unlink()
    with pytest.raises(nf.NbflowError, match="no executed copy"):
        source_of(executed)


def test_a_steps_name_cannot_lead_out_of_the_folder(tmp_path):
    assert save("../../a/" + "é" * 300, ".csv", b"").parent == tmp_path / "nbflow-exports"
