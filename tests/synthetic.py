"""Studies with planted effects, built without training anything."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from cltune.results.conditions import condition_cells, name_under
from cltune.results.records import RunRecord, TaskTrace
from cltune.results.study import ArmInfo, StudyResults

LAMBDA = "lambda.replay"
GRID = [0.0625, 0.25, 1, 4, 16]
BENCHMARK = "toy, class-incremental, 4 tasks"
CHANCE = 10.0
STEPS = 50
ENVIRONMENT = {"device": "cpu", "torch": "2.0"}
HOSTILE = (
    "</script><img src=x onerror=alert(1)>",
    "=cmd|' /C calc'!A0",
    "50%_of $x^2$ & {y} #1 ~\\",
    "[λ-é--中]\n../../up",
    "-1+1",
)


def peak(height: float = 80, at: float = 1, slope: float = 2) -> Callable[[dict[str, Any]], float]:
    """A score that falls by `slope` for each doubling or halving of λ."""
    return lambda setting: height - slope * abs(np.log2(max(setting.get(LAMBDA, 1), 1e-2) / at))


@dataclass
class Planted:
    """An arm whose FAA is score(setting) + seed + order + noise, with the given standard deviations.

    Seed and order effects are shared between arms; noise is not. `status` sees a setting, seed and order.
    """

    name: str
    score: Callable[[dict[str, Any]], float] = field(default_factory=peak)
    space: dict[str, Any] = field(default_factory=lambda: {LAMBDA: GRID})
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: Sequence[int] = range(5)
    orders: Sequence[str] = ("0", "1", "2")
    seed_sd: float = 1.0
    order_sd: float = 1.0
    noise: float = 0.3
    status: Callable[[dict[str, Any], int, str], str] = lambda setting, seed, order: "complete"
    validation: Callable[[dict[str, Any]], float] | None = None
    sampler: str = "grid"
    trials: int = 30
    pruned: Callable[[dict[str, Any]], bool] = lambda setting: False
    protocol: str = "whole"
    objectives: tuple[str, ...] = ("faa",)
    confirm: dict[str, Any] | None = None
    benchmark: str = BENCHMARK
    task_identity: bool = False
    tasks: int = 4
    condition: dict[str, Any] = field(default_factory=dict)

    def info(self) -> ArmInfo:
        settings = {"method.name": "er", "weighting.name": "fixed", "train.ema": None}
        settings |= {"lambda.new": 1.0, LAMBDA: 1.0} | self.settings
        name, tuning = name_under(self.name, self.condition), (self.sampler, self.protocol, self.objectives)
        return ArmInfo(name, settings, self.space, *tuning, condition=self.condition)

    def configurations(self) -> list[dict[str, Any]]:
        if self.sampler == "grid":
            return [dict(zip(self.space, values, strict=True)) for values in product(*self.space.values())]
        random = _random(self.name)
        return [{key: _draw(s, random) for key, s in self.space.items()} for _ in range(self.trials)]

    def plan(self) -> list[tuple[str, dict[str, Any]]]:
        """Each trial's stage and setting."""
        settings = self.configurations()
        if self.protocol == "whole":
            trials = [("pruned" if self.pruned(setting) else "search", setting) for setting in settings]
        else:
            trials = [
                *(("tuning", setting) for setting in settings),
                ("final", max(settings, key=self.score)),
            ]
        return trials if self.confirm is None else [*trials, ("confirm", self.confirm)]


