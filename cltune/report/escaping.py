"""Keeps users' text as text in each output format. Jinja does the same for HTML."""

import html
import re
import unicodedata
from typing import TYPE_CHECKING

from cltune.report.mathematics import as_tags

if TYPE_CHECKING:
    import pandas as pd

_DECIMAL = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LATEX = {
    **{char: "\\" + char for char in "&%#_"},
    # These would be read as options of the line break before them, or join into ligatures.
    **{char: "{" + char + "}" for char in "[]*`"},
    **{char: f"${char}$" for char in "<>|"},
    **{char: f"$\\{char}$" for char in "${}"},
    "\\": r"$\backslash$",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r'\texttt{"}',
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "−": "$-$",
    **{mark: rf"$^\{name}$" for mark, name in (("†", "dagger"), ("‡", "ddagger"), ("§", "S"), ("°", "circ"))},
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
# Grave, acute, circumflex, tilde, diaeresis, ring, caron and cedilla: LaTeX's default font has them.
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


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
    return "".join(map(_latex_character, re.sub("-(?=-)", "-\0", spelt))).replace("\0", "{}")


def _latex_character(char: str) -> str:
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    if char in _GREEK:
        name = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if char.isupper() else name}$"
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"U+{ord(char):04X}"
