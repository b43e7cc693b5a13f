"""The panel shows the same for a table on disk as for a DataFrame, and never loads it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbflow as nf
from nbflow.views.html import profiles, sheets
from nbflow.views.panel.comparison import ComparisonPanel
from tests.support.disk import assert_same, on_disk, use_batches_of
from tests.support.surfaces import Panel, Screen, members

ROWS = 240
MEMBERS = members(ROWS).assign(region=lambda t: t.region.mask(t.age % 11 == 0, "EU"))
MEMBERS = MEMBERS.assign(score=lambda t: (t.age * 37 % 101 / 4).mask(t.age % 9 == 0))
STEPS = [
    nf.Filter("t", "this.age % 5 > 0"),
    nf.Select("t", {"score": "{{ 0 if this.age > 200 else this.score }}"}, keep_others=True),
    nf.Rename("t", {"id": "member"}),
    nf.Sort("t", "score", descending=True),
    nf.Python(lambda t: t[t.age != 21], into="t", per_batch="t", name="Function"),
    nf.Check("t", {"old": "this.age < 245"}, errors_into="bad"),
    nf.Split("t", {"eu": "this.region == 'EU' and this.age > 12"}, otherwise="t"),
    nf.Group("eu", "region", {"n": "rows"}, into="totals"),
]


@pytest.fixture
def runs(monkeypatch):
    use_batches_of(monkeypatch, 1500)
    monkeypatch.setattr("nbflow.tables.disk.comparing.SAMPLE_ROWS", 100)
    for module in (profiles, sheets):
        monkeypatch.setattr(module, "COUNTED_ROWS", 50)
    monkeypatch.setattr(profiles, "SAMPLE_ROWS", 40)
    load = nf.DiskTable.to_pandas

    def few(table):
        assert len(table) < 100 or "age" not in table.columns, "a whole table was loaded"
        return load(table)

    made = [nf.Flow("f", STEPS).run(input={"t": table}) for table in (MEMBERS, on_disk(MEMBERS))]
    monkeypatch.setattr("nbflow.views.panel.differences.SAMPLE_ROWS", 90)
    monkeypatch.setattr(nf.DiskTable, "to_pandas", few)
    return made


def act(panels, do):
    for panel in panels:
        do(panel)
    memory, disk = (
        [re.sub(r" data-region=\S+", "", str(each)) for each in panel.all(".nbf-body :is(.nbf-table, .nbf-count)")]
        + panel.texts(".nbf-changes .nbf-chips :is(.nbf-chip, .nbf-dim)")
        + panel.texts(".nbf-trace .nbf-line")
        for panel in panels
    )
    assert memory and "\n".join(disk).split("><") == "\n".join(memory).split("><")


def test_paging_sorting_searching_counting_and_exporting(runs):
    panels = [Panel(run, "Select") for run in runs]
    act(panels, lambda panel: panel.click("»"))
    act(panels, lambda panel: panel.click("Count all"))
    for heading in ("score", "score", "id"):
        act(panels, lambda panel, heading=heading: panel.click(heading, "th"))
    act(panels, lambda panel: panel.type("u1"))
    act(panels, lambda panel: panel.click("\u203a"))
    act(panels, lambda panel: panel.choose("CSV"))
    first, second = (file.read_text() for file in Path().glob("*/*.csv"))
    assert first == second and first.count("\n") > 50
    act(panels, lambda panel: panel.type("nobody"))


@pytest.mark.parametrize("step", ["Filter", "Select", "Rename", "Sort", "Function", "Check", "Split", "Group"])
def test_changes(runs, step):
    act([Panel(run, step) for run in runs], lambda panel: panel.click("Changes"))


def test_a_clicked_value_is_traced(runs):
    panels = [Panel(run, "Filter") for run in runs]
    act(panels, lambda panel: panel.click("u11", "td"))
    assert "dropped by Function" in panels[1].text(".nbf-trace")
    act(panels, lambda panel: panel.click("EU", "td"))
    act(panels, lambda panel: (panel.type("u200"), panel.click("Look for it")))


def test_an_expression_is_tried_on_the_row_that_was_rejected(runs):
    panel = Panel(runs[1], "Check")
    panel.click("Tester")
    panel.type("this.member")
    assert "which failed" in panel.text() and panel.evaluate() == runs[0].output["bad"]["member"][0]


@pytest.mark.parametrize("match", [("id", "u2"), ("id", "u238"), ("age", 206), ("score", 0), ("region", "US")])
def test_trace(runs, match):
    memory, disk = (run.trace(*match) for run in runs)
    assert len(memory) and disk.to_numpy().tolist() == memory.to_numpy().tolist()


@pytest.mark.parametrize("key", [None, "id", ["region", "id"]])
@pytest.mark.parametrize("labels", [False, True])
def test_a_diff_of_two_runs_has_the_same_rows(key, labels, monkeypatch):
    use_batches_of(monkeypatch, 3000)
    before = MEMBERS.set_index("id") if labels else MEMBERS
    after = before.sample(frac=1, random_state=0).iloc[:200].assign(age=lambda t: np.where(t.age % 7, t.age, 0), new=1)
    before = before.iloc[20:]
    flow = nf.Flow("f", nf.RowCount("t", "n"))

    def compared(store):
        earlier, later = (flow.run(input={"t": store(table)}) for table in (before, after))
        return later.compare(earlier)

    memory, disk = (compared(store).diff("t", key) for store in (lambda table: table, on_disk))
    assert disk.summary() == memory.summary() and disk.key == memory.key
    for rows in ("added", "removed", "changed", "before", "changed_cells"):
        assert_same(getattr(disk, rows), getattr(memory, rows))
    assert_same(disk.side_by_side(), memory.side_by_side())
    with pytest.raises(nf.DataError, match="region"):
        compared(on_disk).diff("t", "region")


def test_a_run_on_disk_does_not_differ_from_the_same_in_memory(runs):
    assert runs[1].compare(runs[0]).first_difference is None
    other = nf.Flow("f", STEPS).run(input={"t": on_disk(pd.concat([MEMBERS[:-1], MEMBERS[-1:].assign(id="x")]))})
    assert other.compare(runs[1]).first_difference == "Filter"


def test_two_runs_are_explained_and_shown_side_by_side(runs):
    after = MEMBERS.assign(score=MEMBERS.score.mask(MEMBERS.age == 111, 99))[3:]
    later = [nf.Flow("f", STEPS[:2]).run(input={"t": table}) for table in (after, on_disk(after))]
    earlier = [nf.Flow("f", STEPS[:2]).run(input=run.input) for run in runs]
    found = [now.compare(before) for now, before in zip(later, earlier, strict=True)]
    for by in ("region", ["region", "id"], []):
        memory, disk = (each.explain("t", "score", by) for each in found)
        pd.testing.assert_frame_equal(disk, memory)
    with pytest.raises(nf.DataError, match="holds text"):
        found[1].explain("t", "id", "region")
    panels = [Screen(ComparisonPanel(each, "found", print, print).widget) for each in found]
    act(panels, lambda panel: panel.click("Explain"))
    act(panels, lambda panel: panel.choose("by region"))
    act(panels, lambda panel: panel.click("Rows"))
