"""Delta tables. deltalake reads the log, and the Parquet reader streams the live files."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from kdask.core.errors import DataError, import_optional
from kdask.io.listing import Listing
from kdask.io.locations import call_with_retry, open_filesystem
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Table
from kdask.io.tables.parquet import ParquetTable
from kdask.io.tables.row_groups import FileOverrides

# deltalake has its own S3 client, which calls s3fs's options by other names.
S3_OPTION_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "anon": "skip_signature",
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
    "username": "access_key_id",
    "password": "secret_access_key",
}


def open_delta(listing: Listing, options: OpenOptions) -> Table:
    """Open the latest version of the Delta table at the root of `listing`."""
    deltalake = import_optional("deltalake")
    storage = listing.storage
    location, storage_options = storage.secrets

    def read_log() -> tuple[pa.Schema, dict[str, FileOverrides]]:
        translated = _translate_options(storage.fs, storage_options or {})
        table = deltalake.DeltaTable(location, storage_options=translated)
        schema = pa.schema(table.schema().to_arrow())
        return schema, _list_live_files(table, schema, listing)

    # deltalake retries each request itself.
    description = f"the Delta table {storage.description}"
    schema, files = call_with_retry(read_log, description, *storage.secrets, retry=False)
    # Column metadata could be mistaken for kdask's own field metadata.
    schema = pa.schema(field.remove_metadata() for field in schema)
    return ParquetTable(storage, files, options.id_column, schema)


def _list_live_files(table: Any, schema: pa.Schema, listing: Listing) -> dict[str, FileOverrides]:
    """Return the data files of the `deltalake.DeltaTable`, by their path in the file system."""
    mapping_mode = table.metadata().configuration.get("delta.columnMapping.mode")
    physical_names, field_ids = {}, {}
    for field in schema if mapping_mode in ("name", "id") else ():
        physical_names[field.name] = field.metadata[b"delta.columnMapping.physicalName"].decode()
        if mapping_mode == "id":
            field_ids[field.name] = int(field.metadata[b"delta.columnMapping.id"])
    actions = pa.table(table.get_add_actions())
    partition_columns = table.metadata().partition_columns
    selections = _read_deletion_vectors(table, listing)
    files = {}
    for row, uri in enumerate(actions["path"].to_pylist()):
        path = _resolve_path(uri, listing)
        constants = {name: actions["partition"][row][name] for name in partition_columns}
        files[path] = FileOverrides(
            constants, physical_names, field_ids, selections.pop(path, None)
        )
    if selections:
        raise DataError(
            f"The Delta table {listing.storage.description} has a deletion vector for "
            f"{listing.storage.get_redacted_url(min(selections))}, which matches none of its data "
            "files."
        )
    return files


def _read_deletion_vectors(table: Any, listing: Listing) -> dict[str, pa.BooleanArray]:
    """Return a mask of the live rows for each data file that has deleted rows."""
    root = unquote(table.table_uri).rstrip("/")
    selections = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, mask in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            # deltalake resolves links in the table's path, and the listing does not.
            if (decoded := unquote(uri)).startswith(f"{root}/"):
                selections[listing.root.rstrip("/") + decoded.removeprefix(root)] = mask.values
            else:
                selections[_resolve_path(uri, listing)] = mask.values
    return selections


def _resolve_path(uri: str, listing: Listing) -> str:
    """Return the file system's path for a relative or absolute URI in the log."""
    storage, decoded = listing.storage, unquote(uri)
    if not re.match(r"/|[a-z][a-z0-9+.-]*:/", uri):
        return f"{listing.root.rstrip('/')}/{decoded}"
    fs, path = open_filesystem(re.sub(r"^file:/+", "/", decoded), storage.secrets[1])
    if not storage.has_file_system(fs):
        raise DataError(
            f"The Delta table {storage.description} has a data file in another store: "
            f"{redact_urls(decoded)}. Pass the table that it was cloned from, or a deep clone."
        )
    return path


def _translate_options(fs: Any, storage_options: Mapping[str, Any]) -> dict[str, str]:
    """Return deltalake's options for the store that the fsspec file system `fs` reads."""
    is_s3 = "s3" in fs.protocol
    if is_s3:
        # These include the settings in fsspec's configuration.
        storage_options = fs.storage_options
    names = S3_OPTION_NAMES if is_s3 else {"anon": "skip_signature"}
    translated = {
        names.get(name, name): str(value).lower() if isinstance(value, bool) else value
        for name, value in {**storage_options, **storage_options.get("client_kwargs", {})}.items()
        if isinstance(value, str | bool)
    }
    if is_s3:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if endpoint:
            translated.setdefault("endpoint", endpoint)
    if translated.get("endpoint", "").startswith("http://"):
        translated["allow_http"] = "true"
    return translated
