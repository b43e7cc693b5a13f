import datetime as dt
import os
from pathlib import Path

import pandas as pd
import pytest

import nbflow as nf
from tests.support.notebooks import eventually, is_alive, statuses, write_notebook

SLEEP = "import os, time\nwith open('pid', 'w') as file: print(os.getpid(), file=file)\ntime.sleep(600)"


def run(*steps, input=None, dry_run=False, **options):
    return nf.Flow("caller", list(steps), **options).run(input=input, dry_run=dry_run, check=False)


def adder(**options):
    steps = [nf.SetVariables({"total": "{{ a + b }}"}), nf.Python(lambda total: [total], into="totals")]
    return nf.Flow("adder", steps, parameters={"a": 1, "b": 10}, **options)


def test_a_flow_has_its_own_variables_and_gives_properties_and_variables():
    call = nf.ExecuteIntegration(adder(), {"a": "{{ b }}"}, outputs={"sum": "total", "totals": "totals"}, name="call")
    result = run(call, variables={"b": 5, "total": 0}, input={"mine": 1})
    assert dict(result.output) == {"mine": 1, "sum": 15, "totals": [15]}
    assert result.variables == {"b": 5, "total": 0}
    assert isinstance(result["call"].child, nf.Run)
    assert (result["call"].child.variables["b"], result["call"].notebook) == (10, None)


def test_a_flow_sees_only_its_inputs_and_cannot_change_the_callers():
    def spoil(rows, ctx):
        rows.append(2)
        return list(ctx.input)

    call = nf.ExecuteIntegration(nf.Flow("child", spoil), inputs={"rows": "ids"}, outputs="spoil")
    assert dict(run(call, input={"ids": [1], "other": 0}).output) == {"ids": [1], "other": 0, "spoil": ["rows"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"aa": 1}}, r"has no parameter 'aa'. Did you mean 'a'\?"),
        ({"parameters": {"total": 1}}, "'total' is a variable of 'adder'"),
        ({"parameters": {"a": "{{ nobody }}"}}, "'nobody' is not a variable"),
        ({"inputs": ["b"]}, "'b' is a variable"),
        ({"outputs": ["region"]}, "'region' is a variable"),
        ({"outputs": [1]}, "outputs must be a list of names"),
        ({"target": 3}, "target must be a Flow"),
    ],
)
def test_a_wrong_call_is_refused_at_build(options, message):
    with pytest.raises(nf.FlowError, match=f"Step 'ExecuteIntegration': .*{message}"):
        nf.Flow("f", nf.ExecuteIntegration(**{"target": adder(), **options}), parameters={"region": "EU"})


def test_a_failed_flow_runs_its_own_error_branch_and_cleanup_and_fails_the_step():
    seen = []
    child = nf.Flow(
        "child", nf.Raise("no rows"), on_failure=lambda: seen.append("alarm"), cleanup=lambda: seen.append("cleanup")
    )
    result = run(nf.ExecuteIntegration(child, outputs=["x"], name="call"), on_failure=lambda: seen.append("caller"))
    assert (result["call"].status, result.error.message, result["call"].child.status) == ("failed", "no rows", "failed")
    assert seen == ["alarm", "cleanup", "caller"]


def test_a_stop_in_a_flow_neither_fails_nor_stops_the_caller_and_leaves_no_stale_output():
    child = nf.Flow("child", [nf.Stop(), nf.Python(lambda: 2, into="x")])
    result = run(nf.ExecuteIntegration(child, outputs=["x"], name="call"), nf.Log("after"), input={"x": 1})
    assert (result.status, result.stopped_by, result["Log"].status) == ("succeeded", None, "succeeded")
    assert "x" not in result.output
    assert result["call"].message == "child was stopped by 'Stop', before it made 'x'."


def test_an_output_that_a_finished_flow_lacks_is_an_error():
    assert "Did you mean 'total'?" in run(nf.ExecuteIntegration(adder(), outputs=["totl"])).error.message


def test_a_flows_warning_errors_error_rows_and_warnings_pass_to_the_caller():
    steps = [
        nf.ForEach([1, 2], nf.Raise("bad item"), errors_into="rejected"),
        nf.Raise("let pass", on_error="continue"),
        lambda ctx: ctx.warn("look out"),
    ]
    result = run(nf.ExecuteIntegration(nf.Flow("child", steps), outputs=["rejected"], name="call"))
    assert (result.status, result["call"].status, result.result.error_rows) == ("warning", "succeeded", 2)
    assert [error.message for error in result.errors] == ["let pass"]
    assert any("look out" in warning for warning in result.warnings)
    assert len(result.output["rejected"]) == 2


