"""The paragraph for a paper's methods section: the protocol, the search space, the runs and the compute."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cltune.report.analysis import StudyAnalysis
from cltune.report.questions.cost import trials_tried
from cltune.report.questions.coverage import failed_runs
from cltune.report.wording import (
    barring,
    benchmark_text,
    chosen_on,
    counted,
    duration,
    inferred_text,
    key_name,
    level_name,
    listed,
    looks_text,
    points,
    setting_text,
    span,
    unit,
    value_text,
)
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_text
from cltune.results.groups import Group
from cltune.results.scores import score_of
from cltune.results.stages import TRIED
from cltune.results.study import LATE_DEFAULTS, StudyResults
from cltune.results.table import DRAW, count_status, finished, is_weight, level
from cltune.spec import CONTENDERS_DATA_KEYS

_SAMPLERS = {
    "grid": "a grid",
    "race": "a race through a grid",
    "tpe": "a tree-structured Parzen estimator",
    "random": "random search",
    "qmc": "quasi-random search",
    "gp": "Bayesian optimisation with a Gaussian process",
    "cmaes": "CMA-ES",
    "nsga2": "NSGA-II",
}
_PROTOCOLS = {
    "whole": "on the whole task sequence",
    "first-k": "on the first tasks of each order",
    "transfer": "on another benchmark",
    "per-task": "anew at each task",
}
_SECTIONS = ("model.", "train.", "method.", "weighting.", "lambda.", *CONTENDERS_DATA_KEYS)
# Settings that need no mention at these values.
_USUAL = LATE_DEFAULTS | {
    "weighting.name": "fixed",
    "lambda.new": 1,
    "train.precision": "float32",
    "train.betas": [0.9, 0.999],
}


def methods_text(analysis: StudyAnalysis) -> str:
    results, groups = analysis.results, [group for group in analysis.groups if group.ranked]
    if not groups:
        return f"The study {results.name} has no score yet."
    arms = [arm for group in groups for arm in group.ranked]
    parts = (
        _subjects(groups),
        _training(arms),
        _tuning(arms),
        _rivals(analysis, arms),
        _scoring(analysis, arms),
        _compute(results),
    )
    return " ".join(sentence for part in parts for sentence in part)


def _subjects(groups: Sequence[Group]) -> Iterator[str]:
    names = dict.fromkeys(arm.name for group in groups for arm in group.ranked)
    benchmarks = dict.fromkeys(benchmark_text(group.benchmark, group.task_identity) for group in groups)
    named = listed(f"({text})" for text in benchmarks)
    yield f"We evaluate {listed(names)} on {counted(len(benchmarks), 'benchmark')} {named}."
    yield from filter(None, [inferred_text(arm for group in groups for arm in group.ranked)])
    if conditions := {
        condition_text(group.condition): group.condition for group in groups if group.condition
    }:
        axes, labels = [], groups[0].labels
        for axis in groups[0].condition:
            levels = dict.fromkeys(level_name(own[axis], labels) for own in conditions.values())
            axes.append(f"{key_name(axis, labels)} ({', '.join(levels)})")
        yield f"The {counted(len(conditions), 'condition')} {'cross' if axes[1:] else 'vary'} {listed(axes)}."


def _training(arms: Sequence[ArmRuns]) -> Iterator[str]:
    def fixed(arm: ArmRuns) -> dict[str, Any]:
        settings = arm.info.settings if arm.info.built_in else {}
        idle = {"method.name", "train.eval_every", "train.eval_ahead", *arm.keys, *arm.info.condition}
        idle |= {"train.lr_decay"} if not settings.get("train.lr_milestones") else set()
        idle |= {"train.epochs"} if settings.get("train.steps") else set()
        idle |= {
            key
            for key in settings
            if settings[key] == _USUAL.get(key) or not (settings[key] or is_weight(key) or key == "data.flip")
        }
        return {
            key: value for key, value in settings.items() if key.startswith(_SECTIONS) and key not in idle
        }

    def text(settings: dict[str, Any]) -> str:
        return setting_text({key: level(value) for key, value in settings.items()}, arms[0].labels)

    own = [arm for arm in arms if arm.info.built_in]
    common = {k: v for k, v in fixed(own[0]).items() if all(fixed(a).get(k) == v for a in own)} if own else {}
    if common:
        yield f"Training uses {text(common)}."
    for said, who in _by(own, lambda arm: text({k: v for k, v in fixed(arm).items() if k not in common})):
        yield f"For {who}, {said}."


def _tuning(arms: Sequence[ArmRuns]) -> Iterator[str]:
    if not (tuned := [arm for arm in arms if arm.keys]):
        yield "No hyperparameter is tuned."
        return
    shares = dict.fromkeys(
        f"{s:.3g}%" for a in tuned if (s := 100 * a.info.settings.get("data.validation", 0))
    )
    held = f" ({' or '.join(shares)} of each class's training examples)" if shares else ""
    objectives = dict.fromkeys(score_of(arm.objective).full_name for arm in tuned)
    within = " separately in each condition" if tuned[0].info.condition else ""
    yield f"Hyperparameters are chosen{within} by {' or '.join(objectives)} on {chosen_on(tuned)}{held}."
    for said, who in _by(arms, _search):
        yield f"For {who}, {said}."


def _rivals(analysis: StudyAnalysis, arms: Sequence[ArmRuns]) -> Iterator[str]:
    if analysis.tuned_on_draws and any(analysis.rivals(arm).continued and arm.has_draws for arm in arms):
        yield (
            "Configurations that this does not rule out are trained on the runs below too, until they are, "
            "and the best on validation data over all runs is reported."
        )


def _search(arm: ArmRuns) -> str:
    if not arm.keys:
        return "nothing is tuned"
    space = " × ".join(f"{key_name(key, arm.labels)} {_values(own)}" for key, own in arm.info.space.items())
    rows = arm.stage(*TRIED)
    most = "up to " if arm.raced else ""
    pruned = ", stopping poor ones early" if len(arm.stage("pruned")) else ""
    _, is_plugin, name = arm.info.sampler.rpartition(":")
    sampler = f"the sampler {name}" if is_plugin else _SAMPLERS.get(name, name)
    return (
        f"we search {space} by {sampler} "
        f"{_PROTOCOLS.get(arm.info.protocol, arm.info.protocol)} "
        f"({counted(trials_tried(arm), 'configuration')}, each on {most}{_draws(rows)}{pruned})"
    )


def _values(values: Any) -> str:
    if isinstance(values, dict):
        scale = " on a log scale" if values.get("log") else ""
        return f"from {value_text(values['low'])} to {value_text(values['high'])}{scale}"
    return "in {" + ", ".join(value_text(level(value)) for value in values) + "}"


def _draws(rows: Any) -> str:
    seeds, orders = (rows[axis].nunique() for axis in DRAW)
    if (pairs := len(rows.drop_duplicates(DRAW))) < seeds * orders:
        return f"{counted(pairs, 'pair')} of a seed and a class order"
    return f"{counted(seeds, 'seed')} × {counted(orders, 'class order')}"


def _scoring(analysis: StudyAnalysis, arms: Sequence[ArmRuns]) -> Iterator[str]:
    results = analysis.results
    drawn = [len(arm.headline) for arm in arms if arm.has_draws]

    def basis(arm: ArmRuns) -> str:
        if arm.has_draws:
            order = (
                "seed and class order"
                if (arm.headline["order"] == arm.headline["seed"].map(str)).all()
                else "seed"
            )
            return f"{span(drawn, 'run')}, each with a fresh {order} that the search did not use"
        if arm.confirmed:
            return f"{_draws(arm.headline)} that tuning did not use"
        return _draws(arm.headline) + (", the same as in tuning" if arm.keys else "")

    bases = list(_by(arms, basis))
    over = "; ".join(f"{said} for {who}" if bases[1:] else said for said, who in bases)
    score = unit(analysis.score, "test ") + score_of(analysis.score).full_name
    yield f"We report the mean and standard deviation of the {score} over {over}."
    if diverged := sum(count_status(arm.headline, "diverged") for arm in arms):
        yield f"Of these runs, {diverged:,} diverged and count at chance."
    if len({arm.name for arm in arms}) > 1:
        family = "of a condition" if results.has_conditions else "of a study"
        family = f"and scores {family}" if len(analysis.by_score) > 1 else family
        rates = [
            one.judgement.unseen_rate for one in analysis.comparisons if math.isfinite(one.difference.low)
        ]
        level = (
            f"at a level of 5% for all pairs {family} (Bonferroni){f', {barring(rates)}' if rates else ''}"
        )
        yield f"Methods are compared {_test(results, bool(drawn))}, {level}."
        for axis in dict.fromkeys(axis for one in analysis.comparisons for axis in one.in_turn.values()):
            yield (
                f"There, each {axis} but the first scores the setting chosen by the {axis}s before it, and "
                "the intervals also cover the setting that is best on all runs."
            )
    if results.looks:
        yield looks_text(results)
    yield from failed_runs(analysis)


def _test(results: StudyResults, drawn: bool) -> str:
    if drawn and results.verdict and results.verdict.draws:
        return "by paired t intervals that allow for skew, on a fixed number of runs"
    if drawn:
        return (
            "run by run with a sequential test that stops once a pair is decided, with one more look when "
            f"the budget ends, and are equivalent within {points(results.margin)}"
        )
    return "by t intervals that allow for skew and for shared seeds and class orders"


def _compute(results: StudyResults) -> Iterator[str]:
    runs = finished(results.runs).drop_duplicates("run")
    seconds, steps = (runs[column].sum(min_count=1) for column in ("cost_seconds", "cost_steps"))
    spent = [f"{steps:,.0f} updates"] if steps > 0 else []
    spent += [f"{duration(seconds)} of training"] if seconds > 0 else []
    devices = dict.fromkeys(str(own["device"]) for own in results.environments if "device" in own)
    where = f" on {listed('a CPU' if name == 'cpu' else name for name in devices)}" if devices else ""
    total = f"The study has {counted(len(runs), 'run')} in all, tuning included"
    yield f"{total}, which sum to {listed(spent)}{where}." if spent else f"{total}."
    distinct = results.runs.drop_duplicates("run")
    if lacking := count_status(distinct, "failed") + count_status(distinct, "pending"):
        yield f"That leaves out {counted(lacking, 'run')} that failed or had not finished."
    versions = [
        f"{name} {' or '.join(found)}"
        for key, name in (("cltune", "cltune"), ("torch", "PyTorch"), ("python", "Python"))
        if (found := dict.fromkeys(str(own[key]) for own in results.environments if key in own))
    ]
    if versions:
        yield f"We used {listed(versions)}."


def _by(arms: Sequence[ArmRuns], describe: Callable[[ArmRuns], str]) -> Iterator[tuple[str, str]]:
    """Each description, and in as few words as possible the arms that it fits."""
    found: dict[str, list[ArmRuns]] = {}
    for arm in arms:
        found.setdefault(describe(arm), []).append(arm)
    return ((said, _who(own, arms)) for said, own in found.items() if said)


def _who(own: list[ArmRuns], arms: Sequence[ArmRuns]) -> str:
    names = dict.fromkeys(arm.name for arm in own)
    related = [arm for arm in arms if arm.name in names]
    methods = "all methods" if len(names) == len({arm.name for arm in arms}) > 1 else listed(names)
    if len(related) == len(own):
        return methods
    for axis, value in own[0].info.condition.items():
        if [arm for arm in related if arm.info.condition[axis] == value] == own:
            return f"{methods} with {key_name(axis, own[0].labels)} = {level_name(value, own[0].labels)}"
    return listed(dict.fromkeys(arm.info.name for arm in own))
