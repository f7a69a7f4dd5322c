"""Reads Mammoth's logs.pyd, to which each run adds a printed dictionary of its arguments and accuracies."""

import re
from codecs import BOM_UTF8
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.columns import MATRICES
from cltune.importing.literals import dictionary

# Arguments that change the problem, each with the value at which it does not.
_BENCHMARK = {
    "dataset_config": None,
    "label_perc": 1,
    "label_perc_by_class": 1,
    "noise_rate": 0,
    "start_from": None,
    "stop_after": None,
    "debug_mode": False,
}
# The tasks of its domain-incremental data sets, for which it logs only the means.
_DOMAINS = {"perm-mnist": 20, "rot-mnist": 20}
_NO_SETTINGS = re.compile(
    r"acc(mean|uracy)_.*|(conf|wandb)_.*|.*_(path|memory_usage|transfer|order)|cache_path.*|save.*|eval_.*"
    r"|dataset|model|seed|joint|permute_classes|forgetting|device|notes|nowand|non_verbose|disable_log"
    r"|num_workers|enable_other_metrics|code_optimization|distributed|ckpt_name|loadcheck|validation_mode"
)


def is_log(content: bytes) -> bool:
    return content.removeprefix(BOM_UTF8).lstrip().startswith(b"{") and b"'accmean_task1':" in content


def read_log(text: str, path: Path) -> pd.DataFrame:
    """A row for each run, under the number of its first line. A long array takes several lines."""
    rows, line = {}, 1
    for entry in re.split(r"(?m)^(?=\{)", text):
        if entry.strip():
            logged = dictionary(entry)
            if logged is None or not {"model", "dataset", "accmean_task1"} <= logged.keys():
                raise CltuneError(f"line {line} is not a whole run of Mammoth's log. Remove it.")
            rows[line] = _row(logged, line)
        line += entry.count("\n")
    frame = pd.DataFrame(list(rows.values()), list(rows), dtype=object)
    # One run goes into both folders with other scores, and only the folder tells them apart.
    if folder := next((part for part in path.resolve().parts[::-1] if part in ("class-il", "task-il")), None):
        frame["task_identity"] = folder == "task-il"
    return frame


def _row(logged: dict[str, Any], line: int) -> dict[str, Any]:
    means = _numbered(logged, "accmean_task{}")
    evaluations = [_numbered(logged, f"accuracy_{{}}_task{number}") for number in range(1, len(means) + 1)]
    changes = [f"{key} {logged[key]}" for key, usual in _BENCHMARK.items() if logged.get(key, usual) != usual]
    row = {
        "arm": f"{logged['model']} (joint)" if logged.get("joint") else logged["model"],
        "dataset": ", ".join([str(logged["dataset"]), *changes]),
        # A run without a seed is a draw of its own, and is paired with none.
        "seed": -line if logged.get("seed") is None else logged["seed"],
        "order": logged.get("class_order") or "natural",
        "faa": means[-1],
    }
    ends, validated = _task_ends(len(means), len(evaluations[-1]), logged)
    matrix = [evaluations[at] for at in ends]
    is_whole = [sum(type(value) in (int, float) for value in own) for own in matrix] == [
        *range(1, len(ends) + 1)
    ]
    split, prefix = ("validation", "val_") if validated else ("test", "")
    row |= dict.fromkeys(MATRICES.values()) | {MATRICES[split]: matrix if is_whole else None}
    row |= {f"{prefix}faa": means[ends[-1]]} if ends else {}
    settings = (key for key in logged if key not in _BENCHMARK and not _NO_SETTINGS.fullmatch(key))
    return row | {f"config/{key}": logged[key] for key in settings}


def _numbered(logged: dict[str, Any], pattern: str) -> list[Any]:
    return [logged[key] for key in takewhile(logged.__contains__, map(pattern.format, count(1)))]


def _task_ends(count: int, tasks: int, logged: dict[str, Any]) -> tuple[range, bool]:
    """Which of so many evaluations end a task, if that is known, and whether those are on validation data.

    Mammoth numbers evaluations, not tasks. --eval_epochs adds some within each task. With --validation all
    are on validation data but for one more at the end, and the argument itself is logged as None.
    """
    every, epochs = logged.get("eval_epochs"), logged.get("n_epochs")
    each = 1 + (epochs - 1) // every if type(every) is type(epochs) is int and 0 < every < epochs else 1
    tasks = logged.get("stop_after") or tasks or _DOMAINS.get(logged["dataset"], 0)
    ends = range(each - 1, tasks * each, each) if type(tasks) is int and not logged.get("joint") else range(0)
    extra = count - each * len(ends) if ends else None
    if logged.get("validation") and extra != 1:
        raise CltuneError("a run was made with --validation, and its last score may not be on test data.")
    return ends if extra in (0, 1) else range(0), extra == 1
