"""The local file system, with writes that are synced to disk and atomic renames."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from nbflow.connections.filesystems.content import Content, StreamedContent, opened
from nbflow.connections.filesystems.paths import temporary_name

_SYNC_SECONDS = 0.05


@contextlib.contextmanager
def _syncing(descriptor: int) -> Iterator[None]:
    """Send a file to the disk while it is being made, so that little is left to wait for at its end."""
    done, syncs = threading.Event(), []

    def sync() -> None:
        while not done.wait(_SYNC_SECONDS):
            os.fsync(descriptor)

    with ThreadPoolExecutor(1) as pool:
        with contextlib.suppress(RuntimeError):  # The main thread has ended.
            syncs.append(pool.submit(sync))
        try:
            yield
        finally:
            done.set()
    for synced in syncs:
        synced.result()  # The system reports a lost write only once.


class Folder(LocalFileSystem):  # type: ignore[misc]
    cachable = False

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[dict[str, Any]]:
        # fsspec lists a link as "other", whatever it leads to.
        found = []
        for name in os.listdir(path):
            with contextlib.suppress(FileNotFoundError):
                found.append(self.info(f"{path}/{name}"))
        return found

    def pipe_file(self, path: str, value: Content | StreamedContent, like: str | None = None, **_: Any) -> None:
        """Write a file, with the permissions of the file ``like`` if there is one."""
        with open(path, "wb") as file:
            if like and os.path.exists(like):
                # Some network shares have no permissions to set.
                with contextlib.suppress(PermissionError):
                    shutil.copymode(like, path)
            if isinstance(value, StreamedContent):
                with _syncing(file.fileno()):
                    value.write(file)
            else:
                with opened(value) as source:
                    shutil.copyfileobj(source, file, 2**20)
            file.flush()
            os.fsync(file.fileno())

    def mv(self, path1: str, path2: str, **_: Any) -> None:
        try:
            os.replace(path1, path2)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self._move_to_another_disk(path1, path2)

    def _move_to_another_disk(self, source: str, target: str) -> None:
        part = temporary_name(target)
        try:
            self.pipe_file(part, self.cat_file(source), like=source)
            os.replace(part, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(part)
        os.remove(source)
