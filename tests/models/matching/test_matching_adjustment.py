"""Matching's correction for bias, against statsmodels and known truths. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
FAMILIES = {"y": "gaussian", "event": "binomial", "count": "poisson"}


def simulate(seed=0, n=600, level=-0.3):
    """Treatment has no effect."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "site": np.arange(n) % 30})
    d["a"] = 1 * (rng.random(n) < expit(level + 0.8 * d.x + 0.6 * d.z))
    d["y"], d["count"] = d.x + 0.5 * d.z + rng.normal(size=n), rng.poisson(np.exp(0.4 * d.x))
    return d.assign(event=1 * (rng.random(n) < expit(d.x - 0.5)), g=rng.choice(list("pq"), n))


def model(d, outcome="y ~ x + z", treatment="a ~ x + z", cluster=None, **options):
    family = FAMILIES[outcome.split()[0]]
    return cf.Matching(cf.Study(d, outcome, treatment, family=family, cluster=cluster), **options)


def imputed(d, results, formula):
    """Each matched row's outcome under both arms, as Abadie and Imbens (2011) write it."""
    pairs, y = results.pairs(), d[formula.split()[0]]
    uses = pairs.groupby("partner")["share"].sum()
    family, both = getattr(sm.families, FAMILIES[y.name].title())(), pd.DataFrame({0: y, 1: y})
    for arm, own in pairs.groupby(d.a[pairs.partner].to_numpy()):
        rows = d.loc[own.partner.unique()]
        mu = smf.glm(formula, rows, family=family, var_weights=uses[rows.index]).fit().predict(d)
        left = (own.share * (y - mu)[own.partner].to_numpy()).groupby(own.row).sum()
        both[arm] = (mu + left).fillna(y)
    return both.loc[pairs.row.unique()]


@pytest.mark.parametrize("y", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "all", "ratio": 2, "caliper": 0.1},
        {"target": "untreated", "distance": "mahalanobis", "exact": "g"},
        {"replace": False, "ratio": 2},
        {"method": "optimal"},
    ],
)
def test_the_means_are_abadie_and_imbens(y, options):
    d, formula = simulate(), f"{y} ~ x + I(z**2)"
    results = model(d, formula, measure="mean", **options).fit()
    formula += " + g" * ("exact" in options)
    np.testing.assert_allclose(results.params, imputed(d, results, formula).mean(), atol=1e-7)


def test_the_terms_are_the_outcomes_or_else_the_treatments():
    d = simulate()
    expected = model(d).fit().summary_frame()
    for outcome in ("y ~ 1", "y ~ a", "y ~ a * (x + z)", "y ~ a + x + z"):
        pd.testing.assert_frame_equal(model(d, outcome).fit().summary_frame(), expected)
    for study in (
        cf.Study(d.assign(s=d.a), "y ~ 1", "a ~ 1", "s ~ x + z"),
        cf.Study(d.assign(s=d.a), "y ~ 1", "a ~ x + z", "s ~ 1"),
        cf.Study(d, "y ~ 1", "a ~ x", extra_confounders="z"),
    ):
        results = cf.Matching(study).fit()
        np.testing.assert_allclose(results.conf_int(), expected[["lower", "upper"]])
        assert "linear regression of y on x and z among the partners" in results.methods()
    assert "corrected for" not in model(d, adjust=False).fit().methods()


@pytest.mark.parametrize("n", [60, 600])
@pytest.mark.parametrize("y", ["y", "count"])
def test_a_rows_pull_is_the_slope_of_the_mean_in_its_outcome(y, n):
    d, options = simulate(n=n, level=-1.5), {"measure": "mean", "outcome": f"{y} ~ x + z"}
    d = d.assign(count=d["count"] + 1.0)
    made = model(d, **options)
    pull, before = made.adjustments[0].pull, made.fit().params.iloc[0]
    assert (pull[made.matches.uses == 0] != 0).any() == (n == 60)
    for row in [pull.argmax(), *d.index[d.a == 0][:3]]:
        after = model(d.assign(**{y: d[y] + 1e-3 * (d.index == row)}), **options).fit()
        slope = (after.params.iloc[0] - before) / 1e-3 * d.a.sum()
        assert slope == pytest.approx(pull[row], abs=2e-3)


def test_clustered_errors_are_those_of_the_stacked_equations():
    d = simulate()
    results = model(d, cluster="site").fit("HC0")
    uses = results.pairs().groupby("partner")["share"].sum().reindex(d.index, fill_value=0)
    x = np.c_[np.ones(len(d)), d.x, d.z]
    bread = np.linalg.inv(x.T @ (uses.to_numpy()[:, None] * x))
    left = d.y - x @ bread @ x.T @ (uses * d.y)
    parts = d.a * (left - left[d.a == 1].mean()) - uses * left * (x @ bread @ (x.T @ d.a))
    variance = (parts.groupby(d.site).sum() ** 2).sum() / d.a.sum() ** 2 * 30 / 29
    assert results.bse.iloc[0] == pytest.approx(np.sqrt(variance))


