"""Measure the accuracy of kdask's k, compared with each single criterion and with their vote."""

import argparse
from pathlib import Path

from benchmarks.accuracy.report import print_confidence
from benchmarks.accuracy.suites import Suites
from kdask.core.options import CRITERIA

SUITES = {
    "public": "the labeled sets in --directory",
    "fu-perry": "Fu and Perry's 50 settings and levels, for each of 5 seeds",
    "clustered": "350 generated sets with clusters",
    "structureless": "150 generated sets with one mode",
    "rows": "30 generated distributions, each at every one of --sizes",
    "seeds": "60 generated sets, each with ten values of random_state",
    "ranging": "a3, birch1 and birch2 from --directory, with no k_values",
    "real": "the real labeled sets in --real-directory, each with 5 values of random_state",
    "unfiltered": "60 overlapping sets and 30 of topics, even if undetectable, with no k_values",
    "tables": "scikit-learn's real tables, in 10 row shuffles",
}
SUITES_WITH_DIRECTORY = {"public", "ranging"}
# Seeds below 100,000 are for training and tuning, so reported figures are out of sample.
REPORTING_SEED = 300_000


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:15}{text}" for name, text in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="+", choices=[*SUITES, "all"], metavar="SUITE")
    parser.add_argument("--directory", type=Path, help="the public sets: see public.py")
    parser.add_argument("--real-directory", type=Path, help="the real sets: see real.py")
    parser.add_argument("--first-seed", type=int, default=REPORTING_SEED, help="of the generators")
    parser.add_argument("--count", type=int, help="sets or seeds, instead of the numbers below")
    parser.add_argument("--family", default="", help="only families whose name contains this text")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**4, 10**5, 10**6, 10**7])
    parser.add_argument("--gmm", action="store_true", help="also run gmm_bic, which is slow")
    args = parser.parse_args()

    names = list(SUITES) if "all" in args.suites else args.suites
    if args.directory is None and SUITES_WITH_DIRECTORY.intersection(names):
        parser.error("the suites 'public' and 'ranging' need --directory")
    if args.real_directory is None and "real" in names:
        parser.error("the suite 'real' needs --real-directory")
    options = {"criteria": CRITERIA} if args.gmm else {}
    suites = Suites(
        args.first_seed,
        args.count,
        args.family,
        args.directory,
        args.real_directory,
        args.sizes,
        options,
    )
    for name in names:
        getattr(suites, "run_" + name.replace("-", "_"))()
    if suites.scored:
        print_confidence(suites.scored)


if __name__ == "__main__":
    main()
