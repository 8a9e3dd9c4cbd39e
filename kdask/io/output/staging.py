"""Replacing files so that a failure leaves all the earlier ones intact.

New content is written under a temporary name and then copied or renamed to its target. Only
fsspec's single-file methods are used: `rm`, `copy` and `mv` expand `*`, `?` and `[` in paths.
"""

import logging
import os
import posixpath
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from kdask.io.locations import (
    FILE_THREADS,
    Location,
    StorageOptions,
    is_url,
    open_filesystem,
    redact_errors,
    resolve_location,
)

logger = logging.getLogger(__name__)

PRIVATE_FILE_MODE, PRIVATE_DIRECTORY_MODE = 0o600, 0o700
# The umask narrows these.
DEFAULT_FILE_MODE, DEFAULT_DIRECTORY_MODE = 0o666, 0o777


@dataclass
class StagedOutput:
    """One file, or the files of one directory, awaiting publication at `target`.

    The files are `staged + suffix` for each of `new_suffixes`; a single file has the suffix "".
    The last suffix is the file whose presence marks a directory as complete.
    """

    fs: Any
    target: str
    staged: str
    backup: str
    old_suffixes: Sequence[str]
    new_suffixes: Sequence[str] = ()
    keep_permissions: bool = True
    keep_backup: bool = False
    _old_version: str | None = None

    def create_backup(self) -> None:
        """Copy the existing files from `target` to `backup`."""
        map_files(
            lambda suffix: _copy_file(self.fs, self.target + suffix, self.backup + suffix),
            self.old_suffixes,
        )
        self._old_version = self._get_file_version()

    def publish(self) -> None:
        """Move the staged files to `target`, with the old permissions if `keep_permissions`."""
        if self.keep_permissions and self.old_suffixes and is_local(self.fs):
            for suffix in self.new_suffixes:
                template = suffix if suffix in self.old_suffixes else self.old_suffixes[-1]
                _copy_permissions(self.target + template, self.staged + suffix)
        self._install_files(self.staged, self.new_suffixes, self.old_suffixes)

    def restore(self) -> None:
        """Undo `publish` from the backup. If that fails, `keep_backup` remains set."""
        self.keep_backup = bool(self.old_suffixes)
        if self._old_version is None or self._old_version != self._get_file_version():
            self._install_files(self.backup, self.old_suffixes, self.new_suffixes)
        self.keep_backup = False

    def remove_temporary_files(self) -> None:
        """Remove the staged files, and the backup unless `keep_backup` is set."""
        remove_tree(self.fs, self.staged)
        if not self.keep_backup:
            remove_tree(self.fs, self.backup)

    def _get_file_version(self) -> str | None:
        """Return a token that changes when `target` is replaced, or None if it is not a file."""
        self.fs.invalidate_cache()
        return self.fs.ukey(self.target) if self.fs.isfile(self.target) else None

    def _install_files(self, source: str, suffixes: Sequence[str], replaced: Sequence[str]) -> None:
        """Move `suffixes` from `source` to `target`, and remove the rest of `replaced`."""

        def install_file(suffix: str) -> None:
            _move_file(self.fs, source + suffix, self.target + suffix)

        if replaced and replaced[-1]:
            # Without a directory's marker, a mix of old and new files cannot be opened.
            _remove_file(self.fs, self.target + replaced[-1])
        obsolete = set(replaced) - set(suffixes)
        map_files(lambda suffix: _remove_file(self.fs, self.target + suffix), obsolete)
        for directory in {suffix.split("/")[1] for suffix in obsolete if suffix}:
            _remove_empty_directories(self.fs, f"{self.target}/{directory}")
        map_files(install_file, suffixes[:-1])
        map_files(install_file, suffixes[-1:])