def test_a_dry_run_enters_a_flow_and_skips_only_its_writes():
    steps = [nf.Python(lambda: 1, into="read"), nf.Python(lambda: Path("sent").touch() or 2, "receipt", writes=True)]
    call = nf.ExecuteIntegration(nf.Flow("child", steps), outputs=["receipt", "read"])
    result = run(call, nf.Python(lambda receipt: receipt, name="needs it"), dry_run=True)
    assert (result.output["read"], result["needs it"].status, Path("sent").exists()) == (1, "skipped", False)


def test_a_notebook_takes_and_gives_typed_values_under_other_names():
    cell = "print('working')\nlate = rows[rows.due < day].head(limit)"
    write_notebook("reports/late.ipynb", cell, parameters="day = None\nlimit = 1")
    orders = pd.DataFrame({"due": [dt.date(2024, 1, n) for n in (1, 2, 9)]})
    call = nf.ExecuteIntegration(
        Path("reports/late.ipynb"), {"day": "{{ today }}"}, inputs={"rows": "orders"}, outputs={"overdue": "late"}
    )
    result = run(call, input={"orders": orders}, parameters={"today": dt.date(2024, 1, 5)})
    record = result["ExecuteIntegration"]
    pd.testing.assert_frame_equal(result.output["overdue"], orders.head(1))
    assert (record.log, record.progress, record.child) == ("working\n", (2, 2), None)
    assert statuses(record.notebook) == ["completed"] * 3


def test_a_notebook_is_found_by_name_in_the_workspace_and_each_iteration_keeps_its_copy():
    for name in "ab":
        write_notebook(f"team/{name}.ipynb", f"x = '{name}' * n")
    call = nf.ExecuteIntegration("{{ item }}", {"n": 2}, outputs=["x"], name="call")
    result = run(nf.ForEach(["a", "b", "a"], call, parallel=3, collect=["x"]), workspace="team")
    assert result.output["x"] == ["aa", "bb", "aa"]
    assert len({each["call"].notebook.read_text() for each in result["ForEach"].iterations}) == 3


def test_a_failed_notebook_keeps_its_copy_and_logs_its_traceback():
    write_notebook("n.ipynb", "x = 1", "x / 0")
    record = run(nf.ExecuteIntegration("n", name="call"))["call"]
    assert record.error.message == "notebook 'n.ipynb' failed in cell 2: ZeroDivisionError: division by zero"
    assert "----> 1 x / 0" in record.log
    assert statuses(record.notebook) == ["completed", "failed"]


def test_an_unknown_notebook_parameter_fails_the_step_and_not_the_build():
    write_notebook("n.ipynb", "pass", parameters="region = 'EU'")
    record = run(nf.ExecuteIntegration("n.ipynb", {"regoin": "US"}, name="call"))["call"]
    assert "Did you mean 'region'?" in record.error.message
    assert record.notebook is None


def test_a_dry_run_skips_a_notebook_unless_it_only_reads():
    write_notebook("n.ipynb", "x = 1")
    write = nf.ExecuteIntegration("n", {"region": "EU"}, name="write")
    result = run(write, nf.ExecuteIntegration("n", outputs=["x"], writes=False), dry_run=True)
    assert result["write"].message == "Dry run: would have run n.ipynb with region='EU'."
    assert result.output["x"] == 1


def test_a_time_out_ends_the_notebook_and_is_recorded_in_its_copy():
    write_notebook("n.ipynb", SLEEP)
    result = run(nf.ExecuteIntegration("n", timeout=1, name="call"))
    assert result.error.type == "TimeoutError"
    assert "timed out" in result["call"].notebook.read_text()


def test_a_cancel_ends_the_kernel_and_is_recorded_in_the_copy():
    write_notebook("n.ipynb", SLEEP)
    started = nf.Flow("f", nf.ExecuteIntegration("n", name="call")).start()
    pid = eventually(lambda: Path("pid").exists() and Path("pid").read_text())
    started.cancel()
    assert (started.wait().status, started["call"].status, is_alive(pid)) == ("cancelled", "cancelled", False)
    assert "was cancelled in cell 1" in started["call"].notebook.read_text()


def test_a_notebook_that_runs_a_flow_is_a_target_and_a_secret_is_in_no_file(monkeypatch):
    monkeypatch.setenv("NBFLOW_TEST_TOKEN", "hunter2-Zq8")
    inner = "import nbflow as nf\nflow = nf.Flow('inner', nf.Log('{{ key }}'), parameters={'key': ''})\n"
    write_notebook("n.ipynb", inner + "said = flow.run({'key': token})['Log'].message\nsize = len(token)")
    result = run(nf.ExecuteIntegration("n", {"token": nf.secret("NBFLOW_TEST_TOKEN")}, outputs=["said", "size"]))
    assert dict(result.output) == {"said": "***", "size": 11}
    files = [Path(folder, name) for folder, _, names in os.walk(".") for name in names]
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []
