import pytest

import nbflow as nf
from tests.support.surfaces import Panel, members


@pytest.fixture
def screen():
    loop = nf.ForEach([{"code": "EU"}], nf.Filter("members", "this.region == place.code"), as_="place")
    run = nf.Flow("f", loop, parameters={"limit": 5}).run(input={"members": members().assign(**{"First name": "A"})})
    made = Panel(run, "Filter")
    made.click("Tester")
    return made


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("input.members | length", 15),
        ("{{ place.code }}-{{ limit }}", "EU-5"),
        ("this.age + 1", 11),
        ("\"a\" ~ 'b'", "ab"),
    ],
)
def test_it_shows_the_value_and_the_python_that_gives_it(screen, typed, value):
    screen.type(typed)
    assert (screen.text(".nbf-result .nbf-text"), screen.evaluate()) == (str(value), value)


def test_a_table_is_shown_as_a_table(screen):
    screen.type("input.members | array")
    assert screen.column()[:2] == ["u0", "u2"]


def test_this_can_be_any_row(screen):
    screen.type("this.id")
    screen.enter(".nbf-names input", 3)
    assert screen.text(".nbf-result .nbf-text") == "u6"


def test_an_error_suggests_the_nearest_name(screen):
    screen.type("input.membrs")
    assert "Did you mean 'members'?" in screen.text(".nbf-result .nbf-note")


def test_names_columns_and_filters_are_offered_as_one_types(screen):
    assert {"input.members", "place", "this", "limit"} <= set(screen.texts(".nbf-name"))
    screen.type("{{ this.Fi }}")
    screen.click("First name")
    assert screen.field().value == "{{ this['First name'] }}"
    screen.type("input.members.")
    assert screen.texts(".nbf-name") == ["id", "age", "region", "First name"]
    screen.type("input.members | len")
    screen.click("length")
    assert screen.text(".nbf-result .nbf-text") == "15"


def test_a_secret_stays_masked(screen, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    screen.type("secret('TOKEN')")
    assert screen.text(".nbf-result .nbf-text") == "***"
