import pytest
import traitlets

import nbflow as nf
from tests.support.steps import run


def load():
    return 1


def test_default_names_are_numbered_and_give_way_to_explicit_ones():
    steps = [load, load, lambda: 1, nf.Log("a"), nf.If("true", nf.Log("b")), nf.Log("c", name="Log 2"), nf.Stop()]
    assert list(run(steps)) == ["load", "load 2", "Python", "Log", "If", "Log 3", "Log 2", "Stop"]


def test_start_takes_no_name_and_no_record():
    assert list(run(nf.Log("a", name="Start"), start_name="Start")) == ["Start"]


def test_building_changes_no_step_and_touches_nothing(tmp_path):
    step = nf.Log("a")
    before = step.trait_values()
    for _ in range(2):
        nf.Flow("f", [step, step, nf.DeltaHash("t", key="id")])
    assert (step.trait_values(), list(tmp_path.iterdir())) == (before, [])


def test_a_changed_setting_is_checked_and_takes_effect():
    step = nf.Log("a")
    flow = nf.Flow("f", step)
    step.enabled = False
    assert flow.run()["Log"].status == "skipped"
    with pytest.raises(traitlets.TraitError, match="first"):
        step.fork = "frist"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: [nf.Log("a", name="x"), nf.If("true", nf.Log("b", name="x"))], "'x': two steps have this name"),
        (lambda: [load, nf.Log("a", after="laod")], "'Log': after names 'laod'.*Did you mean 'load'"),
        (lambda: [nf.Log("a", after="load"), load], "does not come earlier"),
        (lambda: [nf.Log("a", after="Log")], "does not come earlier"),
        (lambda: [nf.DataFlow(load), nf.Log("a", after="load")], "another list.*'DataFlow'"),
        (lambda: [nf.Log("a", after=nf.Log("b"))], "after must be the name of an earlier step"),
        (lambda: [nf.Log("a", join="al")], "'Log': join cannot be 'al'. Did you mean 'all'"),
        (lambda: [nf.Log("a", name="mine", on_eror="stop")], "'mine': it has no setting 'on_eror'.*'on_error'"),
        (lambda: [nf.Python(load, retry=-1)], "'load': retry must be a whole number"),
        (lambda: [nf.Python(load, timeout=0)], "timeout must be a number of seconds"),
        (lambda: [nf.Python(load, retry=nf.Retry(1, on="OSError"))], "exception class"),
        (lambda: [nf.Python(load())], "must be a function"),
        (lambda: [nf.Log("a"), nf.Log("{{ 1 + }}")], "Step 'Log 2'"),
        (lambda: [load, nf.Log("a", after=nf.Edge("load", "regoin == 1"))], "'regoin'.*Did you mean 'region'"),
        (lambda: [load, nf.Log("{{ load }}")], "write input.load"),
        (lambda: [nf.Log("{{ item }}")], "only inside ForEach"),
        (lambda: [nf.ForEach([1], nf.Log("{{ item }}"), as_="n")], "'item' is not a variable"),
        (lambda: [nf.TryCatch(nf.Log("{{ error.step }}"))], "only in catch"),
        (lambda: [nf.If("this.x > 1", load)], "row by row"),
        (lambda: [lambda this: 1], "row by row"),
        (lambda: [nf.Python(load, into="region")], "'region' is a variable"),
        (lambda: [nf.Python(load, into="input")], "'input' is reserved"),
        (lambda: [nf.SetVariables({"run": 1})], "'run' is reserved"),
        (lambda: [nf.SetVariables({"my total": 1})], "cannot name a variable"),
        (lambda: [nf.Filter("{{ input.a + input.b }}", "true")], "Add into="),
        (lambda: [nf.Upload("partnr", "t", "t.csv")], "no 'partnr'. Did you mean 'partner'"),
        (lambda: [nf.Query("partner", "SELECT 1", "t")], "is a Storage, not a Database"),
        (lambda: [nf.Stop], r"Write Stop\(...\)"),
        (lambda: [[load, load]], "Parallel"),
        (lambda: ["load"], "not a step"),
        (lambda: [nf.Flow("child", [])], "ExecuteIntegration"),
        (lambda: [nf.Parallel()], "no branches"),
        (lambda: [nf.Wait()], "either seconds or until"),
        (lambda: [nf.ForEach([1], nf.If("true", nf.Gate("true")))], "needs a scope"),
        (lambda: [nf.ForEach([1], load, collect="laod")], "Did you mean 'load'"),
    ],
)
def test_a_mistake_is_found_when_the_flow_is_built(build, message):
    with pytest.raises(nf.FlowError, match=message):
        nf.Flow("f", build(), parameters={"region": "EU"}, connections={"partner": nf.Storage("out")})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parameters": {"n": 1}, "variables": {"n": 2}}, "both a parameter and a variable"),
        ({"parameters": {"r": nf.Parameter("EUR", choices=["EU", "US"])}}, "Did you mean 'EU'"),
        ({"parameters": ["n"]}, "must be a dict"),
        ({"variables": {"ctx": 1}}, "reserved"),
        ({"variables": {"rows": 1}, "result": nf.Result("row", "0")}, "result.*Did you mean 'rows'"),
    ],
)
def test_a_wrong_declaration_is_found_when_the_flow_is_built(settings, message):
    with pytest.raises(nf.FlowError, match=message):
        nf.Flow("f", [], **settings)


def test_a_variable_that_a_step_assigns_is_declared_and_starts_as_none():
    assert run([nf.Log("{{ n is none }}"), nf.SetVariables({"n": 1})])["Log"].message == "True"


def test_a_property_may_be_called_item_and_the_scope_wins():
    steps = [nf.ForEach([1], nf.Python(lambda item: item, into="seen"), collect="seen"), lambda item: item]
    assert dict(run(steps, {"item": "mine"}).output) == {"item": "mine", "seen": [1], "Python 2": "mine"}


def nested(depth):
    step = load
    for _ in range(depth):
        step = nf.TryCatch(step, retry=1)
    return step


def test_blocks_nest_and_flows_call_up_to_their_limits_and_no_further():
    assert run(nested(50)).output["load"] == 1
    with pytest.raises(nf.FlowError, match="50 deep"):
        nf.Flow("f", nested(5000))
    flow = nf.Flow("f", load)
    for _ in range(20):
        flow = nf.Flow("f", nf.ExecuteIntegration(flow, outputs=["load"]))
    assert flow.run().output["load"] == 1
    with pytest.raises(nf.FlowError, match="20 deep"):
        nf.Flow("f", nf.ExecuteIntegration(flow))


def test_blocks_nest_no_deeper_by_way_of_calls():
    with pytest.raises(nf.FlowError, match="50 deep"):
        nf.Flow("f", nf.DataFlow(nf.ExecuteIntegration(nf.Flow("child", nested(50)))))


def test_too_many_steps_are_refused_before_they_are_all_counted():
    step = nf.Log("a")
    for _ in range(40):
        step = nf.Parallel(step, step)
    with pytest.raises(nf.FlowError, match="100,000 steps"):
        nf.Flow("f", step)


def test_a_url_in_place_of_a_connection_is_refused_without_showing_it():
    with pytest.raises(nf.FlowError, match=r"Step 'Query': .*a URL is not a connection") as caught:
        nf.Flow("f", nf.Query("postgresql://me:hunter2@db/x", "SELECT 1", into="t"))
    assert "hunter2" not in str(caught.value)
