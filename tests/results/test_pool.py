import pickle

import numpy as np
import pytest
from scipy import stats

import cfstats as cf

M = 5


@pytest.fixture
def studies(cohort, make_study):
    """The cohort with a fifth of its ages, and of its outcomes, drawn at random each time."""
    rng, hidden = np.random.default_rng(0), cohort.index % 5 == 0

    def filled():
        return cohort.assign(
            **{c: cohort[c].mask(hidden, rng.permutation(cohort[c])) for c in ("age", "y")}
        )

    return [make_study(filled()) for _ in range(M)]


def by_hand(values, errors, complete=np.inf):
    """The estimate, error, degrees of freedom and missing information, as Rubin has them."""
    within, between = np.mean(np.square(errors), axis=0), np.var(values, axis=0, ddof=1)
    r = (1 + 1 / M) * between / within
    dof = (M - 1) * (1 + 1 / r) ** 2
    if np.isfinite(complete):
        observed = (complete + 1) / (complete + 3) * complete / (1 + r)
        dof = dof * observed / (dof + observed)
    return np.mean(values, axis=0), np.sqrt(within * (1 + r)), dof, (r + 2 / (dof + 3)) / (r + 1)


def tailored(studies, formula="~ age + bmi"):
    return [cf.TailoredModel(formula, s, strategy=1, analysis="joint").fit("HC0") for s in studies]


@pytest.mark.parametrize("complete", [None, 30])
def test_rubins_rules(studies, complete):
    fits = tailored(studies)
    pooled = pickle.loads(pickle.dumps(cf.pool(fits, dof=complete)))
    value, se, dof, fmi = by_hand(
        [f.params for f in fits], [f.bse for f in fits], complete or np.inf
    )
    assert np.allclose([pooled.params, pooled.bse, pooled.dof, pooled.fmi], [value, se, dof, fmi])
    assert np.allclose(pooled.conf_int()[1], value + stats.t.ppf(0.975, dof) * se)
    between = np.cov([f.params for f in fits], rowvar=False)
    total = np.mean([f.cov_params() for f in fits], axis=0) + (1 + 1 / M) * between
    assert np.allclose(pooled.cov_params(), total, rtol=1e-8, atol=0)
    assert "Fraction of missing information" in " ".join(pooled.summary().as_text().split())


def test_hypotheses(studies):
    fits = tailored(studies)
    pooled, each = cf.pool(fits), [f.t_test("age = bmi") for f in fits]
    value, se, dof, _ = by_hand([t.effect.item() for t in each], [t.sd.item() for t in each])
    expected = 2 * stats.t.sf(abs(value / se), dof)
    assert np.allclose(pooled.t_test("age = bmi").pvalue, expected)
    assert np.allclose(pooled.wald_test("age = bmi").pvalue, expected)
    q = np.array([f.params.iloc[1:] for f in fits])
    inverse = np.linalg.inv(np.mean([f.cov_params().iloc[1:, 1:] for f in fits], axis=0))
    r, t = (1 + 1 / M) * np.trace(np.cov(q.T) @ inverse) / 2, 2 * (M - 1)
    both = pooled.wald_test("age = 0, bmi = 0")
    assert both.fvalue == pytest.approx(q.mean(0) @ inverse @ q.mean(0) / (2 * (1 + r)))
    assert both.df_denom == pytest.approx(4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2)


def test_ratios_are_pooled_on_the_log_scale(studies):
    fits = [cf.TreatmentEffect(s, measure="ratio", estimator="dr").fit("HC0") for s in studies]
    value, se, dof, _ = by_hand([np.log(f.params) for f in fits], [f.bse / f.params for f in fits])
    pooled = cf.pool(fits)
    assert np.allclose(np.log(pooled.conf_int()[0]), value - stats.t.ppf(0.975, dof) * se)
    assert np.allclose(pooled.e_value()["risk_ratio"], np.exp(value))


def test_pooling_commutes_with_benchmarks_and_tilts(studies):
    fits = [cf.TreatmentEffect(s, estimator="dr").fit("HC0") for s in studies]
    first, second = cf.pool(fits).benchmark(0.1), cf.pool([f.benchmark(0.1) for f in fits])
    assert np.allclose(first.conf_int(), second.conf_int())
    assert np.allclose(first.test_equivalence()["pvalue"], second.test_equivalence()["pvalue"])
    assert np.allclose(first.sensitivity(0.5).conf_int(), second.sensitivity(0.5).conf_int())
    each = [f.sensitivity([0, 0.5]) for f in fits]
    value, se, dof, _ = by_hand([f.params for f in each], [f.bse for f in each])
    assert np.allclose(cf.pool(each).conf_int()[1], value + stats.t.ppf(0.975, dof) * se)


