"""The texts of `show` and `rerun`."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from cltune.report.escaping import for_terminal
from cltune.results.conditions import level_text
from cltune.results.records import RunRecord
from cltune.results.scores import COSTS
from cltune.results.study import override_flags
from cltune.store.location import Location
from cltune.store.rows import StudyRow
from cltune.store.stored_code import edits_since, stored_files
from cltune.store.tracing import Traced


def origin_text(traced: Traced, location: Location) -> str:
    """Control characters are spelt out, so that they cannot hide code from someone who checks it here."""
    lines = "\n\n".join(_parts(traced, location)).expandtabs(4).split("\n")
    return "\n".join(map(for_terminal, lines))


def repeat_command(study: StudyRow, file: str) -> str:
    return shlex.join(["cltune", "run", file, *override_flags(study.overrides)])


def _parts(traced: Traced, location: Location) -> Iterator[str]:
    record, study = traced.record, traced.study
    yield f"Run {record.key}: {record.status}, with seed {record.seed} and order {record.order}."
    used = [
        f"  {own.name}, revision {own.revision}: {trial.arm}, "
        + (f"trial {trial.number} ({trial.stage})" if trial.number >= 0 else "a step of its search")
        for own, trials in traced.uses
        for trial in trials
    ]
    yield "\n".join(["Used by", *(used or ["  no study"])])
    yield from _block("Scores", {name: f"{value:.6g}" for name, value in record.scores().items()})
    yield from _block("Settings", {key: value for key, value in record.settings.items() if value is not None})
    tasks = " | ".join(map(", ".join, record.class_order))
    yield from _block("Data", {k: v for k, v in (("fingerprint", record.fingerprint), ("tasks", tasks)) if v})
    yield from _block("Trained with", record.environment)
    if record.error:
        yield f"Error\n{record.error.rstrip()}"
    if study.imported is not None:
        yield " ".join(study.imported)
    if origin := study.origin:
        yield from _block(
            f"Libraries, when revision {study.revision} began on {origin.begun}", origin.libraries
        )
    elif study.source:
        yield "This revision is from a cltune that did not yet store plug-ins or the versions of libraries."
    if study.source:
        name = origin.file if origin else "study.toml"
        yield f"--- {name}, as in: {repeat_command(study, name)}\n{study.source.rstrip()}"
    for path, text in stored_files(study.code).items():
        yield f"--- {path}\n{text.rstrip()}"
    if origin and (edits := edits_since(origin, location)):
        yield f"Edited since: {'; '.join(edits)}."


def _block(title: str, values: Mapping[str, Any]) -> Iterator[str]:
    if values:
        width = max(map(len, values))
        yield "\n".join([title, *(f"  {key:<{width}}  {level_text(value)}" for key, value in values.items())])


def matches(stored: RunRecord, again: RunRecord) -> bool:
    """Every accuracy on every task after every task, and every score, to the last digit."""
    before, after = stored.scores(), again.scores()
    shared = [name for name in before if name in after and name not in COSTS]
    old, new = (
        json.dumps([run.status, run.validation, run.test, [float(scores[name]) for name in shared]])
        for run, scores in ((stored, before), (again, after))
    )
    return old == new and again.status != "failed"


def rerun_text(stored: RunRecord, again: RunRecord) -> str:
    if matches(stored, again):
        lines = [f"{stored.key}: matches exactly, with {_result(again)}."]
    else:
        gaps = [
            abs(old - new)
            for rows in zip(stored.test, again.test, strict=False)
            for old, new in zip(*rows, strict=False)
        ]
        most = f" A task's test accuracy differs by at most {max(gaps):.2f} points." if gaps else ""
        lines = [
            f"{stored.key}: does not match. It had {_result(stored)}, and now has {_result(again)}.{most}"
        ]
    if again.key != stored.key:
        lines.append(
            f"  Its key is now {again.key}: a setting, a file that one names, or cltune's algorithm differs."
        )
    then, now = stored.environment, again.environment
    if other := [f"{key} {then[key]} → {now[key]}" for key in then if then[key] != now.get(key, then[key])]:
        lines.append(f"  The environment differs: {', '.join(other)}.")
    lines += [f"  {line}" for line in (again.error or "").splitlines()]
    return "\n".join(map(for_terminal, lines))


def rerun_total(pairs: Sequence[tuple[RunRecord, RunRecord]]) -> str:
    """For the runs of a table's cell, the figure that the cell has."""
    text = f"{sum(matches(*pair) for pair in pairs)} of {len(pairs)} runs match."
    if any(run.status == "failed" for pair in pairs for run in pair):
        return text
    scores = ([run.scores()["faa"] for run in side] for side in zip(*pairs, strict=True))
    then, now = (f"{fmean(side):.2f} ± {stdev(side):.2f}" for side in scores)
    return f"{text} Their test FAA was {then}, and is now {now}."


def _result(record: RunRecord) -> str:
    if (faa := record.scores().get("faa")) is None:
        return "no score"
    return f"a test FAA of {faa:.2f}" + (" (diverged)" if record.status == "diverged" else "")
