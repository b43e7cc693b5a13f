import datetime as dt
import os
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import nbflow as nf

TABLE = pd.DataFrame({"id": [1, 2, 3], "x": [10, 20, 30]})


def cell(source, names=None):
    """Run source as a notebook would, and return its names."""
    names = {"__name__": "__main__", "pd": pd, "np": np, "os": os} if names is None else names
    exec(source, names)
    return names


def run(*steps, parameters=None, input=None, **options):
    return nf.Flow("f", steps, parameters=parameters, cache=True).run(input=input or {"t": TABLE}, **options)


def ran(done):
    return {name: step.cache_reason for name, step in done.steps.items() if step.attempts and not step.cached}


def total(t):
    return int(t.x.sum())


def test_the_cache_is_off_unless_asked_for():
    flow = nf.Flow("f", total)
    runs = [flow.run(input={"t": TABLE}) for _ in range(2)]
    assert (runs[1]["total"].cached, runs[1]["total"].cache_reason) == (False, "")
    assert not (nf.Workspace().home.path / "cache").exists()
    assert [flow.run(input={"t": TABLE}, cache=True)["total"].cached for _ in range(2)] == [False, True]
    assert not run(total, cache=False)["total"].cached


def test_an_edit_runs_only_what_it_reaches_and_the_history_says_why():
    names = cell("def clean(t): return t[t.x > 10]\ndef kept(t): return clean(t)\ndef ids(t): return list(t.id)")
    steps = [names["kept"], names["ids"], nf.RowCount("kept", "rows")]
    assert set(ran(run(*steps)).values()) == {"it has no earlier result in the cache"}
    assert ran(run(*steps)) == {}
    cell("def clean(t): return t[t.x > 20]", names)
    edited = run(*steps)
    assert ran(edited) == {"kept": "the helper 'clean' changed", "RowCount": "the table 'kept' changed"}
    assert edited.variables == {"rows": 1}
    stored = nf.Workspace().run(edited.id)
    assert (ran(stored), stored["ids"].cached) == (ran(edited), True)
    cell("def clean(t): return t[t.x >= 30]", names)
    assert list(ran(run(*steps))) == ["kept"]


def test_a_parameter_reaches_only_the_steps_that_read_it():
    steps = [nf.Filter("t", "this.x > least", into="big"), total]
    run(*steps, parameters={"least": 10})
    assert ran(run(*steps, parameters={"least": 20})) == {"Filter": "the parameter 'least' changed"}


def test_a_steps_name_and_place_do_not_count():
    run(nf.Python(total, into="sum"))
    assert run(nf.Log("first"), nf.Python(total, into="sum", name="other", notes="n", retry=1))["other"].cached
    assert run(nf.Python(total, name="named")).output["named"] == 60


def test_an_argument_with_a_default_follows_the_pipeline():
    def scaled(t, by=1):
        return total(t) * by

    assert [run(scaled, input={"t": TABLE, **more}).output["scaled"] for more in ({}, {"by": 2}, {})] == [60, 120, 60]


def test_a_function_that_takes_the_whole_pipeline_depends_on_all_of_it():
    step = nf.Python(lambda input: sorted(input), into="names")
    run(step)
    assert ran(run(step)) == {}
    assert run(step, input={"t": TABLE, "u": 1}).output["names"] == ["t", "u"]


@pytest.mark.parametrize(
    "reader",
    [
        nf.Read("a.csv", into="a"),
        nf.Read("*.csv", into="a"),
        nf.Python(lambda: pd.read_csv("a" + ".csv"), into="a"),
        nf.Python(lambda: duckdb.sql("FROM 'a.csv'").df(), into="a"),
        nf.Python(lambda: pl.read_csv("a.csv").to_pandas(), into="a"),
        nf.Sql("FROM read_csv('a.csv')", into="a"),
    ],
    ids=["Read", "glob", "pandas", "DuckDB", "polars", "Sql"],
)
def test_a_file_that_is_rewritten_within_the_same_second_is_read_again(reader):
    path = Path("a.csv")
    for number in (1, 1, 2):
        path.write_text(f"n\n{number}\n")
        os.utime(path, (1e9, 1e9))
        done = run(reader, check=False)
        assert not done.ok or done.output["a"].n.tolist() == [number]


def test_read_is_cached_while_its_files_are_the_same():
    Path("a.csv").write_text("n\n1\n")
    step = nf.Read("*.csv", into="a")
    run(step)
    Path("a.csv").write_text("n\n1\n")
    assert ran(run(step)) == {}
    Path("a.csv").write_text("n\n2\n")
    assert ran(run(step))["Read"].endswith("a.csv' changed")
    Path("b.csv").write_text("n\n3\n")
    assert run(step).output["a"].n.tolist() == [2, 3]


