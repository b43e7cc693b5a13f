"""fsspec's two ways to fetch a file, for a file system that has one."""

from __future__ import annotations

import io
from abc import abstractmethod
from typing import Any, BinaryIO


class Downloads:
    def cat_file(self, path: str, **_: Any) -> bytes:
        self._receive(path, received := io.BytesIO())
        return received.getvalue()

    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        with open(lpath, "wb") as file:
            self._receive(rpath, file)

    @abstractmethod
    def _receive(self, path: str, received: BinaryIO) -> None:
        """Write the whole file to ``received``, or raise."""
