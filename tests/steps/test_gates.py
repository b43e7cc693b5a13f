import pandas as pd
import pytest

import nbflow as nf
from tests.support.steps import run


@pytest.mark.parametrize(
    ("settings", "status", "other_branch_goes_on", "flow_goes_on"),
    [
        ({}, "succeeded", True, False),
        ({"scope": "branch"}, "succeeded", True, True),
        ({"error": "no"}, "failed", False, False),
        ({"error": "no", "scope": "branch"}, "failed", True, False),
    ],
)
def test_a_closed_gate_stops_or_fails_the_flow_or_its_branch(
    probe, settings, status, other_branch_goes_on, flow_goes_on
):
    gated = [nf.Gate("true", **settings), probe.ok("never")]
    result = run([nf.Parallel(gated, probe.ok("other")), probe.ok("next")], max_parallel=1)
    assert (result.status, probe.ran) == (status, ["other"] * other_branch_goes_on + ["next"] * flow_goes_on)


def test_a_gate_says_why_it_stopped():
    result = run(nf.Gate("input.t | length == 0"), {"t": []})
    assert result["Gate"].message == "Stopped the flow, because input.t | length == 0."


def test_an_open_gate_does_not_render_its_error():
    assert run(nf.Gate("false", error="{{ input.nothing }}")).status == "succeeded"


def test_flow_control_says_whether_its_test_was_met_and_ends_its_branch_only(probe):
    branches = [nf.FlowControl("t"), probe.ok("never")], [nf.FlowControl("t", "is_empty"), probe.ok("empty")]
    result = run(nf.Parallel(*branches), {"t": pd.DataFrame({"x": []})})
    assert (probe.ran, result["FlowControl"].status) == (["empty"], "succeeded")
    assert result["FlowControl"].message == "The test has_rows was not met: 't' has 0 rows."
    assert result["FlowControl 2"].message == "The test is_empty was met: 't' has 0 rows."


def test_a_table_that_flow_control_removed_stays_out_where_paths_meet():
    data = {"t": [{"x": 1}], "u": [{"x": 2}]}
    assert list(run(nf.Parallel(nf.Log("a"), nf.FlowControl("t", passthrough="u")), data).output) == ["u"]
    assert "Did you mean 'u'" in run(nf.FlowControl("t", passthrough="uu"), data).error.message
