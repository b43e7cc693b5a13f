"""The runs that a workspace remembers."""

from __future__ import annotations

from typing import TypeVar

from nbflow.engine.events import Listener
from nbflow.engine.run import RunRecord
from nbflow.workspace.home import Home

R = TypeVar("R", bound=RunRecord)


class History:
    def __init__(self, home: Home) -> None:
        self.home = home

    def listeners(self, keep: str) -> list[Listener]:
        return []

    def load(self, run_id: str, kind: type[R]) -> R:
        raise NotImplementedError
