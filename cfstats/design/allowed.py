"""What an expression in a model's file may hold. Whatever is not listed here is refused.

An expression is run by `eval`, and a file can come from anyone. So it may only do arithmetic on
columns and plain constants, and call these functions. A later release may add to the lists, and
must not take from them.
"""

from __future__ import annotations

import ast
from collections.abc import Container

from .expression import Expression
from .syntax import parse

FUNCTION_NAMES = """
    I C factor as_factor relevel cut bs ns rcs cr cc poly center scale standardize
    log log2 log10 log1p exp exp2 exp10 expm1 sqrt abs sign floor ceiling round sin cos tan
    ifelse pmin pmax c mean median sd quantile min max sum as_numeric as_integer
"""
UFUNC_NAMES = """
    log log2 log10 log1p exp exp2 expm1 sqrt cbrt square power abs absolute sign floor ceil trunc
    minimum maximum sin cos tan tanh arctan arcsinh
"""
CONTRASTS = frozenset({"Treatment", "Sum", "Helmert", "Diff", "Poly"})
CALLED = frozenset(FUNCTION_NAMES.split()) | CONTRASTS
UFUNCS = frozenset(UFUNC_NAMES.split())
VALUES = CONTRASTS | {"Inf", "pi"}
NODES = (
    *(ast.Expression, ast.List, ast.Tuple, ast.Load, ast.IfExp),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.UnaryOp, ast.UAdd, ast.USub, ast.Not, ast.Invert, ast.BoolOp, ast.And, ast.Or),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
CURE = (
    "Make the term a column of the data, or write it with the formula's own functions, such as "
    "mean(x), cut(x, breaks) or x %in% c(1, 2)."
)


def check_allowed(expression: Expression) -> None:
    """Refuse an expression that a file may not hold. Nothing in it is run."""
    if expression.columns == (expression.column,) and expression.text == str(expression.column):
        return  # a column's name, which is never compiled
    parsed = parse(expression.text, frozenset(expression.columns))
    values = {*VALUES, *(f"_{i}_" for i in range(len(parsed.columns)))}
    for name, value in expression.scope.items():
        is_code = callable(value) or isinstance(value, type(ast)) or name in parsed.called
        if is_code or name not in parsed.names or name.startswith("_") or name == "np":
            raise expression.refusal(f"A model's file cannot hold your own {name!r}. {CURE}")
        values.add(name)
    waiting: list[ast.AST] = [ast.parse(parsed.source, mode="eval")]
    while waiting:
        node = waiting.pop()
        if (inside := _inside(node, values)) is None:
            shown = ast.unparse(node.func if isinstance(node, ast.Call) else node)
            for position, column in enumerate(parsed.columns):
                shown = shown.replace(f"_{position}_", str(column))
            what = repr(shown) if shown else "one of its operators"
            raise expression.refusal(f"A model's file cannot hold {what}. {CURE}")
        waiting += inside


def _inside(node: ast.AST, values: Container[str]) -> list[ast.AST] | None:
    """The parts of a node that are still to be checked, or None if it is not allowed."""
    match node:
        case ast.Constant(str() | int() | float() | None):
            return []
        case ast.Name(name) if name in values:
            return []
        case ast.Call(ast.Name(name), arguments, keywords) if name in CALLED:
            named = all(k.arg and not k.arg.startswith("_") for k in keywords)
            return [*arguments, *(k.value for k in keywords)] if named else None
        case ast.Call(ast.Attribute(ast.Name("np"), name), arguments, []) if name in UFUNCS:
            return [*arguments]
    return list(ast.iter_child_nodes(node)) if isinstance(node, NODES) else None
