import inspect
import os
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

import nbflow as nf
from nbflow.tables.formats import ReadOptions, WriteOptions
from tests.support.file_servers import ftp_server

PEOPLE = pd.DataFrame({"id": [1, 2], "note": ["Zoë", "=A1"]})


def run(*steps, dry_run=False, input=None, **settings):
    flow = nf.Flow("f", steps, **settings)
    return flow.run(input={"people": PEOPLE, **(input or {})}, check=False, dry_run=dry_run)


def test_read_tells_what_it_skipped_and_warns_of_what_it_left():
    Path("a.csv").write_text("Report\n\nid;day\n007;03/04/2024\n")
    done = run(nf.Read(Path("a.csv"), "rows"))
    assert done.output["rows"].to_dict("list") == {"id": ["007"], "day": ["03/04/2024"]}
    assert done["Read"].message == (
        "Read 1 row and 2 columns from 'a.csv'. Skipped 1 title row above the header: 'Report' (row 1)."
    )
    assert "dayfirst" in done.warnings[0]
    assert run(nf.Read("a.csv", "rows", dayfirst=True)).output["rows"].day[0] == pd.Timestamp("2024-04-03")


def test_write_makes_folders_ends_the_file_and_counts_rows_and_escapes():
    done = run(nf.Write("people", "out/{{ region }}/a.csv"), parameters={"region": "EU"})
    assert Path("out/EU/a.csv").read_bytes() == "id,note\n1,Zoë\n2,'=A1\n".encode()
    assert done.result.success_rows == 2
    assert done["Write"].message.startswith("Wrote 2 rows to 'out/EU/a.csv'. Escaped 1 value")


def test_a_failed_write_leaves_the_old_file_alone():
    Path("out").mkdir()
    Path("out/a.csv").write_text("old")
    done = run(nf.Write("people", "out/a.csv", encoding="ascii"))
    assert "'ë'" in done.error.message
    assert (os.listdir("out"), Path("out/a.csv").read_text(), done.result.success_rows) == (["a.csv"], "old", 0)


def test_a_dry_run_says_what_it_would_have_written():
    done = run(nf.Write("people", "a.csv"), dry_run=True)
    assert "would have written 2 rows to 'a.csv'" in done["Write"].message
    assert not Path("a.csv").exists()


@pytest.mark.parametrize(
    "tables",
    [{"All": "people", "{{ region }}": lambda people: people[:1]}, lambda people: {"All": people, "EU": people[:1]}],
)
def test_several_tables_make_a_workbook(tables):
    done = run(nf.Write(tables, "a.xlsx"), nf.Read("a.xlsx", "eu", sheet="{{ region }}"), parameters={"region": "EU"})
    assert (done.output["eu"].id.tolist(), done.result.success_rows) == ([1], 3)


def test_two_sheets_that_get_one_name_are_an_error():
    done = run(nf.Write({"EU": "people", "{{ region }}": "people"}, "a.xlsx"), parameters={"region": "EU"})
    assert "two sheets are called 'EU'" in done.error.message


def test_to_csv_gives_text_with_no_newline_at_the_end():
    done = run(nf.ToCsv("people", "csv", separator=";", escape_formulas=False))
    assert done.output["csv"] == "id;note\n1;Zoë\n2;=A1"


def test_files_go_to_and_come_from_a_server():
    with ftp_server("served") as server:
        done = run(
            nf.Upload("ftp", "text", "in/a.txt", encoding="cp1252"),
            nf.Upload("ftp", "raw", "in/b.bin"),
            nf.Upload("ftp", "people", "in/c.json"),
            nf.Write("people", "in/d.parquet", connection="ftp"),
            nf.Read("in/c.json", "back", connection="ftp"),
            input={"text": "é", "raw": b"\0"},
            connections={"ftp": nf.Storage(server.url, **server.options)},
        )
    assert done.output["back"].equals(PEOPLE)
    assert pd.read_parquet("served/in/d.parquet").equals(PEOPLE)
    assert (Path("served/in/a.txt").read_bytes(), Path("served/in/b.bin").read_bytes()) == (b"\xe9", b"\0")
    assert done.result.success_rows == 4


def test_an_option_for_tables_is_not_ignored_on_text():
    done = run(nf.Upload(nf.Storage("."), "text", "a.csv", separator=";"), input={"text": "a,b"})
    assert "separator cannot apply" in done.error.message


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda: nf.Read("a.csv", "t", seperator=";"), "Did you mean 'separator'"),
        (lambda: nf.Read("a.csv", "t", dtype=str), "Did you mean 'types'"),
        (lambda: nf.Read("a.csv", "t", separator=";;"), "one ASCII character"),
        (lambda: nf.Read("a.csv", "t", encoding="utf-9"), "an encoding"),
        (lambda: nf.Read("a.csv", "t", header_row=0), "from 1"),
        (lambda: nf.Read("a.csv", "t", types={"a": "txt"}), "Did you mean 'text'"),
        (lambda: nf.Read("{{ run.id }}.CSV", "t", sheet="x"), "sheet does not apply to CSV"),
        (lambda: nf.Read("ftp://127.0.0.1/a.csv", "t"), "connection="),
        (lambda: nf.Write("t", "a.xls"), "Did you mean '.xlsx'"),
        (lambda: nf.Write("t", "a.parquet", separator=";"), "does not apply to Parquet"),
        (lambda: nf.Write({"a": "t"}, "a.csv"), "only a workbook"),
        (lambda: nf.Write({"a/b": "t"}, "a.xlsx"), "cannot name a sheet"),
        (lambda: nf.Write({}, "a.xlsx"), "at least one sheet"),
        (lambda: nf.ToCsv("t", "csv", sheet="x"), "no setting 'sheet'"),
        (lambda: nf.ToCsv("t", "csv", decimal="x"), "decimal must be"),
        (lambda: nf.Upload(nf.Storage("."), "t", "a.json", header=False), "does not apply to JSON"),
    ],
)
def test_a_wrong_option_is_refused_when_the_flow_is_built(step, cause):
    with pytest.raises(nf.FlowError, match=f"Step '\\w+': .*{cause}"):
        nf.Flow("f", [step()])


@pytest.mark.parametrize(
    ("step", "options"), [(nf.Read, ReadOptions), (nf.Write, WriteOptions), (nf.Upload, WriteOptions)]
)
def test_every_option_is_in_the_signature_with_its_default(step, options):
    shown = {name: parameter.default for name, parameter in inspect.signature(step).parameters.items()}
    assert {option.name: option.default for option in fields(options)}.items() <= shown.items()


def test_a_list_of_names_is_a_workbook_with_a_sheet_for_each():
    done = run(nf.Write(["people", "few"], "a.xlsx"), nf.Read("a.xlsx", "back", sheet="few"), input={"few": PEOPLE[:1]})
    assert (done.result.success_rows, done.output["back"].note.tolist()) == (3, ["Zoë"])
