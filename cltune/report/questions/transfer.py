"""Does the choice survive? What it loses when it is made on one order, or seed, and used on another."""

from cltune.report.wording import capitalised, loss_text, unit
from cltune.results.arms import ArmRuns
from cltune.results.scores import score_of, split_name
from cltune.results.table import comparable, finished, loss_limits, merit
from cltune.stats.intervals import Interval
from cltune.stats.transfer import transfer_loss

MOST_GROUPS = 200  # the pairs of them grow with the square


def moved(arm: ArmRuns, axis: str) -> Interval | None:
    """None without two settings, and two seeds or orders, that all met each other."""
    runs = finished(arm.search)
    runs = runs[runs["trial"].isin(arm.trials.index[arm.trials["whole"]])]
    runs = runs[runs[axis].isin(runs[axis].unique()[:MOST_GROUPS])]
    if min(runs["trial"].nunique(), runs[axis].nunique()) < 2 or arm.raced:
        return None
    scores = score_of(arm.score).direction * comparable(runs, arm.score).to_numpy()
    runs = runs.assign(merit=merit(runs, arm.objective), score=scores)
    means = runs.groupby(["trial", axis])[["merit", "score"]].mean().unstack()
    loss = transfer_loss(means["merit"].to_numpy(), means["score"].to_numpy()).interval()
    return loss.within(*loss_limits(arm.score, finished(arm.chosen_runs)[arm.score].mean()))


def transfer_text(arm: ArmRuns) -> str:
    losses = {axis: moved(arm, axis) for axis in ("order", "seed") if arm.winner is not None}
    score = f" {unit(arm.score, 'points of') or 'in'} {split_name(arm.score)}"
    parts = (
        f"tuned on one {axis} and used on another, it {loss_text(loss, score, arm.score)}"
        for axis, loss in losses.items()
        if loss
    )
    return capitalised("; ".join(parts))
