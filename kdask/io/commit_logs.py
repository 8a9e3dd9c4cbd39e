"""Exclude the files that a Spark or Databricks job wrote but did not commit.

A failed or running job leaves complete data files next to the committed ones. Only the log
distinguishes them: `_spark_metadata/` for a streaming sink, and on Databricks the `_started_<id>`
and `_committed_<id>` markers in each directory.
"""

import json
import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from kdask.core.errors import DataError
from kdask.io.listing import Listing
from kdask.io.locations import FILE_THREADS, call_with_retry

logger = logging.getLogger(__name__)

SPARK_LOG = "_spark_metadata"
SPARK_BATCH = re.compile(r"(\d+)(\.compact)?")
TRANSACTION_ID = re.compile(r"-tid-(\d+)-")


def select_committed_files(listing: Listing, paths: list[str]) -> list[str]:
    """Return the `paths` that no log excludes. A file that the user named is always kept."""
    if listing.paths == [listing.root]:
        return paths
    excluded: set[str] = set()
    paths_by_directory = defaultdict(list)
    for path in paths:
        paths_by_directory[posixpath.dirname(path)].append(path)
    for directory, names in listing.directories.items():
        if SPARK_LOG in names:
            excluded.update(_find_uncommitted_by_spark(listing, directory, paths))
        if directory in paths_by_directory:
            members = paths_by_directory[directory]
            excluded.update(_find_uncommitted_by_databricks(listing, directory, names, members))
    if excluded:
        example = listing.storage.get_redacted_url(min(excluded))
        logger.info("Skipping %d uncommitted files, such as %s", len(excluded), example)
    if paths and len(excluded) == len(paths):
        raise DataError(
            f"{listing.storage.description} has no committed files: the job that writes it has "
            "failed or is still running."
        )
    return [path for path in paths if path not in excluded]


def _find_uncommitted_by_spark(listing: Listing, sink: str, paths: list[str]) -> Iterator[str]:
    """Yield the `paths` below the directory `sink` that its log does not list."""
    # The log has absolute URIs, and the directory may have been moved or copied since.
    uris_by_name = defaultdict(list)
    for uri in _read_spark_log(listing, f"{sink}/{SPARK_LOG}"):
        uris_by_name[posixpath.basename(uri)].append(uri)
    missing = {uri for uris in uris_by_name.values() for uri in uris}
    for path in paths:
        if path.startswith(f"{sink}/"):
            candidates = uris_by_name.get(posixpath.basename(path), [])
            matches = [uri for uri in candidates if uri.endswith(path.removeprefix(sink))]
            missing.difference_update(matches)
            if not matches:
                yield path
    is_whole_sink = not listing.is_pattern and f"{sink}/".startswith(f"{listing.root.rstrip('/')}/")
    if missing and is_whole_sink:
        raise DataError(
            f"{listing.storage.get_redacted_url(sink)} lacks {len(missing):,} of the files that "
            "its "
            f"{SPARK_LOG} log commits, such as {posixpath.basename(min(missing))}. Restore them, "
            "or pass a pattern such as directory/**/*.parquet to read the committed files that "
            "remain."
        )


def _read_spark_log(listing: Listing, directory: str) -> set[str]:
    """Return the decoded URIs of the files that the Spark log in `directory` commits."""
    batches: dict[int, str] = {}
    for name in sorted(listing.list_names(directory)):  # "9.compact" replaces "9"
        if match := SPARK_BATCH.fullmatch(name):
            batches[int(match[1])] = f"{directory}/{name}"
    # A compact file repeats all earlier batches, which Spark deletes later.
    first = max((number for number in batches if batches[number].endswith(".compact")), default=0)
    numbers = sorted(number for number in batches if number >= first)
    if numbers != list(range(first, first + len(numbers))):
        raise DataError(
            f"The log {listing.storage.get_redacted_url(directory)} lacks a batch between {first} "
            "and "
            f"{numbers[-1]}, so its committed files are unknown."
        )
    uris: set[str] = set()
    for entries in _parse_files(listing, [batches[number] for number in numbers], _parse_batch):
        for uri, action in entries:
            (uris.discard if action == "delete" else uris.add)(uri)
    return uris


def _parse_batch(content: bytes) -> list[tuple[str, str]]:
    """Return the (URI, action) entries in the `content` of a Spark log file."""
    version, *lines = content.decode().splitlines()
    if version != "v1":
        raise ValueError(f"expected log version 'v1', got {version[:20]!r}")
    entries = map(json.loads, filter(None, lines))
    return [(unquote(entry["path"]), entry["action"]) for entry in entries]


def _find_uncommitted_by_databricks(
    listing: Listing, directory: str, names: Collection[str], paths: list[str]
) -> Iterator[str]:
    """Yield the `paths` in `directory` that its markers, among `names`, exclude."""
    markers = [f"{directory}/{name}" for name in names if name.startswith("_committed_")]
    added, removed = set[str](), set[str]()
    for commit_added, commit_removed in _parse_files(listing, markers, _parse_commit):
        added.update(commit_added)
        removed.update(commit_removed)
    for path in paths:
        name = posixpath.basename(path)
        match = TRANSACTION_ID.search(name)
        # VACUUM deletes old markers, after the files that they exclude.
        is_tracked = match and (
            f"_started_{match[1]}" in names or f"_committed_{match[1]}" in names
        )
        if name in removed or (is_tracked and name not in added):
            yield path


def _parse_commit(content: bytes) -> tuple[list[str], list[str]]:
    """Return the added and removed file names in the `content` of a Databricks commit marker."""
    commit = json.loads(content or b"{}")  # a marker is empty while it is being written
    return commit.get("added", []), commit.get("removed", [])


def _parse_files[T](listing: Listing, paths: list[str], parse: Callable[[bytes], T]) -> list[T]:
    """Read the log files at `paths` concurrently, and return `parse(content)` for each."""
    storage = listing.storage

    def parse_file(path: str) -> T:
        description = f"the commit log {storage.get_redacted_url(path)}"
        return call_with_retry(
            lambda: parse(storage.fs.cat_file(path)), description, *storage.secrets
        )

    with ThreadPoolExecutor(FILE_THREADS) as pool:
        return list(pool.map(parse_file, paths))
