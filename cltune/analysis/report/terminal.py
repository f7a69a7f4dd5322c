"""What `run` prints: the verdicts, and then each group's arms, answers and warnings."""

from collections.abc import Iterable, Iterator, Sequence

from cltune.analysis.sentences import answers
from cltune.analysis.sentences.across import TITLE, across_sentences
from cltune.analysis.sentences.cautions import cautions, study_cautions
from cltune.analysis.sentences.coverage import verdict_notes
from cltune.analysis.sentences.verdicts import bare_sentence
from cltune.analysis.stats.comparisons import Comparison
from cltune.analysis.study import StudyAnalysis
from cltune.analysis.tables.arms import overview_table
from cltune.analysis.tables.columns import columns_of
from cltune.analysis.tables.layout import as_text, paragraph
from cltune.analysis.tables.paper import main_table
from cltune.analysis.wording import group_title

MOST_COMPARISONS = 15


def comparison_text(analysis: StudyAnalysis) -> str:
    results = analysis.results
    blocks = _by_condition(analysis) if results.has_conditions else _by_group(analysis)
    return "\n\n".join(filter(None, [paragraph(" ".join(results.imported or ())), *blocks])) + "\n"


def _by_group(analysis: StudyAnalysis) -> Iterator[str]:
    if analysis.comparisons:
        title = "Verdicts" if analysis.results.verdict else "Differences"
        yield "\n".join([title, _verdicts(analysis, analysis.comparisons)])
    yield paragraph(" ".join(verdict_notes(analysis)))
    if analysis.groups[1:]:
        yield "The groups below differ in benchmark or task identity, and cannot be compared."
    answered = False
    for group in analysis.groups:
        overview = overview_table(group)
        yield paragraph(group_title(group))
        yield as_text(overview) + "\n" + paragraph(overview.note)
        for arm in group.ranked:
            if said := answers.answers(arm, analysis):
                yield "\n".join([paragraph(arm.name), _bullets(map(" ".join, said.items()))])
                answered |= len(said) > 1
        yield _bullets(cautions(group), "! ")
    if answered:
        yield paragraph(answers.NOTE)


def _by_condition(analysis: StudyAnalysis) -> Iterator[str]:
    """Each arm's three answers under each condition would fill several screens, and are in the report."""
    for group in analysis.groups:
        verdicts = _verdicts(analysis, analysis.within(group))
        yield "\n".join([paragraph(group_title(group)), as_text(overview_table(group)), verdicts]).rstrip()
    yield paragraph(" ".join(verdict_notes(analysis)))
    yield _bullets(study_cautions(analysis.groups), "! ")
    table = main_table(columns_of([analysis]), emphasis="A star")
    yield "\n".join([paragraph(table.title), as_text(table), paragraph(table.note)])
    if sentences := across_sentences(analysis):
        yield "\n".join([TITLE, _bullets(sentences)])


def _verdicts(analysis: StudyAnalysis, judged: Sequence[Comparison]) -> str:
    """The comparisons, or of many only those with a group's best arm."""
    few = len(judged) <= MOST_COMPARISONS
    shown = [found for found in judged if few or {*found.group.ranked[:1]} & {*found.arms}]
    sentences = [bare_sentence(found, analysis) for found in shown]
    if left := len(judged) - len(shown):
        sentences.append(f"The report has the other {left:,} comparisons.")
    return _bullets(sentences)


def _bullets(sentences: Iterable[str], bullet: str = "- ") -> str:
    return "\n".join(paragraph(text, bullet) for text in sentences)