def test_an_environment_variable_is_followed(monkeypatch):
    step = nf.Python(lambda: os.environ.get("RATE", "none"), into="rate")
    run(step)
    monkeypatch.setenv("RATE", "2")
    assert ran(run(step)) == {"Python": "the environment variable 'RATE' changed"}
    assert ran(run(step)) == {}


def test_an_option_of_pandas_is_followed():
    step = nf.Python(lambda t: repr(t / 7), into="text")
    long = run(step).output["text"]
    with pd.option_context("display.precision", 1):
        assert run(step).output["text"] != long


def test_an_upgraded_package_is_a_miss_and_a_new_one_is_not(monkeypatch):
    installed = {"scipy": "1"}
    monkeypatch.setattr("nbflow.core.fingerprints.packages.installed", lambda: dict(installed))
    run(total)
    installed["other"] = "1"
    assert ran(run(total)) == {}
    installed["scipy"] = "2"
    assert ran(run(total)) == {"total": "the package 'scipy' changed"}


@pytest.mark.parametrize(
    ("why", "step"),
    [
        ("clock", nf.Python(lambda: time.time())),
        ("clock", nf.Select("t", {"at": "{{ now() }}"})),
        ("randomness", nf.Select("t", {"pick": "{{ [1, 2] | random }}"})),
        ("randomness", nf.Python(lambda t: t.sample(2))),
        ("changes the file", nf.Python(lambda t: t.to_csv("out.csv"))),
        ("ctx", nf.Python(lambda ctx: 1)),
        ("'run' changed", nf.Select("t", {"run": "{{ run.id }}"})),
        ("cache=False", nf.Python(total, cache=False)),
        ("cache=False", nf.DataFlow(total, cache=False)),
        ("write", nf.Python(total, writes=True)),
        ("write", nf.Write("t", "out.csv")),
        ("always runs", nf.DeltaHash("t", key="id")),
        ("always runs", nf.Log("hello")),
        ("outside world", nf.Query(nf.Database("sqlite://"), "SELECT 1 AS n", into="q")),
        ("generator", nf.Python(lambda: (n for n in [1]))),
    ],
)
def test_what_cannot_be_left_out_runs_and_says_why(why, step):
    run(step)
    second = run(step)
    assert not any(each.cached for each in second.steps.values())
    assert why in list(ran(second).values())[-1]


def test_a_step_that_changes_a_global_runs_each_time():
    names = cell("calls = []\ndef count(): calls.append(1)")
    for _ in range(3):
        reason = run(names["count"])["count"].cache_reason
        assert names["calls"].pop() == 1
    assert reason == "the global 'calls' changed while it ran"


def test_a_step_that_failed_runs_again():
    step = nf.Python(lambda t: t.missing, on_error="continue")
    assert [run(step)["Python"].status for _ in range(2)] == ["failed", "failed"]


def test_a_cached_step_gives_all_that_it_gave(capsys, new_kernel):
    def talk(ctx):
        print("printed")
        ctx.log("logged"), ctx.warn("careful"), ctx.say("said")
        ctx.variables["n"] = 7

    steps = [nf.Check("t", {"small": "this.x < 30"}, errors_into="bad"), nf.Python(talk, cache=True)]
    first = run(*steps)
    new_kernel()
    second = run(*steps)
    assert ran(second) == {}
    assert capsys.readouterr().out == "printed\n" * 2
    for done in (first, second):
        assert (done["talk"].log, done["talk"].message, done.variables) == ("printed\nlogged\n", "said", {"n": 7})
        assert (done.status, done.result.error_rows, done.warnings) == ("warning", 1, ["Step 'talk': careful"])
    pd.testing.assert_frame_equal(first.output["bad"], second.output["bad"])
    renamed = run(nf.Check("t", {"small": "this.x < 30"}, errors_into="bad", name="Other"))
    assert renamed.output["bad"].step.tolist() == ["Other"]


def test_editing_an_input_or_a_result_in_place_does_not_reach_the_cache():
    def made():
        return pd.DataFrame({"x": [1], "tags": [["a"]]})

    def edit(made):
        made.loc[0, "x"] += 1
        made.tags[0].append("b")
        return made

    for _ in range(3):
        done = run(made, edit)
        assert done.output["edit"].iloc[0].tolist() == [2, ["a", "b"]]
        done.output["made"].tags[0].append("from outside")


MODEL = """
class Model:
    def fit(self, t):
        self.means = [t.x.mean()]
        return self
def model(t): return Model().fit(t)
def refit(model): model.means.append(0)
def predict(model): return isinstance(model, Model), list(model.means)
"""


