"""What serves only many rows gives the numbers that few rows get."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cfstats as cf
from cfstats.fits import cox, incidence, risk_sets


def cohort(n=3000):
    """Simulated, with ties, competing events and late entries."""
    rng = np.random.default_rng(3)
    d = pd.DataFrame({"x": rng.standard_normal(n), "a": rng.integers(2, size=n)})
    d["time"], d["event"] = (
        np.ceil(60 * rng.exponential(np.exp(-0.7 * d.x))),
        rng.integers(3, size=n),
    )
    return d.assign(entry=np.floor(d.time * rng.random(n)) * rng.integers(2, size=n))


@pytest.mark.parametrize("response", ["time, event", "time, 1 * (event > 0)", "entry, time, event"])
def test_starts_blocks_and_slopes_that_are_found_again(monkeypatch, response):
    def numbers():
        formula = f"Surv({response}) ~ a + x"
        study = cf.Study(cohort(), formula, "a ~ x", horizon=[20, 50, 90], cause=1)
        fit = cf.TreatmentEffect(study, measure=["mean", "rmst"]).fit()
        return np.array([fit.params, fit.bse])

    plain, starts, thinned = numbers(), [], cox._thinned
    monkeypatch.setattr(cox, "THINNED", 3)
    monkeypatch.setattr(cox, "_thinned", lambda own: starts.append(thinned(own)) or starts[-1])
    monkeypatch.setattr(risk_sets, "LONG", 0)
    monkeypatch.setattr(risk_sets, "CACHED_NUMBERS", 0)
    monkeypatch.setattr(incidence, "CHUNK", 0)
    monkeypatch.setattr(incidence, "MOST_KEPT", (0, 0))
    assert_allclose(numbers(), plain, rtol=1e-8)
    assert any(starts)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.booleans())
def test_risk_sets_are_those_of_brute_force(seed, whole, late, last):
    rng, n = np.random.default_rng(seed), 60
    time = rng.integers(1, 15, n) * (1.0 if whole else 0.7)
    entry, event = late * time * rng.random(n), rng.random(n) < 0.5
    ranks = risk_sets.Ranks.of(time)
    sets = risk_sets.RiskSets(np.arange(n), ranks, event, entry if late else None, last=last)
    times, values = np.unique(time[event])[:, None], rng.random(n)
    inside = (entry < times) & ((time > times) | (time == times) & (event | (not last)))
    assert_allclose(sets.at_risk(values[sets.rows]), inside @ values)
    assert_allclose(sets.accumulate(times[:, 0]), (times[:, 0] @ inside)[sets.rows])
    assert_array_equal(ranks.among(sets.times, before=True)[ranks.codes], (times < time).sum(0))
    assert_array_equal(ranks.among(sets.times)[ranks.codes], (times <= time).sum(0))