def test_predictions_are_pooled_even_when_the_terms_differ(studies, cohort):
    fits, rows = tailored(studies, "~ center(age) + bmi"), cohort.head(20)
    with pytest.warns(cf.CfstatsWarning, match="different knots, centres"):
        pooled = cf.pool(fits)
    each = [f.get_prediction(rows) for f in fits]
    value, se, dof, _ = by_hand([p.linear for p in each], [p.linear_se for p in each])
    frame = pooled.get_prediction(rows).summary_frame()
    assert np.allclose(pooled.predict(rows), stats.logistic.cdf(value))
    assert np.allclose(frame["upper"], stats.logistic.cdf(value + stats.t.ppf(0.975, dof) * se))
    assert (pooled.confidence_band(rows)["upper"] > frame["upper"]).all()
    with pytest.raises(cf.CfstatsError, match="data="):
        pooled.predict()


def test_identical_results_pool_to_themselves(make_study):
    fit = cf.Performance("risk", make_study(), metric=["brier", "oe_ratio"]).fit("HC0")
    with pytest.warns(cf.CfstatsWarning, match="same estimates"):
        pooled = cf.pool([fit] * 3)
    assert np.allclose(pooled.conf_int(), fit.conf_int())


def test_refusals(studies):
    first = cf.TreatmentEffect(studies[0]).fit()
    for message, given in {
        "two or more": [first],
        "list": first,
        "labels": [first, cf.TreatmentEffect(studies[1], measure="ratio").fit()],
        "target": [first, cf.TreatmentEffect(studies[1], target="all").fit()],
    }.items():
        with pytest.raises(cf.CfstatsError, match=message):
            cf.pool(given)


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
def test_a_forests_calibration_stays_one_sided(messy):
    study = cf.Study(messy, "score ~ x + z", "a ~ x + z")
    forests = [cf.CausalForest(study, n_trees=40, seed=seed).fit() for seed in (0, 1)]
    pooled = cf.pool([forest.test_calibration() for forest in forests])
    assert np.allclose(pooled.pvalues, stats.t.sf(pooled.tvalues, pooled.dof), atol=0)
    with pytest.raises(cf.CfstatsError, match="outcome, target or method"):
        cf.pool([forests[0].average_effect("treated"), forests[1].average_effect("untreated")])


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
def test_matchings_and_panels_must_ask_one_question(messy):
    study = cf.Study(messy, "score ~ x", "a ~ x")
    waves = messy.assign(first=2 * messy.a, wave=1 + messy.s)
    for fits in (
        [cf.Matching(study, replace=True, target=t).fit() for t in ("treated", "untreated")],
        [cf.DiD(f"{y} ~ 1", waves, time="wave", first_treated="first").fit() for y in "xz"],
    ):
        with pytest.raises(cf.CfstatsError, match="outcome, target or method"):
            cf.pool(fits)


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
def test_the_summary_says_when_the_rows_analysed_vary(messy):
    studies = [cf.Study(messy.assign(x=messy.x + k * messy.z), "y ~ x", "a ~ x") for k in (0, 1)]
    fits = [cf.Matching(study, caliper=0.02).fit() for study in studies]
    low, high = sorted(fit.nobs for fit in fits)
    assert f"From {low} to {high} people" in " ".join(cf.pool(fits).summary().as_text().split())


def test_default_tilts_pool_though_the_outcomes_spread_varies(messy):
    frames = [messy.assign(score=k * messy.score) for k in (1, 1.2)]
    studies = [cf.Study(frame, "score ~ x", "a ~ x") for frame in frames]
    fits = [cf.TreatmentEffect(study, estimator="om").fit() for study in studies]
    pooled = cf.pool([fit.sensitivity() for fit in fits]).summary_frame()
    each = [fit.sensitivity(pooled["delta"].tolist()).params for fit in fits]
    assert np.allclose(pooled["estimate"], np.mean(each, axis=0))
