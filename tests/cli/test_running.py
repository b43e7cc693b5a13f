"""What holds for both kinds of file."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from papermill.cli import _resolve_type

import nbflow as nf
from tests.support.command import COMMAND, nbflow, nbflow_process, write_job
from tests.support.notebooks import eventually

both_kinds = pytest.mark.parametrize("job", ["job.py", "job.ipynb"])

FLAKY = """
def send(region):
    with open("sent.txt", "a") as file:
        file.write(region)

def finish():
    print("from a step")
    Path("mended").read_text()

flow = nf.Flow("flaky", [nf.Python(send, writes=True), finish], parameters={"region": "US"})
"""


@both_kinds
def test_a_failure_under_check_false_is_exit_1_and_resume_goes_on_with_the_same_parameters(job):
    write_job(job, FLAKY + 'flow.run({"region": globals().get("region", "US")}, check=False)', 'region = "US"')

    failure = nbflow("run", job, "-p", "region", "EU", "--json", code=1)
    [failed] = json.loads(failure.stdout)["runs"]
    assert (failed["error"]["step"], failed["error"]["type"]) == ("finish", "FileNotFoundError")
    assert 'Path("mended").read_text()' in failure.stderr
    assert f"nbflow show {failed['id']}" in failure.stderr
    assert "from a step" in failure.stderr

    Path("mended").touch()
    success = nbflow("run", job, "--resume", "--json")
    [resumed] = json.loads(success.stdout)["runs"]
    assert (resumed["resumed_from"], resumed["parameters"]) == (failed["id"], {"region": "EU"})
    assert [step["reused"] for step in resumed["steps"]] == [True, False]
    assert "region stays 'EU'" in success.stderr
    assert Path("sent.txt").read_text() == "EU"


@both_kinds
@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_cancels_the_run_and_cleanup_finishes(job, number, code):
    steps = """
        def started():
            Path("started").touch()

        def cleaning():
            Path("cleaning").touch()

        def cleaned():
            Path("cleaned").touch()

        # For longer than the kernel of a called notebook is given.
        nf.Flow("slow", [started, nf.Wait(200)], cleanup=[cleaning, nf.Wait(2.2), cleaned]).run()
    """
    write_job(job, steps)
    # As a shell starts a background job: with interrupts ignored.
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *COMMAND, "run", job, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        eventually(Path("started").exists)
        process.send_signal(number)
        eventually(Path("cleaning").exists)
        if number == signal.SIGTERM:
            process.terminate()  # `timeout` sends it twice.
        stdout, stderr = process.communicate()

    assert process.returncode == code, stderr
    assert Path("cleaned").exists()
    assert "Traceback" not in stderr
    report = json.loads(stdout)
    assert [report["status"], *nf.Workspace().runs().status] == ["cancelled", "cancelled"]
    assert job.endswith(".py") or Path(report["notebook"]).exists()


def test_json_is_alone_on_stdout_whatever_the_file_and_its_children_print():
    noise = """
        import atexit, os
        print("printed")
        os.system("echo from a child")
        atexit.register(print, "at exit")
        flow = nf.Flow("f", nf.Log("hello"))
    """
    result = nbflow_process("run", write_job("job.py", noise), "--json")
    assert json.loads(result.stdout)["status"] == "succeeded"
    assert all(text in result.stderr for text in ("printed", "from a child", "at exit", "hello"))
    assert "\x1b" not in result.stderr


def test_log_level_gives_records_with_times_in_place_of_progress():
    result = nbflow_process("run", write_job("job.py", 'flow = nf.Flow("f", nf.Stop())'), "--log-level", "info")
    assert [line.split()[2] for line in result.stderr.splitlines()] == ["INFO"] * 3
    assert "stopped by 'Stop'" in result.stderr


def test_values_are_typed_as_papermill_types_them():
    texts = ["7", "007", "-1.5", "1e3", "1_000", "True", "true", "None", "", "2024-05-01", "[1]", "{{ x }}"]
    names = [f"p{number}" for number in range(len(texts))]
    job = f"""
        flow = nf.Flow("f", [], parameters=dict.fromkeys({names}))
        print(list(flow.run().parameters.values()))
    """
    options = [word for name, text in zip(names, texts, strict=True) for word in ("-p", name, text)]
    assert nbflow("run", write_job("job.py", job), *options).stdout == f"{[_resolve_type(text) for text in texts]}\n"


def test_raw_text_and_yaml_set_what_p_cannot():
    Path("values.yaml").write_text("day: 2024-05-01\nzip: 1")
    job = 'print(nf.Flow("f", [], parameters=dict.fromkeys(["zip", "regions", "day"])).run().parameters)'
    result = nbflow("run", write_job("job.py", job), "-r", "zip", "007", "-y", "regions: [EU]", "-f", "values.yaml")
    assert result.stdout == "{'zip': '007', 'regions': ['EU'], 'day': '2024-05-01'}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["jbo.py"], "Did you mean 'job.py'?"),
        (["data.csv"], "not a notebook or a Python file"),
        (["data.ipynb"], "not a Jupyter notebook"),
        (["broken.py"], "not valid Python"),
        (["job.py", "out.ipynb"], "both must be .ipynb"),
        (["job.ipynb", "data.csv"], "both must be .ipynb"),
        (["job.ipynb", "job.ipynb"], "would replace notebook"),
        (["job.py", "-p", "regoin", "EU"], "Did you mean 'region'?"),
        (["job.ipynb", "-p", "regoin", "EU"], "Did you mean 'region'?"),
        (["job.py", "--flow", "flakey"], "Did you mean 'flaky'?"),
        (["job.py", "--from-step", "send"], "Add --resume"),
        (["job.py", "--resume"], "no failed or cancelled run"),
        (["job.py", "--resume", "nothing"], "no run 'nothing'"),
        (["job.py", "--resume", ""], "empty id"),
        (["job.py", "-y", "[1"], "not valid YAML"),
        (["job.py", "-y", "EU"], "names with values"),
        (["job.py", "-q", "--log-level", "info"], "Use one of the two"),
    ],
)
def test_wrong_use_is_exit_2_with_its_cause_and_nothing_runs(arguments, message):
    write_job("job.py", FLAKY)
    write_job("job.ipynb", FLAKY + "flow.run()", 'region = "US"')
    for name in ("data.csv", "data.ipynb", "broken.py"):
        Path(name).write_text("a b\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    result = nbflow("run", "--json", *arguments, code=2)

    report = json.loads(result.stdout)
    assert (report["status"], report["exit_code"], report["runs"]) == ("refused", 2, [])
    assert message in report["error"] and message in result.stderr
    assert "Traceback" not in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_resume_may_come_before_the_file():
    write_job("job.py", FLAKY)
    nbflow("run", "job.py", code=1)
    Path("mended").touch()
    nbflow("run", "--resume", "job.py")
    assert Path("sent.txt").read_text() == "US"


@pytest.mark.parametrize(
    ("words", "advice"),
    [(["resume"], "nbflow run FILE --resume"), (["run", "job.py", "-p", "region=New York"], "-p region 'New York'")],
)
def test_a_likely_guess_is_answered_with_the_right_spelling(words, advice):
    assert advice in nbflow(*words, code=2).stderr


def test_quiet_is_silent_on_success_but_tells_of_rejected_rows():
    write_job(
        "job.py",
        """
        check = nf.Check("rows", {"small": "this.n >= least"}, errors_into="bad")
        flow = nf.Flow("f", [nf.Python(lambda: [{"n": 1}], into="rows"), check], parameters={"least": 0})
        """,
    )
    assert nbflow("run", "job.py", "--quiet").output == ""
    assert "It rejected 1 row." in nbflow("run", "job.py", "--quiet", "-p", "least", "2").stderr
