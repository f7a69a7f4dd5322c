"""How often arms without validation scores get a false verdict, by simulation. It trains nothing.

The arms' best settings are equal, so "better" and "worse" are false. Runs have a noise of 1 point.
"""

import argparse
from itertools import product

import numpy as np

from cltune.stats.in_turn import leaders, look_both_ways
from cltune.stats.verdicts import Rule

# By name, how far each of an arm's settings is behind its best.
CURVES = {
    "untuned": np.zeros(1),
    "2 equal": np.zeros(2),
    "30 equal": np.zeros(30),
    "29 close behind": np.r_[0, np.full(29, 0.5)],
    "29 behind": np.r_[0, np.ones(29)],
    "a parabola of 9": np.linspace(-2, 2, 9) ** 2,
}


def false_verdicts(first: np.ndarray, second: np.ndarray, seeds: int, tables: int, lead: float = 0) -> float:
    """The share of tables that tell the arms apart. With a lead for the first, that is the power."""
    random, told = np.random.default_rng(0), 0
    for _ in range(tables):
        in_turn, winners = [], []
        for behind in (first - lead, second):
            scores = random.normal(-behind[:, None], size=(len(behind), seeds))
            best = {(seed, ""): score for seed, score in enumerate(scores[scores.mean(axis=1).argmax()])}
            turns = leaders(scores, np.arange(seeds)).items()
            in_turn.append(
                {(seed, ""): scores[row, seed] for seed, row in turns} if behind[1:].size else best
            )
            winners.append(best)
        told += look_both_ways(in_turn, winners, (1, -1), Rule(margin=0)).verdict != "undecided"
    return told / tables


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=2000)
    tables = parser.parse_args().tables
    print("first, second: false with 4, 10 and 30 seeds; a lead of 2 found with 10")
    for first, second in product(list(CURVES)[1:], ("untuned", "29 behind")):
        shares = [false_verdicts(CURVES[first], CURVES[second], seeds, tables) for seeds in (4, 10, 30)]
        power = false_verdicts(CURVES[first], CURVES[second], 10, tables, lead=2)
        print(f"{first}, {second}: {', '.join(f'{share:.1%}' for share in shares)}; {power:.0%}", flush=True)