def test_a_fitted_model_is_cached_in_memory_as_a_copy(new_kernel):
    for cached in (False, True, True):
        names = cell(MODEL)
        done = run(names["model"], names["refit"], names["predict"])
        assert (done["model"].cached, done.output["predict"]) == (cached, (True, [20, 0]))
        assert ran(done)["refit"] == "the property 'model' changed while it ran"
    new_kernel()
    assert "only in memory" in ran(run(names["model"]))["model"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.DataFrame({"n": range(2000), "t": "a", "c": pd.Categorical(["p", "q"] * 1000)}).set_index("t"),
        lambda: {"day": dt.date(2024, 1, 1), "series": pd.Series([1.5]), "array": np.eye(2), "big": 2**70},
    ],
)
def test_a_result_outlives_the_kernel(make, new_kernel):
    steps = [nf.Python(make, into="made"), nf.Python(lambda made: repr(made), into="text", name="show it")]
    first = run(*steps)
    new_kernel()
    second = run(*steps)
    assert ran(second) == {}
    assert (type(second.output["made"]), repr(second.output["made"])) == (type(make()), first.output["text"])


@pytest.mark.parametrize("step", [nf.Sql("SELECT sum(x) AS x FROM T", into="got"), nf.Report(["t"], into="got")])
def test_a_table_that_a_text_names_is_followed(step):
    first, second = (run(step, input={"t": table}) for table in (TABLE, TABLE + 1))
    assert list(ran(second).values()) == ["the table 't' changed"]
    assert str(first.output["got"]) != str(second.output["got"])


def test_a_chart_and_a_report_are_cached(new_kernel):
    steps = [nf.Chart("t", "bar", x="id", y="x"), nf.Report(["# Title", "chart", "t"])]
    runs = [run(*steps), run(*steps), new_kernel() or run(*steps)]
    assert ran(runs[1]) == ran(runs[2]) == {}
    assert runs[2].output["report"] == runs[0].output["report"]
    assert type(runs[2].output["chart"]) is type(runs[0].output["chart"])


def test_vouching_caches_a_read_of_the_outside_for_as_long_as_asked(monkeypatch):
    one, other = nf.Database("sqlite:///one.db"), nf.Database("sqlite:///other.db")
    for number, db in enumerate((one, other)):
        db.execute(f"CREATE TABLE t AS SELECT {number} AS n")

    def query(db, cache):
        return run(nf.Query(db, "SELECT n FROM t", into="q", cache=cache))

    query(one, True)
    assert ran(query(one, True)) == ran(query(one, dt.timedelta(hours=1))) == {}
    assert query(other, True).output["q"].n.tolist() == [1]
    assert "more than 1e-06 seconds old" in ran(query(one, 1e-6))["Query"]
    assert not query(one, None)["Query"].cached


def test_vouching_does_not_hide_an_edit_and_ends_when_it_is_taken_back():
    names = cell("import threading\ndef f(t, lock=threading.Lock()): return 1\ndef pick(t): return t.sample(1)")
    run(nf.Python(names["f"], cache=True), nf.Python(names["pick"], cache=True))
    assert ran(run(nf.Python(names["f"], cache=True), nf.Python(names["pick"], cache=True))) == {}
    cell("def f(t, lock=threading.Lock()): return 2", names)
    assert list(ran(run(nf.Python(names["f"], cache=True), names["pick"]))) == ["f", "pick"]


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("a write", lambda: nf.Write("t", "a.csv", cache=True)),
        ("a write", lambda: nf.Python(total, writes=True, cache=60)),
        ("always runs", lambda: nf.DeltaHash("t", key="id", cache=True)),
        ("cache must be", lambda: nf.Python(total, cache="yes")),
        ("cache must be", lambda: nf.Python(total, cache=-1)),
    ],
)
def test_a_wrong_cache_setting_is_refused(message, make):
    with pytest.raises(nf.FlowError, match=message):
        nf.Flow("f", make())


def test_a_flow_and_a_run_take_only_true_or_false():
    with pytest.raises(nf.FlowError, match="cache must be True or False"):
        nf.Flow("f", [], cache=60)
    with pytest.raises(nf.FlowError, match="cache must be True or False"):
        nf.Flow("f", []).run(cache="no")


def test_a_users_own_setting_called_cache_stays_its_own():
    class Own(nf.Step):
        cache = nf.settings.Text(help="A folder.")
        other = nf.settings.Count(1)
        writes = True

        def run(self, ctx):
            ctx.put("got", (ctx.text("cache"), self.other))

    assert run(Own("{{ 'a' }}/b", 2)).output["got"] == ("a/b", 2)


