"""Difference-in-differences with small cohorts, gaps and dates inside a period: simulated data.

python benchmarks/did_small.py --replicates 2000
"""

from functools import cache

import numpy as np
import pandas as pd
from did_table import main

import cfstats as cf


def errors(rng, shape, persistence, skew):
    """(series, periods), with a variance of one."""
    e = rng.exponential(size=shape) - 1 if skew else rng.normal(size=shape)
    for t in range(1, shape[1]):
        e[:, t] = persistence * e[:, t - 1] + np.sqrt(1 - persistence**2) * e[:, t]
    return e


def simulate(rng, cohorts, never, periods=8, rows=1, spread=1, persistence=0, skew=False, **kind):
    """`cohorts` maps a first treated period to its count of sites, which have about `rows` units.

    Every treated unit gains 1 on average.
    """
    first = np.repeat([*cohorts, 0], [*cohorts.values(), never])
    sizes = np.ones(len(first), dtype=int)
    if rows > 1:
        sizes += rng.lognormal(np.log(rows), 0.6, len(first)).astype(int)
    site, t = np.repeat(np.arange(len(first)), sizes), np.arange(1, periods + 1)
    shape, first = (len(site), periods), first[site, None]
    on, noise = (first > 0) & (t >= first), errors(rng, shape, persistence, skew)
    if rows > 1:
        noise += 0.3 * errors(rng, (len(sizes), periods), persistence, skew)[site]
    each = shape if kind.get("cross") else (len(site), 1)
    level, x, w = rng.normal(size=each), rng.normal(size=each), rng.uniform(0.5, 2, each)
    gain = 1 + kind.get("gains", 0) * rng.normal(size=(len(site), 1))
    y = level + 0.3 * t + np.where(first > 0, spread, 1) * noise + on * gain
    if kind.get("covariate"):
        x = x + 0.3 * (first > 0)
        y = y + 0.3 * t * x
    seen = np.ones(shape, dtype=bool)
    if missed := kind.get("missed"):
        odds = {"gain": 1.5 * (gain - 1) * (first > 0), "level": 1.5 * level * on, "chance": 0}
        odds["last outcome"] = np.roll(noise, 1, axis=1) * on
        seen = rng.random(shape) > 1 / (1 + np.exp(2.5 - odds[missed]))
    columns = {"id": np.arange(len(site))[:, None], "site": site[:, None], "t": t, "first": first}
    columns |= {"y": y, "x": x, "w": w}
    data = pd.DataFrame({k: np.broadcast_to(v, shape)[seen] for k, v in columns.items()})
    if dates := kind.get("dates"):
        start = (data["first"] + 2000).astype(str) + dates
        data["first"] = pd.to_datetime(start).where(data["first"] > 0)
        data["t"] = pd.to_datetime((data.t + 2000).astype(str))
        data["t"] = data.t.dt.to_period("Y") if kind.get("spans") else data.t
    return data


@cache
def castle_laws():
    from causaldata import castle

    laws = castle.load_pandas().data
    first = laws.year.where(laws.post > 0).groupby(laws.sid).transform("min") - 1
    columns = {"id": laws.sid, "t": laws.year, "y": laws.l_homicide, "w": laws.popwt}
    return pd.DataFrame(columns | {"first": first.fillna(0)})


def shuffled_castle(rng):
    """The real homicide rates, plus 1 from each state's shuffled date."""
    data = castle_laws()
    dates = data.groupby("id")["first"].first()
    first = data.id.map(pd.Series(rng.permutation(dates.to_numpy()), dates.index))
    return data.assign(first=first, y=data.y.astype(float) + ((first > 0) & (data.t >= first)))


def five(size):
    return dict.fromkeys(range(4, 9), size)


def design(cohorts, never, fit=None, **kind):
    return {"cohorts": cohorts, "never": never, **kind}, fit or {}


