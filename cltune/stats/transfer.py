"""What is lost when a setting is tuned on one order, or one seed, and used on another."""

import numpy as np

from cltune.stats.intervals import Estimate


def transfer_loss(validation: np.ndarray, test: np.ndarray) -> Estimate:
    """Test points lost against tuning on that other one itself. Each is (settings, groups); more is better.

    Pairs that share a group are dependent, so the error comes from leaving out each group in turn.
    """
    used = test[np.nan_to_num(validation, nan=-np.inf).argmax(axis=0)]  # row: tuned on; column: used on
    losses, count = used.diagonal() - used, len(used)
    mean = float(losses.sum()) / (count * (count - 1))
    if count < 3:
        return Estimate(mean)
    without = (losses.sum() - losses.sum(axis=0) - losses.sum(axis=1)) / ((count - 1) * (count - 2))
    return Estimate(mean, ((float(without.var()) * (count - 1), count - 1.0),))
