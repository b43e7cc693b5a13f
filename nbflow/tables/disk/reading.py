"""Read files into a table on disk, with the types, notes and errors that ``read_files`` gives them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nbflow.core.disk_table import Disk, DiskTable, concatenate, project_at, write_table
from nbflow.core.errors import DataError
from nbflow.core.prefetching import prefetched
from nbflow.tables.column_types import Convention, RawTable, Strays, WeighStrays
from nbflow.tables.disk.evidence import Verdict, reading_of, type_batches
from nbflow.tables.disk.raw_tables import raw_size, raw_slice
from nbflow.tables.disk.sources import copy_file, raw_batches
from nbflow.tables.formats import ReadOptions, Remarks
from nbflow.tables.reading import (
    ReadResult,
    add_partitions,
    blaming,
    compare_files,
    has_own_index,
    merge_remarks,
    type_tables,
)

Fetch = Callable[[str, Path], Path]
"""Gives a file's path on this machine. It is offered one to download to."""

_Tally = dict[tuple[Any, str], Strays]
"""The values that do not fit, by column and by the type that was tried."""


@dataclass
class _RawBatch:
    """Untyped rows, after the name of their file. Small files share a batch."""

    pieces: list[tuple[str, RawTable]]

    def __len__(self) -> int:
        return sum(len(table.rows) for _, table in self.pieces)

    def slice(self, start: int, stop: int) -> _RawBatch:
        pieces, at = [], 0
        for file, table in self.pieces:
            first, last = max(start - at, 0), min(stop - at, len(table.rows))
            if first < last or (not len(table.rows) and start <= at <= stop):  # A file with no rows still has columns.
                pieces.append((file, raw_slice(table, first, max(first, last))))
            at += len(table.rows)
        return _RawBatch(pieces)


class _Files:
    """The batches of some files, which may be asked for again. Only the first reading's remarks are kept."""

    def __init__(
        self, path: str, files: Sequence[str], fetch: Fetch, options: ReadOptions, disk: Disk, scratch: Path
    ) -> None:
        self._files, self._fetch, self._options, self._disk, self._scratch = files, fetch, options, disk, scratch
        self.is_one_file = list(files) == [path]
        self.said: dict[str, Remarks] = {}
        self._columns: dict[str, dict[Any, None]] = {}
        self._conventions: dict[str, Convention] = {}
        self._found: dict[str, tuple[Path, Any]] = {}

    def batches(self) -> Generator[_RawBatch]:
        batch, size = _RawBatch([]), 0
        for file, table in self._pieces():
            batch.pieces.append((file, table))
            if (size := size + raw_size(table)) >= self._disk.batch_bytes // 2:
                del table
                yield batch
                batch, size = _RawBatch([]), 0
        if batch.pieces:
            yield batch

    def remarks(self) -> Remarks:
        """Return what there is to say of the files, once they have all been read."""
        if self.is_one_file:
            return self.said[self._files[0]]

        def tables_of(file: str) -> Iterator[RawTable]:
            return raw_batches(self._found[file][0], file, self._options, Remarks(), self._disk)

        compare_files(self._columns, self._conventions, tables_of, self._options, remarks := merge_remarks(self.said))
        return remarks

    def _pieces(self) -> Iterator[tuple[str, RawTable]]:
        left = self._options.limit
        for file in self._files:
            with blaming(file):
                if is_first := file not in self._found:
                    path = self._fetch(file, spare := self._scratch / str(len(self._found)))
                    if not path.is_file():  # A pipe can be read only once.
                        copy_file(path, path := spare, self._disk)
                    self._found[file], self.said[file] = (path, _version(path)), Remarks()
                (path, version), remarks = self._found[file], self.said[file] if is_first else Remarks()
                for table in raw_batches(
                    path, file, dataclasses.replace(self._options, limit=left), remarks, self._disk
                ):
                    if _version(path) != version:
                        raise DataError("it changed while it was being read. Run again when it is complete.")
                    self._conventions[file] = table.convention
                    if len(table.rows):
                        self._columns.setdefault(file, {}).update(dict.fromkeys(table.columns))
                    if not self.is_one_file:
                        add_partitions(file, table)
                    left = None if left is None else left - len(table.rows)
                    yield file, table
            if left == 0:
                return


