import nbflow as nf
from tests.support.steps import run


def end(**settings):
    return nf.Gate("true", scope="branch", **settings)


def test_if_passes_on_its_branchs_output_or_its_input(probe):
    assert dict(run(nf.If("{{ 1 > 2 }}", probe.ok("a", 1), probe.ok("b", 2))).output) == {"b": 2}
    assert dict(run(nf.If(lambda x: x > 1, probe.ok("a", 1)), {"x": 1}).output) == {"x": 1}


def test_catch_runs_on_the_failed_steps_input_with_the_error(probe):
    tried = [probe.ok("a", 1), nf.DataFlow([probe.ok("b", 2), probe.bad("x")])]
    result = run(nf.TryCatch(tried, nf.Log("{{ error.step }} {{ error.type }} {{ input.b }}"), "why"))
    assert (result["Log"].message, result.variables, list(result.output)) == (
        "x ValueError 2",
        {"why": "x broke"},
        ["a", "b"],
    )


def test_a_failure_in_catch_fails_the_block(probe):
    result = run(nf.TryCatch(probe.bad("x"), nf.Raise("again: {{ error.message }}")))
    assert [error.message for error in result.errors] == ["again: x broke"]


def test_if_and_try_end_the_branch_they_stand_in(probe):
    result = run([nf.TryCatch(nf.If("true", end())), probe.ok("never")])
    assert (result.status, result.stopped_by, probe.ran) == ("succeeded", "Gate", [])


def test_parallel_drops_an_ended_branchs_data_and_ends_only_if_all_did(probe):
    result = run([nf.Parallel([probe.ok("a", 1), end()], probe.ok("b", 2)), probe.ok("next")])
    assert (list(result["next"].input), result.stopped_by) == (["b"], None)
    assert run([nf.Parallel(end(), end()), probe.ok("never")])["never"].status == "skipped"


def test_a_list_is_not_ended_while_one_of_its_last_steps_went_on(probe):
    assert run([end(), probe.ok("other", after=[])]).stopped_by is None


def test_a_data_flow_contains_an_ended_branch(probe):
    result = run([nf.DataFlow([probe.ok("a", 1), end(), probe.ok("never")]), probe.ok("next")])
    assert (probe.ran, list(result.output), result.stopped_by) == (["a", "next"], ["a"], None)
