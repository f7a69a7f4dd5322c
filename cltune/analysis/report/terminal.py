"""The comparison that `run` prints."""

from cltune.analysis.groups import group_arms
from cltune.analysis.report.cautions import cautions
from cltune.analysis.report.differences import contrast_table
from cltune.analysis.report.layout import as_text, paragraph
from cltune.analysis.report.tables import overview_table
from cltune.analysis.stats.comparisons import ablations, pairwise
from cltune.analysis.wording import benchmark_text
from cltune.results import StudyResults

MOST_PAIRS = 6


def comparison_text(results: StudyResults) -> str:
    """For the terminal: by benchmark, the arms, their differences with verdicts, and warnings."""
    groups = group_arms(results)
    blocks = ["The groups below differ in benchmark or task identity, and cannot be compared."] * (
        len(groups) > 1
    )
    for group in groups:
        overview = overview_table(group)
        blocks += [
            paragraph(benchmark_text(group.benchmark, group.task_identity)),
            as_text(overview) + "\n" + paragraph(overview.note),
        ]
        pairs = pairwise(group)
        shown = pairs if len(pairs) <= MOST_PAIRS else [p for p in pairs if p.arms[0] is group.ranked[0]]
        for contrasts in filter(None, [shown, *ablations(group)]):
            table = contrast_table(contrasts, brief=True)
            others = "; the report has the other pairs" if contrasts is shown and shown != pairs else ""
            blocks.append(paragraph(table.title + others) + "\n" + as_text(table))
        if warnings := cautions(group):
            blocks.append("\n".join(paragraph(warning, "! ") for warning in warnings))
    return "\n\n".join(blocks) + "\n"
