"""Plain words for keys, values and scores. Each output format escapes them itself."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from cltune.results.arms import ArmRuns
from cltune.results.conditions import level_text
from cltune.results.groups import Group, unlike
from cltune.results.samples import MOST_HEADLINE_RUNS
from cltune.results.scores import is_objective, score_of, split_name
from cltune.results.study import StudyResults
from cltune.results.table import Level, count_status, finished, in_order, is_weight, level
from cltune.stats.intervals import Interval

ABSENT = "–"
_CLASSES_SHOWN = 30
_ALWAYS_NAMED = ("model.name", "method.buffer", "data.features")


Labels = Mapping[str, str]


def key_name(key: str, labels: Labels) -> str:
    """The name to show for a key, or for a source of variance such as "lambda.replay × seed"."""
    return " × ".join(labels.get(part) or re.sub(r"^lambda\.", "λ ", part) for part in key.split(" × "))


def value_text(value: Level) -> str:
    if isinstance(value, str):
        return value
    # A value that the user wrote is given in full, and a sampled one to four digits.
    return f"{value:.8g}" if float(f"{value:.8g}") == value else f"{value:.4g}"


def setting_text(setting: Mapping[str, Level], labels: Labels) -> str:
    return ", ".join(f"{key_name(key, labels)} = {value_text(value)}" for key, value in setting.items())


def choice(arm: ArmRuns) -> str:
    if not arm.keys:
        return "untuned"
    if arm.headline.empty:
        return "not yet"
    if arm.info.protocol == "per-task":
        return "anew at each task"
    chosen = {key: " or ".join(map(value_text, in_order(arm.headline[key]))) for key in arm.keys}
    return setting_text(chosen, arm.labels) + (", chosen on test data" if on_test_data(arm) else "")


def on_test_data(arm: ArmRuns) -> bool:
    """Whether it is known to have chosen on test data. Of an objective, Optuna does not say."""
    return arm.on_test and not is_objective(arm.score)


def data_name(arm: ArmRuns) -> str:
    return "test" if on_test_data(arm) else "these" if arm.on_test else "validation"


def chosen_on(arms: Iterable[ArmRuns]) -> str:
    """The data on which these arms' settings were chosen."""
    tuned = [arm for arm in arms if arm.keys]
    if any(is_objective(arm.score) and arm.on_test for arm in tuned):
        return "the trials' values"
    without = [arm.name for arm in tuned if arm.on_test]
    if without and len(without) < len(tuned):
        return f"validation data, but for {listed(without)} on test data"
    return "test data" if without else "validation data"


def benchmark_text(benchmark: str, task_identity: bool | None) -> str:
    if task_identity is None:
        return benchmark
    given = "given" if task_identity else "not given"
    return f"{benchmark}; task identity {given} at test time"


def level_name(value: object, labels: Labels) -> str:
    return labels.get(text := level_text(value), text)


def condition_name(arm: ArmRuns) -> str:
    levels = {axis: level_name(value, arm.labels) for axis, value in arm.info.condition.items()}
    return setting_text(levels, arm.labels)


def condition_levels(arm: ArmRuns) -> str:
    return ", ".join(level_name(value, arm.labels) for value in arm.info.condition.values())


def condition_axes(arm: ArmRuns) -> str:
    return ", ".join(key_name(name, arm.labels) for name in arm.info.condition)


def group_title(group: Group) -> str:
    benchmark = benchmark_text(group.benchmark, group.task_identity)
    return f"{condition_name(group.arms[0])}: {benchmark}" if group.condition else benchmark


def chosen_in(group: Group) -> str:
    return chosen_text({arm.name: arm.info.chosen for arm in group.arms})


def chosen_text(by_arm: Mapping[str, Mapping[str, Sequence[Any]]]) -> str:
    """The settings that cltune chose for these arms. Empty if they have the usual defaults."""
    by_setting: dict[str, list[str]] = {}
    for name, chosen in by_arm.items():
        for key, values in chosen.items():
            shown = "several values" if values[3:] else " or ".join(value_text(level(v)) for v in values)
            lowered = f"{key} lowered to {shown}, as a slower average cannot follow so short a run"
            by_setting.setdefault(lowered if key == "train.ema" else f"{key} = {shown}", []).append(name)
    by_names: dict[str, list[str]] = {}
    for text, names in by_setting.items():
        by_names.setdefault("" if len(names) == len(by_arm) else f"for {listed(names)}, ", []).append(text)
    parts = [whose + listed(texts) for whose, texts in sorted(by_names.items())]
    return f"Chosen by cltune: {'; '.join(parts)}." if parts else ""


