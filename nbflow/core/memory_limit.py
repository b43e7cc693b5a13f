"""How much memory this process may really use: the machine's, or less under a container's or a ``ulimit``'s cap."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_memory() -> int:
    """Return the bytes that this process may fill with data."""
    return min([_physical_limit(), *_process_limits()])


def spare_addresses() -> None:
    """Keep Arrow's allocator from reserving 1 GB at once, which a ``ulimit`` counts. Arrow must not be loaded yet."""
    if sys.platform != "win32":
        import resource

        limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
        if any(limit != resource.RLIM_INFINITY for limit in limits):
            os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")


@functools.cache
def reuse_freed_memory() -> None:
    """Have glibc keep a batch's arrays for the next, as it does once it has seen a large one freed.

    Until then it returns each to the system, and taking the pages back costs a tenth of the work on batches.
    """
    with suppress(MemoryError):
        bytes(31 * 2**20)  # Never touched. See "dynamic mmap threshold" in mallopt(3).


def show_bytes(count: float) -> str:
    """Return ``1.9 GB``."""
    unit, size = next((each for each in (("GB", 1e9), ("MB", 1e6)) if count >= each[1]), ("KB", 1e3))
    return f"{count / size:,.1f}".removesuffix(".0") + f" {unit}"


@functools.cache
def _physical_limit() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and of those above it, in either version of cgroups."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents) if controllers in ("", "memory") else ():
                for name in names:
                    with suppress(OSError, ValueError):  # No limit is spelt "max".
                        yield int((CGROUPS / controllers / folder / name).read_text())


def _process_limits() -> Iterator[int]:
    if sys.platform != "win32":
        import resource

        for kind, field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield _room_under(limit, field)


@functools.cache
def _room_under(limit: int, field: str) -> int:
    """Return what is left of a limit on addresses, many of which the libraries take just by being loaded."""
    import psutil

    return max(limit - int(getattr(psutil.Process().memory_info(), field, 0)), limit // 8)
