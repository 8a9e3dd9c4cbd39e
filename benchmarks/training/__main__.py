"""Rebuild the model that selects k, print its out-of-fold scores and plot its calibration.

Each directory holds `index.csv` and, for each name in it, a `.npz` file of `X` and `labels`, with
one column per level of labels. The index has the columns `name` and `accepted_k` (the numbers of
classes), and optionally `prep` (standardize, cosine or none) and `group` (for sets that share a
source). An index with a `k_max` column lists synthetic sets, whose count is exact; at least one
directory must hold real sets.
"""

import argparse
from pathlib import Path

from benchmarks.training.evaluation import plot_calibration, print_scores, score_examples
from benchmarks.training.examples import load_example
from benchmarks.training.fitting import train_model
from benchmarks.training.tasks import list_tasks
from kdask.kernels.compile import limit_blas_threads
from kdask.selection.networks import MODEL_PATH, save_model

PLOT_PATH = Path(__file__).parents[2] / "docs" / "calibration.png"


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument(
        "--cache-directory",
        type=Path,
        default=Path("build/training"),
        help="for each task's features; empty it after a change to the grid or the features",
    )
    parser.add_argument("--model", type=Path, default=MODEL_PATH, help="the model file to write")
    parser.add_argument("--plot", type=Path, default=PLOT_PATH, help="the plot file to write")
    parser.add_argument("--seed", type=int, default=0, help="of the folds and the networks")
    args = parser.parse_args()

    args.cache_directory.mkdir(parents=True, exist_ok=True)
    with limit_blas_threads():
        tasks = list(list_tasks(args.directories))
        if not any(task.kind == "real" for task in tasks):
            parser.error("no DIRECTORY holds real sets: every index.csv has a k_max column")
        examples = [load_example(task, args.cache_directory) for task in tasks]
        model, out_of_fold_models = train_model(examples, args.seed)
    save_model(model, args.model)
    scores = score_examples(examples, out_of_fold_models)
    print_scores(scores)
    plot_calibration(scores, args.plot)


if __name__ == "__main__":
    main()
