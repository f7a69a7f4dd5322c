"""Imports point one way, and each layer needs only its own libraries."""

import ast
import re
import sys
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

import pytest

import cltune

PACKAGE = Path(cltune.__file__).parent
# Each imports only from those before it.
SUPPORT = "files csv_tables content downloads notices randomness coercion text quiet"
RESULTS = "stages conditions scores ranking records plans draws study labels table arms edges groups samples"
TRAINING = "models data weighting methods engine"
STUDY = "config workers study cli study.__main__"
LAYERS = [
    *["errors", "options"],
    *(f"support.{name}" for name in SUPPORT.split()),
    *["orders", "registry", "plugins", "spec", "metrics"],
    *(f"results.{name}" for name in RESULTS.split()),
    *["outside", "store", "stats", "report", "importing"],
    *TRAINING.split(),
    *STUDY.split(),
]
# torch itself requires filelock.
TRAINING_LIBRARIES = {"torch", "torchvision", "numpy", "PIL", "filelock"}


def layer_of(module):
    parts = module.split(".")
    return ".".join(parts[: 2 if parts[0] in ("support", "results") or module == "study.__main__" else 1])


def imports(node, in_functions):
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names}
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "a relative import would escape these checks"
        return {f"{node.module}.{alias.name}" for alias in node.names}
    if isinstance(node, ast.FunctionDef) and not in_functions:
        return set()
    return set().union(*(imports(child, in_functions) for child in ast.iter_child_nodes(node)))


@cache
def imports_of(layer, in_functions=True):
    """The layers and the libraries that a layer names."""
    path = layer.replace(".", "/")
    files = [*PACKAGE.glob(f"{path}.py"), *PACKAGE.glob(f"{path}/**/*.py")]
    files = [file for file in files if (file.stem == "__main__") == layer.endswith("__main__")]
    names = set().union(*(imports(ast.parse(file.read_bytes()), in_functions) for file in files))
    layers = {layer_of(name.removeprefix("cltune.")) for name in names if name.startswith("cltune.")}
    libraries = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"cltune"}
    return layers - {layer, "__version__"}, libraries


@cache
def libraries_reached(layer, in_functions=True):
    layers, libraries = imports_of(layer, in_functions)
    return libraries.union(*(libraries_reached(other, in_functions) for other in layers))


def test_no_modules_import_each_other():
    """Not even inside a function, or for type checkers alone."""
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in files.items():
        names = imports(ast.parse(path.read_bytes()), in_functions=True)
        graph[module] = (names | {name.rpartition(".")[0] for name in names}) & files.keys()
    assert len(list(TopologicalSorter(graph).static_order())) == len(files)


def test_every_layer_has_a_place():
    modules = [path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py")]
    assert {layer_of(".".join(parts)) for parts in modules if parts[-1] != "__init__"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    assert imports_of(layer)[0] <= set(LAYERS[: LAYERS.index(layer)])


@pytest.mark.parametrize("layer", TRAINING.split())
def test_training_needs_only_torch_and_its_companions_at_import(layer):
    assert {"torch"} <= libraries_reached(layer, in_functions=False) <= TRAINING_LIBRARIES
    assert not libraries_reached(layer) & {"optuna", "optuna_dashboard", "sqlalchemy", "psycopg", "pandas"}


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer not in TRAINING.split()])
def test_only_the_trainer_imports_torch(layer):
    """The study reaches it through the trainer, and the layers below not at all."""
    libraries = imports_of(layer)[1] if layer in STUDY.split() else libraries_reached(layer)
    assert not libraries & {"torch", "torchvision"}


def test_optuna_is_used_through_its_public_interface():
    from optuna.storages._rdb.models import BaseModel

    tables = "|".join(BaseModel.metadata.tables)
    in_sql = re.compile(rf"""(FROM|JOIN|UPDATE|INTO|TABLE|[tT]able\(["']) ?({tables})\b""")
    installed = (Path(find_spec(name).origin).parent for name in ("optuna", "optuna_dashboard"))
    code = "".join(path.read_text(encoding="utf-8") for folder in installed for path in folder.rglob("*.py"))
    private = set(re.findall(r"(?:self\.|def |class )(_[A-Za-z]\w*)", code))
    assert {"_storage", "_trial_id"} <= private
    with_sql = []
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(text := path.read_text(encoding="utf-8"))
        with_sql += [path.name] if in_sql.search(text) else []
        assert not [name for name in imports(tree, True) if re.match(r"optuna.*\._", name)], path
        for node in ast.walk(tree) if "optuna" in text.lower() else ():
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                assert node.attr not in private, f"{path}, line {node.lineno}"
    assert not with_sql
