"""The ``nbflow`` command: in this process where that will do, else in a real one."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from click.testing import CliRunner

from nbflow.cli import main
from tests.support.notebooks import write_notebook

COMMAND = [sys.executable, "-m", "nbflow"]


def nbflow(*arguments, code=0):
    """Run the command here, and check its exit code. An exception that it lets out fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def nbflow_process(*arguments, code=0):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert result.returncode == code, result.stderr
    return result


def write_job(name, code, parameters=None):
    """A script or a notebook, by the name's extension, that has imported ``nf`` and ``Path``."""
    code = f"from pathlib import Path\nimport nbflow as nf\n{dedent(code)}"
    if name.endswith(".ipynb"):
        return write_notebook(name, code, parameters=parameters)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(code)
    return Path(name)
