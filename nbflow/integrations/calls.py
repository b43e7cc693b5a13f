"""The chain of notebooks that led to this process. It travels to each kernel in the environment."""

from __future__ import annotations

import json
from pathlib import Path

from nbflow.errors import StepError

CHAIN_VARIABLE = "NBFLOW_CALLS"
# Each level holds a kernel, so a runaway chain must end before the memory does.
DEEPEST_NOTEBOOK_CALL = 10


def extend_chain(path: Path, chain: str | None) -> str:
    """The chain for the kernel that will run ``path``, given its caller's. Refuses a loop."""
    text = chain or "[]"
    try:
        callers = [Path(caller) for caller in json.loads(text)]
    except (ValueError, TypeError):
        raise StepError(
            f"cannot be called: {CHAIN_VARIABLE} is {text!r}, which nbflow did not set. Unset it."
        ) from None
    shown = " -> ".join(link.name for link in [*callers, path])
    if path in callers:
        raise StepError(f"would call itself for ever: {shown}. Remove one of these calls.")
    if len(callers) >= DEEPEST_NOTEBOOK_CALL:
        raise StepError(
            f"is more than {DEEPEST_NOTEBOOK_CALL} notebook calls deep: {shown}. Call some of them from one flow."
        )
    return json.dumps([str(link) for link in [*callers, path]])
