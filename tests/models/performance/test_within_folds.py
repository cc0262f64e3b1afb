"""What pooling over folds distorts, and the variance that training adds."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.integrate import trapezoid
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import cfstats as cf

IPW = {"strategy": 0, "estimator": "ipw"}


def simulate(n, seed):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 6)), columns=[f"x{j}" for j in range(6)])
    d["a"] = rng.binomial(1, 0.3, n)
    d["y"] = rng.binomial(1, expit(d.x0 - 0.7))
    return d.assign(score=rng.normal(size=n), fold=np.arange(n) % 5, risk=expit(d.x0 - 0.7))


def least_squares(d, train, outcome="score"):
    """Predictions for all of `d` from the untreated of the training rows."""
    x = np.c_[np.ones(len(d)), d.filter(like="x")]
    used = d.index.isin(train.index) & (d.a == 0)
    return x @ np.linalg.lstsq(x[used], d[outcome][used])[0]


def out_of_fold(d, predict):
    return sum((d.fold == k) * predict(d[d.fold != k]) for k in range(5))


@pytest.mark.parametrize(
    ("y", "folds", "changes"),
    [
        ("y", 20, {}),
        ("y", 5, {"weights": "w", "cluster": "site"}),
        ("Surv(time, event)", 5, {"horizon": 2, "treatment": "arm ~ x"}),
    ],
)
def test_a_constant_model_has_an_auc_of_one_half(messy, y, folds, changes):
    formulas = {"outcome": f"{y} ~ x + z", "treatment": "a ~ x", "trial": "s ~ x"}
    fit = cf.cross_validate(
        lambda train: train.data["y"].mean(),
        cf.Study(messy, **formulas | changes),
        folds=folds,
        metric="auc",
        analysis="transport",
    )
    np.testing.assert_allclose(fit.params, 0.5, atol=1e-9)
    roc = fit.roc_curve(estimator="dr").summary_frame()
    np.testing.assert_allclose(roc.estimate, roc.false_positive_rate, atol=1e-9)


def test_the_auc_and_slope_compare_rows_within_folds():
    d = simulate(300, 1)

    def predict(train):
        return expit(4 * least_squares(d, train, "y") - 2)

    fit = cf.cross_validate(
        lambda train: predict(train.data),
        cf.Study(d, "y ~ x0", "a ~ 1"),
        folds="fold",
        metric=["auc", "calibration_slope"],
        **IPW,
    )
    d["x"] = logit(out_of_fold(d, predict))
    untreated = d.assign(x=d.x - d.groupby("fold").x.transform("mean")).query("a == 0")
    folds = [part for _, part in untreated.groupby("fold")]
    pairs = [part.y.sum() * (1 - part.y).sum() for part in folds]
    auc = np.average([roc_auc_score(part.y, part.x) for part in folds], weights=pairs)
    slope = sm.Logit(untreated.y, sm.add_constant(untreated.x)).fit(disp=0).params["x"]
    np.testing.assert_allclose(fit.params, [auc, slope], rtol=1e-6)


def test_small_folds_leave_the_auc_of_a_fixed_score_where_it_was():
    d = simulate(300, 2)
    study, asked = cf.Study(d, "y ~ x0", "a ~ x0", augment=False), {"metric": "auc", "strategy": 1}
    whole = cf.Performance("risk", study, **asked).fit().params.to_numpy()
    within = cf.cross_validate(lambda train: "risk", study, folds=20, repeats=10, **asked)
    np.testing.assert_allclose(within.params, whole, atol=0.02)
    np.testing.assert_allclose(cf.cross_validate("risk", study, **asked).params, whole)


def test_the_variance_from_training_is_its_formula_for_models_and_their_difference():
    d = simulate(200, 3)
    study, untreated = cf.Study(d, "score ~ x0", "a ~ 1"), d.a == 0
    models = {"zero": lambda train: 0.0, "six": lambda train: least_squares(d, train.data)}
    fit = cf.cross_validate(models, study, folds="fold", **IPW)
    g = out_of_fold(d, lambda train: least_squares(d, train))
    fixed = cf.Performance({"zero": 0.0, "six": g}, study, **IPW).fit()
    change = np.full((5, 5), np.nan)
    for j, k in itertools.permutations(range(5), 2):
        other = g.mask(d.fold == j, least_squares(d, d[~d.fold.isin([j, k])]))
        change[j, k] = np.mean(np.square(d.score - other)[untreated])
    change -= np.nanmean(change)
    added = np.nansum(change * change.T)
    assert added > 0.02 * fixed.bse.iloc[1] ** 2
    np.testing.assert_allclose(fit.bse**2, fixed.bse**2 + [0, added])
    variance = fixed.compare().bse.iloc[0] ** 2
    expected = np.sqrt(variance + min(added, variance))
    assert fit.compare().bse.iloc[0] == pytest.approx(expected)
    assert fit.t_test([-1, 1]).sd.item() == pytest.approx(expected)


def test_the_difference_from_a_model_that_learns_only_noise_is_covered():
    """With no signal, a model's excess squared error is the sum of its squared coefficients."""
    errors = []
    for seed in range(40):
        d, excess = simulate(150, seed), []

        def six(train, d=d, excess=excess):
            g = least_squares(d, train.data)
            beta = np.linalg.lstsq(np.c_[np.ones(len(d)), d.filter(like="x")], g)[0]
            excess.append(beta @ beta)
            return g

        study = cf.Study(d, "score ~ 1", "a ~ 1")
        fit = cf.cross_validate({"zero": lambda train: 0.0, "six": six}, study, folds="fold", **IPW)
        found = fit.compare()
        errors.append((found.params.iloc[0] - np.mean(excess[:5])) / found.bse.iloc[0])
    # The estimate of a standard deviation of 1 from 40 draws is uncertain by 0.11.
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.3


