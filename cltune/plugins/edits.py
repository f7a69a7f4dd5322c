"""Tells an edit that can change what code does from one to its comments or formatting."""

import ast
from functools import lru_cache
from pathlib import Path

from cltune.plugins.source_code import Sources

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_TOP_LEVEL = "its top level"
_MOST_NAMED = 5


def same_code(first: Sources, second: Sources) -> bool:
    """Whether they do the same. Both are parsed now, as syntax trees differ between Python's versions."""
    return [_meaning(*source) for source in first] == [_meaning(*source) for source in second]


def edit_text(path: str, old: str, new: str) -> str:
    """The file, and its functions and classes that differ. Empty if only comments or formatting do."""
    if _meaning(path, old) == _meaning(path, new):
        return ""
    before, after = (_parts(tree) if (tree := _tree(path, text)) else {} for text in (old, new))
    names = [name for name in after | before if before.get(name) != after.get(name)]
    named = ", ".join([*names[:_MOST_NAMED], "…"] if len(names) > _MOST_NAMED else names)
    return f"{Path(path).name} ({named})" if before and after and names else Path(path).name


@lru_cache(maxsize=256)
def _meaning(path: str, text: str) -> str:
    return ast.dump(tree) if (tree := _tree(path, text)) else text


def _tree(path: str, text: str) -> ast.Module | None:
    """The syntax tree, without docstrings unless the code reads them. None for what is not Python."""
    if not path.lower().endswith(".py"):
        return None
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None
    for node in ast.walk(tree) if "__doc__" not in text else ():
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _parts(node: ast.Module | ast.ClassDef, name: str = "") -> dict[str, str]:
    heading = [*node.bases, *node.decorator_list] if isinstance(node, ast.ClassDef) else []
    rest = [statement for statement in node.body if not isinstance(statement, _DEFINITIONS)]
    parts = {name or _TOP_LEVEL: repr([ast.dump(item) for item in (*heading, *rest)])}
    for child in node.body:
        if isinstance(child, _DEFINITIONS):
            own = f"{name}.{child.name}".lstrip(".")
            parts |= _parts(child, own) if isinstance(child, ast.ClassDef) else {own: ast.dump(child)}
    return parts
