"""The Python interface."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from cltune.errors import CltuneError
from cltune.options import Count, NonNegative, Positive
from cltune.report.analysis import StudyAnalysis
from cltune.report.escaping import for_terminal
from cltune.report.export import finished_runs, verdicts
from cltune.report.questions.coverage import failed_runs
from cltune.results.study import UNSET, StudyResults
from cltune.store.loading import read_results
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.store.revisions import warnings_about
from cltune.store.stored_code import earlier_origins
from cltune.support.coercion import coerce

if TYPE_CHECKING:
    import optuna

    from cltune.engine.final_model import FinalModel
    from cltune.importing.columns import Layout
    from cltune.report.notebook import Analysis


def run_study(
    file: str | Path | Mapping[str, Any] | None = None,
    *,
    storage: str | Path = "storage",
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    stack: int | None = None,
    scheduler: str | None = None,
    files: str | Path | None = None,
    progress: bool = False,
    unset: Sequence[str] = (),
    arms: Sequence[str] = (),
) -> pd.DataFrame:
    """Runs a study file, or the built-in study, and returns the table that `export` prints.

    `file` may be a dictionary with a file's keys. A `name` in it may be a class or function itself.
    The arguments are those of `cltune run`; `overrides` is `--set`, as {"train.lr": 0.01}.
    Bad input raises CltuneError. A run that fails is a row with the status "failed".
    """
    from cltune.config import definition
    from cltune.config.from_python import toml_value
    from cltune.study.coordinator import Resources, coordinate

    for name, count in (("workers", workers), ("stack", stack)):
        coerce(count if count is not None else 1, Count, name)
    location = Location.of(storage, files)
    written = partial(toml_value, code=location.files / "code")
    settings = [UNSET + key for key in _names(unset)]
    settings += [f"{key}={written(value, key)}" for key, value in (overrides or {}).items()]
    text = None
    if isinstance(file, Mapping):
        text = "".join(
            f"{written(str(key), '')} = {written(value, str(key))}\n" for key, value in file.items()
        )
        file = "study.toml"
    elif not isinstance(file, str | PathLike | None):
        raise CltuneError(f"A study is a file's path or a dictionary, and not {type(file).__name__}.")
    earlier = partial(earlier_origins, location)
    study = definition.load_study(Path(file) if file else None, settings, earlier, text=text)
    resources = Resources(device, workers, stack, scheduler, progress=progress, arms=_names(arms))
    analysis = coordinate(study, location, resources).analysis
    _warn(analysis.results.warnings)
    return finished_runs(analysis)


def load_runs(name: str, *, storage: str | Path = "storage", revision: int | None = None) -> pd.DataFrame:
    """The finished runs of a stored study, as `run_study` returns them. Does not import torch."""
    return finished_runs(analysed(load_results(name, storage, revision)))


def load_verdicts(name: str, *, storage: str | Path = "storage", revision: int | None = None) -> pd.DataFrame:
    """The table that `export --table verdicts` prints, with a row for each pair of arms."""
    return verdicts(analysed(load_results(name, storage, revision)))


def load_study(name: str, *, storage: str | Path = "storage", revision: int | None = None) -> "Analysis":
    """A stored study's verdicts, answers and figures. Does not import torch."""
    from cltune.report.notebook import Analysis

    return Analysis(analysed(load_results(name, storage, revision)))


def analyse(
    frame: "pd.DataFrame | optuna.Study | Sequence[optuna.Study]",
    *,
    name: str | None = None,
    columns: Mapping[str, str] | None = None,
    hyperparameters: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    unit: Literal["percent", "fraction"] | None = None,
    margin: float | None = None,
    against: str | None = None,
    chance: float | None = None,
    minimize: bool = False,
) -> "Analysis":
    """The verdicts, answers and figures of a table of runs, of an Optuna study, or of a list of such studies.

    The other arguments are the flags of `import`.
    """
    import optuna

    from cltune.importing.columns import Layout
    from cltune.importing.optuna_studies import read_studies
    from cltune.importing.reader import numbered
    from cltune.importing.runs import read_runs
    from cltune.importing.trials import imported
    from cltune.report.notebook import Analysis

    unit = unit and coerce(unit, Literal["percent", "fraction"], "unit")
    margin = None if margin is None else coerce(margin, Positive, "margin")
    chance = None if chance is None else coerce(chance, NonNegative, "chance")
    layout = Layout(columns or {}, _names(hyperparameters or ()), _names(ignore), unit, chance, minimize)
    studies: Any = frame if isinstance(frame, list | tuple) else [frame]
    if isinstance(frame, pd.DataFrame):
        labelled = frame if frame.index.is_unique and not any(frame.index.names) else numbered(frame)
        runs = read_runs(labelled, layout, partial(_call, name=name, margin=margin, against=against))
    elif studies and all(isinstance(study, optuna.Study) for study in studies):
        runs = read_studies(studies, layout)
        name = name or (None if studies[1:] else studies[0].study_name)
    else:
        kinds = "a pandas DataFrame, an optuna.Study or a list of studies"
        raise CltuneError(f"analyse takes {kinds}, not {type(frame).__name__}.")
    return Analysis(StudyAnalysis(imported(runs, name or "runs", margin, against).results()))


def load_model(
    run: str, *, task: int | None = None, storage: str | Path = "storage", files: str | Path | None = None
) -> "FinalModel":
    """The final model of a run, by the key in its `run` column, from a study with `keep_models = true`.

    It is on the CPU in evaluation mode, and gives one score for each of its `classes`. `task`, from 0,
    is needed wherever the outputs or the input permutation depend on it.
    """
    from cltune.engine.final_model import import_model

    path = Location.of(storage, files).model_file(run)
    if not path.is_file():
        raise CltuneError(f"There is no {path}. Set keep_models = true in the study file and run it again.")
    return import_model(path, task)


def load_results(name: str, storage: str | Path = "storage", revision: int | None = None) -> StudyResults:
    with closing(Store(Location.of(storage), create=False)) as store:
        results = read_results(store, name, revision)
        warnings = tuple(warnings_about(store, store.study(name, results.revision), revision is not None))
    _warn(warnings)
    return replace(results, warnings=warnings)


def analysed(results: StudyResults) -> StudyAnalysis:
    """The analysis for an export, after a warning of any failures that a table of data has no note for."""
    analysis = StudyAnalysis(results)
    _warn(failed_runs(analysis) if (results.runs["status"] == "failed").any() else ())
    return analysis


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        logging.getLogger("cltune").warning(for_terminal(warning))


def _call(layout: "Layout", **others: Any) -> str:
    given = (f"{key}={value!r}" for key, value in (vars(layout) | others).items() if value)
    return f"cltune.analyse(frame, {', '.join(given)})"


def _names(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
