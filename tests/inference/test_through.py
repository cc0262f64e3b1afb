"""Columns that cross rows, against the whole stack by brute force, on simulated person-periods."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import root
from scipy.special import expit

import cfstats as cf
from cfstats.data.records import Records
from cfstats.design.formula import Formula
from cfstats.estimators.cells import Estimand
from cfstats.fits.record import record_of
from cfstats.fits.terms import Terms
from cfstats.inference.dual import values_of
from cfstats.inference.influence import LEVERAGE, Sandwich, Units, influence_of
from cfstats.inference.intervals import DIFFERENCE
from cfstats.inference.linear.matrix import Matrix
from cfstats.inference.links import LOGIT
from cfstats.inference.regression import Block, regress
from cfstats.inference.stack import Stack
from cfstats.inference.through import Placed, assemble, gather, running
from cfstats.models.base import Model
from cfstats.present.report import Report

PEOPLE = 150


@pytest.fixture(scope="module")
def long():
    """Up to five periods each, shuffled, with a confounder that earlier treatment moves."""
    rng, rows = np.random.default_rng(0), []
    for person in range(PEOPLE):
        before, dose, w = 0.0, 0.0, rng.uniform(0.5, 2)
        for period in range(rng.integers(1, 6)):
            x = rng.normal() - 0.5 * before
            a = 1.0 * (rng.random() < expit(0.7 * x + before - 0.5))
            dose += a
            y = 1.0 * (rng.random() < expit(x - 0.3 * dose))
            rows.append((person, period, x, before, a, dose, y, w))
            before = a
    names = ["person", "period", "x", "before", "a", "dose", "y", "w"]
    frame = pd.DataFrame(rows, columns=names).sample(frac=1, random_state=0)
    return {name: frame[name].to_numpy() for name in names} | {"1": np.ones(len(frame))}


def terms(long, *names):
    return np.array([long[name] for name in ("1", *names)])


def persons(long):
    return Units(len(long["a"]), long["person"])


def steps(person, period):
    """For each period but the first, its rows and the one before each."""
    row = {pair: position for position, pair in enumerate(zip(person, period, strict=True))}
    later = [np.flatnonzero(period == k) for k in range(1, int(max(period)) + 1)]
    return [(rows, np.array([row[person[i], period[i] - 1] for i in rows])) for rows in later]


def structural(stack, long):
    """A stabilized model's coefficients, and the mean lag of the weight less its own mean."""
    a, history = long["a"], steps(long["person"], long["period"])

    def chance(*names):
        design = Matrix(terms(long, *names))
        p = LOGIT.mean(
            regress(stack, LOGIT, Block(design, a), key=names, failure="").linear(design)
        )
        return np.where(a == 1, p, 1 - p)

    w = np.exp(running(stack, np.log(chance("before") / chance("before", "x")), history))
    block = Block(Matrix(terms(long, "dose")), w * long["y"], w)
    fit = regress(stack, LOGIT, block, key="structural", failure="")
    centred = w - stack.ratio(w, 1.0)
    parts = [Placed(stack.on(before), gather(stack, centred, before), to) for to, before in history]
    lagged = assemble(len(a), parts)
    return [*fit.combinations(np.eye(2)), stack.ratio(lagged, long["1"])]


def whole_stack(long, weights):
    """Each person's nine equations, and their solution."""
    a, same = long["a"], long["person"][:, None] == long["person"]
    gap = long["period"][:, None] - long["period"]
    top, bottom, x = terms(long, "before"), terms(long, "before", "x"), terms(long, "dose")

    def psi(t):
        p, q = expit(t[:2] @ top), expit(t[2:5] @ bottom)
        w = np.where(same & (gap >= 0), np.where(a == 1, p / q, (1 - p) / (1 - q)), 1).prod(axis=1)
        model = x * w * (long["y"] - expit(t[6:8] @ x))
        lagged = (same & (gap == 1)) @ (w - t[5]) - t[8]
        rows = np.vstack([top * (a - p), bottom * (a - q), w - t[5], model, lagged])
        return (rows * weights) @ np.eye(PEOPLE)[long["person"]]

    return psi, root(lambda t: psi(t).sum(axis=1), np.zeros(9), tol=1e-12).x


def whole_influence(psi, theta, leverage):
    slopes = np.stack([(psi(theta - h) - psi(theta + h)) / 2e-6 for h in 1e-6 * np.eye(9)], -1)
    own = slopes.transpose(1, 0, 2)
    return np.linalg.solve(own.sum(axis=0) - leverage * own, psi(theta).T[:, :, None])[:, 6:, 0]


