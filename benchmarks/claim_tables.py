"""Prints the tables of docs/results.md from the exports in studies/. It trains nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

import pandas as pd
from results_tables import (
    arm,
    at_chosen_weights,
    bracketed,
    difference,
    paired,
    read,
    score,
    signed,
    starred,
    table,
)

from cltune.analysis.stats.one_look import look_once
from cltune.analysis.stats.sequential import Judgement, Rule, draws_to_decide, judge

RESNET, SMALL, MLP = "ResNet-32", "small ResNet", "MLP"


@dataclass(frozen=True)
class Measured:
    """rough: short of a full verdict. owed: the compute that a full verdict would take."""

    study: str
    found: Judgement
    rough: bool
    owed: str

    def cells(self) -> list[str]:
        found = self.found
        interval, verdict = bracketed(found.mean, found.low, found.high), starred(found.verdict, self.rough)
        return [interval, str(found.runs), verdict, self.owed, f"`{self.study}`"]


def owed(first: pd.DataFrame, second: pd.DataFrame, rule: Rule) -> str:
    draws = draws_to_decide(judge(paired(first, second).dropna().to_numpy(), rule), rule)
    if draws is None:
        return "over 10,000 draws"
    hours = draws * (fmean(first["seconds"]) + fmean(second["seconds"])) / 3600
    return f"{draws} draws, {hours:.{0 if hours > 2 else 1}f} h"


def at_hand(study: str, first: pd.DataFrame, second: pd.DataFrame, margin: float = 1.0) -> Measured:
    """From a study without a verdict stage, by the report's interval."""
    rule = Rule(margin)
    found = look_once([paired(first, second).dropna().to_dict()], [1], rule)
    return Measured(study, found, True, owed(first, second, rule))


def of_arms(study: str, first: str, second: str) -> Measured:
    runs = read(study)
    return at_hand(study, arm(runs, first), arm(runs, second))


def of_tuned_arms(study: str, first: str, second: str) -> Measured:
    runs = at_chosen_weights(read(study))
    return at_hand(study, arm(runs, first), arm(runs, second))


def verdict(study: str, first: str, second: str, margin: float = 1.0) -> Measured:
    verdicts, draws = read(f"{study}-verdicts"), read(study).query("stage == 'verdict'")
    row = verdicts.set_index(["first", "second"]).loc[first, second]
    found = Judgement(row["runs"], row["difference"], row["low"], row["high"], row["verdict"])
    rule = Rule(margin, len(verdicts))
    more = owed(arm(draws, first), arm(draws, second), rule) if found.verdict == "undecided" else ""
    return Measured(study, found, row["basis"] != "mean", more)


def start_matters(study: str, margin: float) -> Measured:
    """LUNCH from its largest λ, minus LUNCH from its smallest."""
    runs = arm(read(study), "lunch")
    high, low = (runs[runs["lambda.replay"] == runs["lambda.replay"].agg(end)] for end in ("max", "min"))
    return at_hand(study, high, low, margin)


def claims() -> str:
    rows = {
        ("LUNCH lifts online ER on CIFAR-10", "+10.9"): {
            MLP: verdict("lunch-cifar10-mlp", "lunch", "fixed"),
        },
        ("It does so on CIFAR-100", "+11.3"): {
            SMALL: of_tuned_arms("lunch-cifar100-small", "lunch", "fixed"),
            RESNET: of_tuned_arms("lunch-cifar100", "lunch", "fixed"),
        },
        ("The uncertainties add to the EMA", "+8.5"): {
            f"{MLP}, CIFAR-10": verdict("lunch-cifar10-mlp", "lunch", "ema"),
            f"{RESNET}, CIFAR-100": of_tuned_arms("lunch-cifar100", "lunch", "ema"),
            f"RAR, {SMALL}": of_arms("lunch-baselines", "rar-lunch", "rar-ema"),
        },
        ("With LUNCH, λ = 4 is like λ = 1/4 on CIFAR-10", "within 2.0"): {
            MLP: verdict("lunch-cifar10-starts", "high", "low", 2.0),
            RESNET: start_matters("lunch-cifar10", 2.0),
        },
        ("The same on CIFAR-100", "within 5.6"): {
            RESNET: start_matters("lunch-cifar100", 5.6),
            f"{RESNET}, high start": start_matters("lunch-cifar100-high", 5.6),
        },
        ("LUNCH lifts other baselines", "RAR +13.2"): {
            f"RAR, {SMALL}": of_arms("lunch-baselines", "rar-lunch", "rar"),
            f"DER, {SMALL}": of_arms("lunch-baselines", "der-lunch", "der"),
        },
        ("The H-embedding beats a random one on CIFAR", "+1.1"): {
            SMALL: of_arms("hypernets-cifar", "h-embedding", "hnet-random")
        },
        ("It does so on permuted images", "+0.1"): {
            "10 tasks": of_arms("hypernets-permuted", "h-embedding", "hnet-random"),
            "18 related tasks": of_arms("hypernets-related", "h-embedding", "hnet-random"),
            "12 related tasks, embeddings moved": verdict("hypernets-placed", "h-embedding", "hnet-random"),
        },
    }
    cells = (
        [*(("", "") if place else claim), setting, *measured.cells()]
        for claim, settings in rows.items()
        for place, (setting, measured) in enumerate(settings.items())
    )
    return table(("Claim", "Paper", "Setting", "Ours", "Draws", "Verdict", "To decide it", "Study"), cells)


def lunch_parts() -> str:
    pairs = {
        "The EMA alone": ("ema", "fixed"),
        "The uncertainties alone": ("uncertainty", "fixed"),
        "Both, which is LUNCH": ("lunch", "fixed"),
    }
    deep = at_chosen_weights(read("lunch-cifar100"))
    rows = (
        [
            title,
            verdict("lunch-cifar10-mlp", *pair).cells()[0],
            difference(*(arm(deep, name) for name in pair)),
        ]
        for title, pair in pairs.items()
    )
    columns = (f"{MLP}, CIFAR-10", f"{RESNET}, CIFAR-100")
    return table(("Gain over a fixed λ", *columns), rows)


def published() -> str:
    rows = []
    for title, study, name, theirs in (
        ("Online ER, CIFAR-10", "er-cifar10", "default", 50.0),
        ("Online ER-ACE, CIFAR-10", "er-ace-cifar10", "default", 45.0),
        ("Online ER, CIFAR-100", "er-cifar100", "default", 28.15),
        ("SimpleCIL, CIFAR-100", "frozen-resnet50", "simplecil", 61.5),
        ("Ridge, CIFAR-100", "frozen-resnet50", "ridge", 73.3),
        ("RanPAC, CIFAR-100", "frozen-resnet50", "ranpac", 75.5),
    ):
        runs = arm(read(f"../published/{study}"), name)
        gap = signed(fmean(runs["faa"]) - theirs, 1)
        rows.append([title, f"{theirs:g}", score(runs), str(len(runs)), gap, f"`{study}`"])
    return table(("Method and data", "Published", "Ours", "Seeds", "Gap", "Study"), rows)


def tables() -> Iterator[str]:
    yield from (claims(), lunch_parts(), published())


if __name__ == "__main__":
    print("\n\n".join(tables()))
