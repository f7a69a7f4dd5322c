"""The stages of a study, which say what each run was for."""

from typing import Literal, get_args

# search: a configuration on the whole sequence. Only these form sensitivity curves.
# pruned: the same, stopped early. Its scores are of fewer tasks.
# tuning: a candidate of a restricted protocol, on fewer tasks or other data.
# final: what a restricted protocol chose, on the whole sequence. The choice may differ between orders.
#     Under "per-task" the record's settings["schedule"] lists each task's choice.
# confirm: the arm's winner, on fresh seeds and orders.
# verdict: the same, on the independent draws that verdicts rest on.
# rival: another setting on those draws, for as long as validation data has not ruled it out.
# robustness: the winner on the draws of [robustness], which are also a verdict's first draws.
# other-seed, other-order: each of those again, with only that changed.
# other-setting: the default and the winner's neighbours on those draws.
# extreme-order: the winner in the worst and best of their orders, on fresh seeds.
Stage = Literal[
    "search",
    "pruned",
    "tuning",
    "final",
    "confirm",
    "verdict",
    "rival",
    "robustness",
    "other-seed",
    "other-order",
    "other-setting",
    "extreme-order",
]
STAGES = get_args(Stage)
TRIED = ("search", "pruned", "tuning")  # what tuning chose among
PARTIAL = ("pruned", "tuning")  # not on the whole sequence of the arm's own benchmark
DRAWN = ("verdict", "rival")
ROBUSTNESS = ("robustness", "other-seed", "other-order", "other-setting", "extreme-order")
FRESH = ("confirm", *DRAWN, *ROBUSTNESS)