ROUGH = {"persistence": 0.6, "skew": True}
DESIGNS = {
    "five cohorts of 10, 50 controls": design(five(10), 50),
    "five cohorts of 4, 30 controls": design(five(4), 30),
    "castle, shuffled dates": (None, {}),
    "1 treated of 50": design({5: 1}, 49),
    "2 treated of 50": design({5: 2}, 48),
    "3 treated of 50": design({5: 3}, 47),
    "five cohorts of 1": design(five(1), 45),
    "five cohorts of 2": design(five(2), 40),
    "gaps, by gain": design({5: 200}, 200, missed="gain", gains=1),
    "dates in February": design({4: 50, 6: 50}, 100, dates="-02-15"),
    "B: three cohorts of 15, rough, twice the spread": design(
        {3: 15, 6: 15, 9: 15}, 30, periods=10, spread=2, **ROUGH
    ),
    "B: three cohorts of 5, rough, half the spread": design(
        {3: 5, 6: 5, 9: 5}, 25, periods=10, spread=0.5, **ROUGH
    ),
    "B: castle, weights, not yet treated": (None, {"weights": "w", "control": "not_yet"}),
    "B: 1 of 41, rough": design({8: 1}, 40, periods=12, **ROUGH),
    "B: 1 of 41, twice the spread": design({8: 1}, 40, periods=12, spread=2),
    "B: 2 of 30, rough, twice the spread": design({4: 2}, 28, periods=6, spread=2, **ROUGH),
    "B: four cohorts of 1 or 2, rough": design({3: 1, 5: 2, 7: 1, 9: 2}, 60, periods=10, **ROUGH),
    "B: gaps by level, covariate": design(
        {3: 60, 5: 60}, 100, periods=6, missed="level", covariate="x", **ROUGH
    ),
    "B: gaps by last outcome": design({5: 200}, 200, missed="last outcome", persistence=0.6),
    "B: dates in November, pandas periods": design(
        {3: 30, 5: 30}, 40, periods=6, dates="-11-30", spans=True, **ROUGH
    ),
    "C: 3 of 50, covariate, dr": design({5: 3}, 47, covariate="x"),
    "C: 1 of 50, covariate, dr": design({5: 1}, 49, covariate="x"),
    "C: cohorts of 2, covariate, om": design(five(2), 40, {"estimator": "om"}, covariate="x"),
    "C: cohorts of 4, covariate, ipw": design(five(4), 40, {"estimator": "ipw"}, covariate="x"),
    "C: 2 of 50, covariate, twfe": design({5: 2}, 48, {"estimator": "twfe"}, covariate="x:t"),
    "C: cohorts of 2, weights, not yet treated": design(
        five(2), 20, {"weights": "w", "control": "not_yet"}
    ),
    "C: cohorts of 3, gaps": design(five(3), 35, missed="chance"),
    "C: bootstrap, gaps": design(
        {3: 40}, 40, {"cov_type": "bootstrap"}, periods=4, missed="chance"
    ),
    "C: 2 of 40 uneven clusters": design({5: 2}, 38, {"cluster": "site"}, rows=10),
    "C: 1 of 41 clusters, cross-sections": design(
        {5: 1}, 40, {"cluster": "site", "unit": None}, rows=10, cross=True
    ),
    "C: cross-sections, cohorts of 10 rows": design(five(10), 50, {"unit": None}, cross=True),
    "C: cross-sections, cohorts of 3 rows": design(five(3), 50, {"unit": None}, cross=True),
    "C: 40 treated, 3 controls": design({5: 40}, 3),
    "C: 4 treated, 4 controls": design({5: 4}, 4),
    "C: stepped wedge, 2 to a step": design(
        dict.fromkeys(range(2, 9), 2), 0, {"control": "not_yet"}, persistence=0.5
    ),
    "C: stepped wedge, 1 to a step": design(
        dict.fromkeys(range(2, 9), 1), 0, {"control": "not_yet"}, persistence=0.5
    ),
}  # fmt: skip


def replicate(design, rng):
    shape, options = design
    data = shuffled_castle(rng) if shape is None else simulate(rng, **shape)
    formula = f"y ~ {(shape or {}).get('covariate', 1)}"
    layout = {"unit": "id", "time": "t", "first_treated": "first"}
    cov_type = (options := dict(options)).pop("cov_type", "corrected")
    fit = cf.DiD(formula, data, **layout | options).fit(cov_type, n_boot=200, n_jobs=1)

    def covers(limits, truth):
        lower, upper = limits.to_numpy().T
        return (lower <= truth) & (truth <= upper)

    overall = fit.aggregate("simple")
    found = {
        "Bias": overall.params.iloc[0] - 1,
        "Covers, overall": covers(overall.conf_int(), 1)[0],
    }
    if options.get("estimator") == "twfe":
        return found
    treated = [period >= fit.model.panel.starts[cohort] for cohort, period in fit.model.plan.cells]
    rows = [covers(fit.aggregate(kind).conf_int(), 1).mean() for kind in ("group", "calendar")]
    band = fit.aggregate("dynamic").confidence_band()
    return found | {
        "Covers, cells": covers(fit.conf_int(), np.array(treated)).mean(),
        "Covers, cohorts and periods": np.mean(rows),
        "Covers, band": covers(band[["lower", "upper"]], band.term.to_numpy(float) >= 0).all(),
        "Pre-trends rejected": fit.test_pretrends().pvalue < 0.05,
    }


if __name__ == "__main__":
    main(__doc__, DESIGNS, replicate)