@pytest.mark.parametrize("cov_type", LEVERAGE)
@pytest.mark.parametrize("weights", ["1", "w"])
def test_a_structural_model_has_the_influence_of_the_whole_stack(long, cov_type, weights):
    weights, leverage = long[weights], LEVERAGE[cov_type]
    psi, theta = whole_stack(long, weights)
    delta = whole_influence(psi, theta, leverage)

    found = structural(Stack(weights[None], Sandwich(persons(long), weights, leverage)), long)
    assert_allclose(values_of(found), theta[6:], atol=1e-9)
    assert_allclose([influence_of(each, PEOPLE) for each in found], delta.T, atol=1e-8)


class StructuralModel(Model):
    """A new model on person-periods, as its author would write it."""

    results_class = cf.Results

    def __init__(self, frame):
        self.frame = frame
        self.records = Records(
            len(frame), weights=frame["w"].to_numpy(), person=frame["person"].to_numpy()
        )
        self.terms = Terms(Formula("y ~ dose", frame), frame)
        self.rows = [Estimand({"term": name}, DIFFERENCE, (), None) for name in self.terms.names]

    def chance(self, stack, role, text):
        terms, a = Terms(Formula(text, self.frame), self.frame), self.frame["a"].to_numpy()
        fit = regress(stack, LOGIT, Block(terms.matrix, a), key=role, failure="It diverged.")
        stack.ledger.record(record_of(role, LOGIT, "a", terms.formula))
        p = LOGIT.mean(fit.linear(terms.matrix))
        return np.where(a == 1, p, 1 - p)

    def statistic(self, stack):
        person, period, y = self.frame[["person", "period", "y"]].to_numpy().T
        ratio = self.chance(stack, "stabilizing", "before") / self.chance(
            stack, "treatment", "before + x"
        )
        w = np.exp(running(stack, np.log(ratio), steps(person, period)))
        fit = regress(
            stack, LOGIT, Block(self.terms.matrix, w * y, w), key="msm", failure="It diverged."
        )
        return enumerate(fit.combinations(self.terms.basis.original))

    def describe(self, estimates):
        estimand = "The log odds of y given the cumulative dose, had treatment been set"
        assumptions = ("There is no unmeasured confounding in any period.",)
        return Report(
            "Structural model of y", estimand, self.records.count, assumptions=assumptions
        )


def test_a_new_model_inherits_its_errors_tables_and_words(long):
    assert len(inspect.getsourcelines(StructuralModel)[0]) < 40
    psi, theta = whole_stack(long, long["w"])
    delta = whole_influence(psi, theta, LEVERAGE["corrected"])[:, :2]
    model = StructuralModel(pd.DataFrame(long))
    results = model.fit()
    assert_allclose(results.params, theta[6:8], atol=1e-9)
    assert_allclose(results.cov_params(), delta.T @ delta, rtol=1e-6)
    assert_allclose(model.fit("bootstrap", n_jobs=1).bse, results.bse, rtol=0.2)
    assert results.summary().to_frame()["Term"].tolist() == ["Intercept", "dose"]
    assert "no unmeasured confounding in any period" in " ".join(results.summary().notes)
    for words in (
        "The probability of treatment came from a logistic regression of a on before and x.",
        "The stabilizing model was a logistic regression of a on before.",
        "sandwich with a correction for leverage",
    ):
        assert words in results.methods()


def test_resamples_run_the_same_code(long):
    first = Stack(long["1"][None])
    structural(first, long)
    counts = np.random.default_rng(1).poisson(1.0, (3, PEOPLE))[:, long["person"]].astype(float)
    found = np.hstack(structural(Stack(counts, starts=first.solutions), long))
    assert_allclose(found, [whole_stack(long, each)[1][6:] for each in counts], atol=2e-3)


@pytest.mark.parametrize("cov_type", LEVERAGE)
def test_a_fit_on_one_period_has_the_influence_of_the_same_rows_in_the_whole(long, cov_type):
    """Each person then has one row, for which the correction for leverage has a closed form."""
    whole = Stack(long["w"][None], Sandwich(persons(long), long["w"], LEVERAGE[cov_type]))
    x, rows = terms(long, "x"), np.flatnonzero(long["period"] == 1)
    rows = rows[np.argsort(long["person"][rows])]
    first = regress(whole, LOGIT, Block(Matrix(x), long["a"]), key=1, failure="")
    part, own = whole.on(rows), Matrix(x[:, rows])
    assert part.sandwich.units.are_distinct
    blocks = {
        0: (whole, Block(Matrix(x), LOGIT.mean(first.linear(Matrix(x))) * long["y"], rows=rows)),
        1: (part, Block(own, LOGIT.mean(first.linear(own, on=part)) * long["y"][rows])),
    }
    fits = [regress(on, LOGIT, block, key=k, failure="") for k, (on, block) in blocks.items()]
    assert_allclose(fits[1].influence.delta, fits[0].influence.delta, atol=1e-9)
