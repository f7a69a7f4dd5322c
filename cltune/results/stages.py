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
Stage = Literal["search", "pruned", "tuning", "final", "confirm", "verdict", "rival"]
STAGES = get_args(Stage)
TRIED = ("search", "pruned", "tuning")  # what tuning chose among
PARTIAL = ("pruned", "tuning")  # not on the whole sequence of the arm's own benchmark
DRAWN = ("verdict", "rival")
FRESH = ("confirm", *DRAWN)
