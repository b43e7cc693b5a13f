"""Measure nbflow beside its peers, and print a Markdown table. It fails if any results differ."""

import argparse
import platform
import sys
import traceback
from importlib.metadata import version

import psutil

from tests.benchmarks.measuring import Unavailable
from tests.benchmarks.running import find_cases, header, row, run_case


def main():
    cases = find_cases()
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(cases)}; by default all")
    parser.add_argument("--tiny", action="store_true", help="only check that the cases work")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in cases]:
        parser.error(f"there is no case {unknown[0]!r}. Choose from {', '.join(cases)}.")

    print(header(), flush=True)
    notes, failed = [], False
    for name in arguments.names or cases:
        try:
            print(*map(row, run_case(cases[name], arguments.tiny)), sep="\n", flush=True)
        except Unavailable as lack:
            notes.append(f"Not measured: `{name}` needs {lack}.")
        except Exception:
            traceback.print_exc()
            notes.append(f"FAILED: `{name}`.")
            failed = True
    print("", _machine(), *notes, sep="\n")
    return int(failed)


def _machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pandas", "pyarrow"))
    return (
        f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB; Python {platform.python_version()}, {libraries}."
    )


if __name__ == "__main__":
    sys.exit(main())
