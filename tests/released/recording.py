"""What users can rely on, as JSON. `python recording.py > COMMIT.json` records it for a release."""

import contextlib
import importlib
import inspect
import io
import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from cltune.checking import resolve

import cltune
from cltune import CltuneError, options, registry
from cltune.spec import Reading, Split, Train
from cltune.store.rows import VerdictPlan
from cltune.study.__main__ import main
from cltune.study.config.definition import load_study
from cltune.study.config.features import feature_keys
from cltune.study.config.space import Range, Search

PUBLIC = ("cltune", *(f"cltune.{name}" for name in ("metrics", "methods", "weighting", "data", "options")))
TABLES = ("runs", "tasks", "orders", "summary", "verdicts", "main", "hyperparameters")
SAMPLE = Path(__file__).parents[1] / "store/format-3/17975bd.toml"
TYPES = {
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "Path": Path,
    "Count": options.Count,
    "Fraction or none": options.Fraction | None,
    "bool or none": bool | None,
    "int or str": int | str,
    "choice": Literal["sgd", "adam", 3],
    "counts": tuple[options.Count, ...],
    "pair": tuple[options.Positive, options.NonNegative],
    "list": list[float],
    "sequence or none": Sequence[str] | None,
    "unchecked": dict,
}
VALUES = [0, 1, -3, 2.0, 0.5, -0.0, 1e301, "nan", True, False, [], [1, "2"], [0, 0], [[1]], ["a"]]
VALUES += [
    "3",
    " 2e3 ",
    "−1",
    "0,5",
    "2.000",
    "1_0",
    "",
    "ADAM ",
    "adma",
    "Yes",
    "off",
    "None",
    "a\tb",
    {"a": 1},
]
STUDY = """
seeds = [3]
orders = ["natural", [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]]
data = { name = "digits", scenario = "task", per_class = 2 }
model.hidden = [4]
train = { lr = 1e-3, momentum = 0.5, epochs = 1, ema_limit = false }
arms.lunch = { method.name = "er", weighting.name = "uncertainty", train.ema = 0.9, fwt = true }
arms.balanced = { method.name = "der++", weighting.name = "balanced", lambda.logits = 2 }
arms.ewc = { method = { name = "ewc", fisher_samples = 2 }, search.protocol = "per-task", data.tasks = 2 }
arms.hnet = { method = { name = "hnet", chunk = 99 }, train.optimizer = "adam" }
"""


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main(list(map(str, arguments)))
    return output.getvalue()


def arguments_of(value):
    """The arguments of a function or class, and of the class's public methods, but for those of torch."""
    if not (inspect.isfunction(value) or inspect.isclass(value)) or value is CltuneError:
        return {}
    methods = inspect.getmembers(value, inspect.isfunction)
    members = {"": value} | {n: m for n, m in methods if n[0] != "_" and m.__module__.startswith("cltune")}
    return {name: list(inspect.signature(member).parameters) for name, member in members.items()}


def checked(value, kind):
    def takes(option: kind): ...

    try:
        return repr(resolve(takes, {"option": value}, "table", Path("/"))["option"])
    except CltuneError as error:
        return str(error)


def run_keys():
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "keys.toml")).write_text(STUDY)
        printed("run", file, "--storage", folder, "--workers", 1, "--no-report")
        rows = json.loads(printed("export", "keys", "--storage", folder, "--format", "json", "--tuning"))
    first = [row for row in rows if row["arm"] != "ewc" or row["trial"] < 2]  # later ones follow results
    return {"columns": list(rows[0]), "keys": [row["run"] for row in first]}


def analysis():
    """What `load_study` offers, the columns of each export, and the hash that keeps a study's revision."""
    with tempfile.TemporaryDirectory() as folder:
        stored = ("--storage", shutil.copy(SAMPLE.with_suffix(".db"), folder))
        members = [name for name in dir(cltune.load_study("s", storage=stored[1])) if name[0] != "_"]
        exports = {table: printed("export", "s", "--table", table, *stored) for table in TABLES}
    columns = {table: text.partition("\n")[0].split(",") for table, text in exports.items()}
    return {
        "members": members,
        "columns": columns,
        "arms": [arm.fingerprint for arm in load_study(SAMPLE, ["train.ema_limit=false"]).arms],
    }


def recording():
    modules = {name: importlib.import_module(name) for name in PUBLIC}
    commands = re.findall(r"(?m)^ {4}([a-z]+)\b", printed("--help"))
    keys = {"data": Split, "train": Train, "reading": Reading, "features": feature_keys}
    tables = (
        keys
        | {"search": Search, "range": Range, "verdict": VerdictPlan}
        | {
            f"{kind} {name}": registry.import_attribute(reference)
            for kind, names in registry.BUILT_IN.items()
            for name, reference in names.items()
        }
    )
    return {
        "names": {m: {n: arguments_of(getattr(v, n)) for n in v.__all__} for m, v in modules.items()},
        "flags": {name: sorted(set(re.findall(r"--[a-z-]+", printed(name, "--help")))) for name in commands},
        "defaults": {
            name: {key: repr(option.default) for key, option in options.options_of(table).items()}
            for name, table in tables.items()
        },
        "checks": {name: {repr(v)[:20]: checked(v, kind) for v in VALUES} for name, kind in TYPES.items()},
        "runs": run_keys(),
        "analysis": analysis(),
    }


if __name__ == "__main__":
    sections = (
        f"{json.dumps(name)}: {json.dumps(part, ensure_ascii=False)}" for name, part in recording().items()
    )
    print("{" + ",\n".join(sections) + "}")
