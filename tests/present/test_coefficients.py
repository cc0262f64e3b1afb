"""Percentages, ratios and the layout of coefficients. All data are simulated."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
TERMS = "bs(age, df=4) + C(smoking, Treatment('former')) + wall_score + I(wall_score**2) + female"


@pytest.fixture(scope="module")
def data():
    return cf.datasets.coronary()


@pytest.fixture(scope="module")
def study(data):
    return cf.Study(data, "died ~ age", "surgery ~ age")


def cells(table):
    return {row.cells[0]: row.cells[1:] for row in table.rows}


def shown(values, digits):
    return "{:z.{d}f} ({:z.{d}f} to {:z.{d}f})".format(*values, d=digits)


def test_joint_tests_and_odds_ratios_are_statsmodels(data):
    treated = data[data.surgery == 1]
    own = cf.Study(data, "died ~ 1", "surgery ~ 1")
    formula = TERMS.replace("df=4", "knots=[52], lower_bound=0, upper_bound=100")
    model = cf.TailoredModel(f"~ {formula}", own, strategy=1, estimator="unadjusted").fit("HC0")
    peer = smf.glm(f"died ~ {formula}", treated, family=sm.families.Binomial()).fit(cov_type="HC0")
    rows = cells(model.summary(exponentiate=True, digits=3))
    for stub, part, df in ("age (spline)", "bs(", 4), ("wall_score (quadratic)", "wall_score", 2):
        chosen = [part in name for name in peer.params.index]
        expected = peer.wald_test(np.eye(len(chosen))[chosen], scalar=True).pvalue
        at = [i for i, name in enumerate(model.params.index) if part in name]
        assert model._joint_test(at) == (df, pytest.approx(expected, rel=1e-4))
        assert rows[stub] == (f"Joint test, {df} df", cf.tables.numbers.pvalue(expected))
    ratios = np.exp(peer.conf_int().assign(estimate=peer.params))[["estimate", 0, 1]]
    assert rows["female"][0] == shown(ratios.loc["female"], 3)
    assert rows["never"][0] == shown(ratios.filter(like="never", axis=0).iloc[0], 3)
    assert list(rows)[:3] == ["age (spline)", "smoking", "former"] and "Intercept" not in rows
    assert rows["former"] == ("1 (reference)", "")
    assert len(model.summary_frame()) == len(peer.params)


def test_a_pooled_joint_test_is_d1(data):
    random, fits = np.random.default_rng(1), []
    for _ in range(6):
        age = data.age.mask(data.index % 3 == 0, random.choice(data.age, len(data)))
        own = cf.Study(data.assign(age=age), "died ~ age", "surgery ~ age")
        fits.append(cf.TailoredModel("~ rcs(age, [42, 51, 60])", own, strategy=1).fit("HC0"))
    q = np.array([fit.params.iloc[1:] for fit in fits])
    u, (m, k) = np.mean([fit.cov_params().iloc[1:, 1:] for fit in fits], axis=0), q.shape
    r, t = (1 + 1 / m) * np.trace(np.cov(q.T) @ np.linalg.inv(u)) / k, k * (m - 1)
    d1 = q.mean(axis=0) @ np.linalg.solve(u, q.mean(axis=0)) / k / (1 + r)
    expected = stats.f.sf(d1, k, 4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2)
    pooled = cf.pool(fits)
    assert pooled._joint_test([1, 2]) == (2, pytest.approx(expected, rel=1e-6))
    text = cf.tables.numbers.pvalue(expected)
    assert cells(pooled.summary(exponentiate=True)) == {"age (spline)": ("Joint test, 2 df", text)}


def test_what_has_no_test_or_no_reference_keeps_its_coefficients(study):
    model = cf.TailoredModel("~ rcs(age, 3)", study, strategy=1, penalty="ridge", strength=0.01)
    assert list(cells(model.fit().summary())) == ["Intercept", "age (spline)", "Term 1", "Term 2"]
    for formula in ("~ C(smoking, Sum)", "~ 0 + smoking"):
        results = cf.TailoredModel(formula, study, strategy=1).fit()
        assert "Reference" not in str(results.summary(notes=False))
        assert str(results.summary(notes=False)).count(" to ") == 3


def test_each_horizon_or_tilt_has_its_own_test(study):
    model = cf.TailoredModel("~ rcs(age, 3) + smoking", study, strategy=1).fit()
    table = model.sensitivity([0, 1]).summary(exponentiate=True, notes=False)
    first = [row.cells for row in model.summary(exponentiate=True).rows]
    assert [row.cells for row in table.rows[1 : len(first) + 1]] == first
    assert str(table).count("Joint test") == 2 == str(table).count("(reference)")


def test_percentages(study):
    results = cf.TreatmentEffect(
        study, measure=["mean", "difference", "ratio"], estimator="dr"
    ).fit()
    frame = results.summary_frame()[["estimate", "lower", "upper"]].to_numpy()
    table = results.summary(percent=True, digits=2)
    expected = [shown(row * by, 2) for row, by in zip(frame, [100, 100, 100, 1], strict=True)]
    assert [row.cells[1] for row in table.rows if not row.heading] == expected
    headings = [row.cells[0] for row in table.rows if row.heading]
    assert headings == ["Risk, %", "Risk difference, percentage points", "Risk ratio"]
    assert results.summary(percent=True).rows[1].cells[1] == shown(100 * frame[0], 1)
    side = cf.summary_col([results], percent=True, digits=2, notes=False)
    assert [row.cells[1] for row in side.rows[:-1] if not row.heading] == expected
    assert not side.notes


def test_what_is_no_proportion_is_left_alone(data, study):
    means = cf.Study(data, "ejection_fraction ~ age", "surgery ~ age")
    for results in (
        cf.TreatmentEffect(means, measure=["mean", "difference"]).fit(),
        cf.TailoredModel("~ age", study, strategy=1).fit(),
        cf.Performance(lambda d: d.age / 200, study, metric=["auc", "brier"]).fit(),
    ):
        assert results.summary(percent=True) == results.summary()


def test_ratios_are_named_for_their_link(data, study):
    counts = data.assign(n=data.died + data.index % 3, years=1 + data.index % 2)
    rates = cf.Study(counts, "n ~ age", "surgery ~ age", family="poisson", offset="log(years)")
    for own, link, name in [
        (study, "logit", "Odds ratio"),
        (study, "log", "Risk ratio"),
        (rates, "log", "Rate ratio"),
        (rates.replace(offset=None), "log", "Ratio of means"),
    ]:
        model = cf.MarginalStructuralModel("~ surgery", own, link=link).fit()
        table = model.summary(exponentiate=True, digits=4)
        assert table.columns[1] == f"{name} (95% CI)"
        ratio = cf.TreatmentEffect(
            own, measure="odds_ratio" if link == "logit" else "ratio", estimator="ipw"
        ).fit()
        assert table.rows[0].cells[1].startswith(f"{ratio.params.item():.4f} ")
    for results in (
        cf.MarginalStructuralModel("~ surgery", study, link="identity").fit(),
        cf.TailoredModel("~ 0 + smoking", study, strategy=1).fit(),
        ratio,
    ):
        with pytest.raises(cf.CfstatsError, match="exponentiate=True is for"):
            results.summary(exponentiate=True)
        with pytest.raises(cf.CfstatsError, match="exponentiate=True is for"):
            cf.summary_col([model, results], exponentiate=True)


def test_models_side_by_side_keep_their_own_references(data, study):
    formulas = ["~ smoking + rcs(age, 3)", "~ C(smoking, Treatment('former'))"]
    fits = [cf.TailoredModel(formula, study, strategy=1).fit() for formula in formulas]
    rows = [row.cells for row in cf.summary_col(fits).rows]
    levels = [row for row in rows if row[0] in set(data.smoking)]
    assert [row[0] for row in levels if row[2] == "Reference"] == ["former"]
    assert sum(row[1] == "Reference" for row in levels) == 1 and len(levels) == 3
    assert ("age (spline)", "P < 0.001 (2 df)", "\N{EN DASH}") in rows
