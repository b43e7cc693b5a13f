"""Chooses how a flow or a run is shown."""

from __future__ import annotations

from typing import Any

from nbflow.engine.events import Listener
from nbflow.engine.run import RunRecord


def display_flow(flow: Any) -> None:
    print(flow)


def display_run(run: RunRecord) -> None:
    print(run)


def watch(flow: Any, run: RunRecord, show: bool | None, background: bool) -> list[Listener]:
    return []
