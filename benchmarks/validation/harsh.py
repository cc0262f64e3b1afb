"""Unkind designs: person-time, few events, tiny trials, informative dropout and incomplete rows.

True values come from the potential outcomes of two million simulated people, without cfstats.
The first design of each kind shaped the method. The others were written after it.
"""

import functools

import numpy as np
import pandas as pd
from designs import Design, effects
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from world import POPULATION, contrasts

import cfstats as cf

X = "x1 + x2 + x3"


def people(rng, n, exposed=0.5, confounding=0.0, skewed=False):
    """Three covariates, two of which decide the treatment unless it is randomized."""
    d = pd.DataFrame(rng.standard_normal((n, 3)), columns=X.split(" + "))
    if skewed:
        d["x1"], d["x2"] = rng.exponential(size=n) - 1, 2.0 * rng.integers(2, size=n) - 1
    d["a"] = rng.binomial(1, expit(logit(exposed) + confounding * (d["x1"] - 0.6 * d["x2"])))
    return d


def arm(d, name):
    return np.where(d["a"], d[f"{name}1"], d[f"{name}0"])


def person_time(rng, n, rate=0.1, frailty=0.0, fixed=False, **options):
    """The rate is halved. Follow-up ends at the event or at 5 years, or is `fixed` by arm."""
    d = people(rng, n, **options)
    for a in 0, 1:
        own = rate * 0.5**a * np.exp(frailty * (d["x1"] + 0.6 * d["x2"]))
        time = rng.exponential(1 / own)
        d[f"t{a}"], d[f"y{a}"] = np.minimum(time, 5), 1 * (time < 5)
        if fixed:
            d[f"t{a}"] = rng.uniform(1, 4 + 3 * a, n)
            d[f"y{a}"] = rng.poisson(own * d[f"t{a}"])
    return d.assign(years=arm(d, "t"), y=arm(d, "y"))


def risks(rng, n, risk=0.02, effect=0.0, **options):
    d = people(rng, n, **options)
    eta = logit(risk) + 0.5 * d["x1"] + 0.4 * d["x2"]
    d["y0"], d["y1"] = expit(eta), expit(eta + effect)
    return d.assign(y=rng.binomial(1, arm(d, "y")))


