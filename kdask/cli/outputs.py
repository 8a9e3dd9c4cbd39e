"""The output files of a command: validated before the run, then published all or none."""

import logging
import posixpath
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kdask.core.errors import UnreachableError
from kdask.execution.runner import Runner
from kdask.io import locations
from kdask.io.columns import as_list
from kdask.io.locations import StorageOptions
from kdask.io.output.files import check_document_target
from kdask.io.output.label_arrays import check_label_array_target, stage_label_array
from kdask.io.output.label_files import (
    check_label_file_target,
    is_label_file_name,
    stage_label_file,
)
from kdask.io.output.labels import open_label_array, open_label_table
from kdask.io.output.overlap import is_part_of_input, locations_overlap
from kdask.io.output.staging import Transaction, is_local, resolve_target
from kdask.io.redaction import format_redacted_error, redact_urls
from kdask.result.labeling import (
    build_fitted_input,
    build_labeler,
    describe_excess_outliers,
)
from kdask.result.storage import encode_result

if TYPE_CHECKING:
    from kdask.recommendation import Recommendation

logger = logging.getLogger("kdask")


@dataclass(frozen=True)
class Outputs:
    """The output locations of a command. None means that an output was not requested."""

    overwrite: bool
    storage_options: StorageOptions
    output: str | None = None
    report: str | None = None
    labels: str | None = None
    store: str | None = None
    include_rows: bool = False
    distance: bool = False
    title: str | None = None

    def get_storage_options(self, location: str | list[str]) -> StorageOptions:
        """Return `storage_options` if `location` has a URL, and None for local paths."""
        return self.storage_options if any(map(locations.is_url, as_list(location))) else None

    def check_targets(
        self, inputs: Mapping[str, str | list[str] | None], checkpoint: str | None = None
    ) -> None:
        """Raise `click.UsageError` if an output or `checkpoint` cannot or must not be written.

        `inputs` maps the name of each input, as used in messages, to its location. No data is read.
        A transient storage failure raises `UnreachableError`.
        """
        if self.include_rows and self.output is None:
            raise click.UsageError("--include-rows needs --output.")
        if self.distance and self.labels is None:
            raise click.UsageError("--distance needs --labels.")
        if self.title is not None and self.report is None:
            raise click.UsageError("--title needs --report.")
        targets = self._get_targets() | ({} if checkpoint is None else {"--checkpoint": checkpoint})
        _check_overlaps(targets, inputs)
        for flag, location in targets.items():
            try:
                self._check_replaceable(flag, location)
                self._check_writable(flag, location)
            except click.UsageError:
                raise
            except Exception as error:  # storage clients have no common base class
                reason = format_redacted_error(error, location, self.storage_options)
                error_type = (
                    UnreachableError if locations.is_transient_error(error) else click.UsageError
                )
                raise error_type(
                    f"Cannot write {flag} {redact_urls(location)} ({reason})."
                ) from None

    def write_all(
        self,
        rec: "Recommendation",
        data: str | list[str] | None = None,
        k: int | None = None,
        client: Any = None,
    ) -> None:
        """Stage every output of `rec`, then publish them, with the result file last.

        Labels are computed for the input at `data` and the candidate `k`, on `client` if there is
        one. The presence of the result file signals completion.
        """
        with Transaction() as transaction:
            if self.labels and data:
                logger.info("Writing the labels to %s", redact_urls(self.labels))
                self._stage_labels(transaction, rec, data, k, self.labels, client)
            if self.report:
                self._stage_file(
                    transaction, self.report, str(rec.to_html(title=self.title)).encode()
                )
            if self.output:
                content = encode_result(rec, include_rows=self.include_rows)
                self._stage_file(transaction, self.output, content)
            # A run can take hours, in which another file may have appeared at a target.
            for flag, location in self._get_targets().items():
                if flag != "--store":
                    self._check_replaceable(flag, location)

    def list_locations(self) -> list[str]:
        """Return the requested output locations, with credentials redacted."""
        return [redact_urls(location) for location in self._get_targets().values()]

    def _get_targets(self) -> dict[str, str]:
        """Return the location of each requested output, keyed by its command-line flag."""
        return {
            f"--{name}": location
            for name in ("store", "labels", "report", "output")
            if (location := getattr(self, name)) is not None
        }

    def _stage_file(self, transaction: Transaction, location: str, content: bytes) -> None:
        """Add `content` to `transaction` as the file at `location`."""
        with transaction.open_file(location, self.storage_options) as file:
            file.write(content)

    def _stage_labels(
        self,
        transaction: Transaction,
        rec: "Recommendation",
        data: str | list[str],
        k: int | None,
        location: str,
        client: Any,
    ) -> None:
        """Label `data` with `k` clusters, and stage the labels in the format of `location`."""
        fitted_input = build_fitted_input(rec, data, self.get_storage_options(data))
        labeler = build_labeler(rec, k, distance=self.distance, count_outliers=True)
        # Unlike `client.get`, a `Runner` times out on workers that are lost or paused.
        compute = client and Runner(client).compute_graph
        if is_label_file_name(location):
            table = open_label_table(fitted_input, labeler, compute)
            counts = stage_label_file(transaction, table, location, self.storage_options)
        else:
            records = open_label_array(fitted_input, labeler)
            counts = stage_label_array(
                transaction, records, labeler, location, self.storage_options, compute
            )
        if message := describe_excess_outliers(rec, rec.resolve_k(k), counts):
            logger.warning("%s", message)

    def _check_replaceable(self, flag: str, location: str) -> None:
        """Raise `click.UsageError` unless `location` is unused or --overwrite may replace it."""
        try:
            exists = self._has_earlier_output(flag, location)
        except FileExistsError as error:
            raise click.UsageError(f"{flag} {error}") from None
        if exists and not self.overwrite:
            raise click.UsageError(
                f"{flag} {redact_urls(location)} exists. Add --overwrite to replace it."
            )

    def _has_earlier_output(self, flag: str, location: str) -> bool:
        """Return whether `location` contains an earlier output of the kind that `flag` writes.

        Raises `FileExistsError` if it contains anything else.
        """
        fs, path = resolve_target(location, self.storage_options)
        suffix = posixpath.splitext(locations.get_format_name(location))[1]
        match flag:
            case "--output":
                return check_document_target(location, "result", self.storage_options)
            case "--report":
                return check_document_target(location, "report", self.storage_options)
            case "--labels" if is_label_file_name(location):
                return check_label_file_target(location, self.storage_options)
            case "--labels" if suffix in ("", ".zarr") or fs.isdir(path):
                return check_label_array_target(location, self.storage_options)
            case "--labels":
                raise click.UsageError(
                    f"{flag} {redact_urls(location)} must end in .parquet, .csv or .zarr, "
                    f"not {suffix}."
                )
            case "--store" if fs.exists(path):
                raise FileExistsError(
                    f"{redact_urls(location)} exists. The demo replaces no data: choose a new path."
                )
        return False

    def _check_writable(self, flag: str, location: str) -> None:
        """Verify write permission at `location` by creating and removing an empty file."""
        is_file = flag in ("--output", "--report") or (
            flag == "--labels" and is_label_file_name(location)
        )
        name = f".kdask-probe-{uuid.uuid4().hex}"
        fs, path = resolve_target(location, self.storage_options)
        if is_local(fs):
            # Missing directories are created only when an output is staged.
            directories = Path(path).parents if is_file else [Path(path), *Path(path).parents]
            probe_path = str(next(filter(Path.exists, directories)) / name)
        else:
            probe_path = f"{path}{name}" if is_file else f"{path}/{name}"
        fs.pipe_file(probe_path, b"")
        fs.rm_file(probe_path)


def _check_overlaps(
    targets: Mapping[str, str], inputs: Mapping[str, str | list[str] | None]
) -> None:
    """Raise `click.UsageError` if one of `targets` is empty, or overlaps a target or an input."""
    for flag, location in targets.items():
        if not location:
            raise click.UsageError(f"{flag} is empty. Expected a path or URL.")
    sources = [(name, path) for name, paths in inputs.items() for path in as_list(paths) if path]
    pairs = [*product(targets.items(), sources), *combinations(targets.items(), 2)]
    for (flag, location), (other_name, other_location) in pairs:
        if locations_overlap(location, other_location):
            relation = "overlaps"
        elif other_name in inputs and is_part_of_input(location, other_location):
            relation = "is, or would become, one of the files of"
        else:
            continue
        raise click.UsageError(
            f"{flag} {redact_urls(location)} {relation} {other_name} "
            f"{redact_urls(other_location)}. Choose a separate location."
        )
