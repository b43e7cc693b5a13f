import pytest

from nbflow.language import secrets


@pytest.fixture(autouse=True)
def own_workspace(tmp_path, monkeypatch):
    """Each test works in an empty folder, with its own history and state and no secret known."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NBFLOW_HOME", str(tmp_path / ".nbflow"))
    secrets.forget()
