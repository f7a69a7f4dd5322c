r"""The mathematics that a label marks with \( and \). Only known commands count, so no label can run code."""

import re
import unicodedata
from collections.abc import Callable, Iterable

_GREEK = {
    (str.capitalize if char.isupper() else str.lower)(
        unicodedata.name(char).split()[-1].replace("LAMDA", "LAMBDA")
    ): char
    for char in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_SYMBOLS = _GREEK | {"times": "×", "cdot": "·", "pm": "±", "infty": "∞", "ell": "ℓ", "leq": "≤", "geq": "≥"}
_FONTS = "mathrm|mathbf|mathit|mathcal|textrm"
_ATOM = rf"(?:\\(?:{'|'.join(_SYMBOLS)})(?![A-Za-z])|[A-Za-z0-9 +\-=/.,'()*])"
_WORD = rf"(?:{_ATOM}|\\(?:{_FONTS})\{{[A-Za-z0-9 ]+\}})"
_SCRIPT = rf"(?:{_ATOM}|\{{{_WORD}+\}})"
_MARKED = re.compile(rf"\\\(((?:{_WORD}(?:_{_SCRIPT}(?:\^{_SCRIPT})?|\^{_SCRIPT}(?:_{_SCRIPT})?)?)+?)\\\)")


def with_mathematics(latex: str, labels: Iterable[str], escape: Callable[[str], str]) -> str:
    """Escaped LaTeX, with the mathematics of these labels set as such."""
    for label in sorted(filter(_MARKED.search, labels), key=len, reverse=True):
        parts = _MARKED.split(label)
        written = "".join(f"${part}$" if at % 2 else escape(part) for at, part in enumerate(parts))
        latex = latex.replace(escape(label), written)
    return latex


def as_tags(escaped: str) -> str:
    """Text for plotly, with its mathematics as symbols, subscripts and superscripts."""

    def written(marked: re.Match[str]) -> str:
        text = re.sub(rf"\\(?:{_FONTS})\{{(.*?)\}}", r"\1", marked[1])
        text = re.sub(r"\\([A-Za-z]+)", lambda command: _SYMBOLS[command[1]], text)
        for sign, tag in (("_", "sub"), (r"\^", "sup")):
            text = re.sub(rf"{sign}(?:\{{(.*?)\}}|(.))", rf"<{tag}>\1\2</{tag}>", text)
        return text

    return _MARKED.sub(written, escaped)
