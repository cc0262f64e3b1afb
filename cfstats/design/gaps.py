"""Which of a term's columns it can do without, in some rows. See `data/spared.py`."""

from __future__ import annotations

import ast

SPARING = {"ifelse", "pmin", "pmax"}
# The functions and operators that give a missing value for a missing value.
PASSING = {*SPARING, "I", "as_numeric", "as_integer", "abs", "sqrt", "exp", "log", "log2", "log10"}
PASSING |= {"log1p", "round", "floor", "ceiling"}
OPERATORS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare)


def find_spared(tree: ast.AST) -> tuple[set[str], list[ast.expr]]:
    """The names that are read only where a gap can be spared, and the outermost such calls."""
    uses: dict[bool, set[str]] = {True: set(), False: set()}
    calls: list[ast.expr] = []

    def visit(node: ast.AST, is_spared: bool) -> None:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.Name):
            names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            uses[is_spared and isinstance(node, ast.Name)] |= names
            return
        optional = _optional(node)
        if optional and not is_spared and isinstance(node, ast.expr):
            calls.append(node)
        passes = isinstance(node, (*OPERATORS, ast.IfExp, ast.keyword)) or _called(node) in PASSING
        for child in ast.iter_child_nodes(node):
            visit(child, child in optional or (is_spared and passes))

    visit(tree, False)
    return uses[True] - uses[False], calls


def _called(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _optional(node: ast.AST) -> list[ast.AST]:
    """The arguments without which a call can still have a value."""
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if not isinstance(node, ast.Call) or _called(node) not in SPARING:
        return []
    if _called(node) == "ifelse":
        named = [keyword.arg for keyword in node.keywords]
        branches = [keyword for keyword in node.keywords if keyword.arg != "test"]
        return [*node.args["test" not in named :], *branches]
    removes = [keyword.value for keyword in node.keywords if keyword.arg == "na_rm"]
    return list(node.args) if any(getattr(flag, "value", True) for flag in removes) else []
