"""The files that ``nbflow demo`` copies and runs: a flow, the notebook that it calls, and the Palmer penguins."""

from pathlib import Path

FOLDER = Path(__file__).parent
FILES = ("flow.py", "summary.ipynb", "penguins.csv", "CREDIT.md")
