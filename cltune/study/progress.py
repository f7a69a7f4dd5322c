"""How a running study stands: for the progress bar, and through a file for `status`."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from tqdm import tqdm

from cltune.config.arm import Arm
from cltune.report.escaping import for_terminal
from cltune.report.wording import setting_text
from cltune.results.conditions import condition_text
from cltune.results.ranking import best_first
from cltune.results.records import Outcome
from cltune.results.scores import split_name, validation_column
from cltune.results.table import level
from cltune.study.trial import Trial, best_of
from cltune.support.files import write_atomically
from cltune.support.text import first_few

_MOST_NAMED = 3
# By an arm's name, the arm and its best trial.
Leaders = dict[str, tuple[Arm, Trial]]


class Progress:
    """The leading arms, and what is left. open: the comparisons that the verdict stage is still deciding."""

    def __init__(self, progress: tqdm, file: Path) -> None:
        self.open: Sequence[str] = ()
        self._progress, self._file = progress, file
        self._done, self._start = 0, time.monotonic()
        self._leaders: Leaders = {}

    def add(self, arm: Arm, trial: Trial) -> None:
        """Takes note of a trial whose runs are all in."""
        _rank(self._leaders, arm, trial)

    def choose(self, arm: Arm, winner: Trial) -> None:
        if _is_whole(winner):
            self._leaders[arm.name] = arm, winner

    def show(
        self, waiting: Sequence[tuple[Arm, Trial]], outcomes: Mapping[str, Outcome], trained: int
    ) -> None:
        """Updates the bar and the file. Until an arm has a whole trial, its finished runs stand in."""
        early: Leaders = {}
        for arm, trial in waiting[:100]:
            _rank(
                early,
                arm,
                replace(trial, outcomes=[outcomes[r.key] for r in trial.runs if r.key in outcomes]),
            )
        named = {"leading": _best_arms(early | self._leaders), "open": self.open}
        parts = [
            for_terminal(f"{title}: {first_few(own, _MOST_NAMED)}") for title, own in named.items() if own
        ]
        self._progress.set_postfix_str("; ".join(parts), refresh=False)
        self._progress.update(trained)
        self._done += trained
        done, total = self._done, max(self._progress.total or 0, self._done)
        elapsed = time.monotonic() - self._start
        left = tqdm.format_interval(elapsed * (total - done) / done) if done and total else "?"
        count = f"{done}/{total} runs, {left} left" + (" in this batch of draws" if self.open else "")
        with contextlib.suppress(OSError):
            write_atomically(self._file, "; ".join([count, *parts]).encode())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()


def _is_whole(trial: Trial) -> bool:
    return trial.stage in ("search", "final", None) and not trial.runs[0].until and bool(trial.outcomes)


def _rank(leaders: Leaders, arm: Arm, trial: Trial) -> None:
    """Ranks as the search does. Trials with more runs go first, as a race's later heats do."""
    known = [leaders[arm.name][1]] if arm.name in leaders else []
    alike = [own for own in known if len(own.runs) >= len(trial.runs)]
    if _is_whole(trial) and all(len(own.runs) == len(trial.runs) for own in alike):
        best = best_of([*alike, trial], arm.search.objective[0])
        leaders |= {arm.name: (arm, best)} if best else {}


def _best_arms(leaders: Leaders) -> list[str]:
    """The leader of each benchmark and objective, in words."""
    values: dict[tuple[object, ...], dict[str, float]] = {}
    for arm, trial in leaders.values():
        spec, objective = trial.runs[0], arm.search.objective[0]
        place = (
            objective,
            condition_text(arm.condition),
            spec.fingerprint,
            spec.split.scenario,
            spec.split.tasks,
        )
        values.setdefault(place, {})[arm.name] = trial.value(objective)
    return [_text(*leaders[best_first(str(place[0]), own)[0]]) for place, own in values.items()]


def _text(arm: Arm, trial: Trial) -> str:
    column = validation_column(arm.search.objective[0])
    name = split_name(column if "val_faa" in trial.counted[0].scores else arm.search.objective[0])
    score = fmean(outcome.for_choosing(column) for outcome in trial.counted)
    setting = setting_text({key: level(value) for key, value in trial.params.items()}, {})
    return f"{arm.name} ({', '.join(filter(None, [setting, f'{name} {score:.1f}']))})"