class Transaction:
    """A context manager that publishes all its outputs, in order, on a clean exit, or else none."""

    def __init__(self) -> None:
        self._outputs: list[StagedOutput] = []
        self._cleanups: list[Callable[[], None]] = []

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._commit()
        finally:
            for cleanup in self._cleanups:
                # A leftover temporary file must not hide the outcome of the write.
                with suppress(Exception):
                    cleanup()

    def add_output(self, output: StagedOutput) -> None:
        """Publish `output` on commit, and remove its temporary files on exit."""
        self._outputs.append(output)
        self.add_cleanup(output.remove_temporary_files)

    def add_cleanup(self, cleanup: Callable[[], None]) -> None:
        """Call `cleanup` on exit, whether or not the outputs were published."""
        self._cleanups.append(cleanup)

    @contextmanager
    def open_file(
        self, location: Location, storage_options: StorageOptions = None, *, private: bool = False
    ) -> Iterator[Any]:
        """Open a binary file that will replace `location`.

        A replaced local file keeps its permissions. With `private`, a local file instead has mode
        0600, whether new or replaced, and a new parent directory has mode 0700.
        """
        fs, path = resolve_target(location, storage_options)
        directory, name = posixpath.split(path)
        # File names are limited to 255 bytes, and a character takes up to four.
        staged = posixpath.join(directory, f".{name[:48]}.kdask-{uuid.uuid4().hex}")
        exists = fs.isfile(path)
        output = StagedOutput(
            fs,
            path,
            staged,
            f"{staged}.old",
            [""] if exists else [],
            [""],
            keep_permissions=not private,
        )
        self.add_output(output)
        try:
            if not is_local(fs):
                with fs.open(staged, "wb") as file:
                    yield file
                return
            os.makedirs(
                directory, PRIVATE_DIRECTORY_MODE if private else DEFAULT_DIRECTORY_MODE, True
            )
            mode = PRIVATE_FILE_MODE if private or exists else DEFAULT_FILE_MODE
            with open(staged, "xb", opener=partial(os.open, mode=mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            self._outputs.remove(output)  # the caller may handle the error and continue
            raise

    def _commit(self) -> None:
        """Back up and publish every output. On failure, restore those already published."""
        for output in self._outputs:
            output.create_backup()
        started: list[StagedOutput] = []
        try:
            for output in self._outputs:
                started.append(output)
                output.publish()
        except BaseException:
            for output in reversed(started):
                # The first failure is the one to raise.
                with suppress(Exception):
                    output.restore()
                if output.keep_backup:
                    logger.error("Could not restore an output. Its backup is %s", output.backup)
            raise


def write_atomically(
    location: Location,
    content: bytes,
    storage_options: StorageOptions = None,
    *,
    private: bool = False,
) -> None:
    """Write `content` to `location` so that a reader never sees a partial file.

    `private` sets the permissions of a local file as in `Transaction.open_file`.
    """
    with redact_errors(os.fspath(location), storage_options):
        fs, path = resolve_target(location, storage_options)
        if fs.async_impl:
            # These are the object stores, where one upload is atomic and needs no right to delete.
            fs.pipe_file(path, content)
            return
        with (
            Transaction() as transaction,
            transaction.open_file(location, storage_options, private=private) as file,
        ):
            file.write(content)


def resolve_target(location: Location, storage_options: StorageOptions) -> tuple[Any, str]:
    """Return the file system and the path to write, with symbolic links followed."""
    fs, path = open_filesystem(
        location, storage_options if is_url(resolve_location(location)) else None
    )
    return fs, os.path.realpath(path) if is_local(fs) else path.rstrip("/")


def is_local(fs: Any) -> bool:
    """Return whether the fsspec file system `fs` is the local one."""
    return isinstance(fs, LocalFileSystem)


def map_files[T](function: Callable[[str], T], paths: Iterable[str]) -> list[T]:
    """Apply `function` to each path concurrently, which hides an object store's latency."""
    with ThreadPoolExecutor(FILE_THREADS) as pool:
        return list(pool.map(function, paths))


def remove_tree(fs: Any, path: str) -> None:
    """Remove the file or directory at the literal `path`, if there is one."""
    fs.invalidate_cache()
    map_files(lambda file_path: _remove_file(fs, file_path), fs.find(path))
    _remove_empty_directories(fs, path)


def _remove_empty_directories(fs: Any, path: str) -> None:
    """Remove the empty directories at and under `path`, if `fs` is local."""
    if is_local(fs):
        for directory, _, _ in os.walk(path, topdown=False):
            with suppress(OSError):
                os.rmdir(directory)


def _remove_file(fs: Any, path: str) -> None:
    """Remove the file at `path` on `fs`, if it exists."""
    with suppress(FileNotFoundError, NotADirectoryError):
        fs.rm_file(path)


def _copy_file(fs: Any, source: str, destination: str) -> None:
    """Copy `source` to `destination` on `fs`, by hard link or server-side copy if possible."""
    if is_local(fs):
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        try:
            os.link(source, destination)
        except OSError:  # FAT, SMB and mounted buckets have no hard links
            shutil.copy2(source, destination)
        return
    try:
        fs.cp_file(source, destination)
    except NotImplementedError:  # SFTP and FTP have no server-side copy
        with fs.open(source, "rb") as reader, fs.open(destination, "wb") as writer:
            shutil.copyfileobj(reader, writer)


def _move_file(fs: Any, source: str, destination: str) -> None:
    """Replace `destination`. An object store cannot rename, so `source` remains there."""
    if is_local(fs):
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        os.replace(source, destination)
    else:
        _copy_file(fs, source, destination)


def _copy_permissions(source: str, destination: str) -> None:
    """Give `destination` the owner, group, mode and ACL of `source`, as far as is permitted."""
    status = os.stat(source)
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(destination, owner, group)
    with suppress(OSError):  # some mounts have fixed modes
        shutil.copystat(source, destination)
        os.utime(destination)
        if os.stat(destination).st_gid != status.st_gid:
            os.chmod(destination, stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
