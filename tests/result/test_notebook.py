import os
from dataclasses import replace
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import kdask

CELLS = [
    "import kdask\nrec = kdask.load('result.json')\nrec",
    "rec.choose(3).profile()",
    "rec.plot()",
    "figure = rec.plot()",
]


def test_notebook_displays_each_output_once(rec, tmp_path):
    replace(rec, picks={"elbow": 4}).save(tmp_path / "result.json")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    env |= {"PYTHONPATH": str(Path(kdask.__file__).parents[1]), "IPYTHONDIR": str(tmp_path)}
    NotebookClient(notebook, timeout=300, startup_timeout=300).execute(cwd=tmp_path, env=env)
    outputs = [
        [output.data for output in cell.outputs if "data" in output] for cell in notebook.cells
    ]
    assert list(map(len, outputs)) == [1, 1, 1, 1]
    (summary,), (profile,), (returned,), (assigned,) = outputs
    assert "4 clusters" in summary["text/html"]
    assert rec.profile()["name"][0] in summary["text/html"]
    assert "stability" in profile["text/html"]
    assert "image/png" in returned
    assert "image/png" in assigned
