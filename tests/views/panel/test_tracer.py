import nbflow as nf
from tests.support.surfaces import Panel, members, run_of


def journey():
    load = nf.Python(lambda: members(), into="t", name="Load")
    return run_of(load, nf.Select("t", {"ok": True}, keep_others=True), nf.Filter("t", "this.age >= 18"))


def test_one_click_on_a_value_marks_the_graph_and_tells_the_story():
    screen = Panel(journey(), "Load")
    screen.click("u3", "td")
    ((events, label),) = screen.traces
    assert (label, list(events.event)) == ("id = u3", ["appeared", "changed", "dropped"])
    assert screen.texts(".nbf-trace .nbf-chip") == ["appeared in Load", "changed by Select", "dropped by Filter"]
    assert screen.texts(".nbf-traced td")[0] == "u3"
    screen.click("Clear")
    assert screen.traces[-1] == (None, "")
    assert not screen.all(".nbf-traced")


def test_a_drop_leads_to_the_rows_that_the_step_removed():
    screen = Panel(journey(), "Load")
    screen.click("u3", "td")
    screen.click("dropped by")
    assert (screen.selected, screen.texts(".nbf-changes .nbf-traced td")[0]) == (["Filter"], "u3")


def test_a_shared_value_offers_the_rows_own_key():
    screen = Panel(journey(), "Load")
    screen.click("US", "td")
    screen.click("Follow only id = u1")
    assert [label for _, label in screen.traces] == ["region = US", "id = u1"]


def test_a_search_that_finds_nothing_goes_on_in_the_other_steps():
    screen = Panel(journey(), "Filter")
    screen.type("U3")
    screen.click("Look for it")
    assert screen.traces[-1][1] == "id = u3"
    screen.type("nobody")
    screen.click("Look for it")
    assert "No table in this run contains" in screen.text(".nbf-trace")


def test_another_run_clears_the_trace():
    screen = Panel(journey(), "Load")
    screen.click("u3", "td")
    screen.show(journey(), "Load")
    assert screen.traces[-1] == (None, "")
