"""A table of plain text, and its layout for a terminal, Markdown and LaTeX."""

import textwrap
from dataclasses import dataclass
from itertools import zip_longest

from cltune.analysis.escaping import for_latex, for_markdown, for_terminal

TERMINAL_WIDTH = 110
# A tabular cannot break across pages.
LATEX_ROWS = 40


@dataclass(frozen=True)
class Table:
    """`words`: the headings of the columns that hold words, which align left. The others align right."""

    title: str
    header: list[str]
    rows: list[list[str]]
    words: tuple[str, ...] = ()
    note: str = ""

    @classmethod
    def of(cls, title: str, rows: list[dict[str, str]], words: tuple[str, ...], note: str = "") -> "Table":
        """From rows that each hold their cells by heading."""
        header = list(rows[0]) if rows else []
        return cls(title, header, [list(row.values()) for row in rows], words, note.strip())

    @property
    def left(self) -> list[bool]:
        return [heading in self.words for heading in self.header]


def paragraph(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(for_terminal(text), TERMINAL_WIDTH, initial_indent=bullet, subsequent_indent=indent)


def as_text(table: Table) -> str:
    """Without title or note. Columns of words wrap where the table would be too wide."""
    rows = [[for_terminal(cell) for cell in row] for row in (table.header, *table.rows)]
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
    rows = [[for_markdown(cell) for cell in row] for row in (table.header, *table.rows)]
    rows.insert(1, [":--" if left else "--:" for left in table.left])
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return (
        "\n\n".join(filter(None, [f"### {for_markdown(table.title)}", grid, for_markdown(table.note)])) + "\n"
    )


def as_latex(table: Table) -> str:
    """Floats to `\\input`, which need no package."""

    def line(cells: list[str]) -> str:
        return " & ".join(map(for_latex, cells)) + r" \\"

    caption = for_latex(f"{table.title}. {table.note}".strip())
    lines = []
    for start in range(0, max(len(table.rows), 1), LATEX_ROWS):
        lines += [
            *([r"\clearpage"] if start else []),
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{'Continued.' if start else caption}}}",
            rf"\begin{{tabular}}{{{''.join('l' if left else 'r' for left in table.left)}}}",
            r"\hline",
            line(table.header),
            r"\hline",
            *map(line, table.rows[start : start + LATEX_ROWS]),
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"
