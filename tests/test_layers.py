"""Tests of the import order between packages, including local and type-checking imports."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "kdask"
LAYERS = [
    {"core"},
    {"kernels"},
    {"io"},
    {"preprocessing"},
    {"sampling"},
    {"kmeans"},
    {"metrics"},
    {"selection"},
    {"result"},
    {"report"},
    {"execution"},
    {"pipeline"},
    {"recommendation"},
    {"api"},
    {"estimator", "cli", "job"},
]
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    # kdask/__init__.py only lists the public names, which it loads on first use.
    if path != PACKAGE / "__init__.py"
}


def iter_imports(module):
    """Yield the dotted name of everything that `module` imports."""
    for node in ast.walk(ast.parse(MODULE_PATHS[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_dependencies(module):
    """Return the kdask modules that `module` imports from."""
    sources = (
        name if name in MODULE_PATHS else name.rpartition(".")[0] for name in iter_imports(module)
    )
    return {source for source in sources if source in MODULE_PATHS}


def get_layer_index(module):
    """Return the index in `LAYERS` of the package that contains `module`."""
    (index,) = (i for i, names in enumerate(LAYERS) if module.split(".")[1] in names)
    return index


def test_no_module_imports_from_a_later_layer():
    pairs = [(module, other) for module in MODULE_PATHS for other in find_dependencies(module)]
    assert len(pairs) > len(MODULE_PATHS)
    assert [pair for pair in pairs if get_layer_index(pair[1]) > get_layer_index(pair[0])] == []


def test_imports_have_no_cycle():
    order = TopologicalSorter(
        {module: find_dependencies(module) for module in MODULE_PATHS}
    ).static_order()
    assert set(order) == set(MODULE_PATHS)


@pytest.mark.parametrize("package", ["kernels", "sampling", "kmeans", "metrics", "selection"])
def test_numerical_packages_do_not_import_dask(package):
    names = [
        name
        for module in MODULE_PATHS
        if f"kdask.{package}" in module
        for name in iter_imports(module)
    ]
    assert [name for name in names if name.startswith(("dask", "distributed"))] == []


def test_no_private_name_of_another_library_is_imported():
    names = [
        name
        for module in MODULE_PATHS
        for name in iter_imports(module)
        if not name.startswith("kdask")
    ]
    assert [name for name in names if "._" in name or name.startswith("zarr.core")] == []


def test_class_names_are_unique():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in MODULE_PATHS.values())
    counts = Counter(
        node.name for tree in trees for node in tree.body if type(node) is ast.ClassDef
    )
    assert [name for name, count in counts.items() if count > 1] == []