def _version(path: Path) -> Any:
    """Return what changes when a file does, or None if it is gone."""
    return (found.st_ino, found.st_size, found.st_mtime_ns) if path.is_file() and (found := path.stat()) else None


def read_to_disk(
    path: str, files: Sequence[str], fetch: Fetch, options: ReadOptions, disk: Disk, *, ahead: bool = False
) -> ReadResult:
    """Read the ``files`` that ``path`` stands for as one table on disk, whose types are decided over all their rows.

    With ``ahead``, a thread parses a batch while the last is typed and stored. No file may then keep it waiting.
    """
    with disk.scratch() as scratch, blaming(path), ExitStack() as reading:
        source = _Files(path, files, fetch, options, disk, scratch)

        def batches() -> Iterator[_RawBatch]:
            reading.close()
            found = reading.enter_context(closing(source.batches()))
            return reading.enter_context(closing(prefetched(found))) if ahead else found

        return _read(source, batches, options, disk)


def _read(source: _Files, batches: Callable[[], Iterator[_RawBatch]], options: ReadOptions, disk: Disk) -> ReadResult:
    def typed(some: Sequence[_RawBatch], remarks: Remarks, weigh: WeighStrays | None = None) -> pd.DataFrame:
        pieces = [
            (file, dataclasses.replace(table, columns=dict(table.columns)))
            for batch in some
            for file, table in batch.pieces
        ]
        return type_tables(pieces, source.is_one_file, options, remarks, weigh)

    def judge(witnesses: Sequence[_RawBatch], batch: _RawBatch | None) -> Verdict[tuple[DiskTable | None, _Tally]]:
        said, count, tally = Remarks(), sum(map(len, witnesses)), _Tally()

        def weigh(name: Any, kind: str, strays_from: Callable[[int], Strays]) -> None:
            tally[name, kind] = strays_from(count)

        some = [*witnesses, *([] if batch is None else [batch])]
        try:
            frame = typed(some, said, weigh)
        except DataError as error:  # A later row may still settle what is ambiguous, or a later file have the column.
            return Verdict(str(error), lambda: (None, {}))
        conventions = {table.convention for each in some for _, table in each.pieces}
        reading = reading_of(frame.iloc[:count]), frame.index.names, said, set(tally), conventions
        return Verdict(reading, lambda: (write_table(disk, [frame.iloc[count:]]), tally))

    started = batches()
    first = list(itertools.islice(started, 2))
    found = Remarks()
    if len(first) == 1:
        table = write_table(disk, [typed(first, found)])
    else:
        readings = itertools.chain([_drained(first, started)], iter(batches, None))
        witnesses, made = type_batches(lambda: next(readings), judge)
        totals = _add_up([tally for _, tally in made])
        typed(witnesses, found, lambda name, kind, _: totals[name, kind])  # For its remarks, or its error.
        table = concatenate([part for part, _ in made if part is not None])
        if not has_own_index([raw for each in witnesses for _, raw in each.pieces], source.is_one_file):
            table = project_at(table, range(table.shape[1]))
    remarks = source.remarks()
    warnings = [*remarks.warnings, *found.warnings]
    return ReadResult(table, len(source.said), notes=[*remarks.notes, *found.notes], warnings=warnings)


def _drained(first: list[_RawBatch], rest: Iterator[_RawBatch]) -> Iterator[_RawBatch]:
    while first:
        yield first.pop(0)
    yield from rest


def _add_up(tallies: Sequence[_Tally]) -> _Tally:
    totals = _Tally()
    for key, more in (item for tally in tallies for item in tally.items()):
        known = totals.get(key, Strays(0, 0, ""))
        totals[key] = Strays(known.number + more.number, known.filled + more.filled, known.first or more.first)
    return totals
