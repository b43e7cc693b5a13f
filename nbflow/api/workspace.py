"""A workspace, as users hold it."""

from __future__ import annotations

import os

from nbflow.workspace.home import Home, find_home


class Workspace:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = path

    @property
    def home(self) -> Home:
        return find_home(self._path)
