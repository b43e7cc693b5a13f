import logging

import pytest

import nbflow as nf
from tests.support.steps import run


def test_set_variables_assigns_in_order_and_keeps_types():
    result = run(nf.SetVariables({"a": "{{ 1 + 1 }}", "b": "{{ [a, a] }}", "c": lambda b: len(b), "d": "n={{ c }}"}))
    assert result.variables == {"a": 2, "b": [2, 2], "c": 2, "d": "n=2"}


def test_set_variables_assigns_all_or_none():
    assert run(nf.SetVariables({"a": 1, "b": "{{ input.nothing }}"})).variables == {"a": None, "b": None}


def test_many_parallel_increments_all_count():
    add = nf.SetVariables({"n": "{{ n + 1 }}"})
    assert run(nf.ForEach(range(500), add, parallel=8), variables={"n": 0}).variables["n"] == 500


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("n + 1", True),
        ("input.t | length", True),
        ("2024-01-02", False),
        ("in/out", False),
        (nf.literal("n + 1"), False),
    ],
)
def test_text_that_reads_as_an_expression_draws_a_warning(text, warns):
    result = run(nf.SetVariables({"n": text}))
    assert (result.variables["n"], bool(result.warnings), result.status) == (text, warns, "succeeded")


def test_each_step_keeps_the_variables_as_it_left_them_and_each_run_starts_afresh():
    def grow(ctx, xs):
        xs.append("lost")
        ctx.variables["xs"] += [1]

    flow = nf.Flow("f", [grow, grow], variables={"xs": []})
    for result in (flow.run(), flow.run()):
        assert (result["grow"].variables, result.variables) == ({"xs": [1]}, {"xs": [1, 1]})


def test_wait_polls_until_another_branch_makes_its_condition_true():
    branches = nf.Wait(until="go", every=0.01, timeout=30), [nf.Wait("{{ 0.05 }}"), nf.SetVariables({"go": True})]
    assert run(nf.Parallel(*branches), variables={"go": False}).ok
    assert run(nf.Wait(until="false", every=600, timeout=0.05)).error.type == "TimeoutError"


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_log_records_its_message_once_and_sends_it_to_logging(caplog, level):
    caplog.set_level(level)
    step = run(nf.Log("{{ 1 + 1 }}% done"))["Log"]
    assert (step.message, step.log, "2% done" in caplog.messages) == ("2% done", "2% done\n", level == logging.INFO)
