"""How often a study has any false verdict, by simulation. It trains nothing.

Every study is judged by the functions that judge real ones. `--real FILE` adds resampled real differences,
from a CSV file with a column for each pair of arms.
"""

import argparse
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from cltune.results.plans import VerdictPlan
from cltune.stats.intervals import ALPHA
from cltune.stats.sequential import judge
from cltune.stats.verdicts import Collapse, Judgement, Rule, look_at_draws, look_at_runs

MARGIN, FALL = 1.0, 80.0
# As for two arms near 90% on ten classes, either of which could fall to chance.
COLLAPSES = (Collapse(-FALL), Collapse(FALL))
PLANS = {
    **{f"draws = {n}": VerdictPlan(draws=n) for n in (6, 10, 30)},
    **{f"runs = {n}": VerdictPlan(runs=n) for n in (10, 64, 512)},
}
LEADS = (0, MARGIN, -MARGIN)  # each is the edge of some verdict
Random = np.random.Generator
# Gives (arms, draws) scores with mean 0.
Noise = Callable[[Random, tuple[int, int]], np.ndarray]


def collapsing(rate: float, sd: float = 2, fragile: int = 1) -> Noise:
    """The first few arms collapse. Their healthy runs are ahead by just what that costs on average."""

    def noise(random: Random, shape: tuple[int, int]) -> np.ndarray:
        scores = random.normal(0, sd / math.sqrt(2), shape)
        scores[:fragile] += FALL * (rate - (random.random((fragile, shape[1])) < rate))
        return scores

    return noise


NOISES: dict[str, Noise] = {
    "normal": lambda random, shape: random.normal(0, math.sqrt(2), shape),
    "heavy-tailed": lambda random, shape: random.standard_t(3, shape),
}


def verdicts_on(differences: np.ndarray, plan: VerdictPlan, shared: Sequence[int] = ()) -> list[Judgement]:
    """shared: the pairs whose arms are one training, so that neither can collapse without the other."""
    found = []
    for pair, row in enumerate(differences):
        rule = Rule(MARGIN, len(differences), () if pair in shared else COLLAPSES)
        found.append(look_at_draws(row, rule) if plan.draws else judge(row, rule, budget_ended=True))
    return found


def is_false(found: Judgement, truth: float) -> bool:
    wrong = {"better": truth <= 0, "worse": truth >= 0, "equivalent": abs(truth) >= MARGIN}
    return wrong.get(found.verdict, False)


def false_share(
    noise: Noise, arms: int, lead: float, plan: VerdictPlan, studies: int, rate: int = 100
) -> float:
    """The first arm is truly `lead` ahead of the others, and all pairs are compared.

    rate: of the noise's collapses, in percent. A verdict that states a higher one makes no claim about them.
    """
    random, means = np.random.default_rng(0), np.array([lead] + [0.0] * (arms - 1))
    first, second = np.transpose(list(combinations(range(arms), 2)))
    false = 0
    for _ in range(studies):
        scores = noise(random, (arms, plan.most_draws)) + means[:, None]
        pairs = zip(
            verdicts_on(scores[first] - scores[second], plan), means[first] - means[second], strict=True
        )
        false += any(is_false(found, truth) and found.unseen_rate <= rate for found, truth in pairs)
    return false / studies


def false_with_collapses(plan: VerdictPlan, arms: int, studies: int) -> float:
    """The worst case with all arms but one collapsing, at and above each rate that a verdict may state."""
    rule = Rule(MARGIN, math.comb(arms, 2))
    stops = [plan.most_draws, *(n for n in (48, 192) if plan.runs and n < plan.runs)]
    percents = {round(rule.unseen_rate(draws) * times) for draws in stops for times in (1, 1.5)}
    # Above a half, the healthy runs are the outliers.
    cases = [(collapsing(percent / 100, fragile=arms - 1), percent) for percent in percents if percent <= 50]
    return max((false_share(noise, arms, 0, plan, studies, percent) for noise, percent in cases), default=0)


def false_while_raising(noise: Noise, budgets: Iterable[int], studies: int, rate: int = 100) -> float:
    """Two equal arms, whose budget is raised for as long as they are undecided."""
    random, budgets, false = np.random.default_rng(0), list(budgets), 0
    for _ in range(studies):
        differences = -np.diff(noise(random, (2, budgets[-1])), axis=0)
        seen = (verdicts_on(differences[:, :runs], VerdictPlan(runs=runs))[0] for runs in budgets)
        found = next((one for one in seen if one.verdict != "undecided"), None)
        false += bool(found and is_false(found, 0) and found.unseen_rate <= rate)
    return false / studies


