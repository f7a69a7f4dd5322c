"""A hypernet's view of its tasks: H-scores, and the distances between task embeddings."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cltune.report.figures.canvas import Figure, file_name
from cltune.report.figures.marks import heat_map, on_one_scale
from cltune.report.questions.learning import Records
from cltune.report.wording import choice, counted
from cltune.results.arms import ArmRuns
from cltune.results.records import RunRecord
from cltune.results.samples import square


def hypernet_maps(records: Records) -> Iterator[Figure]:
    """Each map is of one order, since the nth task of another order is another task."""
    hypernets = {}
    for arm, runs in records.items():
        usable = [r for r in runs if r.status == "complete" and all("embedding" in t.notes for t in r.traces)]
        if usable and len(usable[0].traces) > 1:
            hypernets[arm] = usable
    transfer, apart = list[Figure](), list[Figure]()
    for arm, runs in hypernets.items():
        runs = _first_order(runs)
        if any(trace.notes.get("h_scores") for trace in runs[0].traces):
            scores = [square([trace.notes.get("h_scores", []) for trace in run.traces]) for run in runs]
            caption = (
                f"{arm.name} ({choice(arm)}): the H-score of each earlier task's features on the new task, "
                f"{_over(runs)}."
            )
            transfer.append(
                heat_map(file_name("h-scores", arm.name), caption, _below_diagonal(scores), "H-score")
            )
        caption = (
            f"{arm.name} ({choice(arm)}): the Euclidean distance between task embeddings, {_over(runs)}."
        )
        distances = _below_diagonal([_distances(run) for run in runs])
        apart.append(heat_map(file_name("embedding-distances", arm.name), caption, distances, "distance"))
    yield from (*on_one_scale(transfer), *on_one_scale(apart))
    plain = [arm for arm in hypernets if "lambda.guidance" not in arm.info.settings]
    for arm, runs in hypernets.items():
        if plain and arm not in plain:
            yield from _difference(arm, runs, plain[0], hypernets[plain[0]])


def _difference(
    arm: ArmRuns, runs: list[RunRecord], plain: ArmRuns, plain_runs: list[RunRecord]
) -> Iterator[Figure]:
    twins = {(run.seed, run.order): run for run in plain_runs}
    paired = _first_order([run for run in runs if (run.seed, run.order) in twins])
    if paired:
        table = _below_diagonal([_distances(run) - _distances(twins[run.seed, run.order]) for run in paired])
        caption = (
            f"Embedding distances of {arm.name} ({choice(arm)}) minus those of {plain.name} "
            f"({choice(plain)}), paired by seed, {_over(paired)}."
        )
        if choice(arm) != choice(plain):
            caption += (
                " The two are at different settings, so guidance is not the only cause of a difference."
            )
        name = file_name("embedding-difference", arm.name)
        yield heat_map(name, caption, table, "change in distance", zmid=0)


def _first_order(runs: list[RunRecord]) -> list[RunRecord]:
    return [run for run in runs if run.order == runs[0].order]


def _over(runs: list[RunRecord]) -> str:
    return f"as the mean of {counted(len(runs), 'complete run')} in order {runs[0].order}"


def _distances(run: RunRecord) -> np.ndarray:
    embeddings = np.array([trace.notes["embedding"] for trace in run.traces], dtype=float)
    return np.linalg.norm(embeddings[:, None] - embeddings, axis=-1)


def _below_diagonal(matrices: list[np.ndarray]) -> pd.DataFrame:
    mean = np.mean(matrices, axis=0)
    numbers = range(1, len(mean) + 1)
    lower = np.where(np.tri(len(mean), k=-1, dtype=bool), mean, np.nan)
    table = pd.DataFrame(lower, pd.Index(numbers, name="task"), pd.Index(numbers, name="earlier task"))
    return table.dropna(how="all").dropna(how="all", axis=1)
