"""Retries, time-outs and dry runs."""

import pandas as pd
import pytest

import nbflow as nf
from tests.support.steps import run, statuses


def test_a_dry_run_skips_writes_and_what_needs_their_results(probe):
    result = run(
        [
            probe.ok("read", 1),
            probe.ok("send", 2, writes=True),
            nf.SetVariables({"receipt": "{{ input.send }}"}),
            nf.If("receipt == 2", probe.ok("inside", 3)),
            nf.Python(lambda inside: inside, name="needs inside"),
            probe.ok("by edge", after=nf.Edge("send", "input.send > 1")),
            probe.ok("free", after="needs inside"),
        ],
        dry_run=True,
    )
    assert (probe.ran, result.status) == (["read", "free"], "succeeded")
    assert set(statuses(result, "send", "SetVariables", "If", "inside", "needs inside", "by edge")) == {"skipped"}
    assert result["send"].message.startswith("Dry run: would have called")
    assert result.warnings == ["This dry run really ran 'read', 'free'. Give a step writes=True to have it skipped."]


def test_steps_that_were_reused_or_cached_are_not_said_to_have_run():
    def send():
        return 1

    def one():
        return 1

    def check(d):
        return 1 / d

    flow = nf.Flow("f", [nf.Python(send, writes=True), check], parameters={"d": 0})
    resumed = flow.run({"d": 1}, resume=flow.run(check=False), dry_run=True)
    assert resumed.warnings == ["This dry run really ran 'check'. Give a step writes=True to have it skipped."]
    first, second = (nf.Flow("g", one, cache=True).run(dry_run=True) for _ in range(2))
    assert (len(first.warnings), second["one"].cached, second.warnings) == (1, True, [])


def test_reading_a_withheld_property_of_a_dry_run_is_an_ordinary_error(probe):
    result = run(probe.ok("send", 2, writes=True), dry_run=True)
    assert "send" not in result.output
    with pytest.raises(KeyError, match="the dry run skipped 'send'"):
        result.output["send"]


def test_a_dry_run_writes_no_file(tmp_path):
    result = run(nf.Write("t", "out.csv"), {"t": pd.DataFrame({"x": [1, 2]})}, dry_run=True)
    assert ("2 rows" in result["Write"].message, (tmp_path / "out.csv").exists()) == (True, False)
