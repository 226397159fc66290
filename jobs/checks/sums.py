"""Works out a sum of whole numbers as bash does."""

import ast
import operator
import re

_SIGNS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_SIGNS |= {ast.Div: operator.floordiv, ast.Mod: operator.mod}


def result(text: str) -> int | None:
    """Return None unless the text is a short sum of numbers, with no step below zero."""
    if not re.fullmatch(r"[0-9+*/%() -]{1,100}", text):
        return None
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
            number = int(_SIGNS[type(sign)](_value(left), _value(right)))
            if 0 <= number < 2**63:  # Outside these bounds, Python and bash differ.
                return number
    raise ValueError
