"""Reads dictionaries as Python prints them. The text is only parsed, and never run."""

import ast
import re
import warnings
from typing import Any

_MOST_CHARACTERS = 1_000_000
# Quoted text, which stays, or an object that prints as no expression, such as <function f at 0x1>.
_OBJECT = re.compile(r"""('(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")|<[^<>\n]*>""")
# How NumPy and torch wrap a value.
_WRAPPER = re.compile(r"((np|numpy)\.)?(float\d+|u?int\d+|bool_?|str_|array)|(torch\.)?tensor")


def dictionary(text: str) -> dict[str, Any] | None:
    """The dictionary that this text shows, or None. A value that is no plain data becomes its own text."""
    if len(text) > _MOST_CHARACTERS or not text.lstrip().startswith("{"):
        return None
    quoted = _OBJECT.sub(lambda found: found[1] or repr(found[0].partition(" at 0x")[0]), text.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(quoted, mode="eval").body
        return _value(tree) if isinstance(tree, ast.Dict) else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=bool() | int() | float() | str() | None):
            return node.value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List() | ast.Tuple():
            return [_value(item) for item in node.elts]
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            return {str(_value(key)): _value(value) for key, value in pairs if key}
        case ast.Call(args=[inner]) if _WRAPPER.fullmatch(ast.unparse(node.func)):
            return _value(inner)
    return ast.unparse(node)
