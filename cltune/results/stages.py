"""The three stages of a study, and the labels that say what each of their runs was for.

A label is what is stored, and what the `stage` column of an export holds.
"""

from typing import Literal, get_args

# Tune: choose each arm's setting on validation data.
Tune = Literal[
    "search",  # a configuration on the whole sequence. Only these form sensitivity curves.
    "pruned",  # the same, stopped early
    "tuning",  # a candidate of a restricted protocol, on fewer tasks or other data
    "final",  # what such a protocol chose, on the whole sequence. The choice may differ between orders.
]
# Compare: score the winners afresh.
Compare = Literal[
    "confirm",  # on the seeds × orders of `confirm`
    "verdict",  # on independent draws
    "rival",  # another setting on those draws, for as long as validation data has not ruled it out
]
# Probe: vary one thing at a time.
Probe = Literal[
    "robustness",  # nothing: the winner on the first draws
    "other-seed",  # the first few of those crossed: a draw's order with the seed of a later one
    "other-order",  # and a draw's seed with the order of a later one
    "other-setting",  # the default, and each key 4 times off, with the others held and retuned
    "lower-rate",  # a learning rate that the study fixes, 4 times off
    "higher-rate",
    "extreme-order",  # the worst and best of those orders, on fresh seeds
]
Label = Literal[Tune, Compare, Probe]
TUNE, PROBE, LABELS = map(get_args, (Tune, Probe, Label))
TRIED = ("search", "pruned", "tuning")  # what tuning chose among
PARTIAL = ("pruned", "tuning")  # not on the whole sequence of the arm's own benchmark
RATES = ("lower-rate", "higher-rate")
DRAWN = ("verdict", "rival")  # one becomes the other when the lead changes hands
