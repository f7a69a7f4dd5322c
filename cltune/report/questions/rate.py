"""Does the answer hang on a learning rate that nobody tuned?"""

from collections.abc import Iterator, Sequence

from cltune.options import bare
from cltune.report.questions.probes import by_draw, probed_scores, unscored
from cltune.report.wording import listed, loss_text, setting_text
from cltune.results.arms import ArmRuns
from cltune.results.edges import PAPER_FACTOR
from cltune.results.scores import score_of
from cltune.results.stages import Label
from cltune.results.table import Level, level, loss_limits
from cltune.stats.intervals import Interval
from cltune.stats.verdicts import Rule, look_at_draws, weighted_sums

RATE = "train.lr"
OTHER_RATES: dict[Label, float] = {"lower-rate": 1 / PAPER_FACTOR, "higher-rate": PAPER_FACTOR}


def fixed_rate(arm: ArmRuns) -> dict[str, Level]:
    """Its key and value, or nothing if it is searched or unknown. Another trainer's goes by its name."""
    settings = arm.info.settings
    named = (key for key in (*arm.keys, *settings) if bare(key.rpartition(".")[2]) in ("lr", "learningrate"))
    key = RATE if arm.info.built_in else next(named, None)
    trains = not (arm.headline["steps"] == 0).all()
    return {key: level(settings[key])} if key and key not in arm.keys and settings.get(key) and trains else {}


def fixed_rate_text(arm: ArmRuns) -> str:
    return f"{setting_text(rate, arm.labels)} was not tuned" if (rate := fixed_rate(arm)) else ""


def fixed_rates_text(arms: Sequence[ArmRuns]) -> str:
    """One sentence for several arms."""
    by_rate: dict[str, dict[str, None]] = {}
    for arm in (arm for arm in arms if fixed_rate(arm)):
        by_rate.setdefault(setting_text(fixed_rate(arm), arm.labels), {})[arm.name] = None
    everyone = {arm.name for arm in arms}
    parts = [
        rate if set(names) == everyone else f"{rate} for {listed(names)}" for rate, names in by_rate.items()
    ]
    return f"The rate was not tuned: {'; '.join(parts)}." if parts else ""


def other_rates(arm: ArmRuns) -> dict[float, Interval]:
    """What each loses on the draws of [robustness], with the other keys held. The two hold together."""
    best, found, sign = probed_scores(arm), {}, score_of(arm.score).direction
    for label, factor in OTHER_RATES.items():
        scores = by_draw(arm.stage(label), arm.score)
        if len(scores) == len(best) > 0 and not unscored(arm) and (rate := arm.info.settings.get(RATE)):
            loss = look_at_draws(weighted_sums([best, scores], [sign, -sign]), Rule(comparisons=2)).difference
            found[rate * factor] = loss.within(*loss_limits(arm.score, best.mean()))
    return found


def other_rates_text(arm: ArmRuns) -> str:
    parts = [f"{_at(rate, arm)} {loss_text(loss)}" for rate, loss in other_rates(arm).items()]
    return f"In place of the fixed rate, {listed(parts)}" if parts else ""


def on_better_rates(arm: ArmRuns, margin: float) -> Iterator[str]:
    for rate, loss in other_rates(arm).items():
        if loss.sign < 0 and -loss.value > margin:
            yield f"{_at(rate, arm)} {loss_text(loss, ' points')} on the fixed rate, so search the rate"


def _at(rate: float, arm: ArmRuns) -> str:
    return setting_text({RATE: float(f"{rate:.6g}")}, arm.labels)
