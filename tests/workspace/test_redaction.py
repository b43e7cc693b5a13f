from pathlib import Path

import pandas as pd
import pytest

import nbflow as nf
from nbflow.core import secrets
from nbflow.workspace.home import find_home
from nbflow.workspace.state import StateStore

TOKEN = "made-up-token-0123"


def sync(keys):
    flow = nf.Flow("f", nf.DeltaHash("t", key="url", deleted_into="gone"))
    return flow.run(input={"t": pd.DataFrame({"url": keys})})


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    nf.secret("TOKEN").reveal()


@pytest.mark.parametrize("other", ["plain", 7])
def test_a_secret_in_a_key_is_not_stored_and_the_key_still_comes_back(token, other):
    sync([f"a?key={TOKEN}", f"b?key={TOKEN}", other])
    assert TOKEN.encode() not in Path(".nbflow/state.db").read_bytes()
    secrets.forget()
    run = sync([f"a?key={TOKEN}", other])
    assert (len(run.output["t"]), run.output["gone"].url.tolist(), run.warnings) == (0, [f"b?key={TOKEN}"], [])
    assert TOKEN.encode() not in Path(".nbflow/state.db").read_bytes()


def test_a_secret_that_is_first_used_after_the_comparison_is_not_saved(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    flow = nf.Flow("f", [nf.DeltaHash("t", key="url"), nf.Python(lambda: len(nf.secret("TOKEN").reveal()), into="n")])
    table = {"t": pd.DataFrame({"url": [f"a?key={TOKEN}"]})}
    flow.run(input=table)
    [[saved]] = StateStore(find_home()).file.rows("SELECT data FROM ledgers")
    assert b"a?key=" in saved and TOKEN.encode() not in saved
    assert flow.run(input=table).output["t"].empty


def test_a_deleted_key_whose_secret_is_gone_draws_a_warning(token, monkeypatch):
    sync([f"a?key={TOKEN}"])
    secrets.forget()
    monkeypatch.delenv("TOKEN")
    assert "secret that is no longer known" in sync(["b"]).warnings[0]
