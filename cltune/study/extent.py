"""The least and the most runs that each stage of a study can take, before any result is known."""

from collections import Counter

from cltune.config.arm import Arm
from cltune.config.definition import Study
from cltune.config.outline import MAX_RUNS
from cltune.errors import OptionError
from cltune.results.conditions import condition_text
from cltune.results.draws import SEEDS_FOR_AN_ORDER
from cltune.results.plans import FIRST_LOOKS, MOST_SAMPLED
from cltune.study.plan import configurations, runs_for_a_draw
from cltune.study.references import References

Span = tuple[int, int]
# The two worst and two best orders, of an arm alone and of all arms together.
_EXTREME_ORDERS = 8


def checked_extents(study: Study) -> dict[str, dict[str, Span]]:
    """By arm and stage. A run that serves two stages counts in the first. Failed runs are not allowed for."""
    peers = Counter(map(_benchmark, study.arms))
    spans = {arm.name: _stages(arm, study, peers[_benchmark(arm)] > 1) for arm in study.arms}
    references, served = References(study.arms), set()
    for arm in (arm for arm in study.arms if arm.fwt):
        if (family := (_benchmark(arm), arm.default.model)) not in served:  # its arms share them
            served.add(family)
            tuning = references.tuning_runs(arm)
            drawn = [span for stage, span in spans[arm.name].items() if stage not in ("tuning", "rivals")]
            least, most = (tuning + sum(span[end] for span in drawn) for end in (0, 1))
            spans[arm.name]["FWT references"] = least, most
    _check_limit(study, spans)
    return spans


def _check_limit(study: Study, spans: dict[str, dict[str, Span]]) -> None:
    """Refuses a study that could pass the limit, however soon it may be decided."""
    totals: Counter[str] = Counter()
    for stages in spans.values():
        totals.update({stage: most for stage, (_, most) in stages.items()})
    if totals.total() > MAX_RUNS:
        ((stage, count),) = totals.most_common(1)
        budget = "verdict.draws" if study.verdict and study.verdict.draws else "verdict.runs"
        keys = {
            "verdicts": budget,
            "rivals": budget,
            "robustness": "robustness.draws",
            "FWT references": "fwt",
        }
        advice = ' Lower it, or set verdict.settings = "chosen".' if stage == "rivals" else ""
        raise OptionError(
            keys.get(stage, "search.space"),
            f"the study could take {totals.total():,} runs, more than the limit of {MAX_RUNS:,}. "
            f"{count:,} of them are for {stage}.{advice}",
        )


def _benchmark(arm: Arm) -> object:
    return (
        condition_text(arm.condition),
        arm.default.split.scenario,
        arm.default.split.tasks,
        arm.default.fingerprint,
    )


def _stages(arm: Arm, study: Study, compared: bool) -> dict[str, Span]:
    search, tried = arm.search, configurations(arm) or arm.search.batch
    most = runs_for_a_draw(arm) * len(arm.repeats)
    least = tried if search.sampler == "race" or search.prune else most
    # Under these protocols, each fresh draw is tuned by itself.
    retuned = search.protocol in ("first-k", "per-task")
    each = runs_for_a_draw(arm) if retuned else 1
    stages, drawn = {"tuning": (least, most)}, (0, 0)
    if arm.confirm:
        stages["confirmation"] = (len(arm.confirm) * each,) * 2
    if (plan := study.verdict) and compared:
        drawn = plan.draws or min(2 if plan.minutes else FIRST_LOOKS[0], plan.most_draws), plan.most_draws
        stages["verdicts"] = drawn[0] * each, drawn[1] * each
        if plan.settings == "best" and tried > 1 and not retuned:
            stages["rivals"] = 0, ((tried if search.gridded else min(tried, MOST_SAMPLED + 1)) - 1) * drawn[1]
    if study.robustness:
        draws, side = study.robustness.draws, study.robustness.crossed
        orders = min(side, len(arm.repeats.orders)) if arm.ignores_orders or arm.fixed_orders else side
        crossed = side * (orders - 1)
        # Another arm's shuffled orders are this one's too.
        most_crossed = 0 if arm.ignores_orders else side * (side - 1) if compared else crossed
        extremes = _EXTREME_ORDERS * SEEDS_FOR_AN_ORDER if most_crossed else 0
        stages["robustness"] = (
            (max(draws - drawn[1], 0) + crossed) * each,
            (max(draws - drawn[0], 0) + most_crossed + extremes) * each
            + (0 if retuned else _others(arm, draws)),
        )
    return stages


def _others(arm: Arm, draws: int) -> int:
    """The most runs of other settings: the default, a fixed rate, and both sides of each key."""
    keys, fixed_rate = len(arm.space), arm.default.built_in and "train.lr" not in arm.space
    runs = (2 * keys + bool(keys) + 2 * fixed_rate) * draws
    for axis in arm.space.values() if keys > 1 else ():
        raced = -(-len(arm.grid) // (axis.size or 1)) if arm.search.gridded else MOST_SAMPLED
        runs += 2 * (draws + raced * len(arm.repeats))
    return runs
