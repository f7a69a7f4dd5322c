"""What `run` prints: the study's summary, with as much else as fits on a screen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cltune.report import answers
from cltune.report.analysis import StudyAnalysis
from cltune.report.paper_columns import columns_of
from cltune.report.paper_means import MEAN_HEADINGS
from cltune.report.paper_tables import hyperparameter_table
from cltune.report.summary import CHOSEN, MARK, WHAT, Block, Summary, summary_of
from cltune.report.table_text import Table, as_text, fits, paragraph
from cltune.report.wording import chosen_text, counted, listed
from cltune.results.scores import FOOTPRINT, score_name

# With the lines that `run` prints around it, eight arms take at most 40.
LINES, ARMS, LINES_FOR_ANOTHER_ARM = 35, 8, 2
HEADLINE_LINES = 6


@dataclass(frozen=True, eq=False)
class _Part:
    """need: the lowest are kept first. noun: what the reader is told is left out."""

    need: int
    text: str
    noun: str

    @property
    def lines(self) -> int:
        return self.text.count("\n") + 1


def comparison_text(analysis: StudyAnalysis) -> str:
    arms = len({arm.contender for arm in analysis.results.arms})
    room = LINES + LINES_FOR_ANOTHER_ARM * max(arms - ARMS, 0)
    parts = list(_parts(analysis, summary_of(analysis, emphasis="A star")))
    kept = _fitting(parts, room if sum(part.lines for part in parts) <= room else room - 1)
    left = [part.noun for part in parts if part not in kept]
    more = [counted(left.count(noun), f"more {noun}") for noun in dict.fromkeys(left)]
    lines = [part.text for part in parts if part in kept] + (
        [f"The report has {listed(more)}."] if more else []
    )
    text = "\n".join(lines).strip("\n")
    return "\n".join([text, *_answers(analysis, room - text.count("\n") - 1)]) + "\n"


def _fitting(parts: list[_Part], room: int) -> list[_Part]:
    kept = []
    for part in sorted(parts, key=lambda part: part.need):
        if part.lines <= room or not part.need:
            kept.append(part)
            room -= part.lines
    return kept


def _parts(analysis: StudyAnalysis, summary: Summary) -> Iterator[_Part]:
    for place, block in enumerate(summary.blocks):
        yield _Part(2 if place else 0, _block_text(block, len(summary.blocks) == 1), "ranking")
        yield from (_Part(1, paragraph(table.note), "note") for table in block.tables[:1] if table.note)
        yield from (_Part(4, f"\n{_table_text(table)}", "table") for table in block.tables[1:])
    chosen = chosen_text({arm.contender: arm.chosen for arm in analysis.results.arms})
    if notes := " ".join([*summary.notes, chosen]).strip():
        yield _Part(1, paragraph(notes), "note")
    yield from (_Part(3, paragraph(text, f"{MARK} "), "caution") for text in summary.cautions)
    if imported := analysis.results.imported:
        yield _Part(1, paragraph(" ".join(imported)), "note")
    if analysis.results.has_conditions and (settings := hyperparameter_table(columns_of([analysis]))).rows:
        yield _Part(5, f"\n{_table_text(settings)}", "table")
    if summary.arms:
        yield _Part(6, f"\n{_table_text(summary.arms)}", "table")


def _block_text(block: Block, alone: bool) -> str:
    """The answer comes first, unless the reader must be told which of several benchmarks it is about."""
    starts = (paragraph(" ".join(block.headline[:count])) for count in range(len(block.headline), 1, -1))
    first, title = paragraph("".join(block.headline[:1])), paragraph(block.title)
    headline = next((text for text in starts if text.count("\n") < HEADLINE_LINES), first)
    tables = [_table_text(replace(table, note="")) for table in block.tables[:1] if table.rows]
    lines = [f"{headline}\n", title, *tables] if alone else [title, headline, *tables]
    return "\n" + "\n".join(filter(None, lines)).strip()


def _table_text(table: Table) -> str:
    """Without the columns that it can spare, where they do not fit."""
    for spare in ([WHAT], list(map(score_name, FOOTPRINT))):
        table = table if fits(table) else table.without(spare)
    if as_text(table).count("\n") > 2 * max(len(table.rows), ARMS) + 2:
        table = table.without([CHOSEN])
    # Only a table of conditions has tiers.
    conditions = [name for name in table.header if table.tiers and name not in (*table.words, *MEAN_HEADINGS)]
    columns = len(table.header)
    while conditions[1:] and not fits(table):
        table = table.without([conditions.pop()])
    left = columns - len(table.header)
    note = f"The report has {counted(left, 'more column')}. {table.note}" if left else table.note
    return "\n".join(filter(None, [paragraph(table.title), as_text(table), paragraph(note)]))


def _answers(analysis: StudyAnalysis, room: int) -> Iterator[str]:
    """Of as many of the leading arms as there is room for."""
    if analysis.results.has_conditions:
        return
    table, ranked = answers.answers_in_brief(analysis), sum(len(group.ranked) for group in analysis.groups)
    for count in range(len(table.rows), 0, -1):
        left = bool(table.rows[count:]) or ranked > answers.MOST_ARMS_IN_FULL
        note = table.note + " The report has the other arms." * left
        text = f"\n{_table_text(replace(table, rows=table.rows[:count], note=note.strip()))}"
        if text.count("\n") < room:
            yield text
            return
