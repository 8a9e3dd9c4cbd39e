"""Install kdask in a new environment outside the checkout, and run it on scikit-learn's data."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_digits, load_sample_image

import kdask
from tests.execution.support import assert_exact_scores, write_zarr

pytestmark = pytest.mark.deploy

ROOT = Path(__file__).parents[1]
K_VALUES = range(1, 21)
EXAMPLE = """
import sys
import zarr
from distributed import Client, LocalCluster
import kdask

if __name__ == "__main__":
    assert kdask.__file__.startswith(sys.prefix), kdask.__file__
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        for name in sys.argv[1:]:
            rec = kdask.recommend(zarr.open_array(f"{name}.zarr", mode="r"), range(1, 21))
            print(rec)
            rec.save(f"{name}.json")
            rec.to_html(f"{name}.html")
"""


def run_command(*command, cwd):
    """Run `command` in `cwd`, and return its standard output."""
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    """Return a directory with an empty environment and a git repository of the working tree."""
    install_directory = tmp_path_factory.mktemp("install")
    run_command(sys.executable, "-m", "venv", "env", cwd=install_directory)
    source = install_directory / "source"
    shutil.copytree(ROOT / "kdask", source / "kdask")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run_command("git", "init", "--quiet", cwd=source)
    run_command("git", "add", ".", cwd=source)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    run_command("git", *author, "commit", "--quiet", "--no-gpg-sign", "-m", "Package", cwd=source)
    return install_directory


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_example_runs_after_install(origin, install_directory, tmp_path):
    python = install_directory / "env/bin/python"
    pip = python, "-m", "pip", "--quiet"
    package = f"git+{(install_directory / 'source').as_uri()}"
    if origin == "wheel":
        run_command(*pip, "wheel", "--no-deps", install_directory / "source", cwd=tmp_path)
        (package,) = tmp_path.glob("kdask-*.whl")
    run_command(*pip, "uninstall", "--yes", "kdask", cwd=tmp_path)
    run_command(*pip, "install", "--no-compile", package, cwd=tmp_path)

    tables = {"photo": load_sample_image("china.jpg").reshape(-1, 3), "digits": load_digits().data}
    for name, x in tables.items():
        write_zarr(tmp_path / f"{name}.zarr", x)
    (tmp_path / "example.py").write_text(EXAMPLE)
    output = run_command(python, "example.py", *tables, cwd=tmp_path)

    for name, x in tables.items():
        rec = kdask.load(tmp_path / f"{name}.json")
        assert str(rec) in output
        assert "<svg" in (page := (tmp_path / f"{name}.html").read_text()) or "<img" in page
        assert rec.run.executor.startswith("2 Dask workers")
        assert_exact_scores(rec, x)
        assert rec.k == kdask.recommend(x, K_VALUES).k
