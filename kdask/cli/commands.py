"""The subcommands of `kdask`: recommend, predict, update, evaluate, show and demo."""

import os
from contextlib import ExitStack
from dataclasses import fields, replace
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

import kdask
from kdask.cli import parameters
from kdask.cli.cluster import connect_client
from kdask.core.formatting import escape_unprintable, format_count, format_list
from kdask.core.options import Options, is_selection_option

if TYPE_CHECKING:
    from kdask.cli.outputs import Outputs

# Two workers demonstrate distributed execution and still start quickly on a laptop.
DEMO_WORKERS = 2
DEMO_ROWS = 1_000_000

# A shell expands a pattern such as *.npy to several arguments.
data_argument = click.argument(
    "data",
    nargs=-1,
    required=True,
    callback=lambda _, __, paths: paths[0] if len(paths) == 1 else list(paths),
)


class ConsoleCommand(click.Command):
    """A command with kdask's logging, signal handling and exit statuses."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command in `ctx`, and convert its exceptions to exit statuses."""
        from kdask.cli.console import run_command

        return run_command(ctx, super().invoke)


class RedactingGroup(click.Group):
    """A command group that removes credentials from usage errors."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand in `ctx`, and redact any `click.UsageError` that it raises."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            from kdask.cli.console import format_advice
            from kdask.io.redaction import redact_text

            # click quotes the arguments that it rejects, which may be signed URLs.
            message = format_advice(ctx, redact_text(error.format_message()))
            raise click.UsageError(message, error.ctx) from None


@click.group(
    cls=RedactingGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(kdask.__version__, prog_name="kdask")
def main() -> None:
    """Estimate the number of clusters in a dataset.

    Any path may be a URL, such as s3://bucket/points.zarr. Results go to stdout and progress to
    stderr. The exit status is 2 for bad input or usage, and 1 for any other failure.
    """


@main.command(cls=ConsoleCommand, short_help="Recommend a number of clusters.")
@data_argument
@parameters.analysis_options
@parameters.output_options
@parameters.report_option
@click.option("--labels", metavar="PATH", help="Write each row's cluster: .parquet, .csv or .zarr.")
@parameters.distance_option
@parameters.json_option
@click.option("--checkpoint", metavar="PATH", help="Save each stage to PATH, and resume from it.")
@parameters.cluster_options
@parameters.criterion_options
@parameters.common_options
@click.pass_obj
def recommend(
    console: dict[str, Any],
    /,
    data: str | list[str],
    columns: list[str | int] | None,
    sample_weight: str | None,
    checkpoint: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Recommend a number of clusters for DATA: the paths of one table or array."""
    cluster, outputs = _pop_cluster(arguments), _pop_outputs(arguments)
    settings = _validate_settings(arguments)
    outputs.check_targets({"the input": data, "--sample-weight": sample_weight}, checkpoint)
    with cluster as client:
        rec = kdask.recommend(
            data,
            client=client,
            columns=columns,
            sample_weight=sample_weight,
            storage_options=outputs.storage_options,
            checkpoint=checkpoint,
            progress=console["progress"],
            **settings,
        )
        outputs.write_all(rec, data, client=client)
    _print_result(rec, as_json)
    _print_written_locations(console, outputs)


@main.command(cls=ConsoleCommand, short_help="Label rows with a saved result.")
@click.argument("result")
@data_argument
@click.option(
    "--labels", required=True, metavar="PATH", help="The .parquet, .csv or .zarr to write."
)
@parameters.distance_option
@click.option("--k", type=int, help="Use this candidate instead of the recommended k.")
@parameters.cluster_options
@parameters.common_options
@click.pass_obj
def predict(
    console: dict[str, Any], /, result: str, data: str | list[str], k: int | None, **arguments: Any
) -> None:
    """Label each row of DATA with the nearest center in RESULT, a file that --output wrote."""
    cluster, outputs = _pop_cluster(arguments), _pop_outputs(arguments)
    outputs.check_targets({"the input": data, "the result": result})
    rec = _load_result(result, k, outputs)
    with cluster as client:
        outputs.write_all(rec, data, k, client)
    _print_written_locations(console, outputs)