def false_on_crossed_runs(seeds: int, orders: int, tied_to: tuple[int, int], studies: int) -> float:
    """Two equal arms without fresh draws. One collapses at the stated rate, by run, seed or order."""
    random, rule, false = np.random.default_rng(0), Rule(MARGIN), 0
    rate = rule.unseen_rate(min(seeds, orders)) / 100
    for _ in range(studies):
        table = random.normal(0, 2, (seeds, orders)) + FALL * (rate - (random.random(tied_to) < rate))
        false += is_false(look_at_runs([dict(np.ndenumerate(table))], [1], rule), 0)
    return false / studies


def means_without_outliers(row: np.ndarray) -> list[float]:
    """By rate in percent: the mean without those beyond Tukey's fences, or as many as the rate allows."""
    lower, upper = np.quantile(row, [0.25, 0.75])
    beyond = np.maximum(lower - row, row - upper) - 1.5 * (upper - lower)
    farthest_first, outliers = row[np.argsort(-beyond)], int((beyond > 0).sum())
    counts = (min(outliers, max(len(row) * percent - 1, 0) // 100) for percent in range(101))
    return [float(farthest_first[count:].mean()) for count in counts]


def false_on_real(real: np.ndarray, lead: float, plan: VerdictPlan, studies: int) -> tuple[float, float]:
    """Each pair shifted to `lead`: the studies with a verdict false as stated, and of the whole mean."""
    random, real = np.random.default_rng(0), real - real.mean(axis=1, keepdims=True) + lead
    barring, stated, whole = list(map(means_without_outliers, real)), 0, 0
    for _ in range(studies):
        found = verdicts_on(real[:, random.integers(real.shape[1], size=plan.most_draws)], plan)
        wrong = [(one, means) for one, means in zip(found, barring, strict=True) if is_false(one, lead)]
        stated += any(is_false(one, means[one.unseen_rate]) for one, means in wrong)
        whole += bool(wrong)
    return stated / studies, whole / studies


def draws_over_oracle(real: np.ndarray, studies: int, shared: Sequence[int] = ()) -> float:
    """The draws used, over those with which a paired t test that is told each effect has 80% power."""
    random, plan, sizes = np.random.default_rng(0), PLANS["runs = 512"], np.arange(3, 5000)
    samples = (real[:, random.integers(real.shape[1], size=plan.most_draws)] for _ in range(studies))
    used = sum(found.runs for sample in samples for found in verdicts_on(sample, plan, shared)) / studies
    critical, effects = stats.t.isf(ALPHA / len(real) / 2, sizes - 1), abs(real.mean(1) / real.std(1))
    powers = (stats.nct.sf(critical, sizes - 1, effect * np.sqrt(sizes)) for effect in effects)
    return used / sum(sizes[np.argmax(power >= 0.8)] for power in powers)


def show(name: str, shares: Iterable[float]) -> None:
    print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--real", type=Path, metavar="FILE")
    parser.add_argument("--one-training", nargs="*", default=[], metavar="COLUMN", help="pairs of --real")
    arguments = parser.parse_args()
    studies, plans = arguments.studies, PLANS.values()
    print(f"| The worst of 2 and 4 arms | {' | '.join(PLANS)} |\n|---|" + "--:|" * len(PLANS))
    show("Collapses", (max(false_with_collapses(plan, n, studies) for n in (2, 4)) for plan in plans))
    for name, noise in NOISES.items():
        cases = list(product((2, 4), LEADS))
        show(name, (max(false_share(noise, *case, plan, studies) for case in cases) for plan in plans))
    if arguments.real:
        table = pd.read_csv(arguments.real)
        real, shared = table.to_numpy().T, [list(table).index(name) for name in arguments.one_training]
        for name, parts in (("All real pairs", [real]), ("The worst real pair alone", real[:, None])):
            found = [[false_on_real(own, lead, p, studies) for own in parts for lead in LEADS] for p in plans]
            stated, whole = np.max(found, axis=1).T
            show(name, stated)
            show(f"{name}, against the mean with all outliers", whole)
        print(f"\nDraws over an oracle's: {draws_over_oracle(real, studies, shared):.2f}")
    print("\n| Other cases | |\n|---|--:|")
    raised = [false_while_raising(noise, range(6, 201, 2), studies) for noise in NOISES.values()]
    raised += [false_while_raising(collapsing(r / 100), range(6, 201, 2), studies, r) for r in (5, 10, 30)]
    show("A budget raised by 2 from 6 to 200", [max(raised)])
    ties = ((6, 8), (6, 1), (1, 8))
    show("6 seeds × 8 orders, with collapses", [max(false_on_crossed_runs(6, 8, t, studies) for t in ties)])
    for rate in (0.02, 0.01):
        shares = (false_share(collapsing(rate), n, 0, PLANS["runs = 512"], studies) for n in (2, 4))
        show(f"runs = 512, one arm collapsing in {rate:.0%}, whatever is stated", [max(shares)])


if __name__ == "__main__":
    main()