def surveyed_risks(rng, n):
    """People with a high x3 are sampled more often, in 60 sites that differ in their risk."""
    d = people(rng, 2 * n, exposed=0.15, confounding=0.4)
    d["site"], chance = rng.integers(max(60, n // 25), size=2 * n), 0.25 + 0.5 * expit(2 * d["x3"])
    eta = logit(0.02) + 0.5 * d["x3"] + 0.3 * rng.standard_normal(d["site"].max() + 1)[d["site"]]
    d["y0"] = d["y1"] = expit(eta)
    return d.assign(y=rng.binomial(1, d["y0"]), w=1 / chance)[rng.random(2 * n) < chance]


def dropout(rng, n, rates=(0.15, 0.15), slopes=(0.0, 1.0), effect=0.0, **options):
    """Events by time 2. Loss to follow-up has a rate, and a slope in x1, in each arm."""
    d = people(rng, n, **options)
    for a in 0, 1:
        own = 0.2 * np.exp(0.8 * d["x1"] + 0.3 * d["x2"] + effect * a)
        d[f"h{a}"], d[f"y{a}"] = own, 1 - np.exp(-2 * own)
        d[f"free{a}"] = d[f"y{a}"] / own
    event = rng.exponential(1 / arm(d, "h"))
    lost = rng.exponential(np.exp(-np.take(slopes, d["a"]) * d["x1"]) / np.take(rates, d["a"]))
    return d.assign(time=np.minimum(event, lost), event=1 * (event < lost))


def rare_survival(rng, n):
    d = people(rng, n, exposed=0.1, confounding=0.4)
    own = 0.015 * np.exp(0.5 * d["x1"])
    d["y0"] = d["y1"] = 1 - np.exp(-2 * own)
    d["free0"] = d["free1"] = d["y0"] / own
    event, lost = rng.exponential(1 / own), rng.exponential(8, n)
    return d.assign(time=np.minimum(event, lost), event=1 * (event < lost))


def measured(rng, n, **options):
    """A continuous outcome, whose effect is 1 + x2."""
    d = people(rng, n, **options)
    d["y0"] = d["x1"] + 0.5 * d["x2"]
    d["y1"] = d["y0"] + 1 + d["x2"]
    return d.assign(y=arm(d, "y") + rng.standard_normal(n))


def missing_outcomes(rng, n, slopes=(0.0, 1.0), draw=measured, **options):
    d = draw(rng, n, **options)
    return d.assign(y=d["y"].mask(rng.random(n) < expit(np.take(slopes, d["a"]) * d["x1"] - 1.2)))


def incomplete(rng, n, **options):
    """22% lack x1, by their x2."""
    d = measured(rng, n, **options)
    return d.assign(x1=d["x1"].mask(rng.random(n) < expit(d["x2"] - 1.5)))


def patchy(rng, n):
    """2% lack x2 by chance. Then x1 is missing by the outcome and x2, and x3 by the arm and x1."""
    d = risks(rng, n, risk=0.25, effect=-0.6, confounding=0.5, skewed=True)
    gaps = {
        "x2": 0.02,
        "x1": expit(0.5 * d["x2"] + d["y"] - 2),
        "x3": expit(d["a"] + 0.4 * d["x1"] - 3),
    }
    return d.assign(**{name: d[name].mask(rng.random(n) < p) for name, p in gaps.items()})


def visits(rng, n):
    """Those who miss the first visit, by their x3 and arm, lack x2. They and more lack x1."""
    d = measured(rng, n, confounding=0.4, exposed=0.35)
    d["x2"] = d["x2"].mask(rng.random(n) < expit(0.7 * d["x3"] + 0.5 * d["a"] - 2.7))
    return d.assign(x1=d["x1"].where(rng.random(n) > expit(0.8 * d["x2"] - 2)))


def costs(rng, n, gamma=False):
    d = people(rng, n)
    noise = rng.gamma(0.2, 5, n) if gamma else rng.lognormal(-(1.5**2) / 2, 1.5, n)
    return d.assign(y0=1.0, y1=1.0, y=noise)


def published(rng, n, count, **options):
    """A trial, and the means of `count` people from a population in which x2 is 0.4 higher."""
    d = measured(rng, n, **options)
    d.attrs["means"] = {"x2": 0.4 + rng.standard_normal(count).mean()}
    return d


def to_published(count):
    def analyse(draw):
        changes = {"target_means": draw.data.attrs["means"], "target_n": count}
        return effects("difference", changes=changes)(draw)

    return {"effects": analyse}


def structural(draw):
    return cf.MarginalStructuralModel("~ a", draw.study).fit().summary_frame().iloc[1:]


@functools.cache
def truths(simulate):
    d = simulate(np.random.default_rng(0), POPULATION)

    def mean(name):
        return np.average(d[name], weights=d.get("w"))

    one, zero = mean("y1"), mean("y0")
    if "t0" in d:
        one, zero = one / mean("t1"), zero / mean("t0")
        return {
            "rate": one,
            "rate_difference": one - zero,
            "ratio": one / zero,
            "a": np.log(one / zero),
        }
    found = contrasts(one, zero) if one != 1 else {"mean": one, "difference": one - zero}
    if 0 < zero < 1 and 0 < one < 1:
        found["a"] = logit(one) - logit(zero)
    if "free0" in d:
        found |= {"rmst": mean("free1"), "rmst_difference": mean("free1") - mean("free0")}
    return found


def clinics(rng, n, count, risk):
    """Clinics of unequal size that confound. Treatment cuts the hazard by a third."""
    fixed = np.random.default_rng(count)
    shares, level = fixed.uniform(1, 3, count), fixed.normal(0, 0.4, count)
    d = people(rng, n).assign(clinic=rng.choice(count, n, p=shares / shares.sum()))
    own = level[d["clinic"]]
    d["a"] = rng.binomial(1, expit(0.5 * d["x1"] + 0.7 * own - 0.3))
    rate = risk / 2 * np.exp(0.5 * d["x1"] + 0.3 * d["x2"] + own)
    for a in 0, 1:
        d[f"y{a}"] = 1 - np.exp(-2 * rate / 1.5**a)
    event, lost = rng.exponential(1.5 ** d["a"] / rate), rng.exponential(6, n)
    return d.assign(y=1 * (event < 2), time=np.minimum(event, lost), event=1 * (event < lost))


def design(title, n, simulate, analyses, settings=(), known=None, **options):
    simulate = functools.partial(simulate, **options)
    formulas = {"outcome": f"y ~ {X}", "treatment": f"a ~ {X}", "trial": None} | dict(settings)
    return Design(title, simulate, analyses, lambda: known or truths(simulate), formulas, n=n)


def in_clinics(outcome, **settings):
    right = f"{X} + C(clinic)"
    return {"outcome": f"{outcome} ~ {right}", "treatment": f"a ~ {right}"} | settings


RATE = {"family": "poisson", "offset": "log(years)"}
RATES = {"effects": effects(["rate", "rate_difference", "ratio"]), "structural": structural}
ROBUST = {"effects": effects(["rate", "ratio"], "dr")}
RISKS = {"effects": effects(["mean", "difference", "ratio"])}
MEANS = {"effects": effects(["mean", "difference"])}
TIMES = {"effects": effects(["mean", "difference", "rmst", "rmst_difference"])}
SURVIVAL = {"outcome": f"Surv(time, event) ~ {X}", "horizon": 2}
TRIAL = {"treatment": "a ~ 1"}
COHORT = {"confounding": 0.5}
LEARNED = {"effects": effects("difference", "dr")}
BOOSTING = {"learners": {"treatment": HistGradientBoostingClassifier()}, "folds": 2}
FOREST = {"learners": {"treatment": RandomForestClassifier(30)}, "folds": 2}

HARSH = {
    "rate_trial": design("Person-time: a trial", 2000, person_time, RATES, RATE),
    "rate_cohort": design(
        "Person-time: confounded", 2000, person_time, RATES, RATE, frailty=0.4, **COHORT
    ),
    "rate_fixed": design(
        "Person-time: set at baseline, longer if treated",
        2000,
        person_time,
        RATES,
        RATE,
        frailty=0.4,
        fixed=True,
        **COHORT,
    ),
    "rate_wrong_outcome": design(
        "Person-time: `dr`, wrong outcome model",
        2000,
        person_time,
        ROBUST,
        RATE | {"outcome": "y ~ x3"},
        frailty=0.4,
        **COHORT,
    ),
    "rate_wrong_weights": design(
        "Person-time: `dr`, wrong propensity",
        2000,
        person_time,
        ROBUST,
        RATE | {"treatment": "a ~ x3"},
        frailty=0.4,
        **COHORT,
    ),
    "rate_common": design(
        "Person-time: most have the event, skewed covariates",
        600,
        person_time,
        RATES,
        RATE,
        rate=0.5,
        frailty=0.3,
        exposed=0.25,
        confounding=0.4,
        skewed=True,
    ),
    "rate_rare": design(
        "Person-time: 2 events expected in the exposed",
        1500,
        person_time,
        RATES,
        RATE,
        rate=0.01,
        frailty=0.3,
        exposed=0.05,
        confounding=0.3,
    ),
    "rare_exposure": design(
        "3% exposed, 2% risk",
        2000,
        risks,
        RISKS | {"structural": structural},
        exposed=0.03,
        **COHORT,
    ),
    "rare_exposure_common": design(
        "4% exposed, 15% risk, skewed covariates",
        1500,
        risks,
        RISKS | {"structural": structural},
        risk=0.15,
        effect=0.4,
        exposed=0.04,
        confounding=0.4,
        skewed=True,
    ),
    "mostly_exposed": design(
        "90% exposed, 95% risk", 600, risks, RISKS, risk=0.95, effect=0.5, exposed=0.9, **COHORT
    ),
    "tiny_trial": design("A trial of 40", 40, risks, RISKS, TRIAL, risk=0.35),
    "rare_survey": design(
        "2% risk, with weights and clusters",
        1500,
        surveyed_risks,
        RISKS,
        {"weights": "w", "cluster": "site"},
    ),
    "rare_survival": design("10% exposed, 3% risk, censored", 800, rare_survival, TIMES, SURVIVAL),
    "dropout": design(
        "The sick leave the active arm only",
        2000,
        dropout,
        TIMES,
        SURVIVAL | TRIAL,
        slopes=(0.0, 0.8),
    ),
    "dropout_opposed": design(
        "The sick leave one arm and the well the other",
        800,
        dropout,
        TIMES,
        SURVIVAL,
        rates=(0.1, 0.25),
        slopes=(0.6, -0.6),
        effect=-0.4,
        confounding=0.3,
    ),
    "missing_trial": design(
        "A trial with `a ~ 1`, outcomes missing by a covariate",
        1000,
        missing_outcomes,
        MEANS,
        TRIAL,
    ),
    "missing_opposed": design(
        "0/1 outcomes missing in opposite ways",
        600,
        missing_outcomes,
        RISKS,
        TRIAL,
        slopes=(0.8, -0.8),
        draw=risks,
        risk=0.3,
        effect=0.4,
    ),
    "boosting": design(
        "Default boosting as the treatment learner", 1000, measured, LEARNED, BOOSTING, **COHORT
    ),
    "forest_learner": design(
        "A forest as the learner, 15% exposed",
        600,
        measured,
        LEARNED,
        FOREST,
        exposed=0.15,
        confounding=0.5,
        skewed=True,
    ),
    **{
        f"small_arm_{name}": design(
            f'6% exposed, learners="{name}"',
            1000,
            measured,
            LEARNED,
            {"learners": name},
            exposed=0.05,
            confounding=0.6,
            skewed=True,
        )
        for name in ("forest", "lasso")
    },
    "incomplete_trial": design("22% lack a covariate: a trial", 1000, incomplete, MEANS),
    "incomplete_cohort": design(
        "22% lack a covariate: a cohort", 1000, incomplete, MEANS, **COHORT
    ),
    "patchy": design("Gaps in three covariates, by the outcome too", 1200, patchy, RISKS),
    "visits": design("Gaps that accumulate over two visits", 800, visits, MEANS),
    "costs": design("Lognormal costs, sigma 1.5", 200, costs, MEANS, TRIAL | {"outcome": "y ~ 1"}),
    "clinics": design(
        "100 clinics, 4% risk", 6000, clinics, RISKS, in_clinics("y"), count=100, risk=0.04
    ),
    "clinics_censored": design(
        "40 clinics, 15% risk, censored",
        2000,
        clinics,
        RISKS,
        in_clinics("Surv(time, event)", horizon=2),
        count=40,
        risk=0.15,
    ),
    "gamma_costs": design("Gamma costs, shape 0.2", 150, costs, MEANS, gamma=True),
    "published_100": design(
        "`target_n=100`", 1000, published, to_published(100), TRIAL, {"difference": 1.4}, count=100
    ),
    "published_30": design(
        "`target_n=30`",
        400,
        published,
        to_published(30),
        {},
        {"difference": 1.4},
        count=30,
        exposed=0.3,
    ),
}
