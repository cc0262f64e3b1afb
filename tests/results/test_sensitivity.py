import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

import cfstats as cf
from cfstats.results import sensitivity
from cfstats.results.tipping import nearest_roots

TERMS = "age + bmi + smoker + C(stage)"


def test_the_outcome_model_by_hand(cohort, make_study):
    target = cohort.query("s == 0")

    def risk(source, arm, delta):
        rows = cohort.query("s == @source and a == @arm")
        mu = smf.logit(f"y ~ {TERMS}", rows).fit(disp=0).predict(target)
        return np.where((target.a == arm) & (source == 0), mu, expit(logit(mu) + delta)).mean()

    analyses = ["observational", "transport"]
    effect = cf.TreatmentEffect(make_study(), estimator="om", analysis=analyses).fit()
    opposite = [risk(s, 1, 0.7) - risk(s, 0, -0.7) for s in (0, 1)]
    assert np.allclose(effect.sensitivity(0.7).params, opposite)
    own = [risk(s, 1, 0.7) - risk(s, 0, 0.2) for s in (0, 1)]
    assert np.allclose(effect.sensitivity({1: 0.7, 0: 0.2}).params, own)
    plain, benchmark = effect.params.to_numpy(), effect.benchmark()
    assert np.allclose(benchmark.sensitivity(0.7, "confounding").params, opposite[0] - plain[1])
    assert np.allclose(benchmark.sensitivity(0.7, "transport").params, plain[0] - opposite[1])
    assert benchmark.sensitivity(0.7).summary_frame()["assumption"].tolist() == [
        "confounding",
        "transport",
    ]


