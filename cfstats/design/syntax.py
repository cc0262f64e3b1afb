"""Text in the habits of R or Python, turned into Python code that works row by row."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import itertools
import keyword
import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from types import CodeType
from typing import NamedTuple

import numpy as np

from ..data.frames import not_a_column
from ..errors import CfstatsError
from .gaps import find_spared

MAX_DEPTH = 50
NAME = r"[^\W\d][\w\u0300-\u036f]*(?:\.[\w\u0300-\u036f]*)*"
NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
STRING = r"""[rb]?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
TOKEN = re.compile(rf"{STRING}|`[^`]+`|{NUMBER}|\.?{NAME}|%in%|%%|%/%|\*\*|//|[<>=!]=|&&|\|\||\S")
AS_LABEL = re.compile(r"\b(C|factor|as_factor) \( _\d+_ [,)]|_\d+_\.astype \( .?str.? \)")
WORDS = {"and", "or", "not", "in", "is", "if", "else", "for"}
# `&` and `|` become words so that they bind less tightly than a comparison, as in R.
PYTHON = {
    **{"^": "**", "TRUE": "True", "FALSE": "False", "NULL": "None"},
    **{"&": "and", "&&": "and", "|": "or", "||": "or"},
    **{f"as.{name}": f"as_{name}" for name in ("factor", "numeric", "integer")},
}
OPEN, CLOSE = ("(", "[", "{"), (")", "]", "}")
SPECIAL = {"%%": "%", "%/%": "//", "%in%": "in"}
SIGNS = {"+", "-", "~"}
BELOW_NOT = {"and", "or", "if", "else", "for", "lambda", ",", ":", "="}
BELOW_SPECIAL = {
    *BELOW_NOT,
    *("*", "/", "//", "%", "@", "<", "<=", ">", ">=", "==", "!=", "not", "in", "is"),
}
SPACED = {*"+-*/%^<>&|@", "**", "//", "<=", ">=", "==", "!=", "&&", "||", *SPECIAL, *WORDS}
HISTORY = ("lag", "cumulative", "baseline", "followup")  # whose calls are the names of columns
ADVICE = {
    "offset": "offset() is not a term. Give the column as offset= instead.",
    "strata": "strata() is not a term. Adjust with C(column), or get subgroups with by=.",
    "cluster": "cluster() is not a term. Give the column as cluster= instead.",
    **{
        name: f"{name}() works within a person's periods, in a cf.LongStudy. Elsewhere, make the "
        "column first."
        for name in HISTORY
    },
    "Event": "Event() must be the whole left side of a LongStudy's outcome formula.",
    "s": "s() is not available. Use a spline such as ns(x, 4).",
    "Surv": "Surv() must be the whole left side, as in 'Surv(time, event) ~ x'.",
    "cbind": "cbind() is not available. Give one outcome, with one row for each person.",
}
# The arguments that are true or false, for which R also writes T and F.
FLAGS = {"na_rm", "raw", "simple", "right", "include_lowest", "ordered_result", "ordered", "labels"}
FLAGS |= {"center", "scale", "intercept", "names"}
COMPARING = {"isin": "In", "eq": "Eq", "ne": "NotEq"}  # methods of a Series
READS_MISSING = {"is.na", "isna", "isnull", "notna", "notnull", "fillna", "isnan", "nan_to_num"}


def tokenize(text: str) -> list[str]:
    """Names (dots included), numbers, strings, `quoted names` and operators."""
    tokens = TOKEN.findall(text)
    levels = [0, *depths(tokens)]
    if max(levels) > MAX_DEPTH:
        raise CfstatsError(f"A term is nested over {MAX_DEPTH} deep. Make it a column first.")
    if min(levels) < 0 or levels[-1]:
        raise CfstatsError("The brackets do not match. Close each one that is opened.")
    return tokens


def depths(tokens: list[str]) -> Iterator[int]:
    """How many brackets are open after each token."""
    return itertools.accumulate((token in OPEN) - (token in CLOSE) for token in tokens)


def split(tokens: list[str], separator: str) -> list[list[str]]:
    """The pieces between the separators that are outside all brackets."""
    pieces: list[list[str]] = [[]]
    for token, depth in zip(tokens, depths(tokens), strict=True):
        if token == separator and not depth:
            pieces.append([])
        else:
            pieces[-1].append(token)
    return pieces


def spell(tokens: list[str]) -> str:
    """Tokens with standard spacing, which is how patsy names a term."""
    text, last = "", "("
    for token in tokens:
        unary = token in ("-", "+", "not") and (last in SPACED or last in (*OPEN, ",", "=", ":"))
        if token in SPACED and not unary:
            text = f"{text.rstrip()} {token} "
        else:
            adjacent = re.fullmatch(r"\w\w", text[-1:] + token[0])
            text += f" {token}" if adjacent else token
            text += " " if token in (",", ":", "not") else ""
        last = token
    return text.strip()


def history_calls(tokens: list[str]) -> Iterator[slice]:
    """Where the outermost calls of lag() and its like are."""
    levels, end = [0, *depths(tokens)], 0
    for start, token in enumerate(tokens):
        if start >= end and token in HISTORY and tokens[start + 1 : start + 2] == ["("]:
            end = levels.index(levels[start], start + 2)
            yield slice(start, end)