def test_a_users_own_step_is_cached_if_vouched_for():
    source = (
        "class Top(nf.Step):\n rows = nf.settings.Count(1)\n def run(self, ctx): ctx.put('top', ctx.input['t'][:%s])"
    )
    runs = [run(cell(f"import nbflow as nf\n{source % end}")["Top"](cache=True)) for end in ("1", "1", "2")]
    assert [(each["Top"].cached, len(each.output["top"])) for each in runs] == [(False, 1), (True, 1), (False, 2)]


def test_each_iteration_and_each_step_of_a_called_flow_is_cached():
    child = nf.Flow("child", nf.Python(lambda n: n * 2, into="twice"), parameters={"n": 0})

    def loop(items):
        return run(
            nf.ForEach(items, nf.ExecuteIntegration(child, {"n": "{{ item }}"}, outputs=["twice"]), collect="twice")
        )

    loop([1, 2])
    done = loop([2, 3])
    calls = [each["ExecuteIntegration"].child["Python"].cached for each in done["ForEach"].iterations]
    assert (calls, done.output["twice"]) == ([True, False], [4, 6])


def test_state_is_saved_as_without_the_cache():
    steps = [
        nf.DeltaHash("t", key="id"),
        nf.Check("t", {"small": "this.x < 30"}, errors_into="bad"),
        nf.RowCount("t", "rows"),
    ]
    flow = nf.Flow("f", steps, parameters={"rows": nf.Parameter(0, remember=True)}, cache=True)
    flow.run(input={"t": TABLE}, save_state=False)
    assert list(ran(flow.run(input={"t": TABLE}))) == ["DeltaHash"]
    assert flow.defaults() == {"rows": 2}
    assert flow.run(input={"t": TABLE})["DeltaHash"].output["t"].id.tolist() == [3]


def test_a_dry_run_does_not_cache_what_it_withheld():
    steps = [nf.Python(lambda: 5, into="n", writes=True), nf.Python(lambda n: n + 1, into="m", name="next")]
    assert run(*steps, dry_run=True)["next"].status == "skipped"
    assert run(*steps).output["m"] == 6
    assert run(*steps, dry_run=True)["next"].status == "skipped"


def test_a_forgotten_into_is_warned_of_from_the_cache_too():
    def tidy(t):
        return t.dropna()

    assert run(tidy, total).warnings == run(tidy, total).warnings != []


def test_a_step_that_seeds_numpy_is_cached_and_leaves_the_generator_as_it_did(new_kernel):
    def draw():
        np.random.seed(0)
        return np.random.rand()

    found = []
    for _ in range(2):
        np.random.seed(len(found) + 1)
        found.append((done := run(draw), done.output["draw"], np.random.rand()))
        new_kernel()
    assert found[1][0]["draw"].cached and found[0][1:] == found[1][1:]


def test_a_variable_that_a_query_from_a_file_names_is_not_missed():
    names = cell("least = 10\ndef kept(t): return t.query(Path('rule').read_text())")
    names["Path"] = Path
    Path("rule").write_text("x > @least")
    assert "its query names 'least'" in run(names["kept"])["kept"].cache_reason
    names["least"] = 20
    assert len(run(names["kept"]).output["kept"]) == 1


def test_a_widget_counts_by_its_value():
    names = cell("import ipywidgets\nleast = ipywidgets.IntSlider(10)\ndef kept(t): return t[t.x > least.value]")
    assert [run(names["kept"])["kept"].cached for _ in range(2)] == [False, True]
    names["least"].value = 20
    assert ran(run(names["kept"])) == {"kept": "the value of the global 'least' changed"}


@pytest.mark.parametrize(
    "source",
    [
        "from dataclasses import dataclass\n@dataclass\nclass Total: n: int\ndef make(t): return Total(len(t))",
        "import plotly.express as px\ndef make(t): return px.bar(t, x='id', y='x')",
    ],
    ids=["dataclass", "Plotly"],
)
def test_an_ordinary_object_as_a_result_is_cached(source):
    make = cell(source)["make"]
    first, second = run(make), run(make)
    assert second["make"].cached and second.output["make"] == first.output["make"]


def test_numpy_s_print_options_are_followed():
    step = nf.Python(lambda: str(np.array([1 / 3])), name="text")
    run(step)
    with np.printoptions(precision=2):
        assert run(step).output["text"] == "[0.33]"


def test_a_write_through_the_values_of_a_nullable_column_reaches_later_steps():
    def zeroed(t):
        t["x"].values[0] = 0
        return t

    def table():
        return {"t": pd.DataFrame({"x": pd.array([5] * 2000 + [None], "Int64")})}

    assert run(total, input=table()).output["total"] == 10_000
    assert run(nf.Python(zeroed, into="t"), total, input=table()).output["total"] == 9_995
