"""A study, read and checked from end to end before anything is trained."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from cltune.config.conditions import Entry, read_entries
from cltune.config.file import TEMPLATES, StudyFile, parsed_study_file, read_study_file
from cltune.config.layers import read_layers, read_robustness, read_verdict
from cltune.config.outline import MAX_RUNS, check_size, read_outline
from cltune.config.refusals import refuse_tuned_budgets, refuse_twins, refuse_unused
from cltune.errors import CltuneError, OptionError
from cltune.plugins.catalogue import Catalogue
from cltune.plugins.inputs import Inputs
from cltune.plugins.plugin import Plugin
from cltune.results.conditions import condition_text, name_under
from cltune.results.labels import checked_labels
from cltune.results.plans import RobustnessPlan, VerdictPlan

if TYPE_CHECKING:
    from cltune.config.arm import Arm
    from cltune.store.rows import Origin

BUILT_IN_STUDY = TEMPLATES / "digits.toml"
_DEFAULT_TRIALS = 20
_RUNS_FOR_A_DRAW = 6  # of [robustness]: itself, two repeats, the default and two neighbours
# From a study's name to the origins of the runs that it may find stored, the likeliest first.
Earlier = Callable[[str], Sequence["Origin"]]


@dataclass(frozen=True)
class Study:
    """A checked study.

    arms: one for each arm of the file under each condition.
    folder: where relative paths start. code: the user's, by the name that the file gives it.
    inputs: the files that this code reads by itself.
    """

    name: str
    file: StudyFile
    arms: tuple["Arm", ...]
    verdict: VerdictPlan | None
    robustness: RobustnessPlan | None
    labels: dict[str, str]
    folder: Path
    code: dict[str, Plugin]
    inputs: Inputs

    @property
    def hints(self) -> list[str]:
        hints = []
        for arm in (arm for arm in self.arms if arm.default.weighting.name == "auto"):
            if arm.default.train.optimizer == "adam" and "train.lr" not in arm.space:
                hints.append("With Adam, auto has been 9 points behind a search. Search train.lr beside it.")
            if arm.default.model.name != "mlp" and "replay" in dict(arm.default.lambdas):
                hints.append(
                    "With replay on a ResNet, auto has been 8 points behind a search. Check it here."
                )
        return list(dict.fromkeys(hints))


def load_study(
    path: Path | None = None,
    overrides: Sequence[str] = (),
    earlier: Earlier = lambda name: (),
    after_imports: Callable[[], None] = lambda: None,
    text: str | None = None,
) -> Study:
    """Reads and checks a study file, or the built-in study.

    Relative paths start from the file's folder, or for the built-in study from the current one.
    after_imports: called when torch is loaded, and the user's code not yet.
    text: of a study that is in no file. `path` then only lends it a folder and a default name.
    """
    folder = Path(path).expanduser().parent if path else Path()
    path = Path(path).expanduser() if path else BUILT_IN_STUDY
    try:
        file = read_study_file(path, overrides) if text is None else parsed_study_file(path, text, overrides)
        return _load(file, folder.resolve(), earlier, after_imports)
    except CltuneError as error:
        raise CltuneError(f"{path}: {error}" if text is None else str(error)) from error.__cause__


def _load(file: StudyFile, folder: Path, earlier: Earlier, after_imports: Callable[[], None]) -> Study:
    labels = {
        ".".join(key[1:]): value for key, value in file.values.items() if key[0] == "labels" and value != {}
    }
    settings = _with_typed_paths(file)
    name, top, layers = read_layers(settings)
    entries = read_entries(settings, top, layers)
    verdict, outlines = read_verdict(top, layers, file.set_keys), []
    for entry in entries:
        with _within(entry, len(layers)):
            outlines.append(read_outline(entry.above, entry.own, (verdict or VerdictPlan()).margin))
        check_size(outlines)
    robustness = read_robustness(top)
    asked = {"verdict.runs": verdict.runs, "verdict.draws": verdict.draws} if verdict else {}
    asked |= {"robustness.draws": _RUNS_FOR_A_DRAW * robustness.draws} if robustness else {}
    for key, runs in asked.items():
        if (runs or 0) * len(entries) > MAX_RUNS:
            raise OptionError(key, f"with {len(entries)} arms it passes the limit of {MAX_RUNS:,} runs.")
    # Only now is torch loaded, so that the mistakes above are reported at once.
    from cltune.config.arm_space import make_arm
    from cltune.config.defaults import largest_batch
    from cltune.config.settings import Reader
    from cltune.config.trainer import forget_files
    from cltune.data.resident import load_benchmark
    from cltune.engine.fast.traits import is_pretrained, traits_of

    after_imports()
    for cached in (load_benchmark, traits_of, is_pretrained):
        cached.cache_clear()  # the files may have changed since this process last read them
    forget_files()
    origins = cache(partial(earlier, name))
    catalogue = Catalogue(lambda: [plugin for origin in origins() for plugin in origin.code.values()])
    reader = Reader(
        folder, catalogue, largest_batch(outlines), lambda: [r for o in origins() for r in o.reads]
    )
    arms = []
    for entry, outline in zip(entries, outlines, strict=True):
        with _within(entry, len(layers)):
            arms.append(
                make_arm(name_under(entry.contender, entry.condition), entry.condition, outline, reader)
            )
    refuse_unused(file, entries, arms)
    check_size(arms)  # now with the default grids
    for entry, arm in zip(entries, arms, strict=True):
        with _within(entry, len(layers)):
            arm.check(verdict.scores if verdict else ())
            refuse_tuned_budgets(arm)
    budgeted = tuple(
        arm
        for start in range(0, len(arms), len(layers))
        for arm in _with_equal_budgets(arms[start : start + len(layers)])
    )
    check_size(budgeted)
    refuse_twins(budgeted)
    labels = checked_labels(labels, budgeted, "labels")
    return Study(name, file, budgeted, verdict, robustness, labels, folder, catalogue.found, reader.inputs)


def _with_typed_paths(file: StudyFile) -> StudyFile:
    """The shell completes a typed path from the current folder, so one that exists there is meant."""
    values = dict(file.values)
    for key in file.set_keys & values.keys():
        is_code = key[-1] in ("name", "sampler", "prune")
        if key[1:] and (is_code or key[-1] in ("root", "weights")) and isinstance(text := values[key], str):
            location = text.rpartition(":")[0] if is_code else text
            # Unlike Path.exists, this does not raise for text that cannot be a path.
            if os.path.exists(location) and (not is_code or location.endswith(".py")):  # noqa: PTH110
                values[key] = str(Path(location).resolve()) + text.removeprefix(location)
    return replace(file, values=values)


def _with_equal_budgets(arms: list["Arm"]) -> tuple["Arm", ...]:
    """A sampler with no budget gets as many trials as the largest other arm of its condition."""
    sizes = [len(arm.grid) if arm.search.gridded else arm.search.trials or 1 for arm in arms]
    trials = max(sizes) if max(sizes) > 1 else _DEFAULT_TRIALS
    unbudgeted = [not arm.search.gridded and not (arm.search.trials or arm.search.minutes) for arm in arms]
    return tuple(
        replace(arm, search=replace(arm.search, trials=trials)) if without else arm
        for arm, without in zip(arms, unbudgeted, strict=True)
    )


@contextmanager
def _within(entry: Entry, arms: int) -> Iterator[None]:
    """Names a bad key as the file does."""
    try:
        yield
    except OptionError as error:
        places = (
            [f"in the arm {entry.contender!r}"] if arms > 1 and (entry.own.values or entry.own.space) else []
        )
        places += [f"with {condition_text(entry.condition)}"] if entry.condition else []
        for layer in reversed(entry.layers[1:]):
            if error.key in layer.values or error.key.removeprefix("search.space.") in layer.space:
                raise OptionError(layer.prefix + error.key, error.cause) from error.__cause__
        where = f" ({', '.join(places)})" if places else ""
        raise OptionError(error.key, error.cause + where) from error.__cause__