def is_history_call(name: Hashable) -> bool:
    return isinstance(name, str) and name.endswith(")") and name.partition("(")[0] in HISTORY


class Parsed(NamedTuple):
    """Compiled code, in which `_0_`, `_1_`, ... stand for `columns`."""

    code: CodeType
    columns: tuple[Hashable, ...]
    names: tuple[str, ...]  # everything else that the code looks up
    called: frozenset[str]  # those of the names that it calls
    operands: frozenset[str]  # those that it computes with, which must not be arrays
    bare: bool  # the code is one column
    computed: frozenset[int]  # the columns that it uses as more than labels
    reaches_in: bool  # it uses attributes, indexing or @, which can read other rows
    matches: bool  # it may compare a column with a label
    spared: frozenset[int]  # the columns that it needs in some rows only
    sparing: CodeType  # the calls that spare them, as a tuple
    source: str  # what was compiled, before operators and calls were rerouted


@functools.lru_cache(maxsize=1024)
def parse(text: str, columns: frozenset[Hashable]) -> Parsed:
    """Compile one expression."""
    source, used = _translate(tokenize(text), columns)
    try:
        tree = ast.parse(source, mode="eval")
        nodes = list(ast.walk(tree))
        found = [node for node in nodes if isinstance(node, ast.Name)]
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {node.id for node in found if isinstance(node.ctx, ast.Store)}
        local |= {f"_{i}_" for i in range(len(used))}
        names = tuple(dict.fromkeys(node.id for node in found if node.id not in local))
        calls = [node.func for node in nodes if isinstance(node, ast.Call)]
        called = frozenset(node.id for node in calls if isinstance(node, ast.Name))
        operands = frozenset(name for node in nodes for name in _operands(node))
        optional, sparing = find_spared(tree)
        tuple_of_calls = _compile(ast.Expression(ast.Tuple(copy.deepcopy(sparing), ast.Load())))
        code = _compile(tree)
    except CfstatsError:
        raise
    except (SyntaxError, ValueError) as error:
        raise CfstatsError(
            f"{text!r} cannot be read. Compare with ==, put text in quotes, and put a column "
            "name that has spaces or symbols in `backticks`."
        ) from error
    except (RecursionError, MemoryError) as error:
        raise CfstatsError("A term is nested too deep. Make it a column first.") from error
    rest = AS_LABEL.sub("", source)
    computed = frozenset(i for i in range(len(used)) if f"_{i}_" in rest)
    reaches_in = any(
        isinstance(node, ast.Subscript | ast.MatMult | ast.comprehension)
        or (isinstance(node, ast.Attribute) and not _is_ufunc(node))
        for node in nodes
    )
    return Parsed(
        code,
        tuple(used),
        names,
        called,
        operands,
        bare=source == "_0_",
        computed=computed,
        reaches_in=reaches_in,
        matches=any(map(_matches, nodes)),
        spared=frozenset(i for i in range(len(used)) if f"_{i}_" in optional),
        sparing=tuple_of_calls,
        source=source,
    )


def _compile(tree: ast.Expression) -> CodeType:
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # refused when run
        return compile(ast.fix_missing_locations(_RowWise().visit(tree)), "<formula>", "eval")


def _operands(node: ast.AST) -> list[str]:
    """The names that a node puts where a column could stand."""
    parts: Sequence[ast.AST] = []
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        every = node.func.id in ("ifelse", "pmin", "pmax")
        parts = node.args if every else [] if node.func.id == "c" else node.args[:1]
    elif isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.In | ast.NotIn):
        parts = [node.left, *node.comparators]
    elif isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.IfExp | ast.Expression):
        parts = list(ast.iter_child_nodes(node))
    return [part.id for part in parts if isinstance(part, ast.Name)]


def _matches(node: ast.AST) -> bool:
    named = isinstance(node, ast.Attribute) and node.attr in COMPARING
    return named or isinstance(node, ast.Eq | ast.NotEq | ast.In | ast.NotIn)


def _is_ufunc(node: ast.Attribute) -> bool:
    in_numpy = isinstance(node.value, ast.Name) and node.value.id == "np"
    return in_numpy and isinstance(vars(np).get(node.attr), np.ufunc)


