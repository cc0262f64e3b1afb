"""The simulated cohort with a changing treatment, and its true risks."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

from cfstats import CfstatsError
from cfstats.datasets import sustained, sustained_risks


def test_the_cohorts_that_peers_were_run_on_do_not_change():
    data = sustained(2000, 5, seed=1).round(6)
    assert list(data) == ["id", "period", "age", "male", "marker", "treated", "event"]
    assert (len(data), data.marker.sum()) == (8508, pytest.approx(-878.14062, abs=1e-6))
    assert [sum(data.event == 1), sum(data.event == 2), sum(data.event.isna())] == [311, 121, 237]

    data = sustained(2000, 8, seed=2, lost=None).round(6)
    stops = data.groupby("id").treated.diff() == -1
    data = data[stops.groupby(data.id).cumsum() - stops == 0]
    assert (len(data), sum(data.event == 1)) == (11_980, 424)
    assert data.marker.sum() == pytest.approx(-1121.139769, abs=1e-6)


def test_the_two_kinds_of_loss_differ_only_in_the_last_outcome():
    during, after, nobody = (sustained(lost=lost) for lost in ("during", "after", None))
    pd.testing.assert_frame_equal(during, after.assign(event=after.event.mask(during.event.isna())))
    assert during.event.isna().any() and after.event.notna().all()
    last = nobody.groupby("id").tail(1)
    assert ((last.event > 0) | (last.period == 7)).all()


@pytest.mark.parametrize("strategy", ["never", "always", "dynamic", "grace", "natural"])
@pytest.mark.parametrize("settings", [{}, {"confounding": 1.0, "rarity": -0.5}])
def test_true_risks_match_a_large_forced_simulation(strategy, settings):
    n = 100_000
    data = sustained(n, 5, lost=None, strategy=strategy, **settings)
    found = np.bincount(data.period, data.event == 1).cumsum() / n
    truth = sustained_risks(5, strategy, **settings)[strategy].to_numpy()
    assert (np.abs(found - truth) < 4 * np.sqrt(truth * (1 - truth) / n)).all()


def test_risks_without_the_competing_event_match_weighting_it_away():
    n = 100_000
    d = sustained(n, 8, lost=None, strategy="never")
    spared = 1 - expit(-4.4 + 0.2 * d.marker + 0.05 * (d.age - 60) + 0.2 * d.male)
    each = ((d.event == 1) / spared.groupby(d.id).cumprod()).groupby(d.id).sum()
    without, kept = (sustained_risks(8, "never", competing=c).never[8] for c in (False, True))
    assert abs(each.mean() - without) < 4 * each.sem() < without - kept


def test_forced_treatment_keeps_to_its_rule():
    data = sustained(strategy="dynamic")
    assert (data.treated == (data.marker > 0.5).groupby(data.id).cummax()).all()
    data = sustained(strategy="grace")
    assert (data.groupby("id").treated.diff().dropna() >= 0).all()
    assert (data.groupby("period").treated.min() == [0, 0, 1, 1, 1, 1, 1, 1]).all()


def test_the_stated_coefficients_are_recovered():
    d = sustained(15_000, confounding=0.8, rarity=0.3).eval("a = age - 60")
    d = d.assign(last=d.groupby("id").treated.shift(fill_value=0), first=1 * (d.period == 0))
    seen, alive = d.dropna(), d[d.event < 2]
    for y, rows, terms, expected in [
        (d.treated, d, "first + last", [-2.2, 0.8, 0.02, 1.6, 4.6]),
        (d.event.isna(), d, "treated", [-3.5, 0.5, 0.01, -0.4]),
        (d.event == 2, seen, "treated + male", [-4.4, 0.2, 0.05, 0.1, 0.2]),
        (d.event == 1, alive, "treated + male", [-3.8, 0.7, 0.03, -0.3, 0.3]),
    ]:
        fit = smf.logit(f"y ~ marker + a + {terms}", rows.assign(y=1 * y)).fit(disp=0)
        assert (np.abs(fit.params - expected) < 4 * fit.bse).all()


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("Did you mean 'during'", lambda: sustained(lost="durin")),
        ("Did you mean 'never'", lambda: sustained(strategy="nevr")),
        ("Did you mean 'grace'", lambda: sustained_risks(3, ["never", "graze"])),
        ("periods=0", lambda: sustained(periods=0)),
        ("rarity=nan", lambda: sustained_risks(rarity=np.nan)),
    ],
)
def test_bad_arguments_are_refused(words, call):
    with pytest.raises(CfstatsError, match=words):
        call()
