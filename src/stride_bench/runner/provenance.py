"""Read and write the provenance record of a result.

A Parquet file holds its record in its metadata. Any other file has a hidden JSON sidecar.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from stride_bench.runner.hashing import hash_file
from stride_bench.runner.paths import get_sidecar_path, make_portable

Record = dict[str, Any]
METADATA_KEY = "stride_bench"
# Results are mostly floats, for which dictionaries and statistics cost time and save no space.
_WRITER_OPTIONS = {"use_dictionary": False, "write_statistics": False, "store_schema": False}


class FileState(NamedTuple):
    """`sha256` is None for a missing file. `is_intact` says that the data match the record."""

    sha256: str | None
    record: Record | None = None
    is_intact: bool = False

    def get_integrity_error(self, path: str) -> str | None:
        """Return why this is not a file that a job wrote at `path`, or None if it is."""
        if self.sha256 is None:
            return "there is no such file"
        if self.record is None:
            return "it has no provenance record"
        if not self.is_intact:
            return "its content is not what its job wrote"
        if self.record["path"] != path:
            return f"it was made as {self.record['path']}"
        return None


def inspect_file(path: Path) -> FileState:
    """Hash a file and read its record."""
    if not path.is_file():
        return FileState(None)
    file_hash = hash_file(path)
    if (record := read_record(path)) is None:
        return FileState(file_hash)
    content = record["content"]
    content_hash = hash_file(path, content["bytes"]) if "bytes" in content else file_hash
    return FileState(file_hash, record, content_hash == content["sha256"])


def read_record(path: Path) -> Record | None:
    try:
        if sidecar := get_sidecar_path(path):
            return json.loads(sidecar.read_text())
        return json.loads((pq.read_metadata(path).metadata or {})[METADATA_KEY.encode()])
    except (OSError, KeyError, ValueError):
        return None


def attach_record(temporary_path: Path, path: Path, record: Record) -> list[tuple[Path, Path]]:
    """Attach `record` to the data in `temporary_path`.

    Returns the (source, destination) renames that install the data and the record as `path`.
    """
    record = {**record, "path": make_portable(path)}
    record_path = temporary_path.with_name(f"{temporary_path.name}.record")
    if sidecar := get_sidecar_path(path):
        record["content"] = {"sha256": hash_file(temporary_path)}
        record_path.write_text(json.dumps(record))
        return [(record_path, sidecar), (temporary_path, path)]
    with (
        pq.ParquetFile(temporary_path) as source,
        pa.OSFile(str(record_path), "wb") as sink,
        pq.ParquetWriter(sink, source.schema_arrow, **_WRITER_OPTIONS) as writer,
    ):
        for row_group in range(source.num_row_groups):
            writer.write_table(source.read_row_group(row_group, use_threads=False))
        # The record is in the footer, so it can hold the hash of all preceding bytes.
        record["content"] = {"bytes": sink.tell(), "sha256": hash_file(record_path, sink.tell())}
        source_metadata = (source.schema_arrow.metadata or {}).items()
        metadata = {key.decode(): value.decode() for key, value in source_metadata}
        writer.add_key_value_metadata({**metadata, METADATA_KEY: json.dumps(record)})
    return [(record_path, path)]