def biased(analysis, binary, delta, n=30_000):
    """Simulated rows whose unseen outcome under treatment, y1, is tilted by `delta`."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    s = rng.binomial(1, expit(0.5 * x))
    a = rng.binomial(1, np.where(s == 1, 0.5, expit(0.6 * x)))
    unseen = (s == 0) & ((a == 0) | (analysis == "transport"))
    eta = -0.4 + 0.8 * x + delta * unseen
    y1, y0 = (rng.binomial(1, expit(e)) if binary else rng.normal(e) for e in (eta, x))
    return pd.DataFrame(
        {"x": x, "s": s, "a": a, "y": np.where(a, y1, y0), "y1": y1, "g": expit(x - 1)}
    )


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("analysis", ["observational", "transport"])
def test_the_true_delta_recovers_the_truth(analysis, binary):
    data = biased(analysis, binary, 1.0)
    study, target = cf.Study(data, "y ~ x", "a ~ x", "s ~ x"), data.query("s == 0")
    options = {"strategy": 1, "analysis": analysis, "estimator": ["om", "ipw", "dr", "tmle"]}
    for model, truth in (
        (cf.TreatmentEffect(study, measure="mean", **options), target.y1.mean()),
        (cf.Performance("g", study, **options), np.mean((target.y1 - target.g) ** 2)),
    ):
        frame = model.fit().sensitivity([0, 1]).summary_frame()
        z = (frame["estimate"] - truth).abs() / frame["se"]
        assert z[frame["delta"] == 1].max() < 3.5 < z[frame["delta"] == 0].min()


def test_errors_are_near_the_bootstraps(make_study):
    model = cf.TreatmentEffect(make_study(), analysis=["observational", "transport"])
    resampled = model.fit("bootstrap", n_boot=400, seed=0, n_jobs=1).sensitivity(1.0)
    assert np.allclose(resampled.bse, model.fit().sensitivity(1.0).bse, rtol=0.15)


def test_regressions_agree_with_the_effect(make_study):
    study, options = make_study(), {"analysis": "observational", "estimator": "dr"}
    effect = cf.TreatmentEffect(study, **options).fit().sensitivity(0.5)
    for model in (
        cf.MarginalStructuralModel("~ a", study, link="identity", **options),
        cf.TailoredModel("~ 1", study, strategy=1, versus=0, **options),
    ):
        assert model.fit().sensitivity(0.5).params.iloc[-1] == pytest.approx(effect.params.item())


@pytest.mark.parametrize("estimator", ["om", "dr"])
def test_transport_tilts_only_the_target_outside_the_trial(cohort, make_study, estimator):
    def shift(study, target=None):
        options = {"analysis": "transport", "estimator": estimator, "target": target}
        mean = cf.TreatmentEffect(study, measure="mean", strategy=1, **options).fit()
        return mean.sensitivity(1).params.item() - mean.params.item()

    assert shift(make_study(y="score"), "all") == pytest.approx(1 - cohort.s.mean())
    assert shift(make_study(y="score"), "trial") == pytest.approx(0)
    assert shift(make_study(y="score", trial=None, target_means={"age": 60})) == pytest.approx(1)


def test_a_shift_has_a_tipping_point_in_closed_form(cohort, make_study):
    effect = cf.TreatmentEffect(make_study(y="score"), estimator="om", analysis="transport").fit()
    tilted, (lower, upper) = effect.sensitivity(), effect.conf_int().iloc[0]
    assert tilted.summary_frame()["delta"].max() == pytest.approx(cohort.score.std(), rel=0.05)
    tipping = tilted.tipping_point().iloc[0]
    assert tipping["delta"] == pytest.approx(-effect.params.item() / 2)
    nearer = 0 if lower < 0 < upper else min(lower, upper, key=abs)
    assert tipping["delta_limit"] == pytest.approx(-nearer / 2, rel=1e-3)
    one_arm = effect.sensitivity({1: [0, 1], 0: 0.25}).tipping_point()
    assert one_arm["delta"].item() == pytest.approx(0.25 - effect.params.item())


def test_at_its_tipping_point_a_ratio_is_one():
    study = cf.Study(biased("observational", True, 0, n=5000), "y ~ x", "a ~ x")
    effect = cf.TreatmentEffect(study, measure="ratio", estimator="dr").fit()
    tipping = effect.sensitivity().tipping_point().iloc[0]
    assert effect.sensitivity(tipping["delta"]).params.item() == pytest.approx(1)
    assert effect.sensitivity(tipping["delta_limit"]).pvalues.item() == pytest.approx(0.05)
    assert 0 < tipping["delta_limit"] < tipping["delta"]


def test_no_tipping_point_is_said(make_study):
    tilted = cf.Performance("risk", make_study(), strategy=1, estimator="dr").fit().sensitivity()
    assert "There is no tipping point" in tilted.summary().as_text()
    assert tilted.tipping_point(null=2)["delta"].isna().all()
    assert len(tilted.plot().collections) == 3
    plt.close("all")


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.floats(-3.9, 3.9).map(lambda x: round(x, 3)), min_size=1, max_size=5))
def test_roots_are_found(roots):
    roots = np.array([*roots, 9.0])
    seen = [{0.0: np.tanh(-root)} for root in roots]
    found = nearest_roots(lambda i, x: np.tanh(x - roots[i]), seen, [0.5, 1, 2, 4])
    assert np.allclose(found[:-1], roots[:-1], atol=1e-6) and np.isnan(found[-1])


@pytest.mark.parametrize(
    ("function", "searched"),
    [
        (lambda x: np.tanh((x - 0.3) / 4), False),
        (lambda x: np.maximum(x - 0.3, 3 * (x - 0.3)), True),
        (lambda x: np.tanh(5 * x) - np.tanh(1.5), True),  # odd, so a polynomial's last term is zero
    ],
)
def test_a_grid_settles_a_root_only_where_it_is_smooth(function, searched):
    seen = [{x: function(x) for x in np.linspace(-1, 1, 9).tolist()}]
    assert nearest_roots(lambda _, x: function(x), seen, [0.25, 0.5]) == pytest.approx(
        0.3, abs=1e-6
    )
    assert (len(seen[0]) > 9) == searched


def test_batches_keep_the_covariance(make_study, monkeypatch):
    effect = cf.TreatmentEffect(make_study(), estimator="dr").fit()
    monkeypatch.setattr(sensitivity, "BATCH_NUMBERS", 1)
    tilted = pickle.loads(pickle.dumps(effect.sensitivity([0, 1])))
    v = tilted.cov_params().to_numpy()
    assert np.allclose(v[::2, ::2], effect.cov_params())
    assert np.allclose(np.diag(v), tilted.bse**2)


def test_refusals(make_study):
    study = make_study()
    effect = cf.TreatmentEffect(study, analysis="observational").fit()
    for bad in ("1", [], np.nan, 100, {2: 1}, {0: [1, 2], 1: [1, 2, 3]}, [[1, 2]]):
        with pytest.raises(cf.CfstatsError, match="delta="):
            effect.sensitivity(bad)
    with pytest.raises(cf.CfstatsError, match="nothing to tilt"):
        effect.sensitivity(assumption="transport")
    with pytest.raises(cf.CfstatsError, match="unadjusted"):
        cf.TreatmentEffect(study, estimator="unadjusted").fit().sensitivity()
    with pytest.raises(cf.CfstatsError, match="one line"):
        effect.sensitivity({1: [0, 1, 2], 0: [0, 1, 0]}).tipping_point()