def unlike_text(arms: Sequence[ArmRuns]) -> str:
    """What else than their methods and weights sets the arms apart. Empty if nothing does."""
    parts = []
    for key, names in unlike(arms).items():
        values = "; ".join(f"{value_text(value)} in {listed(own)}" for value, own in names.items())
        parts.append(f"{key} ({values})")
    return f"Not like for like: the arms differ in {listed(parts)}." if parts else ""


def held_text(arms: Sequence[ArmRuns], benchmark: str) -> str:
    """What a figure of these arms does not vary, so that two figures can be told apart."""
    condition, differing = arms[0].info.condition, unlike(arms)
    held = [*filter(None, [condition_name(arms[0])]), benchmark]
    for key, value in arms[0].info.settings.items():
        named = key in _ALWAYS_NAMED or (not arms[0].info.built_in and arms[0].info.is_budget(key))
        if named and key not in (*differing, *condition) and not any(key in arm.keys for arm in arms):
            held.append(setting_text({key: level(value)}, arms[0].labels))
    return f"Held fixed: {'; '.join(held)}."


def tuned_for(arms: Iterable[ArmRuns]) -> str:
    """For a place that shows another score than these arms were tuned for. Empty if none is tuned."""
    names = dict.fromkeys(score_of(arm.objective).label for arm in arms if arm.keys)
    return f"Settings were chosen for {' or '.join(names)}, not for this score." if names else ""


def lacking_text(counts: Mapping[ArmRuns, int], score: str) -> str:
    """Which runs lack a score, and why they may."""
    runs = listed(f"{counted(count, 'run')} of {arm.info.name}" for arm, count in counts.items())
    causes = dict.fromkeys(
        "not measured when they were stored" if arm.info.built_in else "the trainer did not report it"
        for arm in counts
    )
    return f"{score} is missing from {runs} ({', or '.join(causes)})"


def diverged_as(score: str) -> str:
    return "at chance" if score_of(score).kind == "accuracy" else "as 100 points lost"


def digits(score: str, form: str = ".2f", significant: int = 5) -> str:
    """The format for a score. An objective has no known scale, so it gets significant digits."""
    return f"{form.partition('.')[0]}.{significant}g" if is_objective(score) else form


def gap_digits(score: str, form: str = ".2f") -> str:
    """The same for a difference of scores, or their standard deviation."""
    return digits(score, form, 3)


def unit(score: str, words: str) -> str:
    """Words that name a score's unit, such as " in percent" or "points of ". An objective has none."""
    return "" if is_objective(score) else words


def a_score(score: str) -> str:
    """As in "has a test FAA of 90". No article suits every objective's name."""
    return f"a {'mean ' if is_objective(score) else ''}{split_name(score)}"


def number(value: float, form: str = ".2f") -> str:
    return format(value, form) if math.isfinite(value) else ABSENT


def mean_and_sd(values: pd.Series, form: str = ".2f") -> str:
    """values: a score's column, under its name."""
    score = str(values.name)
    mean = number(values.mean(), digits(score, form))
    return mean if values.count() < 2 else f"{mean} ± {values.std():{gap_digits(score, form)}}"


def points(count: float, score: str = "faa") -> str:
    return f"{count:g}" + unit(score, " point" if count == 1 else " points")


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def span(counts: Sequence[int], noun: str) -> str:
    return (f"{min(counts):,} to " if min(counts) < max(counts) else "") + counted(max(counts), noun)


def headline_runs(arms: Sequence[ArmRuns]) -> str:
    """The runs behind these arms' headline figures, as in "128 fresh draws"."""
    kinds: dict[str, list[int]] = {}
    for arm in (arm for arm in arms if len(arm.headline)):
        kind = "fresh draw" if arm.has_draws else "confirmation run" if arm.confirmed else _tuning_run(arm)
        kinds.setdefault(kind, []).append(len(arm.headline))
    if "tuning run" in kinds:  # an untuned arm has the same seeds and orders
        kinds["tuning run"] += kinds.pop("run", [])
    return " or ".join(span(counts, kind) for kind, counts in kinds.items()) or "no runs"


