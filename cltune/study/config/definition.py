"""A study, read and checked from end to end before anything is trained."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cltune.errors import CltuneError, OptionError
from cltune.results import VerdictPlan, checked_labels
from cltune.study.config.file import TEMPLATES, StudyFile, read_study_file
from cltune.study.config.layers import Layer, read_layers, read_verdict, sets_axis
from cltune.study.config.outline import MAX_RUNS, check_size, read_outline

if TYPE_CHECKING:
    from cltune.study.config.arm import Arm

BUILT_IN_STUDY = TEMPLATES / "digits.toml"
_DEFAULT_TRIALS = 20


@dataclass(frozen=True)
class Study:
    name: str
    file: StudyFile
    arms: tuple["Arm", ...]
    verdict: VerdictPlan | None
    labels: dict[str, str]


def load_study(path: Path | None = None, overrides: Sequence[str] = ()) -> Study:
    """Relative paths start from the study file's folder, or for the built-in study from the current one."""
    folder = Path(path).expanduser().parent if path else Path()
    path = Path(path).expanduser() if path else BUILT_IN_STUDY
    try:
        return _load(read_study_file(path, overrides), folder.resolve())
    except CltuneError as error:
        raise CltuneError(f"{path}: {error}") from error.__cause__


def _load(file: StudyFile, folder: Path) -> Study:
    labels = {
        ".".join(key[1:]): value for key, value in file.values.items() if key[0] == "labels" and value != {}
    }
    settings = replace(file, values={key: value for key, value in file.values.items() if key[0] != "labels"})
    name, top, layers = read_layers(_with_typed_paths(settings))
    verdict, outlines = read_verdict(top, layers), {}
    for arm_name, layer in layers.items():
        with _within(arm_name, layer, len(layers)):
            outlines[arm_name] = read_outline(top, layer, (verdict or VerdictPlan()).margin)
        check_size(outlines.values())
    if verdict and (verdict.runs or 0) * len(layers) > MAX_RUNS:
        raise OptionError(
            "verdict.runs", f"with {len(layers)} arms it passes the limit of {MAX_RUNS:,} runs."
        )
    # Only now is torch loaded, so that the mistakes above are reported at once.
    from cltune.data.resident import load_benchmark
    from cltune.study.config.arm_space import make_arm
    from cltune.study.config.settings import Reader
    from cltune.study.config.trainer import forget_files

    load_benchmark.cache_clear()  # the files may have changed since this process last read them
    forget_files()
    reader, arms = Reader(folder), []
    for arm_name, outline in outlines.items():
        with _within(arm_name, layers[arm_name], len(layers)):
            arms.append(make_arm(arm_name, outline, reader))
    _refuse_unused(file, top, layers, arms)
    check_size(arms)  # now with the default grids
    for arm in arms:
        with _within(arm.name, layers[arm.name], len(layers)):
            arm.check()
    budgeted = _with_equal_budgets(arms)
    check_size(budgeted)
    _refuse_twins(budgeted)
    return Study(name, file, budgeted, verdict, checked_labels(labels, budgeted, "labels"))


def _with_typed_paths(file: StudyFile) -> StudyFile:
    """The shell completes a typed path from the current folder, so one that exists there is meant."""
    values = dict(file.values)
    for key in file.set_keys & values.keys():
        if key[1:] and key[-1] in ("root", "weights", "name") and isinstance(text := values[key], str):
            location = text.rpartition(":")[0] if key[-1] == "name" else text
            # Unlike Path.exists, this does not raise for text that cannot be a path.
            if os.path.exists(location) and (key[-1] != "name" or location.endswith(".py")):  # noqa: PTH110
                values[key] = str(Path(location).resolve()) + text.removeprefix(location)
    return replace(file, values=values)


def _refuse_unused(file: StudyFile, top: Layer, layers: dict[str, Layer], arms: list["Arm"]) -> None:
    """An arm may inherit a key that it has no use for, as long as another arm has."""
    for arm in arms:
        layer = layers[arm.name]
        for key, reason in arm.unused.items():
            if key in layer.values or key in layer.space:
                raise OptionError(layer.prefix + key, reason)
    typed = {".".join(path) for path in file.set_keys}
    for key in top.values:
        heirs = [arm for arm in arms if key not in layers[arm.name].values]
        if heirs and all(key in arm.unused for arm in heirs):
            raise OptionError(key, heirs[0].unused[key])
        if not heirs and key in typed:
            raise OptionError(key, f"would be ignored: every arm sets its own. Use --set arms.NAME.{key}=…")
    for key in top.space:
        name = f"search.space.{key}"
        searching = [arm for arm in arms if key in arm.space]
        if not searching and (reasons := [arm.unused[key] for arm in arms if key in arm.unused]):
            raise OptionError(name, reasons[0])
        if all(key in layers[arm.name].space for arm in searching) and sets_axis(typed, name):
            raise OptionError(name, f"would be ignored: no arm inherits it. Use --set arms.NAME.{name}=…")
        if not searching and not any(other.startswith("arms.") for other in typed):
            raise OptionError(name, "would be ignored: every arm sets this key or empties its search.space.")


def _refuse_twins(arms: Sequence["Arm"]) -> None:
    names: dict[tuple[str, bool], str] = {}
    for arm in arms:
        if (twin := names.setdefault((arm.fingerprint, arm.keep_models), arm.name)) != arm.name:
            raise OptionError(
                f"arms.{arm.name}",
                f"is the same as the arm {twin!r}. Give it a setting of its own, or remove it.",
            )


def _with_equal_budgets(arms: list["Arm"]) -> tuple["Arm", ...]:
    """A sampler with no budget gets as many trials as the largest other arm."""
    sizes = [len(arm.grid) if arm.search.gridded else arm.search.trials or 1 for arm in arms]
    trials = max(sizes) if max(sizes) > 1 else _DEFAULT_TRIALS
    unbudgeted = [not arm.search.gridded and not (arm.search.trials or arm.search.minutes) for arm in arms]
    return tuple(
        replace(arm, search=replace(arm.search, trials=trials)) if without else arm
        for arm, without in zip(arms, unbudgeted, strict=True)
    )


@contextmanager
def _within(name: str, layer: Layer, arms: int) -> Iterator[None]:
    """Names a bad key as the file does."""
    try:
        yield
    except OptionError as error:
        if error.key in layer.values or error.key.removeprefix("search.space.") in layer.space:
            raise OptionError(layer.prefix + error.key, error.cause) from error.__cause__
        where = f" (in the arm {name!r})" if arms > 1 and (layer.values or layer.space) else ""
        raise OptionError(error.key, error.cause + where) from error.__cause__
