import gc
import threading
import time
import weakref

import pandas as pd
import pytest

import nbflow as nf
from tests.support.steps import run

SEE = nf.Python(lambda item: item, into="seen")


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([1, "{{ 1 + 1 }}"], [1, 2]),
        (range(2), [0, 1]),
        ((n for n in "ab"), ["a", "b"]),
        ("{{ input.xs | reverse | list }}", [2, 1]),
        ("xs", [1, 2]),
        ("regions", ["EU"]),
        ("t", [{"id": 1, "x": None}]),
        ("texts", ["{{ not rendered }}"]),
        (lambda xs: xs[:1], [1]),
    ],
)
def test_items_come_from_a_list_a_template_a_name_or_a_function(items, expected):
    data = {"xs": [1, 2], "t": pd.DataFrame({"id": [1], "x": [float("nan")]}), "texts": ["{{ not rendered }}"]}
    assert run(nf.ForEach(items, SEE, collect="seen"), data, variables={"regions": ["EU"]}).output["seen"] == expected


@pytest.mark.parametrize(("items", "message"), [("word", "not 'abc'"), ("{{ 5 }}", "not 5"), ("wrd", "mean 'word'")])
def test_text_and_numbers_are_never_iterated(items, message):
    assert message in run(nf.ForEach(items, SEE), {"word": "abc"}).error.message


def test_items_are_fixed_on_entry():
    grow = nf.SetVariables({"xs": "{{ xs + [item] }}"})
    assert run(nf.ForEach("xs", grow), variables={"xs": [1, 2]}).variables["xs"] == [1, 2, 1, 2]


def test_only_what_iterations_wrote_to_collected_properties_comes_out_in_item_order():
    def table(item, n):
        time.sleep(0.02 * (3 - item))
        return pd.DataFrame({"v": [item + n]})

    steps = [
        nf.Python(table, into="t"),
        nf.Python(lambda n: n + 1, into="n"),
        nf.If("item > 1", SEE),
        nf.If("false", lambda: 1),
    ]
    result = run(nf.ForEach([1, 2, 3], steps, parallel=3, collect=["t", "seen", "Python 3"]), {"n": 10, "seen": "old"})
    assert (list(result.output["t"].v), result.output["seen"], result.output["n"]) == ([11, 12, 13], [2, 3], 10)
    assert result.output["Python 3"].empty


def test_iterations_overlap_up_to_parallel():
    meet = threading.Barrier(3, timeout=30)
    assert run(nf.ForEach(range(6), lambda: meet.wait(), parallel=3)).ok


def test_nested_loops_see_both_items():
    inner = nf.ForEach([1, 2], nf.Python(lambda item, n: f"{item}{n}", into="x"), as_="n", collect="x")
    result = run(nf.ForEach(["a", "b"], inner, collect="x"))
    assert result.output["x"] == [["a1", "a2"], ["b1", "b2"]]
    assert result["ForEach"].iterations[0]["ForEach 2"].iterations[1]["Python"].output["x"] == "a2"
    assert result["Python"].output["x"] == "b2"


def test_no_iteration_starts_after_a_failure_and_the_step_shows_the_failed_one():
    result = run(nf.ForEach([1, 0, 2], nf.Python(lambda item: 1 / item, name="divide")))
    assert [each["divide"].status for each in result["ForEach"].iterations] == ["succeeded", "failed"]
    assert (result.error.step, result["divide"].status) == ("divide", "failed")


@pytest.mark.parametrize(("scope", "seen", "stopped_by"), [("flow", [1], "Gate"), ("branch", [1, 3], None)])
def test_a_gate_ends_the_flow_or_one_iteration(scope, seen, stopped_by):
    result = run(nf.ForEach([1, 2, 3], [nf.Gate("item == 2", scope=scope), SEE], collect="seen"))
    assert (result.output["seen"], result.stopped_by) == (seen, stopped_by)


@pytest.mark.parametrize("items", [pd.DataFrame({"n": [1, 0, 2]}), [{"n": 1}, {"n": 0}, {"n": 2}]])
def test_errors_into_takes_the_failed_items_and_the_rest_go_on(items):
    steps = [SEE, nf.Python(lambda item: 2 / item["n"], into="x")]
    result = run(nf.ForEach("items", steps, collect=["x", "seen"], errors_into="bad"), {"items": items})
    assert result.output["bad"].to_dict("records") == [{"n": 0, "error": "division by zero", "step": "ForEach"}]
    assert (result.output["x"], len(result.output["seen"])) == ([2, 1], 2)
    assert (result.status, result.result.error_rows, result.errors) == ("warning", 1, [])


def test_the_error_table_is_made_even_if_empty():
    result = run(nf.ForEach([1], SEE, errors_into="bad"))
    assert (list(result.output["bad"]), len(result.output["bad"]), result.status) == (
        ["item", "error", "step"],
        0,
        "succeeded",
    )


def test_rows_rejected_inside_a_loop_are_collected_once():
    def check(rule):
        return nf.Check("t", {"odd": rule}, errors_into="bad")

    steps = [check("this.x != 1"), nf.ForEach([2, 3], check("this.x != item"), collect="bad")]
    result = run(steps, {"t": pd.DataFrame({"x": [1, 2, 3, 4]})})
    assert (list(result.output["bad"].x), result.result.error_rows) == ([1, 2, 3], 3)


def test_a_long_loop_keeps_data_for_its_first_hundred_its_last_and_its_failed_iterations():
    class Big:
        pass

    made = []

    def make(item):
        made.append(weakref.ref(big := Big()))
        return big

    loop = run(nf.ForEach(range(300), [make, nf.Gate("item == 150", "no", "branch")], errors_into="bad"))["ForEach"]
    gc.collect()
    kept = [*range(100), 150, 299]
    assert [index for index, each in enumerate(loop.iterations) if "make" in each["make"].output] == kept
    assert [index for index, ref in enumerate(made) if ref()] == kept
    assert {each["make"].status for each in loop.iterations} == {"succeeded"}


def test_while_hands_each_iteration_the_last_ones_output():
    steps = [nf.Python(lambda n: n * 2, into="n"), nf.Python(lambda n: pd.DataFrame({"n": [n]}), into="page")]
    result = run(nf.While("input.n < 8", steps, collect="page"), {"n": 1})
    assert (result.output["n"], list(result.output["page"].n)) == (8, [2, 4, 8])


def test_while_may_reach_its_limit_but_not_pass_it():
    def loop(limit):
        return run(nf.While("n < 3", nf.SetVariables({"n": "{{ n + 1 }}"}), max_iterations=limit), variables={"n": 0})

    assert loop(3).ok
    assert (loop(2).error.step, "max_iterations" in loop(2).error.message) == ("While", True)


def test_a_resumed_loop_says_that_it_does_not_try_rejected_items_again():
    loop = nf.ForEach([1, 0], nf.Log("{{ 1 / item }}"), errors_into="bad")
    flow = nf.Flow("f", [loop, nf.Gate("input.bad | length > 0", error="some failed")])
    first = flow.run(check=False)
    [warning] = flow.run(resume=first, check=False).warnings
    assert not first.warnings
    assert "does not try again the 1 item in 'bad'" in warning
