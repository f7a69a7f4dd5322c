"""What `run` prints: the verdicts, and then each group's arms, answers and warnings."""

from cltune.analysis.groups import Group, group_arms
from cltune.analysis.report import answers
from cltune.analysis.report.cautions import cautions
from cltune.analysis.report.differences import contrast_table
from cltune.analysis.report.layout import as_text, paragraph
from cltune.analysis.report.tables import overview_table
from cltune.analysis.report.verdicts import sentence, verdict_notes
from cltune.analysis.samples import Samples
from cltune.analysis.stats.comparisons import ablations, pairwise
from cltune.analysis.stats.verdicts import comparisons
from cltune.analysis.wording import benchmark_text
from cltune.results import StudyResults

MOST_PAIRS = 6


def comparison_text(results: StudyResults) -> str:
    groups, judged, samples = group_arms(results), comparisons(results), Samples(results)
    notes = paragraph(" ".join(verdict_notes(judged, results)))
    blocks = [paragraph(" ".join(results.imported or ()))]
    if results.verdict:
        lines = (paragraph(sentence(found, results), "- ") for found in judged)
        blocks += ["\n".join(["Verdicts", *lines]), notes]
    if len(groups) > 1:
        blocks.append("The groups below differ in benchmark or task identity, and cannot be compared.")
    answered = False
    for group in groups:
        overview = overview_table(group)
        blocks += [paragraph(benchmark_text(group.benchmark, group.task_identity))]
        blocks += [as_text(overview) + "\n" + paragraph(overview.note)]
        blocks += [] if results.verdict else _differences(group)
        for arm in group.ranked:
            if said := answers.answers(arm, results.margin, samples):
                lines = (paragraph(f"{question} {answer}", "- ") for question, answer in said.items())
                blocks.append("\n".join([paragraph(arm.name), *lines]))
                answered |= len(said) > 1
        blocks.append("\n".join(paragraph(warning, "! ") for warning in cautions(group)))
    blocks += [paragraph(answers.NOTE)] * answered + [notes] * (not results.verdict)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _differences(group: Group) -> list[str]:
    pairs, blocks = pairwise(group), []
    shown = pairs if len(pairs) <= MOST_PAIRS else [pair for pair in pairs if pair.arms[0] is group.ranked[0]]
    for contrasts in filter(None, [shown, *ablations(group)]):
        table = contrast_table(contrasts, brief=True)
        others = "; the report has the other pairs" if contrasts is shown and shown != pairs else ""
        blocks.append(paragraph(table.title + others) + "\n" + as_text(table))
    return blocks
