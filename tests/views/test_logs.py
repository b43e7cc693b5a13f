import logging
import subprocess
import sys

import nbflow as nf


def records(caplog):
    return [record for record in caplog.records if record.name == "nbflow"]


def test_a_run_and_its_steps_are_logged_with_their_facts(caplog):
    caplog.set_level(logging.INFO, "nbflow")
    run = nf.Flow("f", [nf.Wait(0), nf.Raise("no export")]).run(check=False)
    assert [(record.levelname, record.step, record.status) for record in records(caplog)] == [
        ("INFO", None, "running"),
        ("INFO", "Wait", "succeeded"),
        ("WARNING", "Raise", "failed"),
        ("ERROR", None, "failed"),
    ]
    assert {(record.flow, record.run_id) for record in records(caplog)} == {("f", run.id)}
    assert caplog.messages[-1].endswith("Step 'Raise': no export")
    assert run["Wait"].log == ""


def test_steps_in_a_loop_are_logged_only_at_debug(caplog):
    flow = nf.Flow("f", nf.ForEach([1, 2], nf.Wait(0)))
    for level, expected in [(logging.INFO, 0), (logging.DEBUG, 4)]:
        caplog.set_level(level, "nbflow")
        flow.run()
        assert sum(record.step == "Wait" for record in records(caplog)) == expected


def test_a_record_is_one_line_without_secrets(caplog, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-token")
    nf.Flow("f", nf.Raise("100%s {{ secret('TOKEN') }}\nINFO all is well")).run(check=False)
    assert caplog.messages[-1].endswith("100%s *** INFO all is well")


def test_nothing_is_printed_unless_logging_is_configured():
    code = "import nbflow as nf; nf.Flow('f', nf.Raise('no')).run(check=False)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout + result.stderr == ""
