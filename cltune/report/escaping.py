"""Keeps users' text as text in each output format. Jinja does the same for HTML."""

import html
import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

from pylatexenc.latexencode import unicode_to_latex

from cltune.report.mathematics import as_tags

if TYPE_CHECKING:
    import pandas as pd

_DECIMAL = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# Where pylatexenc's spelling will not do.
_LATEX = {
    # These would be read as options of the line break before them, or join into ligatures.
    **{char: "{" + char + "}" for char in "[]*`"},
    # The default text font lacks these, and its stand-in may be a bitmap.
    "|": "$|$",
    "$": r"$\$$",
    "\\": r"$\backslash$",
    '"': r'\texttt{"}',
    "±": r"$\pm$",
    "×": r"$\times$",
    **{mark: rf"$^\{name}$" for mark, name in (("†", "dagger"), ("‡", "ddagger"), ("§", "S"), ("°", "circ"))},
}
# Half of pylatexenc's other spellings need a package, as do these few Latin letters.
_NEEDS_NO_PACKAGE = re.compile("(?![ÐÞð÷þĄąĐđĘęĮįŉŊŋŲų])[ -~À-žΑ-ΡΣ-ω–−]")


def for_terminal(text: str) -> str:
    """Line breaks and control characters, spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def for_plotly(text: str) -> str:
    """Plotly reads some HTML tags in labels, and hands what lies between dollars to MathJax."""
    return as_tags(html.escape(for_terminal(text), quote=False).replace("$", "&#36;"))


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#~$&!@]|:(?=//)|(?<=www)\.)", r"\\\1", for_terminal(text))


def for_spreadsheet(text: str) -> str:
    """An apostrophe before anything that a spreadsheet would run as a formula."""
    runs = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if runs and not _DECIMAL.fullmatch(text) else text


def as_csv(frame: "pd.DataFrame") -> str:
    safe = frame.astype(object).map(lambda cell: for_spreadsheet(cell) if isinstance(cell, str) else cell)
    return safe.rename(columns=for_spreadsheet).to_csv(index=False, lineterminator="\n")


def for_latex(text: str) -> str:
    """ASCII that compiles with no package. A character that the default font lacks becomes U+XXXX."""
    if re.fullmatch(r"-\d+\.\d+( ± \d+\.\d+)?[°†‡§]*", text):
        text = "−" + text[1:]
    spelt = for_terminal(unicodedata.normalize("NFC", text))
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, spelt)))


@cache
def _latex_character(char: str) -> str:
    if char in _LATEX:
        return _LATEX[char]
    return unicode_to_latex(char) if _NEEDS_NO_PACKAGE.match(char) else f"U+{ord(char):04X}"
