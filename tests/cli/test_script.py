import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import nbflow as nf
from tests.support.command import nbflow, nbflow_process, write_job

TWO_FLOWS = """
one = nf.Flow("one", nf.Log("{{ n }}"), parameters={"n": 0})
two = nf.Flow("two", [nf.Log("{{ n }}"), nf.Gate("fail", error="told to")], parameters={"n": 0, "fail": False})
"""
NEEDS_A_FILE = """
def check(name):
    Path(name).read_text()

flow = nf.Flow("f", [nf.Log("first"), check], parameters={"name": "a"})
"""


def run(code, *options, exit=0):
    return json.loads(nbflow("run", write_job("job.py", code), "--json", *options, code=exit).stdout)


def flows(report):
    return [each["flow"] for each in report["runs"]]


@pytest.mark.parametrize("ending", ["", "flow.run()", "if __name__ == '__main__': flow.run()", "flow.start()"])
def test_the_flow_runs_once_whether_or_not_the_file_runs_it(ending):
    report = run(f'flow = nf.Flow("f", nf.Wait(0.05), parameters={{"n": 0}})\n{ending}', "-p", "n", "3")
    assert [(each["status"], each["parameters"]) for each in report["runs"]] == [("succeeded", {"n": 3})]


def test_a_flow_that_the_file_chose_not_to_run_is_not_run():
    assert run('flow = nf.Flow("f", [])\nif Path("export.csv").exists(): flow.run()')["runs"] == []


def test_of_several_flows_one_must_be_named_unless_it_calls_the_others():
    assert "'one', 'two'. Name one with --flow" in run(TWO_FLOWS, exit=2)["error"]
    assert flows(run(TWO_FLOWS, "--flow", "two")) == ["two"]
    calling = 'both = nf.Flow("both", [nf.ExecuteIntegration(one), nf.ExecuteIntegration(two)])'
    assert flows(run(TWO_FLOWS + calling)) == ["both"]


def test_a_file_without_a_flow_is_wrong_use():
    assert "neither runs a flow nor defines one" in run("x = 1", exit=2)["error"]


def test_each_flow_gets_the_parameters_that_it_has_and_only_the_named_one_is_resumed():
    code = TWO_FLOWS + "one.run()\ntwo.run()"
    one, two = run(code, "--flow", "two", "-p", "n", "5", "-p", "fail", "True", exit=1)["runs"]
    assert (one["parameters"], two["parameters"]) == ({"n": 5}, {"n": 5, "fail": True})
    assert "add --flow 'two'" in run(code, "--resume", two["id"], exit=2)["error"]
    again = run(code, "--flow", "two", "--resume", "-p", "fail", "False")
    assert [each["resumed_from"] for each in again["runs"]] == [None, two["id"]]


def test_resume_takes_the_last_failure_that_no_later_run_has_made_good():
    [failed] = run(NEEDS_A_FILE, exit=1)["runs"]
    run(NEEDS_A_FILE, "--dry-run", exit=1)
    run(NEEDS_A_FILE, "-p", "name", "job.py")
    Path("a").touch()

    [resumed] = run(NEEDS_A_FILE, "--resume", "--from-step", "Log")["runs"]

    assert (resumed["resumed_from"], resumed["steps"][0]["reused"]) == (failed["id"], False)
    assert f"use --resume {failed['id']}" in run(NEEDS_A_FILE, "--resume", exit=2)["error"]


def test_a_failure_that_the_file_resumed_to_the_end_is_a_success_but_not_by_a_dry_run():
    code = NEEDS_A_FILE + 'failed = flow.run(check=False)\nPath("a").touch()\nflow.run(resume=failed, dry_run=%s)'
    assert run(code % False)["status"] == "succeeded"
    Path("a").unlink()
    assert run(code % True, exit=1)["status"] == "failed"


@pytest.mark.parametrize(
    "ending",
    [
        "try: flow.run()\nexcept nf.FlowFailed: pass",
        "flow.run(check=False)\nraise SystemExit(0)",
        "flow.start()",
        "flow.run(check=False)\nnf.Flow('other', []).run()",
        "flow.run(pause_before='Raise')",
        "import threading\nt = threading.Thread(target=lambda: flow.run(check=False))\nt.start()\nt.join()",
    ],
)
def test_a_flow_that_did_not_succeed_is_never_exit_0(ending):
    assert run(f'flow = nf.Flow("f", nf.Raise("no"))\n{ending}', exit=1)["status"] == "failed"


