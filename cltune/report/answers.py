"""For each arm: which λ, does it matter, and does it survive other orders and seeds?"""

from itertools import islice

from cltune.report.analysis import MOST_ARMS_IN_FULL, StudyAnalysis, once
from cltune.report.questions.orders import worst_order_text
from cltune.report.questions.rate import other_rates_text
from cltune.report.questions.sensitivity import IN_BRIEF, matters_in_brief, matters_text, sensitivity
from cltune.report.questions.setting import which_text
from cltune.report.questions.spread import spread_in_brief, spread_text
from cltune.report.questions.transfer import transfer_text
from cltune.report.table_text import Table
from cltune.report.wording import ABSENT, unit
from cltune.results.arms import ArmRuns

QUESTIONS = ("Which λ?", "Does it matter?", "Does it survive?")
SEEDS_OR_ORDERS = "Seeds, orders or luck?"
NOTE = (
    "The ranges are 95% intervals, which rare collapses can make too short. A loss is set against the chosen "
    "setting on the same runs. The runs of tuning helped to choose it, and may flatter it."
)


@once
def answers(analysis: StudyAnalysis, arm: ArmRuns) -> dict[str, str]:
    """The answers by question. An arm that searches nothing, or chooses for each order, has only the last."""
    if arm.headline[arm.score].count() == 0:
        return {}
    survives = spread_text(analysis, arm), worst_order_text(analysis, arm), transfer_text(arm)
    said = ["", "", ". ".join(filter(None, survives))]
    if arm.keys and arm.winner is not None:
        said[:2] = which_text(analysis, arm), matters_text(analysis, arm)
    said[1] = ". ".join(filter(None, [said[1], other_rates_text(arm)]))
    return {question: f"{text}." for question, text in zip(QUESTIONS, said, strict=True) if text}


def answers_in_brief(analysis: StudyAnalysis) -> Table:
    """The last two, for the leading arms. Questions and arms without an answer are left out."""
    questions = "Does λ matter?", SEEDS_OR_ORDERS
    # An arm that searches over benchmarks has several answers, which its name would not tell apart.
    ranked = (arm for group in analysis.groups for arm in group.ranked if not arm.benchmark_keys)
    arms = list(islice(ranked, MOST_ARMS_IN_FULL))
    rows = [[arm.name, matters_in_brief(analysis, arm), spread_in_brief(analysis, arm)] for arm in arms]
    rows = [row for row in rows if set(row[1:]) != {ABSENT}]
    notes, found = [], [own for arm in arms if (own := sensitivity(analysis, arm)).losses]
    if found:
        retuned = ", with the other keys held and then retuned" if any(arm.keys[1:] for arm in arms) else ""
        losses = unit(analysis.score, IN_BRIEF) or "Losses at 4 times off, on the worse side"
        notes.append(f"{losses}{retuned}, on {' or '.join(dict.fromkeys(own.source for own in found))}.")
    notes += ["Shares are of the variance."] if any("%" in row[2] for row in rows) else []
    return Table("", ["arm", *questions], rows, ("arm", *questions), " ".join(notes)).without_empty_columns()
