"""One arm in one group: its trials, the one chosen on validation data, and the runs that speak for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from cltune.results.draws import place_of
from cltune.results.ranking import best_first, ranking_value
from cltune.results.scores import COLUMNS, FOOTPRINT, score_of, validation_column
from cltune.results.stages import RATES, Label
from cltune.results.study import ArmInfo
from cltune.results.table import DRAW, Level, comparable, count_status, finished, is_weight, level, merit
from cltune.spec import CONTENDERS_DATA_KEYS

_RESOURCES = ("train.", "model.", "method.", *CONTENDERS_DATA_KEYS)
_UNDER_STUDY = ("method.name", "train.ema", "train.ema_limit", "train.eval_every", "train.eval_ahead")
_FRESHEST_FIRST: tuple[Label, ...] = ("verdict", "confirm", "search")


def _draw_effects(rows: pd.DataFrame, column: str) -> np.ndarray:
    """How much easier each run's seed and order were than the others, so that no trial gains by a gap."""
    draws, trials = (rows.groupby(key).ngroup().to_numpy() for key in (DRAW, "trial"))
    scores, effects = rows[column].to_numpy(), np.zeros(len(rows))

    def means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return (np.bincount(groups, values) / np.bincount(groups))[groups]

    if len(rows) < (draws.max() + 1) * (trials.max() + 1):
        for _ in range(20):  # least squares, by fitting trials and draws in turn
            effects = means(scores - means(scores - effects, trials), draws)
    return effects


