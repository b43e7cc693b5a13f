import pickle
import random

import numpy as np
import pandas as pd
import pytest

import nbflow as nf
from nbflow.core.errors import DataError
from nbflow.core.pipeline import Ambiguous, Entry, Pipeline, meet
from tests.support.steps import run


def put(into, value, **settings):
    return nf.Python(lambda: value, into=into, **settings)


def test_the_pipeline_is_read_only_and_keeps_its_order():
    output = run([put("b", 1), put("a", 2), put("b", 3)], {"z": 0}).output
    assert list(output.items()) == [("z", 0), ("b", 3), ("a", 2)]
    with pytest.raises(TypeError):
        output["a"] = 1


def test_an_unknown_property_is_a_key_error_with_the_nearest_name():
    with pytest.raises(KeyError, match="Did you mean 'members'"):
        run(put("members", 1)).output["member"]


def test_changes_in_place_reach_no_snapshot_sibling_or_caller():
    def spoil(table, nested):
        table["x"] = 0
        table.columns = ["y"]
        nested["list"].append(2)
        nested["table"].loc[0, "x"] = 0

    mine = {"table": pd.DataFrame({"x": [7]}), "nested": {"list": [1], "table": pd.DataFrame({"x": [7]})}}
    result = run(nf.Parallel(spoil, [nf.Wait(0.02), nf.Python(lambda nested: nested["list"], into="seen")]), mine)
    for data in (mine, result["spoil"].input, result.output):
        assert (data["table"].x[0], data["nested"]["list"], data["nested"]["table"].x[0]) == (7, [1], 7)
    assert result.output["seen"] == [1]


def test_a_value_that_its_maker_changes_later_stays_as_it_was():
    kept = [1]
    result = run([put("xs", kept), lambda: kept.append(2)])
    result.output["xs"].append(3)
    assert result.output["xs"] == [1]


def test_unchanged_columns_are_shared():
    table = pd.DataFrame({"x": np.arange(1000)})
    result = run(nf.Python(lambda t: t.assign(y=1), into="t"), {"t": table})
    assert np.shares_memory(result.output["t"].x.to_numpy(), table.x.to_numpy())


def test_a_write_replaces_the_one_it_descends_from():
    assert run([put("x", 1), nf.Parallel(nf.Log("untouched"), put("x", 2))]).output["x"] == 2


def test_unrelated_writes_are_ambiguous_until_written_again():
    both = nf.Parallel(put("x", 1, name="left"), put("x", 2, name="right"))
    assert run([both, nf.Log("never reads it")]).ok
    error = run([both, nf.Python(lambda x: x, name="reader")]).error
    assert error.step == "reader"
    assert "'left' and 'right'" in error.message
    assert run([both, put("x", 3), nf.Python(lambda x: x, into="y")]).output["y"] == 3


def test_rejected_rows_from_parallel_paths_add_up():
    def check(rule):
        return nf.Check("t", {rule: rule}, errors_into="bad")

    steps = [check("this.x != 1"), nf.Parallel(check("this.x != 2"), check("this.x != 3"), check("this.x != 9"))]
    result = run(steps, {"t": pd.DataFrame({"x": [1, 2, 3, 4]})})
    assert (list(result.output["bad"].x), result.result.error_rows, result.status) == ([1, 2, 3], 3, "warning")


@pytest.mark.parametrize("seed", range(30))
def test_meeting_keeps_exactly_the_writes_that_no_other_descends_from(seed):
    rng = random.Random(seed)
    made = [(Pipeline(), frozenset())]
    ancestors = {}
    for number in range(60):
        parents = rng.sample(made, min(len(made), rng.choice([1, 1, 2, 3])))
        pipeline, seen = meet([p for p, _ in parents]), frozenset().union(*(s for _, s in parents))
        for name in "abc":
            mine = {write for write in seen if write[0] == name}
            latest = {step for _, step in mine - {old for write in mine for old in ancestors[write]}}
            entry = pipeline.entry(name)
            heads = entry.heads if isinstance(entry, Ambiguous) else [entry] if entry else []
            assert {head.step for head in heads} == latest
        write = (rng.choice("abc"), str(number))
        ancestors[write] = seen
        made.append((pipeline.put(write[0], Entry(write[1], number)), seen | {write}))


def test_a_pickled_pipeline_has_its_unloaded_values_and_lacks_the_removed_and_the_lost():
    def lost():
        raise DataError("it was not kept")

    writes = {
        "unloaded": Entry("s", load=lambda: 5),
        "removed": Entry.removal("s"),
        "lost": Entry("s", load=lost, whole=False),
    }
    copied = pickle.loads(pickle.dumps(Pipeline().with_writes(writes)))
    assert (copied["unloaded"], "removed" in copied) == (5, False)
    with pytest.raises(DataError, match="it was not kept"):
        copied["lost"]
    with pytest.raises(DataError, match="it was not kept"):
        pickle.dumps(Entry("s", load=lost))