@pytest.mark.parametrize("options", [{}, {"replace": False}, {"outcome": "event ~ x + z"}])
def test_intervals_cover_when_nearly_half_are_treated(options):
    fits = [model(simulate(seed), **options).fit().summary_frame() for seed in range(150)]
    frame = pd.concat(fits)
    assert abs(frame.estimate.mean()) < 3 * frame.estimate.sem()
    assert ((frame.lower < 0) & (frame.upper > 0)).mean() > 0.9
    assert 0.85 < frame.se.mean() / frame.estimate.std() < 1.15


def test_the_bootstrap_of_adjusted_sets_agrees_with_the_sandwich():
    made = model(simulate(), replace=False)
    assert made.fit("bootstrap", n_boot=2000).bse.item() == pytest.approx(
        made.fit("HC0").bse.item(), rel=0.05
    )


def test_rows_with_no_chance_of_the_other_arm_are_left_unmatched():
    d = simulate()
    alone = d.index[d.a == 1][:5]
    d.loc[alone, ["g", "y"]] = "z", 100.0
    with pytest.warns(cf.CfstatsWarning, match="g = 'z' had no chance"):
        results = model(d, "y ~ 1", "a ~ x + z + g").fit()
    assert results.unmatched().to_dict() == dict.fromkeys(alone, "no chance of the other arm")
    without = model(d.drop(alone), "y ~ 1", "a ~ x + z + g").fit()
    np.testing.assert_allclose(results.conf_int(), without.conf_int(), atol=1e-6)
    with pytest.raises(cf.CfstatsError, match="leaves none to match"):
        model(d.assign(a=1 * (d.x > 0))).fit()


@pytest.mark.parametrize(
    ("rows", "outcome", "words"),
    [(600, "y ~ x + g", "5 rows with g = 'z'"), (14, "y ~ bs(x, df=5) + bs(z, df=4)", "")],
)
def test_an_adjustment_that_cannot_be_made_names_a_cure_that_works(rows, outcome, words):
    d = simulate(n=rows)
    d.loc[d.index[d.a == 1][:5], "g"] = "z"
    with pytest.raises(cf.CfstatsError, match=f"{words}.*adjust=False"):
        model(d, outcome).fit()
    assert model(d, outcome, adjust=False).fit().bse.item() > 0


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "object", "category"])
def test_sites_above_two_to_the_53_stay_apart(dtype):
    d = simulate()
    expected = model(d, exact="site").fit()
    results = model(d.assign(site=(d.site + 2**60).astype(dtype)), exact="site").fit()
    pd.testing.assert_frame_equal(results.pairs(), expected.pairs())


@pytest.mark.parametrize("options", [{}, {"ratio": 10}, {"replace": False, "adjust": False}])
def test_an_arm_with_no_events_has_wilsons_limit(options):
    d = simulate(n=2000).assign(a=lambda d: 1 * (d.index < 60))
    d["event"] = 1 * (d.index >= 2000 - 44)  # Fisher's P is 0.64
    measures = ["mean", "difference", "ratio", "odds_ratio"]
    frame = model(d, "event ~ x + z", measure=measures, **options).fit().summary_frame()
    wilson = proportion_confint(0, 60, method="wilson")
    np.testing.assert_allclose(frame.loc[1, ["lower", "upper"]].astype(float), wilson, atol=1e-9)
    assert (frame.upper > frame.lower).all() and (frame.pvalue[2:] > 0.05).all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([0.02, 0.1, 0.4]), st.booleans(), st.booleans())
def test_p_agrees_with_the_interval(seed, risk, replace, adjust):
    d = simulate(seed, 120)
    d["event"] = 1 * (np.random.default_rng([seed, 1]).random(120) < risk * (1 + d.a))
    d.loc[0, "event"], measures = 1, ["difference", "ratio"]
    made = model(d, "event ~ x + z", measure=measures, replace=replace, adjust=adjust)
    frame, null = made.fit().summary_frame(), np.array([0, 1])
    assert (frame.upper > frame.lower).all()
    assert ((frame.pvalue < 0.05) == ((frame.lower > null) | (frame.upper < null))).all()


@pytest.mark.parametrize("options", [{"treatment": "a ~ x + gappy"}, {"exact": "gappy"}])
def test_many_incomplete_rows_are_refused_unless_dropped(options):
    d = simulate().assign(gappy=lambda d: d.g.where(d.index % 5 > 0))
    with pytest.raises(cf.CfstatsError, match=r'Impute.*missing="drop"'):
        model(d, **options)
    study = cf.Study(d, "y ~ x", options.get("treatment", "a ~ x"), missing="drop")
    results = cf.Matching(study, exact=options.get("exact")).fit()
    complete = cf.Matching(study.replace(data=d.dropna()), exact=options.get("exact")).fit()
    np.testing.assert_allclose(results.conf_int(), complete.conf_int())
