"""What the formula engine assumes of formulaic, so that a release that changes it fails here."""

import ast
import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from formulaic.transforms import stateful_transform
from scipy.interpolate import BSpline

import cfstats as cf
from cfstats.design._formulaic import (
    FAULTS,
    LostSquare,
    coding,
    constraints_of,
    terms_of,
    transform,
)
from cfstats.design.expression import Memory

X = np.random.RandomState(0).uniform(0, 10, 40)
LEVELS = ["a", "b", "c"]


def test_one_module_imports_formulaic():
    importers = set()
    for path in Path(cf.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            if any(name.partition(".")[0] == "formulaic" for name in names):
                importers.add(path.name)
    assert importers == {"_formulaic.py"}


@pytest.mark.parametrize("slow", ["formulaic", "scipy.optimize", "scipy.stats"])
def test_importing_the_package_does_not_load(slow):
    code = f"import sys, cfstats; sys.exit({slow!r} in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("b + a", "1 b a"),
        ("a : b + c", "1 a:b c"),  # in the order written, and not by degree
        ("a + a", "1 a"),
        ("0 + a", "a"),
        ("a - 1", "a"),
        ("a * b - a", "1 b a:b"),
        ("a - b", "1 a"),
        ("a / b", "1 a a:b"),
        ("a %in% b", "1 a:b"),
        ("a * b : c", "1 a b:c a:b:c"),
        ("a + b %in% c : d", "1 a b:c:d"),
        ("( a + b ) : ( c + d )", "1 a:c a:d b:c b:d"),
        ("( a + b + c ) ** 2", "1 a b c a:b a:c b:c"),
        ("( a + b ) ^ 2 : c", "1 a:c b:c a:b:c"),
    ],
)
def test_terms_expand_in_order_with_our_operators(text, expected):
    assert " ".join(":".join(term) or "1" for term in terms_of(text)) == expected


def test_errors_of_our_operators_pass_through_the_parser():
    with pytest.raises(LostSquare, match=r"^a:b$"):
        terms_of("( a : b ) * ( a : b )")
    with pytest.raises(cf.CfstatsError, match="whole number"):
        terms_of("( a + b ) ** c")


@pytest.mark.parametrize("text", ["a +", "a b", "* a", "( a"])
def test_bad_algebra_raises_a_known_fault(text):
    with pytest.raises(FAULTS):
        terms_of(text)


@pytest.mark.parametrize(
    ("name", "suffixes", "codes"),
    [
        ("Treatment", ["[T.b]", "[T.c]"], [1, 2]),  # the levels that they mark
        ("Sum", ["[S.a]", "[S.b]"], [[1, 0, -1], [0, 1, -1]]),
        ("Helmert", ["[H.b]", "[H.c]"], [[-1, 1, 0], [-1, -1, 2]]),
        ("Diff", ["[D.b]", "[D.c]"], np.array([[-2, 1, 1], [-1, -1, 2]]) / 3),
        ("Poly", ["[.L]", "[.Q]"], np.array([[-1, 0, 1], [1, -2, 1]]) / np.sqrt([[2], [6]])),
    ],
)
def test_contrasts_have_their_textbook_codes(name, suffixes, codes):
    found = coding(transform(name)(), LEVELS, reduced=True)
    assert found[0] == suffixes
    np.testing.assert_allclose(found[1], codes, atol=1e-12)


def test_a_factor_that_keeps_its_levels_is_one_indicator_each():
    suffixes, codes = coding(None, LEVELS, reduced=False)
    assert suffixes == ["[a]", "[b]", "[c]"]
    assert codes == [0, 1, 2]


@pytest.mark.parametrize("make", [transform("Treatment"), transform("contr").treatment])
def test_a_reference_level_is_a_dataclass_field_named_base(make):
    assert make("b").base == "b"
    assert coding(dataclasses.replace(make("b"), base="c"), LEVELS, True)[0] == ["[T.a]", "[T.b]"]
    assert not isinstance(make().base, str | int | float)  # so it is not taken for a level


def test_a_matrix_is_a_contrast_with_a_row_for_each_level():
    np.testing.assert_array_equal(coding([[1], [2], [4]], LEVELS, True)[1], [[1, 2, 4]])
    with pytest.raises((ValueError, IndexError, TypeError)):
        coding([[1], [2]], LEVELS, True)


@pytest.mark.parametrize(
    ("name", "args"),
    [("bs", [5]), ("poly", [2]), ("cr", [4]), ("cc", [4]), ("center", []), ("scale", [])],
)
def test_a_transform_keeps_what_it_learnt_in_the_state(name, args):
    def columns(x):
        result = transform(name)(x, *args, _state=state)
        result = getattr(result, "__wrapped__", result)
        return np.array(list(result.values())).T if isinstance(result, dict) else result

    state = {}
    fitted = columns(X)
    assert type(fitted) is np.ndarray
    assert fitted.shape == (len(X), *args)
    np.testing.assert_allclose(columns(X[:7]), fitted[:7], atol=1e-12)


def test_scale_divides_by_the_sample_deviation():
    scaled = transform("scale")(X, _state={})
    np.testing.assert_allclose(scaled, (X - X.mean()) / X.std(ddof=1))


def test_bs_takes_its_arguments_in_order_and_names_its_bounds():
    state = {}
    basis = transform("bs")(X, None, [4.0], 2, True, -1, 11, "raise", _state=state)
    assert (state["lower_bound"], state["upper_bound"]) == (-1, 11)
    expected = BSpline.design_matrix(X, [-1, -1, -1, 4, 11, 11, 11], 2).toarray()
    np.testing.assert_allclose(np.array(list(basis.values())).T, expected, atol=1e-12)


def test_poly_takes_the_degree_and_then_raw():
    np.testing.assert_allclose(transform("poly")(X, 2, True, _state={}), np.c_[X, X**2])


@pytest.mark.parametrize("name", ["cr", "cc"])
def test_a_cubic_spline_is_sized_by_the_argument_that_is_checked(name):
    assert list(inspect.signature(transform(name)).parameters)[1] == "df"


def test_a_users_stateful_transform_is_recognized():
    @stateful_transform
    def less_first(x, _state=None):
        return x - _state.setdefault("first", x[0])

    memory = Memory()
    memory.call(len(X), 1, less_first, X)
    np.testing.assert_array_equal(memory.call(None, 1, less_first, X[5:]), X[5:] - X[0])


def test_constraints_come_from_text_or_from_a_pair():
    for spec in "a = 2 * b + 1, c", (np.array([[1, -2, 0], [0, 0, 1]]), np.array([1, 0])):
        matrix, constants = constraints_of(spec, LEVELS)
        assert (matrix.tolist(), constants.tolist()) == ([[1, -2, 0], [0, 0, 1]], [1, 0])


@pytest.mark.parametrize("spec", ["d = 0", "a * b = 0", "a = = 0", (np.eye(2), np.zeros(2))])
def test_bad_constraints_raise_a_known_fault(spec):
    with pytest.raises((*FAULTS, RuntimeError)):
        constraints_of(spec, LEVELS)
