"""docs/reference/limits.md is true, and input far past a limit is refused within a cap on memory and time."""

import gzip
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_NAMESPACE

import nbflow as nf
from nbflow.connections.http import MAX_REPLY_BYTES
from nbflow.core.errors import NbflowError
from tests.support.system import slow
from tests.support.web import Answer, web_fixture  # noqa: F401

ROOT = Path(__file__).parents[2]
ROW = re.compile(r"^\| .+ \| ([\d,]+) ?(million|MB|GB)?.* \| `([\w.]+)\.(\w+)` \|$", re.MULTILINE)
NAMED_AS_A_LIMIT = re.compile(r"^(MAX_\w+) = ", re.MULTILINE)
UNNOTICED_BY_USERS = {
    "MAX_DELAY_SECONDS", "MAX_EXACT_FLOAT", "MAX_EXPONENT", "MAX_FORK_SERVERS", "MAX_INT", "MAX_ROWS_TOGETHER",
    "MAX_SHOWN_LENGTH", "MAX_EXAMPLES", "MAX_WITNESSES", "MAX_PINNED",
}  # fmt: skip
MEMORY_CAP, CPU_SECONDS_CAP = 2**30, 120

CAPPED = f"""
import resource, sys
import httpx, psutil
import nbflow as nf

nf.Flow("warm", nf.Log("{{{{ 1 }}}}")).run()
memory = psutil.Process().memory_info().data + {MEMORY_CAP}
resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS_CAP}, {CPU_SECONDS_CAP}))

def nested(wrap, times, inner=None):
    for _ in range(times):
        inner = wrap(inner or nf.Log("x"))
    return inner

for source in sys.argv[1:]:
    try:
        nf.Flow("f", eval(source)).run()
        print("accepted")
    except nf.NbflowError as error:
        print(repr(str(error)))
"""


def documented():
    page = (ROOT / "docs/reference/limits.md").read_text()
    rows = ROW.findall(page)
    assert len(rows) == len(re.findall(r"^\| (?!What \||\*\*)", page, re.MULTILINE))
    scale = {"": 1, "million": 10**6, "MB": 2**20, "GB": 10**9}
    return {(module, name): int(figure.replace(",", "")) * scale[unit] for figure, unit, module, name in rows}


def test_the_table_gives_each_constants_value():
    stated = documented()
    assert stated == {
        (module, name): getattr(importlib.import_module(f"nbflow.{module}"), name) for module, name in stated
    }


def test_the_table_has_every_limit():
    package = ROOT / "nbflow"
    modules = {".".join(path.relative_to(package).with_suffix("").parts): path for path in package.rglob("*.py")}
    limits = {
        (module, name)
        for module, path in modules.items()
        # What a view or the command cuts short is still whole in the run.
        if not module.startswith(("views.", "cli."))
        for name in NAMED_AS_A_LIMIT.findall(path.read_text())
        if name not in UNNOTICED_BY_USERS
    }
    assert limits and limits - documented().keys() == set()


