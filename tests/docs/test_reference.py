import inspect

import pytest

import nbflow as nf
from nbflow.model.step import COMMON, settings_of
from tests.docs import reference
from tests.docs.pages import Page, anchor


def test_the_page_is_what_the_classes_give():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), "It is stale. Run: make docs"


def test_the_page_has_every_step_connection_and_action():
    names = [kind.__name__ for base in (nf.Step, nf.Connection) for kind in reference.exported(base)]
    actions = [f"{kind.__name__}.{name}" for kind in reference.exported(nf.Connection) for name in kind.actions()]
    assert {"Read", "Storage", "Storage.move"} <= {*names, *actions}
    assert set(map(anchor, names + actions)) <= Page(reference.PAGE).anchors()


@pytest.mark.parametrize("kind", reference.exported(nf.Step), ids=lambda kind: kind.__name__)
def test_every_setting_has_help_and_the_default_that_its_signature_shows(kind):
    parameters = inspect.signature(kind).parameters
    assert set(parameters) == set(settings_of(kind))
    for name, trait in settings_of(kind).items():
        assert trait.help, name
        if name not in COMMON and parameters[name].default is not inspect.Parameter.empty:
            assert parameters[name].default == trait.default_value, name
