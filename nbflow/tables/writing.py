"""Writing a table as a file's bytes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass
class Written:
    """A file's content, with what the writer has to say about it."""

    data: bytes
    notes: list[str] = field(default_factory=list)


def table_bytes(table: pd.DataFrame, name: str, **options: Any) -> Written:
    """The content of a file, whose format ``name`` gives."""
    if name.lower().endswith(".parquet"):
        return Written(table.to_parquet())
    return Written((csv_text(table) + "\n").encode())


def csv_text(table: pd.DataFrame, **options: Any) -> str:
    """The table as CSV, with no newline at the end."""
    return table.to_csv(index=False, lineterminator="\n").removesuffix("\n")
