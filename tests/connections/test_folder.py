import errno
import os
import threading
from pathlib import Path

import pytest

from nbflow.connections.filesystems.content import StreamedContent
from nbflow.connections.filesystems.folder import Folder


def test_a_write_that_the_disk_loses_midway_is_an_error_though_the_last_sync_succeeds(monkeypatch):
    reported = threading.Event()

    def fsync(descriptor):
        if not reported.is_set():
            reported.set()
            raise OSError(errno.EIO, "Input/output error")

    def write(file):
        file.write(b"a")
        assert reported.wait(30)

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="Input/output error"):
        Folder().pipe_file("out.csv", StreamedContent(write))
    Folder().pipe_file("out.csv", StreamedContent(write))
    assert Path("out.csv").read_bytes() == b"a"
