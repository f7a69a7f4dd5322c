"""For each arm: which λ, does it matter, and does it survive other orders and seeds?"""

from cltune.report.analysis import StudyAnalysis
from cltune.report.questions.orders import worst_order_text
from cltune.report.questions.rate import other_rates_text
from cltune.report.questions.sensitivity import matters_text
from cltune.report.questions.setting import which_text
from cltune.report.questions.spread import spread_text
from cltune.report.questions.transfer import transfer_text
from cltune.results.arms import ArmRuns

QUESTIONS = ("Which λ?", "Does it matter?", "Does it survive?")
SEEDS_OR_ORDERS = "Seeds, orders or luck?"
NOTE = (
    "The ranges are 95% intervals, which rare collapses can make too short. A loss is set against the chosen "
    "setting on the same runs. The runs of tuning helped to choose it, and may flatter it."
)


def answers(arm: ArmRuns, analysis: StudyAnalysis) -> dict[str, str]:
    """The answers by question. An arm that searches nothing, or chooses for each order, has only the last."""
    if arm.headline[arm.score].count() == 0:
        return {}
    survives = spread_text(analysis, arm), worst_order_text(analysis, arm), transfer_text(arm)
    said = ["", "", ". ".join(filter(None, survives))]
    if arm.keys and arm.winner is not None:
        said[:2] = which_text(analysis, arm), matters_text(analysis, arm)
    said[1] = ". ".join(filter(None, [said[1], other_rates_text(arm)]))
    return {question: f"{text}." for question, text in zip(QUESTIONS, said, strict=True) if text}
