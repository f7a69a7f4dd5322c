"""What a reader should know before trusting a group's numbers."""

from collections.abc import Iterator, Sequence

from cltune.report.questions.cost import trials_tried
from cltune.report.questions.probes import unscored
from cltune.report.questions.rate import on_better_rates
from cltune.report.questions.scores import pooling_matters
from cltune.report.questions.setting import edge_text
from cltune.report.wording import (
    condition_name,
    counted,
    diverged_as,
    key_name,
    listed,
    on_test_data,
    unlike_text,
    value_text,
)
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group, unlike
from cltune.results.scores import is_objective, score_name, validation_column
from cltune.results.table import DRAW, count_status, finished
from cltune.support.text import first_few

# In points of accuracy, between the best and worst trial along one key.
NEGLIGIBLE = 0.05
_MOST_NAMED = 3


def study_cautions(groups: Sequence[Group], margin: float, in_full: bool = True) -> list[str]:
    """All, or only those that could change a conclusion. One that holds in several places is given once."""
    by_condition: dict[str, list[Group]] = {}
    for group in groups:
        by_condition.setdefault(condition_name(group.arms[0]), []).append(group)
    where: dict[str, dict[str, None]] = {}
    for condition, own in by_condition.items():
        for text in _in_one_condition(own, margin, in_full):
            where.setdefault(text, {})[condition] = None
    most = len(by_condition) if in_full else _MOST_NAMED
    return [
        text
        if len(names) == len(by_condition)
        else f"{text} This is with {first_few(list(names), most, '; ')}."
        for text, names in where.items()
    ]


def _in_one_condition(groups: Sequence[Group], margin: float, in_full: bool) -> Iterator[str]:
    for group in groups:
        yield from filter(None, [unlike_text(group.arms) if in_full else _unlike_in_brief(group)])
        yield from (*_on_trainers(group), *_on_pooling(group))
    arms, named = [arm for group in groups for arm in group.arms], dict[str, dict[str, None]]()
    for arm in arms:
        own = [*_on_runs(arm), *_on_sample_size(arm), *_on_keys(arm, margin), *on_better_rates(arm, margin)]
        for text in (*own, *(_on_curves(arm) if in_full else ())):
            named.setdefault(text, {})[arm.name] = None
    for text, names in named.items():
        yield f"{'Every arm' if _MOST_NAMED < len(names) == len(arms) else listed(names)}: {text}."
    yield from (text for group in groups for text in _on_budgets(group, in_full))


def _unlike_in_brief(group: Group) -> str:
    if not (keys := unlike(group.arms)):
        return ""
    first = (group.ranked or group.arms)[0].name
    apart = {
        name for sides in keys.values() for names in sides.values() if first not in names for name in names
    }
    odd = [arm.name for arm in group.arms if arm.name in apart]
    return f"Not like for like: {listed(odd)} differ{'s' * (len(odd) == 1)} from {first} in {listed(keys)}."


def _on_trainers(group: Group) -> Iterator[str]:
    outside = [arm.name for arm in group.arms if not arm.info.built_in]
    if outside and len(outside) < len(group.arms):
        yield (
            f"{listed(outside)}: cltune cannot check that another trainer uses the same data and class "
            "orders."
        )


def _on_pooling(group: Group) -> Iterator[str]:
    if group.score in ("faa", "aaa") and (arm := next(filter(pooling_matters, group.ranked), None)):
        yield (
            f"The tasks differ in size, and {score_name(group.score)} is a mean over tasks. {arm.name} ends "
            f"at {arm.headline['faa'].mean():.1f} by that mean, and at {arm.headline['pooled'].mean():.1f} "
            "over all test examples. "
            'For the second, set search.objective = "pooled".'
        )