def test_a_warning_is_exit_0_unless_strict():
    code = 'flow = nf.Flow("f", nf.Raise("no", on_error="continue"))'
    assert run(code)["status"] == run(code, "--strict", exit=1)["status"] == "warning"


def test_a_fault_of_the_file_shows_its_own_line_and_none_of_the_commands():
    stderr = nbflow("run", write_job("job.py", "total = 1 / 0"), code=1).stderr
    assert "ZeroDivisionError" in stderr and "total = 1 / 0" in stderr
    assert stderr.count("File ") == 1
    assert "sys.exit(3)" in run("raise SystemExit(3)", exit=1)["error"]
    assert run('nf.Flow("f", nf.Log("{{ x }}"))', exit=2)["error"].startswith("job.py, line 3: Step 'Log'")


def test_options_reach_the_run():
    code = """
        import pandas as pd
        table = nf.Python(lambda: pd.DataFrame({"id": [1]}), into="t")
        flow = nf.Flow("f", [table, nf.DeltaHash("t", "id"), nf.Write("t", "t.csv")])
    """
    assert run(code, "--dry-run")["runs"][0]["dry_run"] and not Path("t.csv").exists()
    [unkept] = run(code, "--no-save-state", "--keep", "none")["runs"]
    assert Path("t.csv").exists() and list(nf.Workspace().states()["keys"]) == [0]
    assert 'keep="none"' in nbflow("show", unkept["id"], "--step", "Write").stdout


def test_it_imports_its_neighbours_and_runs_in_the_current_folder_unless_told_otherwise():
    write_job("jobs/neighbour_of_job.py", "flow = nf.Flow('f', lambda: Path('here').touch())")
    write_job("jobs/job.py", "from neighbour_of_job import flow")
    nbflow("run", "jobs/job.py")
    assert Path("here").exists() and not Path("jobs/here").exists()
    nbflow("run", "jobs/job.py", "--cwd", "jobs")
    assert Path("jobs/here").exists()


def test_a_forked_worker_can_still_be_terminated():
    code = """
        import multiprocessing, time

        def work():
            Path("working").touch()
            time.sleep(200)

        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        while not Path("working").exists():
            time.sleep(0.01)
        worker.terminate()
        worker.join()
        print(worker.exitcode)
        flow = nf.Flow("f", [])
    """
    assert nbflow_process("run", write_job("job.py", code)).stdout == "-15\n"


def test_quiet_says_nothing_unless_something_fails():
    write_job("job.py", NEEDS_A_FILE)
    assert "Step 'check'" in nbflow("run", "job.py", "-q", code=1).stderr
    assert nbflow("run", "job.py", "-q", "-p", "name", "job.py").output == ""


def test_a_secret_is_masked_in_all_output(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-token")
    code = "flow = nf.Flow('f', nf.Raise(\"{{ secret('TOKEN') }}\"), parameters={'p': 0})"
    result = nbflow("run", write_job("job.py", code), "-p", "p", "hunter2-token", "--json", code=1)
    assert "***" in result.stdout and "hunter2" not in result.output


def test_a_workspace_that_cannot_be_written_warns_of_history_and_fails_on_state(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("NBFLOW_HOME", "file/home")
    assert "history" in run("flow = nf.Flow('f', [])")["runs"][0]["warnings"][0]
    code = "nf.Flow('f', nf.DeltaHash('t', 'id')).run(input={'t': [{'id': 1}]})"
    stderr = nbflow("run", write_job("job.py", code), code=1).stderr
    assert "saved state" in stderr and "Traceback" not in stderr


def test_a_history_from_a_newer_version_only_warns_but_cannot_be_resumed_from():
    run(NEEDS_A_FILE, exit=1)
    with closing(sqlite3.connect(".nbflow/history.db")) as db:
        db.execute("PRAGMA user_version = 999")
    Path("a").touch()
    assert "newer" in run(NEEDS_A_FILE, "--resume", exit=1)["error"]
    assert "newer" in run(NEEDS_A_FILE)["runs"][0]["warnings"][0]
