"""How often a study has any false verdict, and how many draws it uses, by simulation. It trains nothing.

Every study is judged by the function that judges real ones. `--real FILE` adds resampled real differences,
from a CSV file with a column for each pair of arms.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from cltune.stats.intervals import ALPHA
from cltune.stats.sequential import Collapse, Judgement, Rule, draws_to_decide, judge

MARGIN, FALL, BUDGET = 1.0, 80.0, 512
# As for two arms near 90% on ten classes, either of which could fall to chance.
COLLAPSES = (Collapse(-FALL), Collapse(FALL))
Random = np.random.Generator
Shape = tuple[int, int]


def collapsing(rate: float, sd: float) -> Callable[[Random, Shape], np.ndarray]:
    """Only the first arm collapses. Its healthy runs are ahead by just what that costs on average."""

    def noise(random: Random, shape: Shape) -> np.ndarray:
        scores = random.normal(0, sd / math.sqrt(2), shape)
        scores[0] += FALL * (rate - (random.random(shape[1]) < rate))
        return scores

    return noise


def skewed(random: Random, shape: Shape) -> np.ndarray:
    """The first arm's lognormal tail gives its differences a skewness of 3.3, the most seen in real ones."""
    scores = random.normal(0, 0.5, shape)
    scores[0] -= 3 * (random.lognormal(0, 0.78, shape[1]) - math.exp(0.78**2 / 2))
    return scores


# Each gives (arms, draws) scores with mean 0.
NOISES: dict[str, Callable[[Random, Shape], np.ndarray]] = {
    "normal": lambda random, shape: random.normal(0, math.sqrt(2), shape),
    "skewed": skewed,
    "heavy-tailed (t, 3 degrees of freedom)": lambda random, shape: random.standard_t(3, shape),
    "one arm diverges in 10%": collapsing(0.1, 2),
    "one arm diverges in 2%": collapsing(0.02, 2),
    "one arm diverges in 2%, little noise": collapsing(0.02, 0.5),
    "every arm diverges in 5%": lambda random, shape: (
        random.normal(0, math.sqrt(2), shape) + FALL * (0.05 - (random.random(shape) < 0.05))
    ),
    "one arm diverges in 1%": collapsing(0.01, 2),
}


def judged(differences: np.ndarray, shared: Sequence[int] = ()) -> list[Judgement]:
    """shared: the pairs whose arms are one training, so that neither can collapse without the other."""
    rules = (
        Rule(MARGIN, len(differences), () if n in shared else COLLAPSES) for n in range(len(differences))
    )
    return [judge(row, rule, budget_ended=True) for row, rule in zip(differences, rules, strict=True)]


def is_false(found: Judgement, truth: float) -> bool:
    wrong = {"better": truth <= 0, "worse": truth >= 0, "equivalent": abs(truth) >= MARGIN}
    return wrong.get(found.verdict, False)


def false_share(noise: str, arms: int, lead: float, studies: int, budget: int = BUDGET) -> float:
    """The first arm is truly `lead` ahead of the others, and all pairs are compared."""
    random, means = np.random.default_rng(0), np.array([lead] + [0.0] * (arms - 1))
    first, second = np.transpose(list(combinations(range(arms), 2)))
    false = 0
    for _ in range(studies):
        scores = NOISES[noise](random, (arms, budget)) + means[:, None]
        false += any(map(is_false, judged(scores[first] - scores[second]), means[first] - means[second]))
    return false / studies


def resampled(real: np.ndarray, studies: int, shared: Sequence[int] = ()) -> list[list[Judgement]]:
    random = np.random.default_rng(0)
    return [judged(real[:, random.integers(real.shape[1], size=BUDGET)], shared) for _ in range(studies)]