@dataclass(frozen=True, eq=False)
class ArmRuns:
    """An arm with its runs on one benchmark.

    index: its place in the study, which fixes its colour.
    rows: its rows of `StudyResults.runs`, with each searched key as a `Level`.
    score: the column that is reported, which is a test score except in the dashboard.
    on_test: it has no validation scores, so its `val_` columns hold the test scores.
    has_gaps: it is one of `StudyResults.with_gaps`. winners, labels: as there.
    """

    info: ArmInfo
    index: int
    rows: pd.DataFrame
    score: str
    on_test: bool = False
    has_gaps: bool = False
    winners: tuple[int, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.info.contender

    @property
    def keys(self) -> list[str]:
        return list(self.info.space)

    @property
    def weights(self) -> list[str]:
        """The keys that may be loss weights. Of an outside trainer's, that is any that takes amounts."""
        if self.info.built_in:
            return list(filter(is_weight, self.keys))
        return [k for k in self.keys if all(not isinstance(v, str) and v >= 0 for v in self.trials[k])]

    @property
    def objective(self) -> str:
        return self.info.objectives[0]

    @property
    def learns_weights(self) -> bool:
        return self.info.settings.get("weighting.name", "fixed") != "fixed"

    def stage(self, *labels: str) -> pd.DataFrame:
        wanted = self.rows["stage"].isin(labels).to_numpy()
        return self.rows[wanted] if wanted.any() else self._no_rows.copy(deep=False)

    @cached_property
    def _no_rows(self) -> pd.DataFrame:
        return self.rows.iloc[:0]

    @cached_property
    def search(self) -> pd.DataFrame:
        return self.stage("search")

    @cached_property
    def trials(self) -> pd.DataFrame:
        """By trial with a finished run: its keys, mean scores, `sd`, `runs`, `diverged`, and `whole`.

        A whole trial has a score for every seed and order of the arm.
        """
        rows = finished(self.search)
        by_trial = rows.groupby("trial")
        own = self.info.own_columns
        scores = [*COLUMNS, *own, *map(validation_column, own)]
        trials = by_trial[scores].mean().assign(**{key: by_trial[key].first() for key in self.keys})
        diverged = (rows["status"] == "diverged").groupby(rows["trial"]).sum()
        whole = by_trial.size() == len(self.search.drop_duplicates(DRAW))
        return trials.assign(
            sd=by_trial[self.score].std(), runs=by_trial.size(), diverged=diverged, whole=whole
        )

    @cached_property
    def raced(self) -> bool:
        """Whether some trials were given fewer draws than others, for being behind."""
        return not self.has_gaps and self.search.groupby("trial").size().nunique() > 1

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The winner, and then the other trials that could have won, best on validation data first."""
        trials = self.trials
        # In a table, more tries are no merit. But survivors flatter a setting that mostly failed.
        tried = self.search["trial"].value_counts()[trials.index]
        enough = 2 * trials["runs"] > tried if self.has_gaps else trials["whole"]
        able = trials.index[enough] if enough.any() else trials.index
        ranked = best_first(self.objective, self.values(self.objective)[able].to_dict())
        return trials.loc[list(dict.fromkeys([*trials.index.intersection(self.winners), *ranked]))]

    def values(self, score: str) -> pd.Series:
        """By trial, what it is ranked by, from validation data."""
        column, rows = validation_column(score), finished(self.search)
        if self.has_gaps and rows[column].count():
            rows = rows.dropna(subset=column)
            rows = rows.assign(**{column: rows[column] - _draw_effects(rows, column)})
        runs = list(zip(rows["status"], rows[column], strict=True))
        places = rows.groupby("trial").indices
        values = {n: ranking_value(column, (runs[at] for at in places[n])) for n in places}
        return pd.Series(values, dtype=float).reindex(self.trials.index)

    @cached_property
    def compared(self) -> pd.DataFrame:
        """The trials that can be set beside the winner, each on the draws that it was given."""
        return self.trials if self.raced else self.ranking

    def behind(self, score: str) -> pd.Series:
        """By trial, how far it is behind the winner on validation data, on the draws that both have."""
        runs = finished(self.search)
        table = runs.assign(merit=merit(runs, score)).pivot_table("merit", DRAW, "trial")
        table = table.reindex(columns=self.trials.index)
        return table.rsub(table[self.winner], axis=0).mean()

    def losses(self, trial: int, column: str) -> pd.Series:
        """By seed and order, the points by which a trial's runs are worse than the winner's."""
        runs = finished(self.search)
        scores, trials = comparable(runs, column), runs["trial"].to_numpy()
        best, own = (scores[trials == number] for number in (self.winner, trial))
        return score_of(column).direction * (best - own).dropna()

    @cached_property
    def winner(self) -> int | None:
        return None if self.ranking.empty else int(self.ranking.index[0])

    @cached_property
    def resources(self) -> dict[str, Level]:
        """What it was given beside its method and weights, such as epochs, as set or as tuned."""
        tuned = dict.fromkeys(self.keys, "tuned") if self.winner is None else self.setting(self.winner)
        given = self.info.settings | tuned
        if not self.info.built_in:
            return {key: level(value) for key, value in given.items() if self.info.is_budget(key)}
        given = {"method.buffer": None} | given
        return {k: level(v) for k, v in given.items() if k.startswith(_RESOURCES) and k not in _UNDER_STUDY}

    def setting(self, trial: int) -> dict[str, Level]:
        return self._settings[trial]

    @cached_property
    def _settings(self) -> dict[int, dict[str, Level]]:
        values = self.trials[self.keys].to_dict("index")
        return {trial: {key: level(own[key]) for key in self.keys} for trial, own in values.items()}

    @cached_property
    def chosen_runs(self) -> pd.DataFrame:
        """The chosen setting on the seeds and orders that chose it, whatever their status."""
        if self.info.protocol != "whole":
            return self.stage("final")
        return self.search[self.search["trial"] == self.winner]

    def at_winner(self, label: Label) -> pd.DataFrame:
        """The runs with this label that have the chosen setting, whatever their status."""
        if label == "search":
            return self.chosen_runs
        rows = self.stage(label)
        if self.winner is not None:
            for key, value in self.setting(self.winner).items():
                rows = rows[rows[key] == value]
        return rows

    @cached_property
    def draws(self) -> pd.DataFrame:
        """A verdict's draws in their own order, up to the first that has no score."""
        rows = finished(self.at_winner("verdict")).drop_duplicates("seed").sort_values("seed")
        return rows[place_of(rows["seed"].to_numpy()) == np.arange(len(rows))]

    @cached_property
    def headline_label(self) -> Label:
        """Which runs speak for the arm: the freshest that have a score."""
        return next((label for label in _FRESHEST_FIRST if len(finished(self.at_winner(label)))), "search")

    @property
    def has_draws(self) -> bool:
        return self.headline_label == "verdict"

    @property
    def confirmed(self) -> bool:
        return self.headline_label != "search"

    @cached_property
    def failures(self) -> int:
        """How many of the runs that should speak for it failed. Its figure is then of the survivors."""
        asked = (rows for rows in map(self.at_winner, _FRESHEST_FIRST) if len(rows))
        return count_status(next(asked, self.chosen_runs), "failed")

    @cached_property
    def headline(self) -> pd.DataFrame:
        """The finished runs behind the arm's headline figure."""
        return finished(self.at_winner(self.headline_label))

    def are_copies(self, rows: pd.DataFrame) -> bool:
        """Whether another trainer gave one score to three or more runs, and so may have ignored the seed."""
        if self.info.built_in or len(rows) < 3 or count_status(rows, "diverged"):
            return False
        return rows[self.info.final_score].nunique() == 1

    @cached_property
    def rate_probed(self) -> bool:
        return bool(len(self.stage(*RATES)))

    @cached_property
    def headline_score(self) -> float:
        return float(self.headline[self.score].mean())

    @cached_property
    def benchmark_keys(self) -> list[str]:
        """The searched keys whose other values make other benchmarks, and so fall into other groups."""
        others = (*CONTENDERS_DATA_KEYS, "data.raw")
        return [key for key in self.keys if key.startswith("data.") and not key.startswith(others)]

    @cached_property
    def default_trial(self) -> int | None:
        """The trial with every searched key at its default, if that was run."""
        return next((int(n) for n in self.compared.index if self.is_default(self.setting(n))), None)

    def is_default(self, setting: Mapping[str, Level]) -> bool:
        return all(setting[key] == value for key, value in self._defaults.items())

    @cached_property
    def _defaults(self) -> dict[str, Level]:
        given = {key.lower(): value for key, value in self.info.settings.items()}
        return {key: level(given.get(key)) for key in self.keys if key not in self.benchmark_keys}

    @cached_property
    def footprint(self) -> dict[str, float]:
        """The mean parameters, bytes and FLOPs of its complete headline runs, where they have them."""
        runs = self.headline
        return runs.loc[runs["status"] == "complete", list(FOOTPRINT)].mean().dropna().to_dict()

    def sliceable(self, *keys: str) -> bool:
        """Whether trials exist that differ from the winner in `keys` alone, which sampling rules out."""
        return self.info.gridded or set(self.keys) <= set(keys)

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