def test_repeats_average_over_draws_of_the_folds():
    d, seen = simulate(200, 4), []

    def predict(train):
        seen.append(train.data.index)
        return least_squares(d, train.data)

    fit = cf.cross_validate(predict, cf.Study(d, "score ~ 1", "a ~ 1"), repeats=3, **IPW)
    errors = [
        np.square(d.score - least_squares(d, d.loc[rows])).drop(rows)[d.a == 0]
        for rows in seen[:15]
    ]
    assert fit.params.iloc[0] == pytest.approx(pd.concat(errors).mean())
    assert len({tuple(rows) for rows in seen[:15]}) == 15
    assert "repeated 3 times" in fit.methods()


@pytest.mark.parametrize(("folds", "fits"), [(5, 15), (30, 45)])
def test_the_variance_costs_no_more_with_many_folds(folds, fits):
    calls, study = [], cf.Study(simulate(200, 5), "y ~ 1", "a ~ 1")
    cf.cross_validate(lambda train: calls.append(1) or "risk", study, folds=folds, **IPW)
    assert len(calls) == fits


def test_the_variance_doubles_when_training_cannot_spare_a_second_fold():
    study = cf.Study(simulate(200, 6), "y ~ 1", "a ~ 1")
    fit = cf.cross_validate(lambda train: "risk" if train.nobs > 150 else None, study, **IPW)
    fixed = cf.Performance("risk", study, **IPW).fit()
    assert fit.bse.iloc[0] == pytest.approx(np.sqrt(2) * fixed.bse.iloc[0])
    assert "upper bound" in " ".join(fit.summary().notes)


def test_curves_ignore_the_level_of_each_folds_model():
    d = simulate(500, 7)
    study = cf.Study(d, "y ~ x0", "a ~ 1")

    def fit(shift):
        def predict(train):
            return expit(d.x0 + shift * (train.data.fold.mean() - 2))

        return cf.cross_validate(predict, study, folds="fold", metric="auc", **IPW)

    level, shifted = fit(0), fit(4)
    for kind, column in (("roc_curve", "false_positive_rate"), ("calibration_curve", "prediction")):
        first, second = (getattr(each, kind)().summary_frame() for each in (level, shifted))
        np.testing.assert_allclose(first[[column, "estimate"]], second[[column, "estimate"]])
    roc = shifted.roc_curve().summary_frame()
    area = trapezoid(roc.estimate, roc.false_positive_rate)
    assert area == pytest.approx(shifted.params.iloc[0], abs=0.01)


def test_a_model_with_two_values_gets_two_points_whatever_the_repeats():
    d = simulate(400, 8).eval("high = x0 > 0")
    fit = cf.cross_validate("~ high", cf.Study(d, "y ~ high", "a ~ 1"), repeats=2, **IPW)
    risks = d[d.a == 0].groupby("high").y.mean()
    curves = fit.calibration_curve()
    curve = curves.summary_frame()
    assert len(curves.grouped_frame()) == len(curve)
    np.testing.assert_allclose(curve.estimate, risks)
    np.testing.assert_allclose(curve.prediction, risks, atol=0.01)


def test_columns_that_nothing_names_are_never_read():
    d = simulate(150, 9)
    odd = d.assign(notes=[[i] for i in d.index], blank=None, thing=[{"k": 1}] * len(d))
    first, second = (
        cf.cross_validate("~ x0", cf.Study(frame, "y ~ x0", "a ~ 1"), **IPW) for frame in (d, odd)
    )
    pd.testing.assert_frame_equal(first.summary_frame(), second.summary_frame())
