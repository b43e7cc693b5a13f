"""Write a table as a file, a batch at a time. The file holds what ``table_bytes`` would give."""

from __future__ import annotations

import codecs
import gzip
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from nbflow.core.disk_table import AnyTable, DiskTable, batches_of, empty_like, project_at
from nbflow.tables.compression import GZIP_LEVEL
from nbflow.tables.csv_writing import csv_batches, csv_chunks, finest_moment
from nbflow.tables.flattening import meaningful_levels
from nbflow.tables.formats import Remarks, WriteOptions, compression_suffix
from nbflow.tables.json_files import json_text
from nbflow.tables.parquet_files import parquet_errors, with_empty_objects_as_text
from nbflow.tables.writing import Written, blaming_file, flat_for, flat_for_parquet

STREAMED_FORMATS = ("csv", "tsv", "json", "jsonl", "parquet")


def streamed_file(table: AnyTable, name: str, **given: Any) -> Written:
    """Return the file ``name`` as a call that writes it. The options are Write's. A DataFrame goes only as CSV."""

    def write(file: IO[bytes]) -> None:
        _write(table, name, file, WriteOptions.of(given), remarks := Remarks())
        written.notes, written.warnings = list(dict.fromkeys(remarks.notes)), remarks.warnings

    return (written := Written(write, len(table)))


def write_file(table: DiskTable, name: str, target: Path, **given: Any) -> Written:
    """Write the content of the file ``name`` to ``target``."""
    written = streamed_file(table, name, **given)
    with target.open("wb") as file:
        cast(Any, written.data)(file)
    return replace(written, data=target)


def _write(table: AnyTable, name: str, file: IO[bytes], options: WriteOptions, remarks: Remarks) -> None:
    format = options.format_of(name)
    with blaming_file(name, options), ExitStack() as stack:
        if (suffix := compression_suffix(name)) == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0))  # type: ignore[arg-type]
        elif suffix:
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            file = stack.enter_context(archive.open(PurePosixPath(name).stem, "w", force_zip64=True))
        if isinstance(table, pd.DataFrame):
            flat, separator = flat_for(table, format, options, remarks), options.separator_of(format)
            file.writelines(_encoded(csv_chunks(flat, separator, options, remarks), options.encoding))
        elif format == "parquet":
            _write_parquet(table, file, options, remarks)
        else:
            file.writelines(_encoded(_text(table, format, options, remarks), options.encoding))


def _levels(table: DiskTable) -> list[int]:
    """Return the levels of the index that are written. One that a column repeats must do so in every batch."""
    first = table.head(1)
    if not any(name in first.columns for name in first.index.names if name is not None):
        return meaningful_levels(first)
    return sorted({level for batch in table.batches() for level in meaningful_levels(batch)})


def _text(table: DiskTable, format: str, options: WriteOptions, remarks: Remarks) -> Iterator[Any]:
    levels = _levels(table)

    def batches() -> Iterator[pd.DataFrame]:
        return (flat_for(batch, format, options, remarks, levels) for _, batch in batches_of(table))

    if format == "jsonl" or (format == "json" and not len(table)):
        yield from (json_text(batch, format == "jsonl", remarks).encode() for batch in batches())
    elif format == "json":
        for number, batch in enumerate(batches()):
            records = json_text(batch, False, remarks).removeprefix("[").removesuffix("\n]\n")
            yield f"{',' if number else '['}{records}".encode()
        yield b"\n]\n"
    else:
        yield from csv_batches(
            batches(), options.separator_of(format), options, remarks, _finest_moments(table, batches)
        )


def _finest_moments(table: DiskTable, flat: Any) -> dict[int, pd.Timestamp]:
    """Return, by its column's place in the file, the time that needs the most digits, which all then get."""
    dtypes = next(flat()).dtypes
    shift = len(dtypes) - table.shape[1]
    places = [at for at, dtype in enumerate(dtypes) if _holds_times(dtype)]
    in_index = any(at < shift for at in places)
    batches = flat() if in_index else project_at(table, [at - shift for at in places]).batches()
    finest: dict[int, list[pd.Timestamp]] = {at: [] for at in places}
    for batch in batches if places else ():
        for number, at in enumerate(places):
            finest[at] = finest_moment([*finest[at], *finest_moment(batch.iloc[:, at if in_index else number])])
    return {at: found[0] for at, found in finest.items() if found}


def _holds_times(dtype: Any) -> bool:
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    return bool(dtype.kind in "mM") and not isinstance(dtype, pd.ArrowDtype)


def _encoded(pieces: Iterator[Any], encoding: str) -> Iterator[Any]:
    if encoding == "utf-8":
        return pieces
    return codecs.iterencode((bytes(piece).decode() for piece in pieces), encoding)


def _write_parquet(table: DiskTable, file: IO[bytes], options: WriteOptions, remarks: Remarks) -> None:
    from pyarrow import parquet

    index = bool(_levels(table)) if options.index is None else options.index
    as_text, types = _object_types(table, remarks)

    def to_arrow(batch: pd.DataFrame, schema: pa.Schema | None = None) -> pa.Table:
        flat = with_empty_objects_as_text(flat_for_parquet(batch, remarks), Remarks(), as_text)
        return pa.Table.from_pandas(flat, schema, preserve_index=index, nthreads=1)

    with parquet_errors():
        first = to_arrow(table.head(1) if len(table) else empty_like(table))
        schema = first.schema
        for at, type in types.items():
            schema = schema.set(at, schema.field(at).with_type(type))
        # One thread encodes a batch while this one prepares the next.
        with parquet.ParquetWriter(file, schema) as writer, ThreadPoolExecutor(1) as pool:
            written = pool.submit(int)
            for _, batch in batches_of(table):
                arrow = to_arrow(batch, schema if types else None).cast(schema)
                written.result()
                written = pool.submit(writer.write_table, arrow)
            written.result()


def _object_types(table: DiskTable, remarks: Remarks) -> tuple[list[int], dict[int, pa.DataType]]:
    """Return the places of the columns of objects that go as JSON text, and the Arrow type of each of the others."""
    as_text, types = [], {}
    for at in (at for at, dtype in enumerate(table.dtypes) if dtype == np.dtype(object) and len(table)):
        with parquet_errors():
            batches = project_at(table, [at]).batches()
            found = {pa.array(batch.iloc[:, 0], from_pandas=True).type for batch in batches}
            schemas = [pa.schema([(str(table.columns[at]), type)]) for type in found]
            type = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        if "struct<>" in str(type):
            as_text.append(at)
            with_empty_objects_as_text(project_at(empty_like(table), [at]), remarks, [0])
        else:
            types[at] = type
    return as_text, types
