import pandas as pd
import pytest

import nbflow as nf
from tests.support.steps import run


def test_parameters_have_defaults_and_the_callers_values_are_never_templates():
    flow = nf.Flow("f", nf.Log("{{ who }}"), parameters={"who": "world"})
    assert [flow.run(given)["Log"].message for given in (None, {"who": "{{ 1 }}"})] == ["world", "{{ 1 }}"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": {"region": "UK"}}, "cannot be 'UK'"),
        ({"parameters": {"n": 1}}, "Move it to parameters"),
        ({"input": {"n": 1}}, "'n' is a variable"),
        ({"input": pd.DataFrame()}, "input must be a dict"),
        ({"max_parallel": 0}, "max_parallel"),
        ({"keep": "al"}, "Did you mean 'all'"),
        ({"from_step": "Log"}, "resume="),
    ],
)
def test_a_wrong_call_is_refused_before_anything_runs(arguments, message):
    parameters = {"region": nf.Parameter("EU", choices=["EU", "US"])}
    flow = nf.Flow("f", nf.Log("a"), parameters=parameters, variables={"n": 0})
    with pytest.raises(nf.FlowError, match=message):
        flow.run(**arguments)
    assert flow.last_run is None


def test_a_failed_run_raises_unless_unchecked_and_is_the_last_run_either_way(probe):
    flow = nf.Flow("f", probe.bad("x"))
    with pytest.raises(nf.NbflowError, match=r"The flow 'f' failed\. Step 'x': ValueError: x broke") as caught:
        flow.run()
    assert caught.value.run is flow.last_run
    assert flow.run(check=False) is flow.last_run is not caught.value.run
    with pytest.raises(nf.FlowFailed):
        flow.start().wait()
    assert flow.start(check=False).wait().status == "failed"


def test_start_returns_at_once_and_the_record_is_live(probe):
    started = nf.Flow("f", [probe.ok("a", waits_for="go"), probe.ok("b")]).start()
    assert probe.event("a started").wait(30)
    assert (started.status, started["a"].status, started["b"].status) == ("running", "running", "pending")
    with pytest.raises(TimeoutError):
        started.wait(0.01)
    probe.event("go").set()
    assert started.wait() is started
    assert started.ok


def test_runs_of_one_flow_at_once_keep_apart():
    flow = nf.Flow("f", [nf.Wait(0.05), nf.SetVariables({"n": "{{ n * 2 }}"})], parameters={"n": 0})
    assert [each.wait().variables["n"] for each in [flow.start({"n": n}) for n in range(4)]] == [0, 2, 4, 6]


def test_to_frame_has_a_row_per_step(probe):
    frame = run(
        [nf.Filter("t", "this.x > 1"), probe.bad("x"), probe.ok("never")], {"t": [{"x": 1}, {"x": 2}]}
    ).to_frame()
    assert frame.set_index("step").status.to_dict() == {"Filter": "succeeded", "x": "failed", "never": "skipped"}
    assert (frame.rows[0], frame.error[1]) == (1, "x broke")


def test_an_unknown_step_is_a_key_error_with_the_nearest_name(probe):
    with pytest.raises(KeyError, match="Did you mean 'load'"):
        run(probe.ok("load"))["laod"]


def test_the_result_counts_rows_sent_unless_expressions_replace_it():
    steps, data = [nf.Write("t", "a.csv"), nf.Write("t", "b.csv")], {"t": [{"x": 1}, {"x": 2}]}
    assert run(steps, data).result == (4, 0)
    replaced = run(steps, data, result=nf.Result("input.t | length", "1"))
    assert (replaced.result, replaced.status) == ((2, 1), "warning")


def test_a_result_that_cannot_be_read_fails_a_finished_run_and_warns_on_a_stopped_one(probe):
    result = nf.Result("input.nothing | length", "0")
    assert (run([], result=result, on_failure=probe.ok("alarm")).status, probe.ran) == ("failed", ["alarm"])
    stopped = run(nf.Stop(), result=result)
    assert (stopped.status, len(stopped.warnings)) == ("succeeded", 1)


MEMBERS = {"t": pd.DataFrame({"id": [1, 2, 3], "age": [10, 20, 30]})}
STEPS = [
    nf.Python(lambda t: t.assign(age=t.age.replace(20, 21), adult=True), into="t", name="edit"),
    nf.DataFlow(nf.Filter("t", "this.id != 2", into="kept")),
]


def test_diff_shows_what_a_step_did():
    result = run(STEPS, MEMBERS)
    edit = result["edit"].diff("t", key="id")
    assert (list(edit.changed.id), edit.added_columns, len(edit.added)) == ([2], ["adult"], 0)
    assert list(result["Filter"].diff("kept").removed.id) == [2]
    assert not result["Filter"].diff("t")
    with pytest.raises(nf.FlowError, match="Did you mean 'kept'"):
        result["Filter"].diff("kep")


def test_trace_follows_a_row_through_the_steps():
    assert run(STEPS, MEMBERS).trace("id", 2).to_numpy().tolist() == [
        ["Start", "t", "appeared"],
        ["edit", "t", "changed"],
        ["Filter", "kept", "dropped"],
    ]


def test_render_tries_a_template_or_expression_on_a_steps_output():
    result = run(STEPS, MEMBERS, variables={"n": 1})
    assert result.render("{{ input.t.age | max + n }}", at="edit") == 31
    assert result.render("input.kept | length") == 2
    with pytest.raises(nf.NbflowError, match="kept"):
        result.render("{{ input.kept }}", at="edit")


def test_a_workspace_may_be_given_as_a_path(tmp_path):
    nf.Flow("f", nf.DeltaHash("t", key="id"), workspace=tmp_path / "own").run(input=MEMBERS)
    assert (tmp_path / "own" / ".nbflow" / "state.db").exists()
