"""A table of plain text, and its layout for a terminal, Markdown and LaTeX."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, zip_longest

from cltune.report.escaping import for_latex, for_markdown, for_terminal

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
    rows.insert(1, ["-" * width for width in widths])
    lines = []
    for row in rows:
        for cells in zip_longest(*map(textwrap.wrap, row, widths), fillvalue=""):
            padded = zip(cells, widths, table.left, strict=True)
            lines.append("  ".join(c.ljust(w) if left else c.rjust(w) for c, w, left in padded).rstrip())
    return "\n".join(lines)


def as_markdown(table: Table) -> str:
    rows = [list(map(for_markdown, table.header)), *_written(table, for_markdown, "**%s**")]
    rows.insert(1, [":--" if left else "--:" for left in table.left])
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return (
        "\n\n".join(filter(None, [f"### {for_markdown(table.title)}", grid, for_markdown(table.note)])) + "\n"
    )


def as_latex(table: Table, booktabs: bool = False) -> str:
    """Floats to `\\input`. They need no package, unless they have the rules of booktabs."""
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else [r"\hline"] * 3
    rows = _written(table, for_latex, r"\textbf{\boldmath %s}")
    caption = for_latex(f"{table.title}. {table.note}".strip())
    tight = [r"\footnotesize\setlength{\tabcolsep}{2.5pt}"] if table.tiers else []
    parts = [
        (start, shown) for shown in _column_parts(table) for start in range(0, len(rows) or 1, LATEX_ROWS)
    ]
    lines = []
    for number, (start, shown) in enumerate(parts):
        kinds = ("l" if table.left[at] else "c" if table.tiers else "r" for at in shown)
        lines += [
            *([r"\clearpage"] if start else []),
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{'Continued.' if number else caption}}}",
            *([rf"\label{{tab:{table.label}}}"] if table.label and not number else []),
            *tight,
            rf"\begin{{tabular}}{{{''.join(kinds)}}}",
            top,
            *_latex_header(table, shown),
            middle,
            *(_latex_row([row[at] for at in shown]) for row in rows[start : start + LATEX_ROWS]),
            bottom,
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _column_parts(table: Table) -> list[list[int]]:
    every, stubs = list(range(len(table.header))), len(table.words)
    if not table.tiers:
        return [every]
    return [every[:stubs] + every[at : at + LATEX_COLUMNS] for at in every[stubs::LATEX_COLUMNS]]


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_header(table: Table, shown: list[int]) -> Iterator[str]:
    stubs = len(table.words)
    for depth, tier in enumerate(table.tiers[:-1], start=1):
        above = [[own[at] for own in table.tiers[:depth]] for at in shown[stubs:]]
        spans = [(headings[-1], len(list(run))) for headings, run in groupby(above)]
        cells = [rf"\multicolumn{{{width}}}{{c}}{{{for_latex(text)}}}" for text, width in spans]
        yield _latex_row([*map(for_latex, tier[:stubs]), *cells])
    yield _latex_row([for_latex((table.tiers or [table.header])[-1][at]) for at in shown])
