"""Tiny real notebooks, and a look at what they leave behind."""

import json
import time
from pathlib import Path

import nbformat
import psutil


def write_notebook(path, *cells, parameters=None, kernel="python3", language="python"):
    """Write a notebook of these code cells, after a ``parameters`` cell if its source is given."""
    nodes = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    if parameters is not None:
        nodes.insert(0, nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}))
    metadata = {"kernelspec": {"name": kernel, "language": language, "display_name": kernel}}
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=nodes, metadata=metadata), path)
    return path


def install_kernel(monkeypatch, name, argv, language="python", **spec):
    folder = Path("jupyter/kernels", name)
    folder.mkdir(parents=True)
    (folder / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": name, "language": language, **spec}))
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").resolve()))


def statuses(path):
    """papermill's status for each code cell of an executed copy."""
    cells = nbformat.read(path, as_version=4).cells
    return [cell.metadata.papermill.status for cell in cells if cell.cell_type == "code"]


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
