"""A `Pipeline` on an input with the preprocessor of an earlier result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from kdask.execution.passes import PassRunner
from kdask.execution.progress import Progress
from kdask.execution.runner import Runner, get_default_client
from kdask.io.formats import open_table
from kdask.io.opening import open_fitted_source, open_weights
from kdask.io.table import OpenOptions
from kdask.pipeline.context import RunContext
from kdask.pipeline.pipeline import Pipeline
from kdask.pipeline.preprocessor_fitting import UnscaledPreprocessor
from kdask.pipeline.summarizing import draw_sample, fit_scaler, read_summary
from kdask.result.record import ResultRecord

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def open_fitted_pipeline(
    data: Any,
    record: ResultRecord,
    *,
    client: "Client | None" = None,
    sample_weight: Any = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
) -> Iterator[Pipeline]:
    """Like `open_pipeline`, with the options, columns and fitted preprocessor of `record`."""
    options, preprocessor = record.options, record.preparation.for_new_data()
    with Runner(client or get_default_client()) as runner, Progress(progress) as progress_bar:
        open_options = OpenOptions(
            storage_options, options.feature_dim, options.id_column, runner.compute_graph
        )
        table = open_table(data, open_options)
        source = open_fitted_source(
            table,
            preprocessor.columns,
            options.unwritten,
            runner.compute_graph,
            described=preprocessor.described,
            weights=open_weights(sample_weight, table, open_options),
        )
        if source.local:
            runner.use_local_threads()
        passes = PassRunner(source, runner)
        context = RunContext(source, options, runner, passes, progress_bar, checkpoint=None)
        progress_bar.start_stage("survey")
        input_summary = read_summary(context, weighted=sample_weight is not None)
        # Only the summary in feature space is used: the scaler stays as it was fitted.
        unscaled = UnscaledPreprocessor(preprocessor, np.zeros(len(record.scaler.mean), np.bool_))
        _, feature_summary = fit_scaler(context, input_summary, unscaled)
        sample = draw_sample(context, feature_summary, preprocessor)
        yield Pipeline(context, input_summary, preprocessor, sample, record.columns.selection)
