"""`Pipeline`: one object that owns an input, its preprocessor and its sample."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kdask.core.options import Options
from kdask.core.types import Floats, Ints
from kdask.execution.checkpoint import Checkpoint, check_outside_inputs, validate_directory
from kdask.execution.passes import PassRunner
from kdask.execution.progress import Progress
from kdask.execution.runner import Runner, get_default_client
from kdask.io import open_source
from kdask.kmeans.nested import ClusterLevel
from kdask.kmeans.refinement import FirstPassResult
from kdask.pipeline.cluster_sampling import map_cluster_samples
from kdask.pipeline.context import RunContext
from kdask.pipeline.fitting import RemoteFits, fit_candidates, fit_rare_clusters
from kdask.pipeline.fixed_k import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    choose_iteration_count,
    initialize_centers,
)
from kdask.pipeline.hidden_structure import HiddenStructure, count_fine_clusters
from kdask.pipeline.large_candidates import (
    add_fine_clusters,
    add_large_candidates,
    drop_large_candidates,
)
from kdask.pipeline.lloyd import LloydResult, run_lloyd_passes
from kdask.pipeline.result_building import build_record
from kdask.pipeline.scoring import Scores, finalize_scores, score_candidates
from kdask.pipeline.selecting import select_k
from kdask.pipeline.summarizing import (
    RemoteSample,
    RemoteSummary,
    draw_sample,
    fit_scaler,
    summarize_input,
)
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.result.record import ResultRecord
from kdask.sampling.sample import Sample
from kdask.selection.decision import Selection
from kdask.selection.estimate import Code, Diagnostic
from kdask.selection.finer_level import FinerLevel
from kdask.selection.grid import COARSE_K_VALUES, MIN_MODE_FRACTION

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True, eq=False)
class Pipeline:
    """An opened input with its fitted preprocessor and its sample, which stays on the workers.

    It is valid inside the `with` block of `open_pipeline`.
    """

    context: RunContext
    input_summary: RemoteSummary  # of the rows in input units
    preprocessor: Preprocessor
    sample: RemoteSample
    requested_columns: tuple[str | int, ...] | None

    def fit(self) -> RemoteFits:
        """Fit k-means on the sample, for the k grid and every candidate."""
        return fit_candidates(self.context, self.sample)

    def select(self, fitted: RemoteFits) -> Selection:
        """Compute the criteria on the sample, and select one of the candidates in `fitted`."""
        return select_k(self.context, self.sample, fitted)

    def score(
        self, fitted: RemoteFits, selection: Selection
    ) -> tuple[FirstPassResult, HiddenStructure]:
        """Score every candidate on all rows, and return the structure that the sample missed."""
        return score_candidates(self.context, self.preprocessor, self.sample, fitted, selection)

    def fit_kmeans(
        self,
        k: int,
        *,
        init: str = "auto",
        n_init: int = 1,
        max_iter: int | None = None,
        tol: float = DEFAULT_TOL,
        keep_labels: bool = False,
    ) -> LloydResult:
        """Fit `k` centers on sampled rows by the method `init`, then continue as `run_lloyd`.

        If `max_iter` is None, it depends on the size of the job and of its sample.
        """
        centers = initialize_centers(self.context, self.preprocessor, self.sample, k, init, n_init)
        if max_iter is None:
            max_iter = choose_iteration_count(k, self.sample.summary, init)
        return self.run_lloyd(centers, max_iter=max_iter, tol=tol, keep_labels=keep_labels)

    def run_lloyd(
        self,
        centers: Floats,
        *,
        max_iter: int = DEFAULT_MAX_ITER,
        tol: float = DEFAULT_TOL,
        keep_labels: bool = False,
    ) -> LloydResult:
        """Run Lloyd iterations on all rows from `centers`, in scaled space, and score the result.

        The centers keep their order. With `max_iter=0`, they are only scored.
        """
        inputs = self.context, self.preprocessor, self.sample.summary.moments, centers
        return run_lloyd_passes(*inputs, max_iter=max_iter, tol=tol, keep_labels=keep_labels)

    def map_clusters[T](
        self,
        function: Callable[[Sample, Options], T],
        levels: Sequence[ClusterLevel],
        clusters: Ints,
    ) -> dict[int, T]:
        """Apply `function` to a separate sample of each of `clusters`, in the finest of `levels`.

        It runs on the workers. A cluster that has no rows is left out of the result.
        """
        inputs = self.context, self.preprocessor, self.sample
        return map_cluster_samples(*inputs, function, levels, clusters)

    def recommend(self) -> ResultRecord:
        """Fit, select and score; once more if scoring finds rare clusters; build the result."""
        context = drop_large_candidates(self.context)
        pipeline = replace(self, context=context)
        fitted = pipeline.fit()
        selection = pipeline.select(fitted)
        first_pass, structure = pipeline.score(fitted, selection)
        # Rare clusters do not make a level: they may be outlying members of the finer one.
        has_level = selection.choice.n_clusters > 1 and selection.mode_fraction > MIN_MODE_FRACTION
        if rare_clusters := structure.rare_clusters:
            sample, fitted = fit_rare_clusters(
                context, self.sample, fitted, selection, rare_clusters
            )
            pipeline = replace(pipeline, sample=sample)
            selection = pipeline.select(fitted)
            first_pass, _ = pipeline.score(fitted, selection)
        scores = finalize_scores(
            context, self.preprocessor, pipeline.sample, fitted, selection, first_pass
        )
        selection, scores = add_large_candidates(
            self.context, self.sample.summary.moments, self.fit_kmeans, selection, scores
        )
        if level := structure.finer_level:
            selection, scores = self._add_finer_level(level, has_level, selection, scores)
        return build_record(
            self.context,
            self.input_summary,
            self.preprocessor,
            pipeline.sample,
            selection,
            scores,
            rare_clusters=rare_clusters,
            requested_columns=self.requested_columns,
        )

    def _add_finer_level(
        self, level: FinerLevel, has_level: bool, selection: Selection, scores: Scores
    ) -> tuple[Selection, Scores]:
        """Make `level` the answer, or only note it if the sample `has_level` above it."""
        is_finer = level.is_finer_than(selection.choice.n_clusters)
        is_undersampled = level.n_clusters > COARSE_K_VALUES[-1] and selection.mode_fraction != 1
        if (is_finer and not has_level) or (is_undersampled and not is_finer):
            run_lloyd = partial(self.run_lloyd, max_iter=1)
            if scored := count_fine_clusters(
                self.context, self.sample, level, self.fit_kmeans, run_lloyd
            ):
                moments = self.sample.summary.moments
                return add_fine_clusters(self.context.options, moments, scored, selection, scores)
        if not is_finer:
            return selection, scores
        rounded = int(float(f"{level.n_clusters:.2g}"))
        diagnostics = [
            *selection.choice.diagnostics,
            Diagnostic(Code.FINER_LEVEL, {"n_clusters": rounded}),
        ]
        return replace(selection, choice=replace(selection.choice, diagnostics=diagnostics)), scores


@contextmanager
def open_pipeline(
    data: Any,
    options: Options,
    *,
    client: "Client | None" = None,
    columns: Sequence[str | int] | None = None,
    sample_weight: Any = None,
    storage_options: dict[str, Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Iterator[Pipeline]:
    """Open `data`, fit its preprocessor and draw its sample. See `kdask.recommend` for arguments.

    Leaving the block releases everything that the pipeline persisted on the workers.
    """
    directory = None if checkpoint is None else validate_directory(checkpoint)
    with Runner(client or get_default_client()) as runner, Progress(progress) as progress_bar:
        source = open_source(
            data,
            columns=columns,
            sample_weight=sample_weight,
            feature_dim=options.feature_dim,
            id_column=options.id_column,
            describe=options.describe,
            unwritten=options.unwritten,
            storage_options=storage_options,
            compute=runner.compute_graph,
        )
        if not source.sparse:
            options.check_size(min(source.n_columns, options.reduce or source.n_columns))
        if source.local:
            runner.use_local_threads()
        store = None
        if directory is not None:
            check_outside_inputs(directory, (data, sample_weight))
            store = Checkpoint(
                directory,
                storage_options,
                source.compute_fingerprint(runner.compute_graph),
                options,
            )
        context = RunContext(
            source, options, runner, PassRunner(source, runner), progress_bar, store
        )
        requested = None if columns is None else tuple(np.array(columns, object, ndmin=1).tolist())
        if isinstance(sample_weight, str) and source.names:
            requested = requested or source.names

        input_summary, unscaled = summarize_input(context, weighted=sample_weight is not None)
        preprocessor, feature_summary = fit_scaler(context, input_summary, unscaled)
        sample = draw_sample(context, feature_summary, preprocessor)
        yield Pipeline(context, input_summary, preprocessor, sample, requested)
