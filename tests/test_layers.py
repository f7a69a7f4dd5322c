"""Imports point one way, and each layer needs only its own libraries."""

import ast
import sys
from pathlib import Path

import pytest

import cltune

PACKAGE = Path(cltune.__file__).parent
FOUNDATION = {"errors", "files", "notices", "options", "plugins", "randomness", "records", "registry", "spec"}
BELOW = {
    **dict.fromkeys(FOUNDATION, frozenset()),
    "metrics": set(),
    "records": {"metrics"},
    "results": {"metrics"},
    "data": set(),
    "kernels": set(),
    "models": {"data", "kernels"},
    "weighting": set(),
    "methods": {"data", "models", "metrics"},
    "engine": {"data", "kernels", "models", "metrics", "methods", "weighting"},
    "store": {"metrics", "results"},
    "analysis": {"metrics", "results", "store"},
}
TRAINING = ("engine", "methods", "models", "kernels", "data", "weighting")
# torch itself requires filelock.
TRAINING_LIBRARIES = {"torch", "torchvision", "numpy", "PIL", "filelock"}


def imports(node, in_functions):
    """The names of libraries, and of layers as "cltune.LAYER"."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "a relative import would escape these checks"
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    elif isinstance(node, ast.FunctionDef) and not in_functions:
        return set()
    else:
        return set().union(*(imports(child, in_functions) for child in ast.iter_child_nodes(node)))
    return {".".join(name.split(".")[: 2 if name.startswith("cltune.") else 1]) for name in names}


def imports_of(layer, in_functions=True):
    """The layers and the libraries that a layer names."""
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    names = set().union(*(imports(ast.parse(file.read_bytes()), in_functions) for file in files))
    layers = {name.removeprefix("cltune.") for name in names if name.startswith("cltune.")}
    libraries = {name for name in names if not name.startswith("cltune")} - sys.stdlib_module_names
    return layers - {layer, "__version__"}, libraries


def libraries_reached(layer, in_functions=True):
    layers, libraries = imports_of(layer, in_functions)
    return libraries.union(*(libraries_reached(other, in_functions) for other in layers))


def test_every_layer_has_a_rule():
    found = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert found == {*BELOW, "study", "__init__"}


@pytest.mark.parametrize("layer", sorted(BELOW))
def test_imports_point_down(layer):
    assert imports_of(layer)[0] <= FOUNDATION | BELOW[layer]


@pytest.mark.parametrize("layer", TRAINING)
def test_training_needs_only_torch_and_its_companions_at_import(layer):
    assert {"torch"} <= libraries_reached(layer, in_functions=False) <= TRAINING_LIBRARIES


@pytest.mark.parametrize("layer", TRAINING)
def test_training_knows_neither_optuna_nor_sql(layer):
    assert not libraries_reached(layer) & {"optuna", "optuna_dashboard", "sqlalchemy", "psycopg"}


@pytest.mark.parametrize("layer", sorted(BELOW.keys() - set(TRAINING)))
def test_the_other_layers_never_import_torch(layer):
    assert not libraries_reached(layer) & {"torch", "torchvision"}
