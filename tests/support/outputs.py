"""Everything that nbflow shows or stores about a run, as bytes to search."""

import base64
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path

import nbflow as nf
from nbflow.views.graph.picture import picture_svg
from nbflow.views.html.brief import brief_html
from nbflow.views.live.view import FlowView
from tests.support.command import nbflow
from tests.support.surfaces import Panel


def holds(output, word):
    """Whether ``word``, which URLs and HTML leave as it is, is in ``output`` plainly or within any base64 text."""
    data, word = output if isinstance(output, bytes) else str(output).encode(), word.encode()
    aligned = [word[skip:][: (len(word) - skip) // 3 * 3] for skip in range(3)]
    return any(form in data for form in [word, *map(base64.b64encode, aligned)])


def of_record(run):
    steps = [run[name] for name in run.outline.steps]
    Path("report.html").unlink(missing_ok=True)
    return {
        "messages": [(step.message, step.error and step.error.message) for step in steps],
        "logs": [step.log for step in steps],
        "errors": [(str(error), error.traceback) for error in run.errors],
        "warnings": run.warnings,
        "reprs": [run, steps, run.errors, run.output, run.outline, [step.input for step in steps]],
        "to_frame": run.to_frame().to_csv(),
        "to_html": run.to_html("report.html").read_bytes(),
        "picture": picture_svg(run.outline, run) + brief_html(run),
        "panel": _panel(run),
        "executed notebooks": b"".join(step.notebook.read_bytes() for step in steps if step.notebook),
    }


def of_live_view(flow, run):
    view = FlowView(flow.outline, run, flow)
    try:
        return _state(view.widget)
    finally:
        view.close()


def of_command(run):
    shows = [["show", run.id, "--step", name] for name in run.outline.steps]
    return [nbflow(*line).output for line in (["runs"], ["show", run.id], ["show", run.id, "--json"], *shows)]


def of_workspace():
    """Every file, and every value in a database, unpacked if it is compressed."""
    found = []
    for path in filter(Path.is_file, nf.Workspace().home.path.rglob("*")):
        found.append(path.read_bytes())
        if path.suffix == ".db":
            with closing(sqlite3.connect(path)) as db:
                for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                    found += [_unpacked(cell) for row in db.execute(f"SELECT * FROM {table}") for cell in row]
    return b"\n".join(found)


def _unpacked(cell):
    with suppress(zlib.error, TypeError):
        return zlib.decompress(cell)
    return cell if isinstance(cell, bytes) else str(cell).encode()


def _panel(run):
    screen, pages = Panel(), []
    for name in run.outline.steps:
        screen.show(run, name)
        for tab in screen.texts(".nbf-tabs button"):
            screen.click(tab, ".nbf-tabs button")
            pages.append(screen.markup())
    screen.panel.show_end(run)
    pages.append(screen.markup())
    screen.panel.close()
    return pages


def _state(widget):
    graph = getattr(widget, "graph", None)
    parts = [*getattr(widget, "children", ()), *([*graph.nodes, *graph.edges] if graph else ())]
    return [widget.get_state(), *map(_state, parts)]
