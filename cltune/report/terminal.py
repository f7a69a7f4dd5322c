"""What `run` prints: the verdicts, and then each group's arms, answers and warnings."""

from collections.abc import Iterable, Iterator, Sequence

from cltune.report import answers, brief
from cltune.report.analysis import MOST_ARMS_IN_FULL, StudyAnalysis
from cltune.report.cautions import cautions, study_cautions
from cltune.report.paper_tables import main_tables
from cltune.report.questions.conditions import TITLE, across_sentences
from cltune.report.questions.coverage import limits, verdict_notes
from cltune.report.questions.learned_weights import worth_text
from cltune.report.questions.scores import overview_table
from cltune.report.questions.sensitivity import on_pairs
from cltune.report.questions.tuning_curve import tuning_in_brief
from cltune.report.questions.verdicts import bare_sentence
from cltune.report.table_text import as_text, paragraph
from cltune.report.wording import chosen_in, counted, group_title
from cltune.results.groups import Group


def comparison_text(analysis: StudyAnalysis) -> str:
    results = analysis.results
    in_full = _by_condition if results.has_conditions else _by_group
    layout = _in_brief if all(group.has_robustness for group in analysis.groups) else in_full
    blocks = [*layout(analysis), *(_across_conditions(analysis) if results.has_conditions else ())]
    return "\n\n".join(filter(None, [paragraph(" ".join(results.imported or ())), *blocks])) + "\n"


def _in_brief(analysis: StudyAnalysis) -> Iterator[str]:
    """With [robustness], every answer has fresh draws behind it and fits into a line."""
    for group in analysis.groups:
        ranking, said = brief.ranking_table(analysis, group), brief.answers_table(analysis, group)
        yield "\n".join([_heading(group), as_text(ranking), paragraph(ranking.note)])
        for further in (brief.ranking_table(*pair) for pair in analysis.by_each_score(group)[1:]):
            yield "\n".join([as_text(further), paragraph(further.note)]).lstrip()
        pairs = " ".join(on_pairs(analysis, group, weights_only=True))
        findings = filter(None, [worth_text(analysis, group), tuning_in_brief(analysis, group), pairs])
        lines = [
            as_text(said),
            paragraph(said.note),
            _bullets(findings),
            _bullets(cautions(group, analysis.margin, in_full=False), "! "),
        ]
        yield "\n".join(filter(None, lines))
    yield paragraph(" ".join(limits(analysis)))


def _by_group(analysis: StudyAnalysis) -> Iterator[str]:
    if analysis.comparisons:
        title = "Verdicts" if analysis.results.verdict else "Differences"
        yield "\n".join([title, _verdicts(analysis, analysis.groups)])
    yield paragraph(" ".join(verdict_notes(analysis)))
    if analysis.groups[1:]:
        yield "The groups below differ in benchmark or task identity, and cannot be compared."
    answered = False
    for group in analysis.groups:
        overview = overview_table(group)
        yield _heading(group)
        yield as_text(overview) + "\n" + paragraph(overview.note)
        for arm in group.ranked[:MOST_ARMS_IN_FULL]:
            if said := answers.answers(arm, analysis):
                yield "\n".join([paragraph(arm.name), _bullets(map(" ".join, said.items()))])
                answered |= len(said) > 1
        if rest := group.ranked[MOST_ARMS_IN_FULL:]:
            yield f"The report has the answers for the other {counted(len(rest), 'arm')}."
        yield _bullets(on_pairs(analysis, group))
        yield _bullets(cautions(group, analysis.margin), "! ")
    if answered:
        yield paragraph(answers.NOTE)


def _by_condition(analysis: StudyAnalysis) -> Iterator[str]:
    """Each arm's three answers under each condition would fill several screens, and are in the report."""
    for group in analysis.groups:
        verdicts = _verdicts(analysis, [group])
        yield "\n".join([_heading(group), as_text(overview_table(group)), verdicts]).rstrip()
    yield paragraph(" ".join(verdict_notes(analysis)))
    yield _bullets(study_cautions(analysis.groups, analysis.margin), "! ")


def _across_conditions(analysis: StudyAnalysis) -> Iterator[str]:
    for table in main_tables([analysis], emphasis="A star"):
        yield "\n".join([paragraph(table.title), as_text(table), paragraph(table.note)])
    if sentences := across_sentences(analysis):
        yield "\n".join([TITLE, _bullets(sentences)])


def _heading(group: Group) -> str:
    return "\n".join(map(paragraph, filter(None, [group_title(group), chosen_in(group)])))


def _verdicts(analysis: StudyAnalysis, groups: Sequence[Group]) -> str:
    twins = [pair for group in groups for pair in analysis.by_each_score(group)]
    # With conditions, the main tables show the further scores.
    told = [(own, group) for own, group in twins if own is analysis or not group.condition]
    sentences = [bare_sentence(found, own) for own, group in told for found in own.foremost(group)]
    if left := sum(len(own.within(group)) for own, group in twins) - len(sentences):
        sentences.append(f"The report has the other {left:,} comparisons.")
    return _bullets(sentences)


def _bullets(sentences: Iterable[str], bullet: str = "- ") -> str:
    return "\n".join(paragraph(text, bullet) for text in sentences)
