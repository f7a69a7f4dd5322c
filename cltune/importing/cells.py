"""Reads a table's cells as spreadsheets and experiment trackers write them."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import pandas as pd

from cltune.errors import CltuneError
from cltune.report.escaping import for_spreadsheet

_BLANK = ("", "nan", "na", "n/a", "#n/a", "null", "-", "–", "—", "<na>")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([.,]\d+)?") for mark in ".,"}
_MOST_CHARACTERS = 10_000
_AS_ASCII = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
_FORMULA_ERROR = re.compile(r"#(DIV/0!|NAME\?|[A-ZÀ-Þ_¡]{3,}[!?]|#{2,})|Err:\d{3}")
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\0\u00ad\u200b\u200e\u200f\u2060\ufeff")


def plain_text(text: str) -> str:
    """One spelling for texts that look alike: accents composed, and nothing invisible in or round it."""
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).encode(errors="replace").decode().strip()


def cleaned(cell: Any) -> Any:
    """A cell's content: None, a bool, a number, or text without the space round it."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, str):
        text = plain_text(cell)
        text = text[1:] if text[:1] == "'" and for_spreadsheet(text[1:]) == text else text
        return None if text.lower() in _BLANK else text
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, default=str, ensure_ascii=False)
    return None if pd.isna(cell) else cell if isinstance(cell, bool | int | float) else str(cell)


def refuse(cells: pd.Series, wrong: pd.Series, cause: str) -> None:
    """Stops at the first wrong cell, if there is one."""
    for row, cell in cells[wrong.astype(bool)].items():
        shown = "nothing" if pd.isna(cell) else f"{cell!r:.60}"
        raise CltuneError(f"row {row}, column {cells.name!r} has {shown}. {cause}")


class Numbers:
    """A reader of numbers. It takes the table's decimal mark from cells in which it can be nothing else."""

    def __init__(self, scores: Iterable[Any]) -> None:
        texts = {cell.rstrip("% ") for cell in scores if isinstance(cell, str)}
        # A score is below 1,000, so its mark is a decimal one.
        self._marks = {mark for mark in ".," if any(re.fullmatch(rf"\d*[{mark}]\d+", text) for text in texts)}

    def value(self, cell: Any, small: bool = True) -> Any:
        """A finite number where the cell is one, and otherwise its text. small: it cannot reach 1,000."""
        if not isinstance(cell, str) or len(cell) > _MOST_CHARACTERS:
            return str(cell) if cell in (math.inf, -math.inf) else cell
        text = re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", cell.translate(_AS_ASCII))
        for mark, other in (".,", ",."):
            if not small and _GROUPED[mark].fullmatch(text):
                if self._marks == {other} or other in text or text.count(mark) > 1:
                    text = text.replace(mark, "")
                elif mark == "," and self._marks != {mark}:
                    return None
        if not _NUMBER.fullmatch(text := text.replace(",", ".")) or math.isinf(float(text)):
            return {"true": True, "false": False}.get(cell.lower(), cell)
        return int(text) if text.lstrip("+-").isdecimal() and len(text) < 30 else float(text)

    def column(self, cells: pd.Series, small: bool = False) -> pd.Series:
        known = {cell: self.value(cell, small) for cell in cells.unique()}
        errors = [cell for cell in known if _FORMULA_ERROR.fullmatch(str(cell))]
        refuse(cells, cells.isin(errors), "That is a spreadsheet's error. Put the value there.")
        values = pd.Series([known[cell] for cell in cells], cells.index, dtype=object, name=cells.name)
        refuse(cells, values.isna() & cells.notna(), "That could be a decimal or thousands. Drop the comma.")
        return values