def ever_false_while_raising(noise: str, studies: int, budgets: range) -> tuple[float, float]:
    """Two equal arms, and a look after every raise of the budget: for full verdicts, and for any claim."""
    random, full, any_claim = np.random.default_rng(0), 0, 0
    for _ in range(studies):
        first, second = NOISES[noise](random, (2, budgets[-1]))
        seen = (judged((first - second)[None, :budget])[0] for budget in budgets)
        bases = {found.basis for found in seen if is_false(found, 0)}
        full, any_claim = full + ("mean" in bases), any_claim + bool(bases)
    return full / studies, any_claim / studies


def fixed_size(effect: float, level: float) -> int:
    """The draws with which a paired t test has 80% power, given the effect in standard deviations."""
    sizes = np.arange(3, 5000)
    power = stats.nct.sf(stats.t.isf(level / 2, sizes - 1), sizes - 1, abs(effect) * np.sqrt(sizes))
    return int(sizes[np.argmax(power >= 0.8)])


def report_real(path: Path, studies: int, one_training: Sequence[str]) -> None:
    table = pd.read_csv(path)
    real, shared = table.to_numpy().T, [list(table).index(name) for name in one_training]
    centred = real - real.mean(axis=1, keepdims=True)
    for truth in (0, MARGIN, -MARGIN):
        found = resampled(centred + truth, studies, shared)
        share = np.mean([any(is_false(pair, truth) for pair in study) for study in found])
        print(f"Real differences shifted to {truth:g}: any false verdict in {share:.1%}")
    oracle = [fixed_size(row.mean() / row.std(), ALPHA / len(real)) for row in real]
    for waived in dict.fromkeys([tuple(shared), ()]):
        found = resampled(real, studies, waived)
        used = np.mean([[pair.runs for pair in study] for study in found], axis=0)
        print(f"\nPairs that share a training: {len(waived)}")
        print("\n| Pair | Draws used | A t test that knows the effect |\n|---|--:|--:|")
        for name, ours, theirs in (*zip(table, used, oracle, strict=True), ("all", used.sum(), sum(oracle))):
            print(f"| {name} | {ours:.0f} | {theirs} |")
        decided = np.mean([sum(pair.verdict != "undecided" for pair in study) for study in found])
        print(f"\n{used.sum() / sum(oracle):.2f} times as many; {decided:.2f} of {len(real)} decided")

    random, rule, ratios = np.random.default_rng(1), Rule(MARGIN, len(real), COLLAPSES), []
    for row in np.repeat(real, max(studies // 20, 1), axis=0):
        draws = random.choice(row, 2048)
        if (early := judge(draws[:24], rule, budget_ended=True)).verdict == "undecided":
            ratios.append(judge(draws, rule).runs / (draws_to_decide(early, rule) or math.inf))
    quartiles = ", ".join(f"{ratio:.2f}" for ratio in np.quantile(ratios, [0.25, 0.5, 0.75]))
    print(f"Draws needed over the estimate made after 24, quartiles: {quartiles}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--real", type=Path, metavar="FILE")
    parser.add_argument("--one-training", nargs="*", default=[], metavar="COLUMN", help="pairs of --real")
    arguments = parser.parse_args()
    studies = arguments.studies
    print("| Differences | 2 arms: at 0 | at +margin | at −margin | 4 arms: at 0 | at +margin | at −margin |")
    print("|---|" + "--:|" * 6)
    for noise in NOISES:
        shares = [false_share(noise, arms, lead, studies) for arms in (2, 4) for lead in (0, MARGIN, -MARGIN)]
        print(f"| {noise} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    print("\n| Two equal arms | Budget 10 | Budget 64 | Raised from 6 to 200: full verdicts | any claim |")
    print("|---|" + "--:|" * 4)
    for noise in NOISES:
        shares = [false_share(noise, 2, 0, studies, budget) for budget in (10, 64)]
        shares += ever_false_while_raising(noise, studies, range(6, 201, 2))
        print(f"| {noise} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    if arguments.real:
        report_real(arguments.real, studies, arguments.one_training)


if __name__ == "__main__":
    main()
