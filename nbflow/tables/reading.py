"""Reading a file into a table."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd


@dataclass
class Reading:
    """A table that was read, with what the reader has to say about it."""

    table: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_table(source: bytes | Path, name: str, **options: Any) -> Reading:
    """Read a file, whose format ``name`` gives."""
    data = io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())
    return Reading(pd.read_parquet(data) if name.lower().endswith(".parquet") else pd.read_csv(data))
