"""Checks of whether writing to a location would modify an input."""

import os
import posixpath
import re

from fsspec.utils import glob_translate

from kdask.io.formats import ZARR_FILES
from kdask.io.listing import list_files
from kdask.io.locations import Location, is_url, resolve_location

# In abfss://container@account/path, the text before "@" is not a user name.
AZURE_URL = re.compile(r"(?:abfss?|az|wasbs?)://([^/@]+)@([^/.]+)[^/]*(.*)")
# A "?" with no "=" after it is a wildcard, not a query.
URL_PATH = re.compile(r".*?://(?:[^/]*@)?(.*?)(?:\?[^/=]*=.*)?", re.DOTALL)


def is_part_of_input(location: Location, input_location: Location) -> bool:
    """Return whether `location` is, contains, lies inside or would be read with the input.

    The input may reach it through a glob pattern or a symbolic link. `location` is literal.
    """
    if locations_overlap(location, input_location):
        return True
    target, source = _normalize_location(location), _normalize_location(input_location)
    is_pattern = re.search(r"[*?[]", source) is not None
    # A pattern also includes the files of the directories that it matches.
    if is_pattern and re.match(glob_translate(f"{source}**"), target):
        return True
    # A Zarr store may have millions of files, so it is not listed.
    if source.startswith("url:") or any(os.path.exists(source + name) for name in ZARR_FILES):
        return False
    paths = list_files(resolve_location(input_location), None).paths
    if os.path.isdir(source):
        # Only links lead out of a directory, and a new file in a linked one would be read too.
        paths = [*filter(os.path.islink, paths), *set(map(os.path.dirname, paths))]
    return any(locations_overlap(location, path) for path in paths)


def locations_overlap(first: Location, second: Location) -> bool:
    """Return whether two paths or URLs are equal, or one lies inside the other."""
    first_azure, second_azure = (AZURE_URL.search(os.fspath(url)) for url in (first, second))
    if first_azure and second_azure and first_azure[2] != second_azure[2]:
        return False
    first, second = _normalize_location(first), _normalize_location(second)
    return first.startswith(second) or second.startswith(first)


def _normalize_location(location: Location) -> str:
    """Return `location` with a trailing separator, and no protocol, credentials or symlinks."""
    # The last link of a chained URL, such as zip://::s3://bucket/x.zip, is the stored file.
    path = resolve_location(os.fspath(location).rpartition("::")[2])
    if not is_url(path):
        return os.path.join(os.path.realpath(path), "")
    match = URL_PATH.fullmatch(AZURE_URL.sub(r"az://\1\3", path))
    return f"url:{posixpath.normpath(match[1] if match else path).lstrip('/')}/"
