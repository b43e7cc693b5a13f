"""Work on one item while a thread gets the next."""

from __future__ import annotations

import contextvars
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")


def prefetched(items: Iterator[Item]) -> Generator[Item]:
    """Yield the items, none of which is None. Close it to wait for the thread, which then starts on no more."""
    context = contextvars.copy_context()

    def fetch() -> Any:
        return context.run(next, items, None)

    with ThreadPoolExecutor(1, "nbflow reader") as pool:
        pending = [pool.submit(fetch)]
        while pending[0].result() is not None:
            pending.append(pool.submit(fetch))
            yield pending.pop(0).result()
