"""A lease that reserves a Job's output directory for one leader at a time.

Kubernetes replaces an unreachable leader, which may still be running. The leader therefore renews a
lease file periodically and stops if another leader has overwritten it. A lease that is not renewed
expires.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, field, fields, replace

import click

from kdask.io import locations
from kdask.io.output.staging import write_atomically
from kdask.io.redaction import format_redacted_error

logger = logging.getLogger("kdask.job")

LEASE_NAME = "run-id"
RESULT_NAME = "result.json"
REPORT_NAME = "report.html"
DEFAULT_LABELS_NAME = "labels.zarr"
RENEWAL_INTERVAL_SECONDS = 10
# Several renewal intervals, so that a slow store does not expire an active leader's lease.
EXPIRY_SECONDS = 60
RUNNING, ENDED, REFUSED = "running", "ended", "refused"
FILE_SIGNATURE = "kdask"


@dataclass(frozen=True)
class LeaseRecord:
    """The content of the lease file, one line per field. The field order is the file format."""

    run_id: str
    signature: str = FILE_SIGNATURE
    state: str = RUNNING
    leader_id: str = ""
    renewal_count: str = "0"


@dataclass
class Lease:
    """The state of the output directory when the lease was acquired, and of the lease itself."""

    finished: bool  # this run has stored its result
    resumed: bool  # an earlier leader may have left outputs unfinished
    refused: bool  # this run's input was invalid; saved on release, for a replacement leader
    lost: threading.Event = field(default_factory=threading.Event)  # set on a takeover


@contextmanager
def acquire_lease(
    output_directory: str, run_id: str, labels_name: str = DEFAULT_LABELS_NAME
) -> Iterator[Lease]:
    """Acquire the lease on `output_directory` for `run_id`, and renew it until the block exits.

    `labels_name` is the labels' file name, or "" for none. Raises `click.UsageError` if the
    directory is not writable, contains outputs that this run must not replace, or is leased to
    another active run.
    """
    lease_location = f"{output_directory}/{LEASE_NAME}"
    output_names = [name for name in (RESULT_NAME, REPORT_NAME, labels_name) if name]
    record = LeaseRecord(run_id, leader_id=uuid.uuid4().hex)
    try:
        lease = _create_lease(output_directory, output_names, record)
    except (FileExistsError, FileNotFoundError, PermissionError, ImportError, ValueError) as error:
        reason = format_redacted_error(error, output_directory)
        raise click.UsageError(f"Cannot write to OUTPUT_URL. {reason}") from None
    stop_event = threading.Event()
    renewal_thread = threading.Thread(
        target=_renew_lease, args=(lease_location, record, lease.lost, stop_event), daemon=True
    )
    renewal_thread.start()
    try:
        yield lease
    finally:
        stop_event.set()
        renewal_thread.join()
        # If the store is unreachable, the lease expires instead.
        with suppress(Exception):
            if _is_lease_holder(lease_location, record):
                _write_record(
                    lease_location, replace(record, state=REFUSED if lease.refused else ENDED)
                )


def _create_lease(output_directory: str, output_names: Sequence[str], record: LeaseRecord) -> Lease:
    """Write `record` as the lease, unless existing `output_names` or an active run forbid it."""
    lease_location = f"{output_directory}/{LEASE_NAME}"
    previous = _read_record(lease_location)
    is_same_run = previous is not None and previous.run_id == record.run_id
    existing_names = [
        name for name in output_names if locations.location_exists(f"{output_directory}/{name}")
    ]
    if previous is not None and previous.signature != FILE_SIGNATURE:
        raise _make_conflict_error([*existing_names, LEASE_NAME])
    if existing_names and not is_same_run and (previous is None or RESULT_NAME in existing_names):
        raise _make_conflict_error(existing_names)
    if previous is None:
        fs, root = locations.open_filesystem(output_directory)
        if not locations.is_url(locations.resolve_location(output_directory)):
            fs.makedirs(root, exist_ok=True)
        # Exclusive creation, so that only one of two concurrent runs acquires the lease.
        fs.pipe_file(f"{root}/{LEASE_NAME}", _encode_record(record), mode="create")
    elif is_same_run or previous.state != RUNNING or _wait_for_expiry(lease_location, previous):
        _write_record(lease_location, record)
    else:
        raise click.UsageError(
            f"OUTPUT_URL is leased to an active run (see {LEASE_NAME}). Choose another directory."
        )
    refused = is_same_run and previous is not None and previous.state == REFUSED
    return Lease(
        finished=RESULT_NAME in existing_names, resumed=bool(existing_names), refused=refused
    )


def _make_conflict_error(names: Sequence[str]) -> click.UsageError:
    """Return the error for the files `names`, which exist and must not be replaced."""
    return click.UsageError(
        f"OUTPUT_URL already contains {', '.join(names)}, which this run did not write. "
        "Choose another directory, or delete those files."
    )


def _wait_for_expiry(lease_location: str, previous: LeaseRecord) -> bool:
    """Return whether the lease stays equal to `previous` for `EXPIRY_SECONDS`.

    The file is polled because timestamps from different machines are not comparable.
    """
    logger.info("OUTPUT_URL is leased to another run. Waiting for the lease to expire.")
    deadline = time.monotonic() + EXPIRY_SECONDS
    while time.monotonic() < deadline:
        time.sleep(RENEWAL_INTERVAL_SECONDS / 10)
        if _read_record(lease_location) != previous:
            return False
    return True


def _renew_lease(
    lease_location: str, record: LeaseRecord, lost: threading.Event, stop_event: threading.Event
) -> None:
    """Renew `record` until `stop_event` is set. Set `lost` if another leader has the lease."""
    renewal_count = 0
    while not stop_event.wait(RENEWAL_INTERVAL_SECONDS):
        with suppress(Exception):  # GCS and Azure raise no OSError; the next renewal may succeed
            if not _is_lease_holder(lease_location, record):
                lost.set()
                return
            renewal_count += 1
            _write_record(lease_location, replace(record, renewal_count=str(renewal_count)))


def _is_lease_holder(lease_location: str, record: LeaseRecord) -> bool:
    """Return whether the file at `lease_location` names the same leader as `record`."""
    current = _read_record(lease_location)
    return current is not None and current.leader_id == record.leader_id


def _read_record(lease_location: str) -> LeaseRecord | None:
    """Read the lease file. Return None if it is missing, or an unsigned record if malformed."""
    try:
        lines = locations.read_bytes(lease_location).decode(errors="replace").splitlines()
    except FileNotFoundError:
        return None
    return (
        LeaseRecord(*lines)
        if len(lines) == len(fields(LeaseRecord))
        else LeaseRecord("", signature="")
    )


def _write_record(lease_location: str, record: LeaseRecord) -> None:
    """Replace the file at `lease_location` with `record` atomically."""
    write_atomically(lease_location, _encode_record(record))


def _encode_record(record: LeaseRecord) -> bytes:
    """Return `record` in the lease file's format."""
    return "".join(f"{line}\n" for line in astuple(record)).encode()
