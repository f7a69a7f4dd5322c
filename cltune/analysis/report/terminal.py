"""What `run` prints: the verdicts, and then each group's arms, answers and warnings."""

from collections.abc import Iterator

from cltune.analysis.groups import Group, group_arms
from cltune.analysis.samples import Samples
from cltune.analysis.sentences import answers
from cltune.analysis.sentences.across import TITLE, across_sentences
from cltune.analysis.sentences.cautions import cautions, study_cautions
from cltune.analysis.sentences.differences import contrast_table
from cltune.analysis.sentences.verdicts import bare_sentence, sentence, verdict_notes
from cltune.analysis.stats.comparisons import ablations, pairwise
from cltune.analysis.stats.verdicts import Comparison, comparisons
from cltune.analysis.tables.arms import overview_table
from cltune.analysis.tables.columns import columns_of
from cltune.analysis.tables.layout import as_text, paragraph
from cltune.analysis.tables.paper import main_table
from cltune.analysis.wording import group_title
from cltune.results.study import StudyResults

MOST_PAIRS = 6


def comparison_text(results: StudyResults) -> str:
    groups, judged, samples = group_arms(results), comparisons(results), Samples(results)
    notes = paragraph(" ".join(verdict_notes(judged, results)))
    blocks = [paragraph(" ".join(results.imported or ()))]
    if results.has_conditions:
        return "\n\n".join(filter(None, [*blocks, *_by_condition(results, groups, judged, notes)])) + "\n"
    if results.verdict:
        lines = (paragraph(sentence(found, results), "- ") for found in judged)
        blocks += ["\n".join(["Verdicts", *lines]), notes]
    if len(groups) > 1:
        blocks.append("The groups below differ in benchmark or task identity, and cannot be compared.")
    answered = False
    for group in groups:
        overview = overview_table(group)
        blocks += [paragraph(group_title(group))]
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


def _by_condition(
    results: StudyResults, groups: list[Group], judged: list[Comparison], notes: str
) -> Iterator[str]:
    """Each arm's three answers under each condition would fill several screens, and are in the report."""
    for group in groups:
        own = [found for found in judged if group_title(found.group) == group_title(group)]
        lines = (paragraph(bare_sentence(found, results), "- ") for found in own)
        yield "\n".join([paragraph(group_title(group)), as_text(overview_table(group)), *lines])
        yield from [] if results.verdict else _differences(group)
    yield notes
    yield "\n".join(paragraph(warning, "! ") for warning in study_cautions(groups))
    table = main_table(columns_of([results], judged), emphasis="A star")
    yield "\n".join([paragraph(table.title), as_text(table), paragraph(table.note)])
    if sentences := across_sentences(groups, judged, results.margin):
        yield "\n".join([TITLE, *(paragraph(text, "- ") for text in sentences)])


def _differences(group: Group) -> list[str]:
    pairs, blocks = pairwise(group), []
    shown = pairs if len(pairs) <= MOST_PAIRS else [pair for pair in pairs if pair.arms[0] is group.ranked[0]]
    for contrasts in filter(None, [shown, *ablations(group)]):
        table = contrast_table(contrasts, brief=True)
        others = "; the report has the other pairs" if contrasts is shown and shown != pairs else ""
        blocks.append(paragraph(table.title + others) + "\n" + as_text(table))
    return blocks
