"""Stored runs and revisions are found again only while their hashes stay as they were released."""

from cltune.config.definition import load_study

STUDY = """
seeds = [3]
orders = ["natural", [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]]
data = { name = "digits", scenario = "task", per_class = 2 }
model.hidden = [4]
train = { lr = 1e-3, momentum = 0.5, epochs = 1, ema_limit = false }
arms.lunch = { method.name = "er", weighting.name = "uncertainty", train.ema = 0.9 }
arms.balanced = { method.name = "derpp", weighting.name = "balanced", lambda.logits = 2 }
arms.hnet = { method = { name = "hnet", chunk = 99 }, train.optimizer = "adam" }
[arms.sampled]
method.name = "ewc"
search = { sampler = "tpe", trials = 3, space."lambda.penalty" = { low = 1, high = 9 } }
"""
# As ec4b9a8 and 17975bd stored them.
RUN_KEYS = {
    "lunch": ["28fb9ba561aca82462707207937caf6f", "71fc909c636b09b0fef3d299367f065e"],
    "balanced": ["6ce68d990990adc6297f53012fdb83fd", "3cd9def3b85879b358a9623bf2c5e841"],
    "hnet": ["0b69dfebacf4590e3f7a74e3180ed88c", "7a8042c4447055f9ed97f94f28fa5dfa"],
}


def arms():
    return {arm.name: arm for arm in load_study(text=STUDY).arms}


def test_runs_keep_their_keys():
    found = {name: [run.key for run in arm.repeats.runs(arm.default)] for name, arm in arms().items()}
    assert {name: found[name] for name in RUN_KEYS} == RUN_KEYS


def test_an_unchanged_study_keeps_its_revision():
    """A new field of `Search` or `Range` must stay out of the fingerprint while it has its default."""
    assert arms()["sampled"].fingerprint == "a3ff6037ab7a29569a4a4484af227c82"
