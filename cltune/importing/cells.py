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
_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff")) | dict.fromkeys(
    map(ord, "\u00a0\u202f"), " "
)


def plain_text(text: str) -> str:
    """One spelling for texts that look alike: accents composed, and nothing invisible in or round it."""
    if text.isascii():
        return text.replace("\0", "").strip()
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


def fault(row: Any, column: str, cause: str) -> CltuneError:
    return CltuneError(f"row {row}, column {column!r}: {cause}")


def first_row(where: pd.Series) -> Any:
    """The first row in which something holds, or None."""
    return next(iter(where.index[where.astype(bool)]), None)


def refuse_formula_errors(cells: pd.Series) -> None:
    for row, cell in cells.drop_duplicates().items():
        if isinstance(cell, str) and _FORMULA_ERROR.fullmatch(cell):
            raise fault(row, str(cells.name), f"{cell!r} is a spreadsheet's error. Put the value there.")


class Numbers:
    """A reader of numbers. It takes the table's decimal mark from cells in which it can be nothing else."""

    def __init__(self, scores: Iterable[Any]) -> None:
        texts = {cell.rstrip("% ") for cell in scores if isinstance(cell, str)}
        # A score is below 1,000, so its mark is a decimal one.
        self._marks = {mark for mark in ".," if any(re.fullmatch(rf"\d*[{mark}]\d+", text) for text in texts)}

    def value(self, cell: Any, row: Any, column: str, small: bool = False) -> Any:
        """A number where the text is one, and otherwise the cell. small: it cannot reach 1,000."""
        if not isinstance(cell, str):
            return cell
        if len(cell) > _MOST_CHARACTERS:
            raise fault(row, column, f"is longer than the limit of {_MOST_CHARACTERS:,} characters.")
        text = re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", cell.translate(_AS_ASCII))
        for mark, other in (".,", ",."):
            if not small and _GROUPED[mark].fullmatch(text):
                if self._marks == {other} or other in text or text.count(mark) > 1:
                    text = text.replace(mark, "")
                elif mark == "," and self._marks != {mark}:
                    raise fault(
                        row, column, f"{cell!r} could be a decimal or thousands. Write it without the comma."
                    )
        if not _NUMBER.fullmatch(text := text.replace(",", ".")):
            return {"true": True, "false": False}.get(cell.lower(), cell)
        return int(text) if text.lstrip("+-").isdecimal() and len(text) < 30 else float(text)

    def column(self, cells: pd.Series, small: bool = False) -> pd.Series:
        known: dict[Any, Any] = {}
        for row, cell in cells.drop_duplicates().items():
            known[cell] = self.value(cell, row, str(cells.name), small)
            if isinstance(known[cell], float) and not math.isfinite(known[cell]):
                known[cell] = str(cell)
        return pd.Series([known[cell] for cell in cells], cells.index, dtype=object, name=cells.name)