def assert_refused_under_a_cap(cases):
    """``cases`` has the source of a flow's steps, and words that its error must hold."""
    if sys.platform != "linux":
        pytest.skip("needs Linux, to cap a process's memory")
    done = subprocess.run([sys.executable, "-c", CAPPED, *cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (source, words), said in zip(cases.items(), done.stdout.splitlines(), strict=True):
        assert words in said and len(said) < 1000, f"{source}: {said[:1000]}"


def test_a_flow_that_is_too_large_or_too_deep_is_refused():
    assert_refused_under_a_cap(
        {
            "nested(nf.DataFlow, 50)": "accepted",
            "nested(nf.DataFlow, 51)": "nest 50 deep at most",
            "nested(lambda step: nf.If('true', step), 5000)": "nest 50 deep at most",
            "nested(lambda step: nf.Log('x', on_failure=step), 5000)": "nest 50 deep at most",
            "nested(lambda step: nf.ExecuteIntegration(nf.Flow('g', step)), 20)": "accepted",
            "nested(lambda step: nf.ExecuteIntegration(nf.Flow('g', step)), 5000)": "20 deep at most",
            "[nf.Log('x')] * 100_001": "100,000 steps at most",
            "nested(lambda step: nf.Parallel(step, step), 40)": "100,000 steps at most",
            "nf.ForEach(lambda: __import__('itertools').repeat(0), nf.Log('x'))": "10,000,000 items at most",
        }
    )


def test_a_template_that_is_too_large_or_makes_too_much_is_refused():
    assert_refused_under_a_cap(
        {
            "nf.Log('{{ 1 }}' * 10_000_000)": "100,000",
            "nf.Log('{{ ' + '(' * 40_000 + '1' + ')' * 40_000 + ' }}')": "nest",
            "nf.Log('{{ 1' + ' + 1' * 20_000 + ' }}')": "nest",
            "nf.Log('{% if true %}' * 3000 + '{% endif %}' * 3000)": "nest",
            "nf.Log('{% for n in range(999999) %}' + 'x' * 90_000 + '{% endfor %}')": "50,000,000 characters",
            "nf.Log('{% macro m(t) %}{{ m(t ~ t) }}{% endmacro %}{{ m(1) }}')": "50,000,000 characters",
            "nf.Log('{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}')": "itself",
        }
    )


def test_a_reply_that_is_too_large_is_refused(web):
    megabyte = bytes(2**20)
    replies = {
        "/announced": Answer(b"x", headers={"Content-Length": 10**12}, hang_up=True),
        "/unannounced": Answer(bytes(MAX_REPLY_BYTES + 1), headers={"Content-Length": None}, hang_up=True),
        "/packed": Answer(gzip.compress(megabyte) * 10_000, headers={"Content-Encoding": "gzip"}),
    }
    web.script(lambda request: replies[request.path])
    assert_refused_under_a_cap({f"nf.HttpRequest('{web.url}{path}')": "limit of 256 MB" for path in replies})


@slow
def test_pages_without_end_are_refused(web):
    web.script(lambda request: {"items": [{"id": 1}], "next": f"/?page={len(web.seen)}"})
    paged = "rows='{{ response.body.items }}', next_page='{{ response.body.next }}', into='rows'"
    assert_refused_under_a_cap({f"nf.HttpRequest('{web.url}', {paged})": "10,000 pages"})
    assert len(web.seen) == 10_000


def test_no_attribute_or_filter_leads_a_template_to_a_file_a_server_or_python(web):
    private = Path("private.txt")
    private.write_text("not for templates")
    table = pd.DataFrame({"n": [1]})
    given = {"table": table, "path": private, "module": sys, "storage": nf.Storage("."), "http": nf.Http(web.url)}
    run = nf.Flow("f", nf.Log("x")).run(input=given)
    subjects = {f"input.{name}": value for name, value in given.items()}
    subjects |= {"input.table.n": table.n, "input.table[0]": {}, "input": run.output, "run": run, "''": ""}
    subjects |= {"now": len, "secret": nf.secret, "([1] | map('string'))": (n for n in ()), "self": run}
    subjects |= DEFAULT_NAMESPACE
    arguments = ["", "'private.txt'", "'written.txt'", repr(web.url)]
    attempts = [
        f"{subject}.{name}({argument})"
        for subject, value in subjects.items()
        for name in dir(value)
        if name.startswith(("to_", "read", "write", "open", "unlink", "touch", "request", "download", "upload"))
        for argument in arguments
    ]
    attempts += [f"input.path | {name}" for name in DEFAULT_FILTERS]
    ways = [
        "{0}.{1}",
        "{0}['{1}']",
        "{0} | attr('{1}')",
        "[{0}] | map(attribute='{1}') | list",
        "'{{0.{1}}}'.format({0})",
    ]
    internals = ["__class__", "__globals__", "__dict__", "__init__", "gi_frame", "_TemplateReference__context"]
    forbidden = [way.format(subject, name) for subject in subjects for name in internals for way in ways]
    forbidden += ["input.module.modules", "input.module.exit()", "run.session", "input.http.open()"]

    def outcome(expression):
        try:
            return str(run.render("{{ " + expression + " }}", at="Log"))
        except NbflowError:
            return None

    assert outcome("input.table[0].n") == "1"
    assert [expression for expression in forbidden if outcome(expression) is not None] == []
    assert [expression for expression in attempts if "not for templates" in (outcome(expression) or "")] == []
    assert sorted(path.name for path in Path().iterdir()) == [".nbflow", "private.txt"]
    assert (private.read_text(), web.seen) == ("not for templates", [])
