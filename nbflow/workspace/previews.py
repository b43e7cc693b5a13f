"""A table's first rows, encoded once, so that each run's history can take a copy without encoding them again."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa
from xxhash import xxh3_128_intdigest

from nbflow.core import secrets
from nbflow.workspace.blob_store import BlobRef, BlobStore
from nbflow.workspace.snapshots import Snapshots


class EncodedPreview(BlobStore):
    """A preview's JSON, and the streams that it refers to, in memory. Calling it gives the rows."""

    def __init__(self, text: str = "", *streams: bytes) -> None:
        self._text, self._label, self.tables = text, "a preview", None
        self._streams = {xxh3_128_intdigest(stream): stream for stream in streams}

    @classmethod
    def of(cls, rows: Any) -> EncodedPreview:
        """Encode rows, or raise NotStorable."""
        encoded = cls()
        encoded._text = _spelled(Snapshots(encoded).store(rows))
        return encoded

    @classmethod
    def read_from(cls, blobs: BlobStore, ref: BlobRef) -> EncodedPreview:
        text, *streams = blobs.get(ref)[0].to_pylist()
        return cls(text.decode(), *streams)

    def write_to(self, blobs: BlobStore) -> BlobRef:
        """Store it for ``read_from``."""
        return blobs.add(pa.array([self._text.encode(), *self._streams.values()], pa.large_binary()))

    def __call__(self) -> Any:
        return Snapshots(self).load(json.loads(self._text))

    def copy_to(self, blobs: BlobStore) -> BlobRef | None:
        """Store it for ``Snapshots.load_from``. Return None if it may hold a secret that was not known at first."""
        if secrets.spellings():
            return None
        text = self._text
        for checksum, stream in self._streams.items():
            there = blobs._write(pa.py_buffer(stream), checksum)
            text = text.replace(_spelled([0, len(stream), checksum]), _spelled(there))
        return blobs.add(pa.array([text], pa.large_string()))

    def _write(self, data: pa.Buffer, checksum: int) -> BlobRef:
        self._streams[checksum] = data.to_pybytes()
        return [0, data.size, checksum]

    def _read(self, ref: BlobRef) -> bytes:
        return self._streams[ref[2]]


def _spelled(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))