def _translate(tokens: list[str], columns: frozenset[Hashable]) -> tuple[str, list[Hashable]]:
    """Python source with a placeholder for each column, and those columns."""
    used: list[Hashable] = []

    def placeholder(name: Hashable) -> str:
        if name not in columns:
            raise CfstatsError(not_a_column(name, columns))
        if name not in used:
            used.append(name)
        return f"_{used.index(name)}_"

    for call in reversed(list(history_calls(tokens))):
        if (text := spell(tokens[call])) in columns:
            tokens[call] = [f"`{text}`"]
    words: list[str] = []
    rest = ["", "", "", *reversed(tokens)]
    while token := rest.pop():
        called = rest[-1] == "("
        if called and (token in READS_MISSING or token.rpartition(".")[2] in READS_MISSING):
            raise CfstatsError(
                f"{token}() would never see a missing value, since a row that has one counts as "
                "missing. Fill the column, or make the indicator, in the data first."
            )
        if token == "Q" and called and re.fullmatch(rf"{STRING}|{NUMBER}", rest[-2]):
            word = placeholder(_quoted(rest[-2], closed=rest[-3] == ")"))
            del rest[-3:]
        elif token in ("T", "F") and words[-1:] == ["="] and words[-2:-1] and words[-2] in FLAGS:
            word = str(token == "T")
        elif re.fullmatch(r"_\d+_", token) and token not in columns:  # as a placeholder is spelt
            raise CfstatsError(not_a_column(token, columns))
        elif token[0] == "`" and len(token) > 1:
            word = placeholder(token[1:-1])
        elif token in WORDS or not re.fullmatch(NAME, token):
            word = PYTHON.get(token, token)
        elif rest[-1] == "=":
            if token in columns and words[-2:] in (["I", "("], ["ifelse", "("]):
                raise CfstatsError(f"To compare {token!r} with a value, write ==, not =.")
            word = token.replace(".", "_")
        else:  # the longest start of a dotted name that is a column: age.at.entry.mean()
            parts = token.split(".")
            starts = [".".join(parts[:i]) for i in range(len(parts) - called, 0, -1)]
            name = next((s for s in starts if s in columns), None)
            if name is None or (name in ("np", "pd") and name != token):
                word = PYTHON.get(token, token)
            else:
                word = placeholder(name) + token[len(name) :]
        words.append(word)
    return _bracketed(iter(words)), used


def _bracketed(words: Iterator[str]) -> str:
    """Python source up to the bracket that closes this level, with R's precedence in brackets.

    In R, `%%`, `%/%` and `%in%` bind more tightly than `*`, and less than `^` and a sign. `!` may
    stand anywhere, and negates everything up to the next `&` or `|`.
    """
    items, end = [], ""
    for word in words:
        if word in CLOSE:
            end = f" {word}"
            break
        items.append(f"{word} {_bracketed(words)}" if word in OPEN else word)
    while "!" in items:
        start = len(items) - 1 - items[::-1].index("!")
        stop = next((i for i in range(start, len(items)) if items[i] in BELOW_NOT), len(items))
        items[start:stop] = [f"( not {_specials(items[start + 1 : stop])} )"]
    return _specials(items) + end


def _specials(items: list[str]) -> str:
    """Each run of special operators in brackets, from the left."""
    done: list[str] = []
    run: list[str] = []
    last = ","
    for item in [*items, ","]:
        operand_is_due = last in BELOW_SPECIAL or last in SPECIAL or last in {*SIGNS, "**"}
        ends_run = item in BELOW_SPECIAL or (item in SIGNS and not operand_is_due)
        if (ends_run or item in SPECIAL) and not SPECIAL.keys().isdisjoint(run):
            run = ["(", *(SPECIAL.get(word, word) for word in run), ")"]
        if ends_run:
            done += [*run, item]
            run = []
        else:
            run.append(item)
        last = item
    return " ".join(done[:-1])


def _quoted(token: str, closed: bool) -> Hashable:
    """The name inside Q()."""
    with contextlib.suppress(SyntaxError, ValueError):
        if closed:
            return ast.literal_eval(token)
    raise CfstatsError('Q() takes one column\'s name in quotes, as in Q("blood pressure").')


def quote(name: Hashable) -> str:
    """A column's name as it can be written inside any term."""
    plain = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    return str(name) if plain or is_history_call(name) else f"Q({name!r})"


def _call(function: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), list(args), [])


class _RowWise(ast.NodeTransformer):
    """Send operators and calls through the functions of `operators.py`."""

    def __init__(self) -> None:
        self.calls = 0

    def visit_Lambda(self, node: ast.expr) -> ast.expr:
        return node  # its body is plain Python, run once for each value

    visit_ListComp = visit_GeneratorExp = visit_DictComp = visit_SetComp = visit_Lambda

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        self.calls += 1
        call = _call("_call_", ast.Constant(self.calls), node.func, *node.args)
        call.keywords = node.keywords
        return call

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        sides = self.visit(node.left), self.visit(node.right)
        return _call("_arithmetic_", ast.Constant(type(node.op).__name__), *sides)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if getattr(getattr(node.value, "func", None), "id", None) in ("c", "quantile"):
            raise CfstatsError(
                "R counts positions from 1 and Python from 0, so the result of c() or quantile() "
                "takes no [ ]. Ask for the one value, as in quantile(x, 0.25)."
            )
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_not_", operand)
        return ast.UnaryOp(node.op, _call("_number_", operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        function = "_and_" if isinstance(node.op, ast.And) else "_or_"
        return _call(function, *map(self.visit, node.values))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _call("_if_", *map(self.visit, (node.test, node.body, node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        pairs = [
            _call("_compare_", ast.Constant(type(op).__name__), left, right)
            for op, left, right in zip(node.ops, sides, sides[1:], strict=False)
        ]
        return pairs[0] if len(pairs) == 1 else _call("_and_", *pairs)
