"""A table of plain text, and its layout for a terminal, Markdown and LaTeX."""

import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from tabulate import tabulate

from cltune.report.escaping import for_latex, for_markdown, for_terminal
from cltune.report.wording import ABSENT

TERMINAL_WIDTH = 110
# A tabular cannot break across pages.
LATEX_ROWS = 40
# Of a table with tiers, so many columns of scores fit across a page. The next ones go below.
LATEX_COLUMNS = 6


@dataclass(frozen=True)
class Table:
    """A table of plain text.

    words: the headings of the columns that hold words, which align left. The others align right.
    bold: cells, by row and column. tiers: the header as several rows, for LaTeX, in which a heading spans
    the columns that share it. label: its name for LaTeX's references.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    words: tuple[str, ...] = ()
    note: str = ""
    bold: frozenset[tuple[int, int]] = frozenset()
    tiers: list[list[str]] = field(default_factory=list)
    label: str = ""

    @classmethod
    def of(cls, title: str, rows: list[dict[str, str]], words: tuple[str, ...], note: str = "") -> "Table":
        """A table from rows that each hold their cells by heading."""
        header = list(rows[0]) if rows else []
        return cls(title, header, [list(row.values()) for row in rows], words, note.strip())

    @property
    def left(self) -> list[bool]:
        return [heading in self.words for heading in self.header]

    def without(self, headings: Collection[str]) -> "Table":
        kept = [at for at, heading in enumerate(self.header) if heading not in headings]
        header, *rows = ([row[at] for at in kept] for row in (self.header, *self.rows))
        bold = frozenset((row, kept.index(column)) for row, column in self.bold if column in kept)
        tiers = [[tier[at] for at in kept] for tier in self.tiers]
        return replace(self, header=header, rows=rows, bold=bold, tiers=tiers)

    def without_empty_columns(self) -> "Table":
        columns = zip(self.header, *self.rows, strict=True)
        return self.without([heading for heading, *cells in columns if set(cells) <= {"", ABSENT}])


def _written(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The escaped rows. bold: how a bold cell is written, with %s for its text."""
    return [
        [
            bold % escape(cell) if (at, column) in table.bold else escape(cell)
            for column, cell in enumerate(row)
        ]
        for at, row in enumerate(table.rows)
    ]


def paragraph(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(for_terminal(text), TERMINAL_WIDTH, initial_indent=bullet, subsequent_indent=indent)


def fits(table: Table) -> bool:
    """Whether a terminal can show it with no cell wrapped."""
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    return sum(widths) + 2 * (len(widths) - 1) <= TERMINAL_WIDTH


def as_text(table: Table) -> str:
    """The table without title or note. Columns of words wrap where the table would be too wide."""
    rows = [list(map(for_terminal, table.header)), *_written(table, for_terminal, "*%s")]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    wrappable = [column for column, left in enumerate(table.left) if left]
    while wrappable and sum(widths) + 2 * (len(widths) - 1) > TERMINAL_WIDTH:
        widest = max(wrappable, key=widths.__getitem__)
        if widths[widest] <= 10:
            break
        widths[widest] -= 1
    rows.insert(1, ["-" * width for width in widths])  # tabulate's own header would widen every column by 2
    wrapped = [list(map(textwrap.fill, row, widths)) for row in rows]
    sides = ["left" if left else "right" for left in table.left]
    return tabulate(wrapped, tablefmt="plain", colalign=sides, disable_numparse=True)


def as_markdown(table: Table) -> str:
    rows = [list(map(for_markdown, table.header)), *_written(table, for_markdown, "**%s**")]
    rows.insert(1, [":--" if left else "--:" for left in table.left])
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return (
        "\n\n".join(filter(None, [f"### {for_markdown(table.title)}", grid, for_markdown(table.note)])) + "\n"
    )


def as_latex(table: Table, booktabs: bool = False) -> str:
    """Floats to `\\input`. They need no package, unless they have the rules of booktabs."""
    import pandas as pd

    tiers = [list(map(for_latex, tier)) for tier in table.tiers or [table.header]]
    header = pd.MultiIndex.from_arrays(tiers) if tiers[1:] else tiers[0]
    frame = pd.DataFrame(_written(table, for_latex, r"\textbf{\boldmath %s}"), columns=header)
    commands = {rule: rule if booktabs else "hline" for rule in ("toprule", "midrule", "bottomrule")}
    commands |= {"footnotesize": "", "setlength": r"{\tabcolsep}{2.5pt}"} if table.tiers else {"small": ""}
    styles = [{"selector": name, "props": f":{value};"} for name, value in commands.items()]
    floats: list[str] = []
    for shown in _column_parts(table):
        kinds = "".join("l" if table.left[at] else "c" if table.tiers else "r" for at in shown)
        for start in range(0, len(frame) or 1, LATEX_ROWS):
            part = frame.iloc[start : start + LATEX_ROWS, shown].style.hide().set_table_styles(styles)
            text = part.to_latex(
                caption="Continued." if floats else for_latex(f"{table.title}. {table.note}".strip()),
                label=f"tab:{table.label}" if table.label and not floats else None,
                column_format=kinds,
                multicol_align="c",
                position="htbp",
                position_float="centering",
            )
            floats.append("\\clearpage\n" + text if start else text)
    return "".join(floats)


def _column_parts(table: Table) -> list[list[int]]:
    every, stubs = list(range(len(table.header))), len(table.words)
    if not table.tiers:
        return [every]
    return [every[:stubs] + every[at : at + LATEX_COLUMNS] for at in every[stubs::LATEX_COLUMNS]]