def study(*arms: Planted, name: str = "toy", draw: int = 0) -> StudyResults:
    """`draw` picks another realisation of all the randomness."""
    keys = list(dict.fromkeys(key for arm in arms for key in arm.space))
    rows, records = [], {}
    for arm in arms:
        for trial, (stage, setting) in enumerate(arm.plan()):
            fresh = stage == "confirm"
            for seed, order in product(arm.seeds, arm.orders):
                seed, order = (seed + 100, f"10{order}") if fresh else (seed, order)
                record = _record(arm, stage, setting, seed, order, draw)
                status = arm.status(setting, seed, order)
                scores = {} if status == "pending" else record.scores()
                values = {} if arm.protocol == "per-task" and stage == "final" else record.settings
                rows.append(
                    {"arm": arm.name, "trial": trial, "stage": stage}
                    | condition_cells(arm.condition)
                    | {key: _cell(values.get(key)) for key in keys}
                    | {"seed": seed, "order": order, "status": status, "benchmark": arm.benchmark}
                    | {"task_identity": arm.task_identity, "run": record.key}
                    | scores
                    | {f"cost_{unit}": scores.get(unit, np.nan) for unit in ("seconds", "steps")}
                )
                if status != "pending":
                    records[record.key] = record
    return StudyResults(
        name,
        tuple(arm.info() for arm in arms),
        pd.DataFrame(rows),
        lambda wanted: {key: records[key] for key in wanted if key in records},
        source=f"name = {json.dumps(name)}\n",
        storage="sqlite:///storage/cltune.db",
        environments=(ENVIRONMENT,),
        fingerprints={arm.benchmark: "0123abcd" for arm in arms},
    )


def four_cells(**shared: Any) -> list[Planted]:
    """LUNCH's ablation: the EMA adds 3 points, the weighting costs 6, and together they gain 2 more."""
    averaged, learned = {"train.ema": 0.99}, {"weighting.name": "uncertainty"}
    return [
        Planted("fixed", peak(78), **shared),
        Planted("ema", peak(81), settings=averaged, **shared),
        Planted("uncertainty", peak(72, slope=0.4), settings=learned, **shared),
        Planted("lunch", peak(77, slope=0.4), settings=averaged | learned, **shared),
    ]


def everything() -> StudyResults:
    """Every kind of arm, so that the report has every kind of figure."""

    def large_diverges(setting: dict[str, Any], seed: int, order: str) -> str:
        return "diverged" if setting[LAMBDA] > 10 or (setting[LAMBDA] > 3 and seed == 0) else "complete"

    def with_rate(setting: dict[str, Any]) -> float:
        return peak(75)(setting) - 4 * abs(np.log10(setting["train.lr"] / 0.03))

    small = {"seeds": range(3), "orders": ("0", "1")}
    ranges = {
        LAMBDA: {"low": 0.05, "high": 20, "log": True},
        "train.lr": {"low": 0.001, "high": 0.3, "log": True},
    }
    hypernet = small | {"space": {}, "task_identity": True, "benchmark": "toy, task-incremental, 4 tasks"}
    return study(
        *four_cells(status=large_diverges, **small),
        Planted(
            "two keys",
            with_rate,
            {LAMBDA: [0, 0.25, 1, 4], "train.lr": [0.01, 0.1]},
            {"train.eval_every": 10},
            confirm={LAMBDA: 1, "train.lr": 0.01},
            **small,
        ),
        Planted("tpe", with_rate, ranges, sampler="tpe", objectives=("faa", "wca", "seconds"), **small),
        Planted("first-k", peak(76), protocol="first-k", **small),
        Planted("per-task", peak(79), protocol="per-task", **small),
        Planted("hypernet", peak(90), settings={"method.name": "hnet"}, **hypernet),
        Planted(
            "h-embedding",
            peak(91),
            settings={"method.name": "h-embedding", "lambda.guidance": 0.05},
            **hypernet,
        ),
    )


def hostile() -> StudyResults:
    """Markup and formulas wherever a user can put text."""
    options: dict[str, Any] = {"seeds": range(2), "orders": ["0"], "benchmark": HOSTILE[0], "tasks": 2}
    space = {LAMBDA: [1, 4], "model.name": list(HOSTILE[:3])}
    return study(*(Planted(name, space=space, **options) for name in HOSTILE), name=HOSTILE[0])


