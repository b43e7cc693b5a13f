import json
from pathlib import Path

import nbflow as nf
from tests.support.command import nbflow, write_job
from tests.support.notebooks import statuses, write_notebook


def test_it_runs_in_its_own_folder_and_the_copy_is_kept_with_the_run_without_secrets(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-token")
    monkeypatch.setenv("NBFLOW_HOME", "home")
    code = """
        import os
        token, _ = nf.secret("TOKEN"), print(os.environ["TOKEN"])
        Path("here").write_text(repr(n))
        run = nf.Flow("f", nf.Log("hello")).run()
    """
    source = write_job("jobs/job.ipynb", code, "n = 0").read_bytes()

    result = nbflow("run", "jobs/job.ipynb", "-p", "n", "2.5", "--json")

    report = json.loads(result.stdout)
    copy = Path(report["notebook"])
    assert Path("jobs/here").read_text() == "2.5"
    assert Path("jobs/job.ipynb").read_bytes() == source
    assert copy.is_relative_to(Path("home/runs", report["runs"][0]["id"]).absolute())
    assert "hello" in result.stderr and "***" in result.stderr
    assert "hunter2" not in result.output + copy.read_text()
    assert str(copy) in nbflow("show").stdout
    nbflow("prune", "--keep", "0")
    assert not copy.exists()


def test_a_cell_that_raises_is_exit_1_and_is_marked_in_the_output_notebook():
    write_notebook("job.ipynb", "x = 1", "x / 0", "x = 2")
    result = nbflow("run", "job.ipynb", "out/copy.ipynb", code=1)
    assert "failed in cell 2: ZeroDivisionError" in result.stderr
    assert statuses("out/copy.ipynb") == ["completed", "failed", "pending"]


def test_an_output_notebook_that_cannot_be_saved_is_a_failure():
    write_notebook("job.ipynb", "x = 1")
    Path("file").touch()
    assert "could not be saved" in nbflow("run", "job.ipynb", "file/copy.ipynb", code=1).stderr


def test_a_failed_flow_is_told_once_without_the_notebooks_traceback():
    write_job("job.ipynb", 'nf.Flow("f", nf.Raise("no export")).run()')
    result = nbflow("run", "job.ipynb", "-q", code=1)
    assert result.stderr.count("no export") == 1 and "Traceback" not in result.stderr


def test_a_kernel_that_dies_in_a_run_is_a_failure():
    write_job("job.ipynb", 'import os\nnf.Flow("f", lambda: os._exit(0)).run()')
    report = json.loads(nbflow("run", "job.ipynb", "--json", code=1).stdout)
    assert "lost its kernel" in report["error"]
    assert [report["runs"][0]["status"], *nf.Workspace().runs().status] == ["cancelled", "cancelled"]


def test_without_a_parameters_cell_the_flow_takes_them_and_refuses_a_misspelt_one():
    write_job("job.ipynb", 'print(label)\nnf.Flow("f", nf.Log("in {{ region }}"), parameters={"region": "US"}).run()')
    result = nbflow("run", "job.ipynb", "-p", "region", "EU", "-p", "label", "May", "--log-level", "info")
    assert "May" in result.stderr and "INFO in EU" in result.stderr
    result = nbflow("run", "job.ipynb", "-p", "regoin", "EU", "-p", "label", "May", code=2)
    assert "Did you mean 'region'?" in result.stderr and "Traceback" not in result.stderr


def test_a_run_in_the_background_is_waited_for_after_the_last_cell():
    start = "import nbflow as nf\nrun = nf.Flow('f', [nf.Wait(until=lambda: go, every=0.01), nf.Wait(6)]).start()"
    write_notebook("job.ipynb", "go = False", start, "go = True", "")
    assert json.loads(nbflow("run", "job.ipynb", "--json").stdout)["runs"][0]["status"] == "succeeded"


def test_an_interrupt_cancels_a_run_in_the_background_and_its_cleanup_runs():
    code = """
        nf.Flow("f", nf.Wait(200), cleanup=lambda: Path("cleaned").touch()).start()
        raise KeyboardInterrupt
    """
    nbflow("run", write_job("job.ipynb", code), code=1)
    assert Path("cleaned").exists()


def test_p_changes_a_resumed_runs_parameter_that_the_notebook_hands_on_as_its_default():
    write_job("job.ipynb", 'nf.Flow("f", nf.Gate("n == 0", error="zero"), parameters={"n": n}).run()', "n = 0")
    failed = nf.Flow("f", nf.Gate("n == 0", error="zero"), parameters={"n": 0}).run(check=False)
    [run] = json.loads(nbflow("run", "job.ipynb", "--resume", "-p", "n", "1", "--json").stdout)["runs"]
    assert (run["resumed_from"], run["parameters"]) == (failed.id, {"n": 1})


def test_a_dry_run_of_a_notebook_without_nbflow_is_refused_before_it_writes():
    write_notebook("job.ipynb", "open('sent', 'w')")
    assert "would hold nothing back" in nbflow("run", "job.ipynb", "--dry-run", code=2).stderr
    assert not Path("sent").exists()
