"""Spells out each abbreviation where a page first needs it, and on hover everywhere."""

import re

from markupsafe import Markup, escape

MEANINGS = {
    "FAA": "final average accuracy",
    "AAA": "average anytime accuracy",
    "WCA": "worst-case accuracy",
    "BWT": "backward transfer",
    "FWT": "forward transfer",
    "EMA": "exponential moving average",
    "TPE": "tree-structured Parzen estimator",
    "sd": "standard deviation",
}
_ANY = re.compile(rf"(?<![\w.-])({'|'.join(MEANINGS)})(?![\w-])")


class Explainer:
    """A Jinja filter for one page."""

    def __init__(self) -> None:
        self._explained: set[str] = set()

    def __call__(self, text: str) -> Markup:
        self._explained |= {short for short, meaning in MEANINGS.items() if meaning in text}
        return Markup(_ANY.sub(self._marked, escape(text)))

    def _marked(self, found: re.Match[str]) -> str:
        short, first = found[1], found[1] not in self._explained
        self._explained.add(short)
        marked = f'<abbr title="{MEANINGS[short]}">{short}</abbr>'
        return f"{MEANINGS[short]} ({marked})" if first else marked