def _random(*names: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def _draw(space: Any, random: np.random.Generator) -> Any:
    if isinstance(space, list):
        return space[random.integers(len(space))]
    if space.get("log"):
        return float(np.exp(random.uniform(np.log(space["low"]), np.log(space["high"]))))
    return float(random.uniform(space["low"], space["high"]))


def _cell(value: Any) -> Any:
    return np.nan if value is None else json.dumps(value) if isinstance(value, list) else value


def _record(arm: Planted, stage: str, setting: dict[str, Any], seed: int, order: str, draw: int) -> RunRecord:
    key = repr((arm.info().name, stage, setting, seed, order))
    random = _random(key, draw)
    luck = (
        arm.seed_sd * _random("seed", seed, draw).normal()
        + arm.order_sd * _random("order", order, draw).normal()
        + arm.noise * random.normal()
    )
    status: Any = arm.status(setting, seed, order)
    tasks = min(arm.tasks, 2) if stage in ("pruned", "tuning") else arm.tasks
    # Fewer tasks are easier, which is what makes it wrong to mix such rows with the others.
    luck += 15 * (tasks < arm.tasks)
    trained = {"diverged": 1, "failed": 0}.get(status, tasks)
    settings = arm.info().settings | setting
    if arm.protocol == "per-task" and stage == "final":
        settings["schedule"] = [{LAMBDA: GRID[(task + seed) % 3 + 1]} for task in range(tasks)]

    def matrix(final: float) -> list[list[float]]:
        rows = [[final + 2.0 * (tasks - 1 - t) + 3 * (i - t / 2) for i in range(t + 1)] for t in range(tasks)]
        return {"diverged": [[CHANCE] * len(row) for row in rows], "failed": []}.get(status, rows)

    test, validation = (
        matrix(arm.score(setting) + luck),
        matrix((arm.validation or arm.score)(setting) + luck),
    )
    traces = [_trace(settings, task, test[task], random) for task in range(trained)]
    classes = [[f"{order}-{task}"] for task in range(tasks)]
    error = "Traceback\nMemoryError: <out of memory>" if status == "failed" else None
    return RunRecord(
        key, status, settings, seed, order, arm.task_identity, "0123abcd", classes, validation, test, traces,
        ENVIRONMENT, error,
    )  # fmt: skip


def _trace(settings: dict[str, Any], task: int, row: list[float], random: np.random.Generator) -> TaskTrace:
    steps = list(range(10, STEPS + 1, 10))
    start = {"new": 1.0} | ({"replay": settings[LAMBDA]} if task else {})
    drift = {"new": 0.3, "replay": 0.1} if task and settings["weighting.name"] != "fixed" else {}
    trace = TaskTrace(STEPS, 0.1 + 0.02 * random.random(), steps)
    trace.losses = {term: [2 / (1 + n) for n in range(len(steps))] for term in start}
    trace.weights = {t: [w * (1 + drift.get(t, 0) * n) for n in range(len(steps))] for t, w in start.items()}
    if settings.get("train.eval_every"):
        trace.eval_step = steps
        trace.eval_test = trace.eval_validation = [[a - 2 * (STEPS - s) / 10 for a in row] for s in steps]
    if settings["method.name"] in ("hnet", "h-embedding"):
        trace.notes["embedding"] = random.normal(size=4).tolist()
    if settings["method.name"] == "h-embedding" and task >= 2:
        trace.notes |= {name: random.random(task).tolist() for name in ("h_scores", "target_distances")}
    return trace


def stretched_t(differences, level):
    """The interval of one look, from SciPy's parts."""
    low, high = stats.ttest_1samp(differences, 0).confidence_interval(1 - level)
    t = stats.t.isf(level / 2, len(differences) - 1)
    stretch = stats.skew(differences) / len(differences) ** 0.5 * (2 * t**2 + 1) / 6 * stats.sem(differences)
    return low + min(stretch, 0), high + max(stretch, 0)