def _on_runs(arm: ArmRuns) -> Iterator[str]:
    if arm.on_test and arm.keys:
        cause = "there are no validation scores, so the choice was made on test data"
        cause = cause if on_test_data(arm) else "one number both chose the setting and scores it"
        yield f"{cause}, which flatters its mean"
    elif not arm.on_test and (lacking := finished(arm.search)[f"val_{arm.info.final_score}"].isna().sum()):
        yield f"{counted(lacking, 'run')} without a validation score took no part in the choice"
    if pending := count_status(arm.rows, "pending"):
        yield f"{counted(pending, 'run')} still to come, so the figures may change"
    elif arm.headline.empty:
        yield "no whole-sequence run has a score"
    if failed := count_status(arm.rows, "failed"):
        yield f"{counted(failed, 'run')} failed and left no score"
    if arm.are_copies(arm.headline):
        yield "every run has the same score, so check that the seed reaches the trainer"
    if unscored(arm):
        yield "its robustness is withheld until every run for it has a score"
    if diverged := count_status(arm.headline, "diverged"):
        yield (
            f"{diverged} of {counted(len(arm.headline), 'run')} at the chosen setting diverged, scored "
            f"{diverged_as(arm.score)}"
        )
    if arm.winner is not None:
        partial = int((~arm.trials["whole"]).sum()) if arm.keys or not arm.has_gaps else 0
        if partial and arm.has_gaps:
            left_out = len(arm.trials) - len(arm.ranking)
            text = f"{partial} of {counted(len(arm.trials), 'setting')} lack some seeds or orders"
            text += ", which the choice allows for"
            yield f"{text}; {left_out} failed too often to take part" if left_out else text
        elif partial == len(arm.trials):
            yield "no trial has all its runs, so the choice is provisional"
        elif partial and not arm.raced:
            yield f"{counted(partial, 'trial')} with runs missing took no part in the choice"
        if len(arm.ranking) > 1 and arm.ranking[validation_column(arm.objective)].isna().all():
            yield f"{score_name(arm.objective)} was not measured, so the first trial stands in for a choice"
    if keys := [key for key in arm.benchmark_keys if len(arm.info.space[key]) > 1]:
        yield f"searching {listed(keys)} makes other benchmarks, which the dashboard's best trial mixes"
    if arm.at_winner("confirm").empty and not arm.stage("confirm").empty:
        yield "the confirmation runs are of another setting than the winner, and are not used"


def _on_curves(arm: ArmRuns) -> Iterator[str]:
    if arm.raced and not (arm.has_draws or arm.has_gaps) and 0 < arm.trials["whole"].sum() < len(arm.trials):
        yield "the race dropped its weaker values early, so their means rest on fewer seeds and orders"
    if pruned := arm.stage("pruned")["trial"].nunique():
        yield (
            f"curves and averages leave out {counted(pruned, 'pruned trial')}, so they lean to good settings"
        )


def _on_sample_size(arm: ArmRuns) -> Iterator[str]:
    if arm.has_draws:  # the verdicts say what they cover
        return
    seeds, orders = (arm.headline[axis].nunique() for axis in DRAW)
    if len(arm.headline) == 1:
        yield "one run is too few for an interval"
        return
    for count, axis in ((seeds, "seed"), (orders, "order")):
        if count == 1:
            yield f"one {axis} only, so intervals say nothing about other {axis}s"
        elif count == 2:
            yield f"2 {axis}s are too few for a useful interval over {axis}s; use 3 or more"


def _on_keys(arm: ArmRuns, margin: float) -> Iterator[str]:
    if arm.winner is None:
        return
    for key, chosen in arm.setting(arm.winner).items():
        trials, name = arm.along(key), key_name(key, arm.labels)
        trials = trials[trials.index.isin(arm.compared.index)]
        if trials[key].nunique() < 2:
            continue
        if arm.info.is_budget(key):
            how = f"import it with --column condition={key}" if arm.has_gaps else "move it to [conditions]"
            yield f"{name} was tuned; to compare the arms at each value, {how}"
        elif not is_objective(arm.score) and trials[arm.score].max() - trials[arm.score].min() < NEGLIGIBLE:
            yield f"{name} changed nothing (under {NEGLIGIBLE} points)"
        elif edge := edge_text(arm, key, margin):
            yield f"the best {name}, {value_text(chosen)}, {edge}"


def _on_budgets(group: Group, in_full: bool) -> Iterator[str]:
    budgets: dict[int, list[str]] = {}
    for arm in group.arms:
        # An untuned arm's other rates have been tried, and are spoken of if they gain.
        if (trials := trials_tried(arm)) and (arm.keys or not arm.rate_probed):
            budgets.setdefault(trials, []).append(arm.name)
    by_rank = [trials for arm in group.ranked for trials, names in budgets.items() if arm.name in names]
    if len(budgets) > 1 and (in_full or by_rank != sorted(by_rank)):  # an arm with more is ahead
        spent = "; ".join(f"{listed(names)} {counted(trials, 'trial')}" for trials, names in budgets.items())
        yield f"Unequal budgets: {spent}. More trials favour an arm."
    scored = [arm for arm in group.ranked if not (count_status(arm.rows, "pending") or arm.has_draws)]
    if len({frozenset(map(tuple, finished(arm.headline)[DRAW].to_numpy())) for arm in scored}) > 1:
        yield "The arms' headline runs differ in seeds or orders. Differences use only those that both have."