def sampled_text(arms: Sequence[ArmRuns]) -> str:
    """Which runs a figure over tasks or updates is from."""
    first = (
        f"the first {MOST_HEADLINE_RUNS} of "
        if any(len(a.headline) > MOST_HEADLINE_RUNS for a in arms)
        else ""
    )
    return f"From {first}{headline_runs(arms)}."


def tuning_runs(arms: Sequence[ArmRuns]) -> str:
    """Those that a chosen setting had in tuning."""
    return span([len(finished(arm.chosen_runs)) for arm in arms], _tuning_run(arms[0]))


def _tuning_run(arm: ArmRuns) -> str:
    return "tuning run" if arm.keys or arm.confirmed else "run"


def listed(words: Iterable[str]) -> str:
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def looks_text(results: StudyResults) -> str:
    draws, seen = results.verdict.most_draws if results.verdict else 0, listed(map(str, results.looks))
    how = "raised" if draws > max(results.looks) else "changed"
    return f"The number of draws was {how} to {draws} after a look at {seen}, so the 5% no longer holds."


def interval_text(found: Interval, form: str = "z.1f", unit: str = "") -> str:
    ends = f"{found.low:{form}} to {found.high:{form}}"
    if math.isnan(found.low):
        ends = "too few runs for an interval"
    elif found.high - found.low <= 1e-9 * min(abs(found.value), 1):  # (0.0 to 0.0) would promise too much
        ends = "in every case seen"
    return f"{found.value:{form}}{unit} ({ends})"


def loss_text(loss: Interval, unit: str = "", score: str = "faa") -> str:
    form = gap_digits(score, "z.1f")
    gains = float(format(loss.value, form)) < 0
    return f"{'gains' if gains else 'loses'} {interval_text(loss.negated() if gains else loss, form, unit)}"


def barring(rates: Iterable[int]) -> str:
    """What every verdict leaves out, for those that state these rates."""
    low, high = min(stated := list(rates)), max(stated)
    return (
        f"barring outliers, such as collapses, in under {f'{low} to ' if low < high else ''}{high}% of runs"
    )


def classes_text(tasks: Sequence[Sequence[str]]) -> str:
    """The classes task by task, or of many the first tasks. Empty if all tasks have the same."""
    if not tasks or tasks[:1] == tasks[1:2]:
        return ""
    shown = tasks[: max(_CLASSES_SHOWN // len(tasks[0]), 1)]
    return " | ".join([*map(", ".join, shown), *(["…"] if len(shown) < len(tasks) else [])])


def amount(value: float) -> str:
    """Three digits and an SI prefix, as in 2.41k."""
    value = float(f"{value:.3g}")
    power = min(int(math.log10(value)) // 3, 8) if value >= 1 else 0
    return f"{value / 1000**power:.3g}{' kMGTPEZY'[power]}".strip()


def inferred_text(arms: Iterable[ArmRuns]) -> str:
    ways = {
        "entropy": "the least uncertain of the tasks' networks answers",
        "features": "it is that of the nearest class mean in the initial network's features",
    }
    names: dict[str, dict[str, None]] = {}
    for arm in (arm for arm in arms if arm.info.infers_task):
        way = ways[arm.info.settings.get(key := "method.task_from", "entropy")]
        names.setdefault(f"{key} says how" if key in arm.keys else way, {})[arm.name] = None
    return " ".join(f"For {listed(own)} the task is inferred: {way}." for way, own in names.items())


def duration(seconds: float) -> str:
    size, unit = next(
        (pair for pair in ((3600, "hours"), (60, "minutes")) if seconds >= 2 * pair[0]), (1, "seconds")
    )
    return f"{seconds / size:,.1f} {unit}"


def weight_labels(arm: ArmRuns) -> Labels:
    """The arm's labels, in which a loss weight is plain λ if it searches no other."""
    weights = list(filter(is_weight, arm.keys))
    return {**arm.labels, weights[0]: "λ"} if len(weights) == 1 else arm.labels


def diverged_share(rows: pd.DataFrame) -> str:
    return f"{count_status(rows, 'diverged')}/{len(finished(rows))}"
