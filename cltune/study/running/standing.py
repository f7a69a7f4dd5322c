"""How a running study stands: for the progress bar, and through a file for `status`."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from tqdm import tqdm

from cltune.analysis.arms import level
from cltune.analysis.escaping import for_terminal
from cltune.analysis.wording import setting_text
from cltune.results.conditions import condition_text
from cltune.results.records import Outcome
from cltune.study.config.arm import Arm
from cltune.study.search.trial import Trial
from cltune.support.files import write_atomically

_MOST_NAMED = 3


class Standing:
    """open: the comparisons that the verdict stage is still deciding."""

    def __init__(self, progress: tqdm, file: Path) -> None:
        self.open: Sequence[str] = ()
        self._progress, self._file = progress, file
        self._done, self._start = 0, time.monotonic()
        self._leaders: dict[object, tuple[float, str]] = {}

    def add(self, arm: Arm, trial: Trial) -> None:
        """A trial whose runs are all in."""
        self._rank(self._leaders, arm, trial, trial.outcomes)

    def show(
        self, waiting: Sequence[tuple[Arm, Trial]], outcomes: Mapping[str, Outcome], trained: int
    ) -> None:
        """Until a benchmark has a whole trial, the runs that are in stand for theirs."""
        early: dict[object, tuple[float, str]] = {}
        for arm, trial in waiting[:100]:
            self._rank(early, arm, trial, [outcomes[run.key] for run in trial.runs if run.key in outcomes])
        leaders = [text for _, text in (early | self._leaders).values()]
        parts = [f"leading: {_some(leaders)}"] * bool(leaders) + [f"open: {_some(self.open)}"] * bool(
            self.open
        )
        self._progress.set_postfix_str(text := for_terminal("; ".join(parts)), refresh=False)
        self._progress.update(trained)
        self._done += trained
        done, total = self._done, max(self._progress.total or 0, self._done)
        elapsed = time.monotonic() - self._start
        left = tqdm.format_interval(elapsed * (total - done) / done) if done and total else "?"
        batch = " in this batch of draws" * bool(self.open)
        with contextlib.suppress(OSError):
            write_atomically(
                self._file, f"{done}/{total} runs, {left} left{batch}{'; ' * bool(text)}{text}".encode()
            )

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()

    def _rank(
        self, leaders: dict[object, tuple[float, str]], arm: Arm, trial: Trial, done: Sequence[Outcome]
    ) -> None:
        spec = trial.runs[0]
        if (
            spec.until
            or trial.stage not in ("search", "final", "probe")
            or not done
            or any(o.status == "failed" for o in done)
        ):
            return
        score, benchmark = (
            fmean(o.for_choosing("val_faa") for o in done),
            (condition_text(arm.condition), spec.fingerprint, spec.split.scenario, spec.split.tasks),
        )
        if score > leaders.get(benchmark, (-1.0, ""))[0]:
            setting = setting_text({key: level(value) for key, value in trial.params.items()})
            data = "validation" if "val_faa" in done[0].scores else "test"
            leaders[benchmark] = score, f"{arm.name} ({setting}{', ' * bool(setting)}{data} FAA {score:.1f})"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (
        len(names) > _MOST_NAMED
    )