@main.command(cls=ConsoleCommand, short_help="Refit a saved result on new data.")
@click.argument("result")
@data_argument
@click.option("--k", type=int, help="Update this candidate instead of the recommended k.")
@click.option("--sample-weight", metavar="COLUMN|PATH", help="A column or an array of row weights.")
@parameters.output_options
@parameters.report_option
@click.option("--labels", metavar="PATH", help="Write each row's cluster: .parquet, .csv or .zarr.")
@parameters.distance_option
@parameters.json_option
@parameters.cluster_options
@parameters.common_options
@click.pass_obj
def update(
    console: dict[str, Any],
    /,
    result: str,
    data: str | list[str],
    k: int | None,
    sample_weight: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Refit RESULT on DATA. Clusters keep their numbers and names, and new ones are appended."""
    cluster, outputs = _pop_cluster(arguments), _pop_outputs(arguments)
    inputs = {"the input": data, "the result": result, "--sample-weight": sample_weight}
    outputs.check_targets(inputs)
    earlier = _load_result(result, k, outputs)
    with cluster as client:
        rec = earlier.update(
            data,
            sample_weight=sample_weight,
            client=client,
            storage_options=outputs.storage_options,
            progress=console["progress"],
        )
        outputs.write_all(rec, data, client=client)
    _print_result(rec, as_json)
    _print_written_locations(console, outputs)


@main.command(cls=ConsoleCommand, short_help="Score labels from any method.")
@data_argument
@click.option(
    "--labels",
    "given_labels",
    required=True,
    metavar="PATH|COLUMN",
    help="The label of each row, with -1 for none.",
)
@parameters.analysis_options
@click.option("--output", metavar="PATH", help="Save the scores as JSON.")
@parameters.json_option
@parameters.cluster_options
@parameters.criterion_options
@parameters.common_options
@click.pass_obj
def evaluate(
    console: dict[str, Any],
    /,
    data: str | list[str],
    given_labels: str,
    columns: list[str | int] | None,
    sample_weight: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Print the inertia, silhouette and other scores of a clustering of DATA."""
    from kdask.api import evaluate as evaluate_labels
    from kdask.cli.scores import ScoreOutputs, format_scores, format_scores_json

    cluster = _pop_cluster(arguments)
    outputs = ScoreOutputs(**vars(_pop_outputs(arguments)))
    settings = _validate_settings(arguments)
    outputs.check_targets(
        {"the input": data, "--labels": given_labels, "--sample-weight": sample_weight}
    )
    with cluster as client:
        scores = evaluate_labels(
            data,
            given_labels,
            client=client,
            columns=columns,
            sample_weight=sample_weight,
            storage_options=outputs.storage_options,
            progress=console["progress"],
            **settings,
        )
    outputs.write_scores(scores)
    click.echo(format_scores_json(scores) if as_json else format_scores(scores))
    _print_written_locations(console, outputs)


evaluate.params = [item for item in evaluate.params if not is_selection_option(item.name or "")]


@main.command(cls=ConsoleCommand, short_help="Print a saved result, or write its report.")
@click.argument("result")
@click.option("--k", type=int, help="Show this candidate instead of the recommended k.")
@click.option("--explain", type=int, metavar="K", help="Explain why K was or was not selected.")
@parameters.report_option
@parameters.json_option
@parameters.common_options
@click.pass_obj
def show(
    console: dict[str, Any],
    /,
    result: str,
    k: int | None,
    explain: int | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Print RESULT, a file that --output wrote. The data is not read again."""
    if as_json and explain is not None:
        raise click.UsageError("Pass --json or --explain, not both.")
    outputs = _pop_outputs(arguments)
    outputs.check_targets({"the result": result})
    rec = _load_result(result, k, outputs)
    explained_k = _validate_k(rec, explain)
    outputs.write_all(rec)
    if explain is None:
        _print_result(rec, as_json)
    else:
        click.echo(rec.explain(explained_k))
    _print_written_locations(console, outputs)


@main.command(cls=ConsoleCommand, short_help="Try kdask on generated data.")
@click.option(
    "--rows",
    type=click.IntRange(min=1_000),
    default=DEMO_ROWS,
    show_default=True,
    help="Number of rows to generate.",
)
@click.option("--store", metavar="PATH", help="Keep the generated Zarr array at PATH.")
@parameters.output_options
@parameters.report_option
@parameters.common_options
@click.pass_obj
def demo(console: dict[str, Any], /, rows: int, **arguments: Any) -> None:
    """Write five clusters to a Zarr store, then find them on a local Dask cluster."""
    from kdask.cli.demo import CLUSTER_FRACTIONS, write_demo_store

    outputs = _pop_outputs(arguments)
    outputs.check_targets({})
    with ExitStack() as stack:
        store = outputs.store or os.path.join(
            stack.enter_context(TemporaryDirectory(prefix="kdask-demo-")), "points.zarr"
        )
        _print_status(
            console,
            f"Writing {format_count(rows, 'row')} in {len(CLUSTER_FRACTIONS)} clusters to a Zarr "
            "store.",
        )
        write_demo_store(store, rows, outputs.get_storage_options(store))
        client = stack.enter_context(connect_client(workers=DEMO_WORKERS))
        rec = kdask.recommend(
            store,
            client=client,
            storage_options=outputs.get_storage_options(store),
            progress=console["progress"],
        )
    outputs.write_all(rec)
    _print_result(rec, as_json=False)
    _print_written_locations(console, outputs)


def _validate_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the `arguments` that are set; raise `click.UsageError` unless `Options` takes them."""
    settings = {name: value for name, value in arguments.items() if value is not None}
    try:
        Options(**settings)
    except (TypeError, ValueError) as error:
        raise click.UsageError(str(error)) from None
    return settings


def _pop_cluster(arguments: dict[str, Any]) -> Any:
    """Remove the cluster options from `arguments`; return a context manager for the client."""
    names = ("scheduler", "workers", "wait_for_workers", "wait_timeout")
    return connect_client(*(arguments.pop(name) for name in names))


def _pop_outputs(arguments: dict[str, Any]) -> "Outputs":
    """Remove the output options from `arguments`, and return them as `Outputs`."""
    from kdask.cli.outputs import Outputs

    names = [field.name for field in fields(Outputs)]
    return Outputs(**{name: arguments.pop(name) for name in names if name in arguments})


def _load_result(result: str, k: int | None, outputs: "Outputs") -> kdask.Recommendation:
    """Load the file at `result` and select the candidate `k`, or the saved one if it is None."""
    rec = kdask.load(result, storage_options=outputs.get_storage_options(result))
    return rec.choose(_validate_k(rec, k))


def _validate_k(rec: kdask.Recommendation, k: int | None) -> int:
    """Return `k`, or `rec.k` if it is None; raise `click.UsageError` if it is not a candidate."""
    try:
        return rec.resolve_k(k)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _print_result(rec: kdask.Recommendation, as_json: bool) -> None:
    """Print the summary of `rec` to stdout, as JSON if `as_json` is true."""
    from kdask.cli.console import format_advice
    from kdask.report.text import wrap_text
    from kdask.result.storage import format_answer_json

    ctx = click.get_current_context()
    rec = replace(rec, notes=[format_advice(ctx, note) for note in rec.notes])
    summary = format_answer_json(rec).rstrip() if as_json else str(rec)
    # The rest of the summary is not translated, because its tables hold unquoted data.
    for line in () if as_json else rec.preparation.format_lines():
        summary = summary.replace(wrap_text(line), wrap_text(format_advice(ctx, line)))
    click.echo(summary)


def _print_written_locations(console: dict[str, Any], outputs: "Outputs") -> None:
    """Print the redacted locations of `outputs` to stderr, unless --quiet is set."""
    if written_locations := outputs.list_locations():
        _print_status(console, f"Wrote {format_list(written_locations)}.")


def _print_status(console: dict[str, Any], message: str) -> None:
    """Print `message` to stderr with control characters escaped, unless --quiet is set."""
    if not console["quiet"]:
        click.echo(escape_unprintable(message), err=True)
