import inspect

import pytest
import traitlets

import nbflow as nf
from tests.support.steps import run


def test_a_users_own_step_gets_checks_and_a_signature_from_its_traits():
    class Shout(nf.Step):
        text = nf.settings.Text(required=True)
        times = traitlets.Int(1)

        def run(self, ctx):
            ctx.put("loud", ctx.text("text").upper() * self.times)

    assert run(Shout("{{ who }}", times=2), variables={"who": "a"}).output["loud"] == "AA"
    assert list(inspect.signature(Shout).parameters)[:3] == ["text", "times", "name"]
    for wrong in (lambda: Shout(), lambda: Shout("a", times="b"), lambda: nf.Flow("f", Shout("{{ nobody }}"))):
        with pytest.raises(nf.FlowError, match="Step 'Shout'"):
            wrong()


async def awaits(self, ctx):
    pass


def yields(self, ctx):
    yield


async def does_both(self, ctx):
    yield


@pytest.mark.parametrize("method", [awaits, yields, does_both])
def test_a_run_method_that_would_do_no_work_when_called_is_refused(method):
    with pytest.raises(nf.FlowError, match=r"Send\.run must be a plain method"):
        type("Send", (nf.Step,), {"run": method})


def test_a_step_with_no_run_method_is_refused_at_build():
    class Send(nf.Step):
        def execute(self, ctx):
            pass

    with pytest.raises(nf.FlowError, match=r"Step 'Send': the class Send has no method run"):
        nf.Flow("f", Send())


def test_a_disabled_step_of_the_users_own_keeps_rows_from_counting_as_delivered():
    class Send(nf.Step):
        def run(self, ctx):
            pass

    def offered(enabled):
        flow = nf.Flow("f", [nf.DeltaHash("t", key="id"), Send(enabled=enabled)])
        return len(flow.run(input={"t": [{"id": 1}]}).output["t"])

    assert [offered(False), offered(True), offered(True)] == [1, 1, 0]
