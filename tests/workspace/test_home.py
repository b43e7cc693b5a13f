from nbflow.workspace.home import Home, find_home


def test_the_default_is_the_current_folder_and_nothing_is_created(tmp_path, monkeypatch):
    monkeypatch.delenv("NBFLOW_HOME")
    assert find_home() == Home(tmp_path, tmp_path / ".nbflow")
    assert not list(tmp_path.iterdir())


def test_the_nearest_folder_upward_with_a_home_wins(tmp_path, monkeypatch):
    monkeypatch.setenv("NBFLOW_HOME", "")
    for folder in (".nbflow", "a/.nbflow", "a/b/c"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "a/b/.nbflow").write_text("a file is no home")
    monkeypatch.chdir("a/b/c")
    assert find_home() == Home(tmp_path / "a", tmp_path / "a/.nbflow")


def test_the_variable_moves_the_home_but_not_the_notebooks(tmp_path, monkeypatch):
    monkeypatch.setenv("NBFLOW_HOME", "var/state")
    assert find_home() == Home(tmp_path, tmp_path / "var/state")


def test_a_given_folder_wins_over_the_variable(tmp_path):
    assert find_home("jobs") == find_home("jobs/.nbflow") == Home(tmp_path / "jobs", tmp_path / "jobs/.nbflow")
