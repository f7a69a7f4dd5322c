"""A study, read and checked from end to end before anything is trained."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cltune.errors import CltuneError, OptionError
from cltune.study.file import TEMPLATES, StudyFile, read_study_file
from cltune.study.layers import Layer, read_layers
from cltune.study.outline import check_size, read_outline

if TYPE_CHECKING:
    from cltune.study.arm import Arm

BUILT_IN_STUDY = TEMPLATES / "digits.toml"
_DEFAULT_TRIALS = 20


@dataclass(frozen=True)
class Study:
    name: str
    file: StudyFile
    arms: tuple["Arm", ...]


def load_study(path: Path | None = None, overrides: Sequence[str] = ()) -> Study:
    """Relative paths start from the study file's folder; those of `--set` from the current one."""
    path = Path(path).expanduser() if path else BUILT_IN_STUDY
    try:
        return _load(read_study_file(path, overrides))
    except CltuneError as error:
        raise CltuneError(f"{path}: {error}") from error.__cause__


def _load(file: StudyFile) -> Study:
    name, top, layers = read_layers(_with_typed_paths(file))
    outlines = {}
    for arm_name, layer in layers.items():
        with _within(arm_name, layer, len(layers)):
            outlines[arm_name] = read_outline(top, layer)
    check_size([(outline.search, outline.space, outline.repeats) for outline in outlines.values()])
    # Only now is torch loaded, so that the mistakes above are reported at once.
    from cltune.study.arm import make_arm
    from cltune.study.settings import Reader

    reader, arms = Reader(file.path.parent.resolve()), []
    for arm_name, outline in outlines.items():
        with _within(arm_name, layers[arm_name], len(layers)):
            arms.append(make_arm(arm_name, outline, reader))
    _refuse_unused(file, top, layers, arms)
    check_size([(arm.search, arm.space, arm.outline.repeats) for arm in arms])
    for arm in arms:
        with _within(arm.name, layers[arm.name], len(layers)):
            arm.check()
    return Study(name, file, _with_equal_budgets(arms))


def _with_typed_paths(file: StudyFile) -> StudyFile:
    """The shell completes a typed path from the current folder, so one that exists there is meant."""
    values = dict(file.values)
    for key in file.set_keys & values.keys():
        if (
            key[-1] in ("root", "weights", "name")
            and isinstance(text := values[key], str)
            and key != ("name",)
        ):
            location = text.rpartition(":")[0] if key[-1] == "name" else text
            here = location and "\0" not in location and len(location) < 250 and Path(location).exists()
            if here and (key[-1] != "name" or location.endswith(".py")):
                values[key] = str(Path(location).resolve()) + text.removeprefix(location)
    return replace(file, values=values)


def _refuse_unused(file: StudyFile, top: Layer, layers: dict[str, Layer], arms: list["Arm"]) -> None:
    """An arm may inherit a key that it has no use for, as long as another arm has."""
    for arm in arms:
        layer = layers[arm.name]
        for key, reason in arm.unused.items():
            if key in layer.values or key in layer.space:
                raise OptionError(layer.prefix + key, reason)
    for key in (*top.values, *top.space):
        heirs = [
            arm for arm in arms if key not in layers[arm.name].values and key not in layers[arm.name].space
        ]
        if heirs and all(key in arm.unused for arm in heirs):
            raise OptionError(key, heirs[0].unused[key])
        if not heirs and tuple(key.split(".")) in file.set_keys:
            raise OptionError(key, f"would be ignored: every arm sets its own. Use --set arms.NAME.{key}=…")


def _with_equal_budgets(arms: list["Arm"]) -> tuple["Arm", ...]:
    """A sampler with no budget gets as many trials as the largest other arm."""
    sizes = [len(arm.grid) if arm.search.sampler == "grid" else arm.search.trials or 1 for arm in arms]
    trials = max(sizes) if max(sizes) > 1 else _DEFAULT_TRIALS
    unbudgeted = [
        arm.search.sampler != "grid" and not (arm.search.trials or arm.search.minutes) for arm in arms
    ]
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
