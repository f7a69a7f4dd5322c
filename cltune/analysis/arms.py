"""One arm on one benchmark: its trials, the one chosen on validation data, and the runs that speak for it."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import pandas as pd

from cltune.analysis.wording import Level, direction, in_order, key_name, level, setting_text, value_text
from cltune.records import FLATTERED_BY_DIVERGENCE
from cltune.results import ArmInfo

SCORES = ("faa", "aaa", "wca", "bwt", "forgetting", "step_wca", "stability_gap", "fwt")
COSTS = ("seconds", "steps")
MEASURES = (*SCORES, *(f"val_{score}" for score in SCORES), *COSTS)
DRAW = ["seed", "order"]


def validation_column(objective: str) -> str:
    return objective if objective in COSTS else "val_" + objective.removeprefix("val_")


def finished(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with scores. Diverged runs are among them, at chance."""
    return rows[rows["status"].isin(("complete", "diverged"))]


def count_status(rows: pd.DataFrame, status: str) -> int:
    return int((rows["status"] == status).sum())


@dataclass(frozen=True, eq=False)
class Arm:
    """index: its place in the study, which fixes its colour.
    rows: its rows of `StudyResults.runs`, with each searched key as a `Level`.
    score: the column that is reported, which is a test score except in the dashboard.
    """

    info: ArmInfo
    index: int
    rows: pd.DataFrame
    score: str

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def keys(self) -> list[str]:
        return list(self.info.space)

    @property
    def objective(self) -> str:
        return self.info.objectives[0]

    @property
    def learns_weights(self) -> bool:
        return self.info.settings.get("weighting.name", "fixed") != "fixed"

    def stage(self, name: str) -> pd.DataFrame:
        return self.rows[self.rows["stage"] == name]

    @cached_property
    def search(self) -> pd.DataFrame:
        """The whole-sequence runs. A configuration that a sampler drew again counts as its first trial."""
        rows = self.stage("search").sort_values("trial", kind="stable")
        if self.keys:
            rows = rows.assign(trial=rows.groupby(self.keys, sort=False)["trial"].transform("min"))
        scored_first = rows.sort_values("status", key=lambda s: s.isin(("failed", "pending")), kind="stable")
        return scored_first.drop_duplicates(["trial", *DRAW]).sort_index()

    @cached_property
    def trials(self) -> pd.DataFrame:
        """By trial with a finished run: its keys, mean scores, `sd`, `runs`, `diverged`, and `whole`.

        A whole trial has a score for every seed and order of the arm.
        """
        rows = finished(self.search)
        by_trial = rows.groupby("trial")
        return (
            by_trial[list(MEASURES)]
            .mean()
            .assign(
                **{key: by_trial[key].first() for key in self.keys},
                sd=by_trial[self.score].std(),
                runs=by_trial.size(),
                diverged=(rows["status"] == "diverged").groupby(rows["trial"]).sum(),
                whole=by_trial.size() == len(self.search.drop_duplicates(DRAW)),
            )
        )

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The trials that may win, best on validation data first, ties in trial order."""
        trials = self.trials[self.trials["whole"]] if self.trials["whole"].any() else self.trials
        # The search's own exactly rounded mean, so that both see the same ties.
        merit = finished(self.search).groupby("trial")[validation_column(self.objective)].agg(fmean)
        order = pd.DataFrame(
            {
                "flattered": (trials["diverged"] > 0) & (self.objective in FLATTERED_BY_DIVERGENCE),
                "loss": -direction(self.objective) * merit.loc[trials.index].astype(float),
            }
        )
        return trials.loc[order.sort_values(["flattered", "loss", "trial"]).index]

    @property
    def winner(self) -> int | None:
        return None if self.ranking.empty else int(self.ranking.index[0])

    def setting(self, trial: int) -> dict[str, Level]:
        return {key: level(self.trials.at[trial, key]) for key in self.keys}

    @cached_property
    def chosen_runs(self) -> pd.DataFrame:
        """The chosen setting on the seeds and orders that chose it, whatever their status."""
        if self.info.protocol != "whole":
            return self.stage("final").drop_duplicates(DRAW, keep="last")
        return self.search[self.search["trial"] == self.winner]

    @cached_property
    def confirmation(self) -> pd.DataFrame:
        """The confirmation runs, unless they are of another setting than the winner."""
        rows = self.stage("confirm")
        if self.winner is not None:
            for key, value in self.setting(self.winner).items():
                rows = rows[rows[key] == value]
        return rows.drop_duplicates(DRAW, keep="last")

    @cached_property
    def confirmed(self) -> bool:
        return not finished(self.confirmation).empty

    @cached_property
    def headline(self) -> pd.DataFrame:
        """The finished runs behind the arm's headline figure."""
        return finished(self.confirmation if self.confirmed else self.chosen_runs)

    @property
    def headline_score(self) -> float:
        return float(self.headline[self.score].mean())

    @cached_property
    def choice(self) -> str:
        """The chosen setting in words."""
        if not self.keys:
            return "untuned"
        if self.headline.empty:
            return "not yet"
        if self.info.protocol == "per-task":
            return "anew at each task"
        if self.winner is not None:
            return setting_text(self.setting(self.winner))
        return ", ".join(
            f"{key_name(key)} = {' or '.join(map(value_text, in_order(self.headline[key])))}"
            for key in self.keys
        )

    @cached_property
    def default_trial(self) -> int | None:
        """The trial with every searched key at its default, if that was run."""
        trials = self.ranking
        for key in self.keys:
            trials = trials[trials[key] == level(self.info.settings.get(key))]
        return None if trials.empty else int(trials.index[0])

    @property
    def default_score(self) -> float:
        return math.nan if self.default_trial is None else self.trials.at[self.default_trial, self.score]

    @property
    def average_score(self) -> float:
        return float(self.ranking[self.score].mean())

    @property
    def worst_score(self) -> float:
        """The test score of the trial that is worst on validation data."""
        return math.nan if self.ranking.empty else float(self.ranking[self.score].iloc[-1])

    @cached_property
    def budget(self) -> int:
        """The configurations that it tried. Restricted protocols try theirs again for each order."""
        rows = self.rows[self.rows["stage"].isin(("search", "pruned", "tuning"))]
        if not self.keys or rows.empty:
            return int(not self.keys)
        if self.info.protocol == "per-task":
            return math.prod(map(len, self.info.space.values()))
        return int(rows.drop_duplicates([*self.keys, "order"]).groupby("order").size().max())

    def sliceable(self, *keys: str) -> bool:
        """Whether trials exist that differ from the winner in `keys` alone, which sampling rules out."""
        return self.info.sampler == "grid" or set(self.keys) <= set(keys)

    def along(self, *keys: str) -> pd.DataFrame:
        """The trials that vary `keys` with the rest as chosen; every trial, where that is not `sliceable`."""
        trials = self.trials
        if self.winner is None or not self.sliceable(*keys):
            return trials
        for key, value in self.setting(self.winner).items():
            if key not in keys and not self._without_effect(key, value):
                trials = trials[[own == value or self._without_effect(key, own) for own in trials[key]]]
        # Where the winner leaves a key open, the best of the trials that need it stands for them.
        ranked = trials.index.isin(self.ranking.index)
        trials = pd.concat([self.ranking[self.ranking.index.isin(trials.index)], trials[~ranked]])
        return trials.drop_duplicates(list(keys)).sort_index()

    def _without_effect(self, key: str, value: Level) -> bool:
        """A trial has no value for a key that its other settings ignore, such as one method's option."""
        space = self.info.space[key]
        return value == level(None) and not (isinstance(space, list) and None in space)
