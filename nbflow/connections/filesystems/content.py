"""What a file is to hold: bytes, or a file on this machine that may be larger than memory."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias


@dataclass(frozen=True)
class LocalContent:
    path: Path

    def __len__(self) -> int:
        return self.path.stat().st_size


@dataclass(frozen=True)
class StreamedContent:
    """Made as it is written, so it is never held whole. Only a folder on this machine takes it."""

    write: Callable[[BinaryIO], None]


Content: TypeAlias = bytes | LocalContent


def opened(content: Content) -> BinaryIO:
    return content.path.open("rb") if isinstance(content, LocalContent) else io.BytesIO(content)
