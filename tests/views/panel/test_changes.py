import pandas as pd

import nbflow as nf
from tests.support.surfaces import Panel, members, run_of


def changes(step, table):
    screen = Panel(run := run_of(step, t=table), next(iter(run)))
    screen.click("Changes")
    return screen


def edit(t):
    kept = t.iloc[1:].assign(age=t.age.where(t.id != "u2", 99))
    return pd.concat([kept, pd.DataFrame({"id": ["new"], "age": [1], "region": ["EU"]})])[["region", "age", "id"]]


def test_rows_are_matched_by_a_guessed_key_and_changed_cells_show_both_values():
    screen = changes(nf.Python(edit, into="t"), members().assign(age=20))
    assert screen.text("option[selected]").startswith("Match by id")
    assert screen.column() == ["u0"]
    screen.click("1 changed")
    assert screen.texts("[data-edited]") == ["20 99"]
    assert list(screen.evaluate().id) == ["u2"]
    screen.click("1 added")
    assert screen.column(2) == ["new"]


def test_whole_rows_can_be_matched_instead():
    screen = changes(nf.Python(edit, into="t"), members().assign(age=20))
    screen.choose("Match whole rows")
    assert (screen.column(), screen.code()) == (["u0", "u2"], 'run["edit"].diff("t").removed')


def test_a_key_that_repeats_is_explained():
    screen = changes(nf.Python(edit, into="t"), members())
    screen.choose("Match by region")
    assert "region" in screen.text(".nbf-changes .nbf-note")


def test_a_rewritten_column_is_not_taken_for_the_key():
    screen = changes(nf.Python(lambda t: t.assign(id=t.id.str.upper()), into="t"), members())
    assert screen.texts("[data-edited]")[0] == "u0 U0"


def test_a_table_under_a_new_name_is_compared_with_its_source():
    screen = changes(nf.Filter("t", "this.age > 11", into="older"), members())
    assert screen.column() == ["u0", "u1"]


def test_rejected_rows_are_a_second_table():
    screen = changes(nf.Check("t", {"old": "this.age > 10"}, errors_into="bad"), members())
    assert "1 removed" in screen.text(".nbf-chip.nbf-on")
    screen.choose("bad")
    assert "1 added" in screen.text(".nbf-chip.nbf-on")


def test_a_step_that_wrote_no_table_says_so():
    assert "changed no table" in changes(nf.ToCsv("t", into="csv"), members()).text()
