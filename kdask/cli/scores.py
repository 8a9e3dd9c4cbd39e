"""The output of `kdask evaluate`."""

import json
import math
from typing import Any

import pandas as pd

from kdask.cli.outputs import Outputs
from kdask.io.output.files import check_file_target
from kdask.io.output.staging import Transaction

SCORES_KIND = "kdask.Scores"
COUNT_NAMES = ("k", "n_rows")
# A file of scores has a few hundred bytes.
MAX_SCORES_BYTES = 4_096


class ScoreOutputs(Outputs):
    """Outputs in which `output` is a file of scores, which replaces no other kind of file."""

    def write_scores(self, scores: pd.Series) -> None:
        """Write `scores` as JSON to `output`, if that is set."""
        if self.output:
            with Transaction() as transaction:
                content = f"{format_scores_json(scores)}\n".encode()
                self._stage_file(transaction, self.output, content)
                self._check_replaceable("--output", self.output)

    def _has_earlier_output(self, flag: str, location: str) -> bool:
        """Return whether scores exist at `location`; raise `FileExistsError` for another file."""
        return check_file_target(location, self.storage_options, "scores", _is_score_file)


def format_scores(scores: pd.Series) -> str:
    """Return one line for each of `scores`, with the standard error of a sampled one."""
    lines = []
    for name, value in scores.items():
        if not str(name).endswith("_se"):
            text = f"{value:,.0f}" if name in COUNT_NAMES else f"{value:.6g}"
            error = scores.get(f"{name}_se", 0)
            lines.append(
                f"{name:<18} {text}{f' (standard error {error:.2g})' if error > 0 else ''}"
            )
    return "\n".join(lines)


def format_scores_json(scores: pd.Series) -> str:
    """Return `scores` as strict JSON, with null for a value that is not finite."""
    values = {
        name: int(value) if name in COUNT_NAMES else value if math.isfinite(value) else None
        for name, value in scores.items()
    }
    return json.dumps({"kind": SCORES_KIND, **values}, indent=2)


def _is_score_file(fs: Any, path: str) -> bool:
    """Return whether the file at `path` on `fs` is one that `write_scores` wrote."""
    try:
        return bool(json.loads(fs.head(path, MAX_SCORES_BYTES))["kind"] == SCORES_KIND)
    except ValueError, LookupError, TypeError:
        return False
