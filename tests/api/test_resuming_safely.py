"""A resume repeats no write unasked, loses no row, and undoes no newer state."""

import numpy as np
import pandas as pd
import pytest

import nbflow as nf
from nbflow.api.resuming import same_value
from tests.support.steps import failed

ROWS = pd.DataFrame({"id": range(3)})


def test_a_run_that_was_resumed_before_points_to_the_run_that_wrote(probe, resume):
    flow = nf.Flow("f", [probe.bad("x", times=1), probe.ok("write", writes=True), probe.bad("y", times=1)])
    first = failed(flow)
    second = resume(flow, first, check=False)
    with pytest.raises(nf.FlowError, match=f"resumed before, and 'write' is a write.*Resume run {second.id} instead"):
        resume(flow, first)
    assert resume(flow, second).ok and probe.ran.count("write") == 1
    assert resume(flow, first, from_step="write").ok and probe.ran.count("write") == 2


def test_a_write_is_known_after_a_new_step_has_renamed_it(resume):
    first = failed(nf.Flow("f", [nf.Write("t", "a.csv"), nf.Raise("down")]), input={"t": ROWS})
    with pytest.raises(nf.FlowError, match="'first' is a write"):
        resume(nf.Flow("f", nf.Write("t", "a.csv", name="first")), first)


def test_a_called_flows_run_points_to_its_caller(probe, resume):
    child = nf.Flow("child", probe.bad("x", times=1))
    outer = failed(nf.Flow("f", nf.ExecuteIntegration(child, name="call")))
    with pytest.raises(nf.FlowError, match=f"was called by run {outer.id}"):
        resume(child, outer["call"].child)


def test_a_reset_of_remembered_parameters_is_not_undone(probe, resume):
    def flow(*last):
        steps = [nf.SetVariables({"since": "{{ since + 1 }}"}), *last]
        return nf.Flow("f", steps, parameters={"since": nf.Parameter(0, remember=True)})

    flow().run()
    first = failed(flow(probe.bad("x")))
    nf.Workspace().reset_state("f")
    with pytest.raises(nf.FlowError, match="would undo the reset"):
        resume(flow(), first)


def test_a_generator_that_was_partly_read_is_made_again(resume):
    tries = []

    def take(numbers):
        tries.append(next(numbers))
        if len(tries) == 1:
            raise ConnectionError
        return [tries[-1], *numbers]

    flow = nf.Flow("f", [nf.Python(lambda: iter([1, 2, 3]), into="numbers"), nf.Python(take)])
    assert resume(flow, failed(flow)).output["take"] == [1, 2, 3]


def test_a_step_that_can_tell_a_dry_run_is_not_reused_from_one(resume):
    steps = [nf.Python(lambda: 1, into="plain", name="plain"), nf.Python(lambda ctx: ctx.dry_run, into="dry")]
    flow = nf.Flow("f", steps)
    run = resume(flow, flow.run(dry_run=True))
    assert (run["plain"].reused, run.output["dry"]) == (True, False)


def test_new_code_in_the_same_function_counts_as_a_change(resume):
    def value():
        return "old"

    flow = nf.Flow("f", nf.Python(value))
    first = flow.run()
    value.__code__ = (lambda: "new").__code__
    assert resume(flow, first).output["value"] == "new"


def test_writes_through_a_connection_that_could_not_be_closed_do_not_count_as_delivered(probe, resume):
    class Buffered(nf.Connection):
        @nf.action(writes=True)
        def send(self):
            pass

        def close(self):
            raise ConnectionError("the last rows were not sent")

    flow = nf.Flow("f", [nf.DeltaHash("t", key="id"), nf.Action(Buffered(), "send"), probe.bad("x", times=1)])
    run = resume(flow, failed(flow, input={"t": ROWS}))
    assert "may not have arrived" in run.warnings[0]
    assert len(flow.run(input={"t": ROWS}, check=False)["DeltaHash"].output["t"]) == 3


def test_a_stored_error_names_the_loops_item():
    run = failed(nf.Flow("f", nf.ForEach(["EU"], nf.Raise("down"))))
    assert nf.Workspace().run(run.id).error.item == run.error.item == "EU"


LONG = np.arange(5000)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (LONG, LONG.copy(), True),
        (LONG, np.where(LONG == 2500, 0, LONG), False),
        ({"t": ROWS}, {"t": ROWS.copy()}, True),
        ([ROWS], [ROWS + 1], False),
        (float("nan"), float("nan"), True),
        (1, True, False),
        (object(), object(), False),
    ],
)
def test_values_are_the_same_only_if_every_part_is(one, other, same):
    assert same_value(one, other) is same
