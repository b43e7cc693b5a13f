"""What the cache policy needs of the place where results are kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nbflow.core.fingerprints.arrays import Memo

Header = dict[str, Any]
"""JSON that says when an entry is valid."""


class CacheMiss(Exception):
    """An entry cannot be used. The argument says why."""


@dataclass(frozen=True)
class UnreadTable:
    """Stands among an entry's values for a long DataFrame whose files have been checked."""

    read: Callable[[], Any]
    shape: tuple[int, int]


class Results(NamedTuple):
    values: Any
    """The caller must not change them."""
    heads: Mapping[int, Callable[[], Any]]
    """The previews of the long tables among them, by position."""


class CacheEntry(NamedTuple):
    header: Header
    load: Callable[[], Results]
    """May raise CacheMiss."""


class ResultStore(Protocol):
    """One run's access to the cache. Any thread may use it."""

    memo: Memo

    def get(self, key: str) -> CacheEntry | None:
        """Return the entry under a key, if there is one. Raise CacheMiss if it is damaged."""

    def put(self, key: str, header: Header, values: Any = None, *, private: bool = False) -> None:
        """Keep values that will never change. A ``private`` entry stays in memory."""

    def close(self) -> list[str]:
        """Wait until all is written, and return any warnings."""
