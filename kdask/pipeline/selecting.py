"""The stage that computes the criteria as parallel tasks, and selects k."""

from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from dask.task_spec import TaskRef

from kdask.metrics.criterion import CriterionInput, Curve, FittedCriterionInput, load_criterion
from kdask.pipeline.context import RunContext
from kdask.pipeline.fitting import RemoteFits
from kdask.pipeline.summarizing import RemoteSample
from kdask.selection.decision import Selection, select_candidate


def select_k(context: RunContext, sample: RemoteSample, fitted: RemoteFits) -> Selection:
    """Compute each criterion's curve on the sample, and select a candidate."""
    add_task, options = context.add_sample_task, context.options
    add_priority_task = partial(add_task, high_priority=True)

    def compute_selection() -> Selection:
        # No criterion waits for more than it needs, and replicates run on the other workers.
        unfitted = add_priority_task("input", CriterionInput, sample.task, fitted.k_values, options)
        unmeasured = add_criterion_input_task(context, sample, replace(fitted, metrics={}))
        measured = add_criterion_input_task(context, sample, fitted)
        workers, curves = count(1), []
        for name in options.criteria:
            definition, results = load_criterion(name), []
            if replicates := definition.replicates:
                inputs = unmeasured if replicates.needs_fits else unfitted
                state = add_priority_task(f"{name}-setup", _set_up_replicates, name, inputs)
                results = [
                    context.runner.add_task(
                        f"{name}-replicate", _run_replicate, name, state, i, worker=next(workers)
                    )
                    for i in range(replicates.get_count(options))
                ]
            inputs = measured if definition.needs_metrics else unmeasured
            curves.append(add_task(name, _compute_curve, name, inputs, *results))
        return context.fetch(
            add_task("select", select_candidate, measured, fitted.estimate, *curves)
        )

    stage = "reselect" if fitted.has_rare_clusters else "select"
    return context.load_or_compute(stage, compute_selection)


def add_criterion_input_task(
    context: RunContext, sample: RemoteSample, fitted: RemoteFits
) -> TaskRef:
    """Add a task for the `FittedCriterionInput` of `fitted`."""
    inputs = fitted.k_values, context.options, fitted.fits, fitted.metrics, fitted.centers
    return context.add_sample_task("input", FittedCriterionInput, sample.task, *inputs)


# Tasks take a criterion's name, since its definition holds lambdas, which are slow to pickle.


def _set_up_replicates(name: str, inputs: CriterionInput) -> Any:
    """Return the state that the replicates of the criterion `name` share."""
    replicates = load_criterion(name).replicates
    return replicates and replicates.setup(inputs)


def _run_replicate(name: str, state: Any, index: int) -> Any:
    """Run replicate `index` of the criterion `name`."""
    replicates = load_criterion(name).replicates
    return replicates and replicates.run(state, index)


def _compute_curve(name: str, inputs: FittedCriterionInput, *replicate_results: Any) -> Curve:
    """Return the curve of the criterion `name`."""
    return load_criterion(name).compute_curve(inputs, *replicate_results)
