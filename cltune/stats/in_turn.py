"""Chooses a setting and scores it with the same number, without the choice flattering the score.

The seeds take turns, and each scores the setting that led on those before it. No seed then has a say in its
own setting, nor in an earlier one's, so a t interval holds. Leaving out one seed at a time would not do: a
lucky setting wins every fold, and equal arms are told apart in up to a third of tables.
"""

import numpy as np


def leaders(merits: np.ndarray, turns: np.ndarray) -> dict[int, int]:
    """By turn, the row that leads on all earlier turns. The first has none.

    merits: (settings, runs), where more is better and NaN was not scored. turns: for each run, from 0.
    """
    found = {}
    for turn in range(1, turns.max(initial=0) + 1):
        seen = merits[:, turns < turn]
        runs = np.isfinite(seen).sum(axis=1)
        if runs.any():
            # Set against the fullest setting, so that none gains by lacking a hard seed.
            gaps = seen - seen[runs.argmax()]
            shared = np.isfinite(gaps).sum(axis=1)
            means = np.nansum(gaps, axis=1) / shared.clip(1)
            found[turn] = int(np.where(2 * shared > runs.max(), means, -np.inf).argmax())
    return found
