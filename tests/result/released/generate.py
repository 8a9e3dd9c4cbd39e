"""Write result files, and the outputs to expect from them, with the kdask that is importable.

Run it once for each released format, with that release first on the path:

    PYTHONPATH=path/to/release python tests/result/released/generate.py FORMAT
"""

import json
import sys
from pathlib import Path

import numpy as np
from inputs import CASES_BY_FORMAT, make_input

import kdask


def record_outputs(rec, data, k, format_version):
    outputs = {
        "labels": np.asarray(rec.predict(data, k)).ravel().tolist(),
        "centers": rec.centers(k).tolist(),
    }
    if format_version > 1:
        outputs["profile"] = rec.profile(k).to_dict("list")
        outputs["examples"] = rec.examples(k, n=2).to_dict("list")
        outputs["preparation"] = dict(rec.preparation)
    return outputs


def write_files(format_version):
    directory = Path(__file__).parent / f"format-{format_version}"
    directory.mkdir(exist_ok=True)
    for case in CASES_BY_FORMAT[format_version]:
        data, options = make_input(case)
        rec = kdask.recommend(data, [2, 3], criteria=["silhouette"], **options)
        rec.save(directory / f"{case}.json")
        expected = {k: record_outputs(rec, data, k, format_version) for k in (2, 3)}
        (directory / f"{case}.expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_files(int(sys.argv[1]))
