"""The designs of the validation study: data, analyses and true values.

An analysis whose name starts with "naive" ignores what the design is about, and should fail.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from world import TERMS, World

import cfstats as cf

ANALYSES = ("observational", "transport", "joint")
THREE = ("om", "ipw", "dr")
CLASSIFYING = ["sensitivity", "specificity", "ppv", "npv", "net_benefit"]
CALIBRATION = ["oe_ratio", "calibration_intercept", "calibration_slope"]
BINARY, CONTINUOUS = World(), World(continuous=True)


@dataclass
class Draw:
    """One data set. Its analyses share one study, and so its fits."""

    data: pd.DataFrame
    settings: dict

    @functools.cached_property
    def study(self):
        formulas = {"outcome": f"y ~ {TERMS}", "treatment": f"a ~ {TERMS}", "trial": f"s ~ {TERMS}"}
        return cf.Study(self.data, **formulas | self.settings)


@dataclass
class Design:
    title: str
    simulate: Callable
    analyses: dict
    truths: Callable  # gives a dict by metric, measure or term, or by (that, strategy)
    settings: dict = field(default_factory=dict)
    share: float = 1.0  # of the replicates
    n: int | None = None  # its own size, in place of the usual three

    def generate(self, rng, n):
        return Draw(self.simulate(rng, n), self.settings)

    def truth(self, labels):
        known = self.truths()
        if labels.get("analysis") == "trial" and "trial" in known:
            return known["trial"]
        name = labels.get("metric") or labels.get("term") or labels.get("measure")
        return known.get((name, labels.get("strategy")), known.get(name, np.nan))


def effects(measure, estimator=THREE, fit=None, changes=None, strategy=1, **options):
    def analyse(draw):
        study = draw.study.replace(**changes) if changes else draw.study
        model = cf.TreatmentEffect(
            study, measure=measure, strategy=strategy, estimator=estimator, **options
        )
        return model.fit(**fit or {})

    return analyse


def scores(metric, estimator=THREE, fit=None, **options):
    def analyse(draw):
        model = cf.Performance(
            "g", draw.study, metric=metric, strategy=1, estimator=estimator, **options
        )
        return model.fit(**fit or {})

    return analyse


def tailored(analyses=("joint",), estimators=THREE):
    def analyse(draw, analysis, estimator):
        options = {"strategy": 1, "analysis": analysis, "estimator": estimator}
        return cf.TailoredModel("~ x2", draw.study, **options).fit()

    return {
        f"tailored {a} {e}": functools.partial(analyse, analysis=a, estimator=e)
        for a in analyses
        for e in estimators
    }


def structural(draw):
    frame = cf.MarginalStructuralModel("~ a", draw.study, analysis="joint").fit().summary_frame()
    return frame.iloc[1:]


def usual(estimators=THREE, analysis=ANALYSES, metrics=("brier", "auc")):
    """One effect, mean, set of scores and tailored model."""
    return {
        "effects": effects(["mean", "difference"], estimators, analysis=analysis),
        "scores": scores(metrics, estimators, analysis=analysis[-1]),
        **tailored(analysis[-1:], ["dr"]),
    }


def other_errors(cov_type):
    fit = {"cov_type": cov_type, "n_boot": 200, "seed": 0}
    return {
        "effects": effects("difference", fit=fit, analysis="observational"),
        "scores": scores(["brier", "auc"], "dr", fit, analysis="transport"),
    }


def censored(rng, n):
    """Events by time 2 follow the binary world. A fifth of the rest have a competing event."""
    d = BINARY(rng, n)
    cause = np.where(d["y"] == 1, 1, 2 * (rng.random(n) < 0.2))
    time = np.where(cause > 0, rng.uniform(0, 2, n), 3)
    lost = rng.exponential(6 * np.exp(-0.7 * d["x1"] - 0.3 * d["x4"]))
    return d.assign(time=np.minimum(time, lost), cause=cause * (time < lost))


def censored_truths():
    known = BINARY.truths()  # an event loses one unit of time, on average
    return known | {"rmst": 2 - known["mean"], "rmst_difference": -known["difference"]}


def missing(rng, n):
    d = BINARY(rng, n)
    return d.assign(y=d["y"].mask(rng.random(n) < expit(d["x1"] + 0.5 * d["a"] - 1.5)))


def complete_cases(draw):
    return effects("mean", "dr", changes={"data": draw.data.dropna()}, analysis="joint")(draw)


def surveyed(rng, n):
    d = BINARY(rng, 4 * n)
    chance = 0.2 + 0.6 * expit(d["x1"] + 2 * d["y"] - 1)
    return d.assign(w=1 / chance)[rng.random(4 * n) < chance].iloc[:n]


def clustered(rng, n, count, randomized):
    """Clusters of unequal size, which differ in their outcomes and in the treatment's effect."""
    d = CONTINUOUS.covariates(rng, n)
    sizes = np.linspace(1, 3, count)
    d["site"] = site = rng.choice(count, n, p=sizes / sizes.sum())
    d["a"] = (rng.permutation(count) % 2)[site] if randomized else rng.binomial(1, d["e"])
    level, effect = 0.4 * rng.standard_normal((2, count))
    mean = d["mu0"] + level[site] + d["a"] * (effect[site] - 0.5)
    return d.assign(y=CONTINUOUS.outcome(rng, mean))


def three_arms(rng, n):
    d = BINARY.covariates(rng, n)
    odds = np.c_[0 * d["x1"], 0.5 * d["x1"], 0.5 * d["x2"] + 0.3 * d["x1"]] * (1 - d[["s"]].values)
    d["a"] = (rng.random((n, 1)) > softmax(odds, axis=1).cumsum(axis=1)).sum(axis=1)
    return d.assign(y=rng.binomial(1, np.where(d["a"] > 0, d["mu1"], d["mu0"])))


def counts(rng, n):
    """The treated are followed for longer, and their rate is lower by a factor of exp(-0.5)."""
    d = BINARY(rng, n)
    d["years"] = np.exp(0.2 * d["a"] + 0.4 * rng.standard_normal(n))
    return d.assign(y=rng.poisson(d["years"] * np.exp(0.5 * d["eta"] - 0.5 * d["a"])))


def trial_only(rng, n):
    d = pd.DataFrame(rng.standard_normal((n, 4)), columns=TERMS.split(" + "))
    d["a"] = rng.integers(2, size=n)
    return d.assign(y=d["x1"] + d["x2"] + d["a"] * (1 + d["x1"]) + rng.standard_normal(n))


def one_cohort(rng, n):
    """A fifth are treated, with an effect of 1 for everyone."""
    d = pd.DataFrame(rng.uniform(-1.7, 1.7, (n, 4)), columns=TERMS.split(" + "))
    d["a"] = rng.binomial(1, expit(0.4 * d["x1"] - 0.3 * d["x2"] - 1.5))
    return d.assign(
        y=d["a"] + d["x1"] + 0.5 * d["x2"] + 0.3 * d["x3"] ** 2 + rng.standard_normal(n)
    )


def overall(results):
    return results.summary_frame()[["estimate", "se", "lower", "upper"]].iloc[:1].assign(term="a")


def least_squares(draw):
    x = np.c_[draw.data[["a", "x1", "x2"]], np.ones(len(draw.data))].T
    y = draw.data["y"].to_numpy()
    return overall(cf.MEstimator(lambda beta: x * (y - beta @ x), np.zeros(4)).fit())


def panel(rng, n):
    """n units in four periods, with an effect of 1 and trends that depend on x."""
    first, x = rng.choice([0, 3, 4], n), rng.standard_normal(n)
    d = pd.DataFrame({"unit": np.arange(n), "first": first, "x": x + 0.3 * (first > 0)})
    d = d.merge(pd.DataFrame({"period": [1, 2, 3, 4]}), how="cross")
    treated = (d["first"] > 0) & (d["period"] >= d["first"])
    return d.assign(y=treated + 0.3 * d["period"] * d["x"] + rng.standard_normal(4 * n))


def did(estimator):
    def analyse(draw):
        layout = {"unit": "unit", "time": "period", "first_treated": "first"}
        fit = cf.DiD("y ~ x", draw.data, estimator=estimator, **layout).fit()
        return overall(fit.aggregate("simple"))

    return analyse


QUADRATIC = make_pipeline(PolynomialFeatures(), LinearRegression())
LEARNERS = {"outcome": QUADRATIC, "treatment": LogisticRegression()}
ONE = {"trial": None}
RARE, WEAK, HARD = World(baseline=-3.2), World(confounding=3), ("brier", "auc", "calibration_slope")
NO_X1 = "x2 + x3 + x4"

DESIGNS = {
    "binary": Design(
        "Binary outcome",
        BINARY,
        {
            "effects": effects(["mean", "difference", "ratio", "odds_ratio"], [*THREE, "tmle"]),
            "trial": effects("difference", [*THREE, "unadjusted"], analysis="trial"),
            "losses": scores(
                ["brier", "rmse", "mae", "log_loss", "scaled_brier"], analysis="transport"
            ),
            "ranks": scores(
                ["auc", *CLASSIFYING], threshold=BINARY.threshold, analysis="observational"
            ),
            "calibration": scores(CALIBRATION, analysis="joint"),
            "structural": structural,
            **tailored(["transport"]),
        },
        BINARY.truths,
    ),
    "continuous": Design(
        "Continuous outcome",
        CONTINUOUS,
        usual(metrics=["mse", "rmse", "mae", "r2", *CALIBRATION]),
        CONTINUOUS.truths,
    ),
    "rare": Design("Rare outcome (4%)", RARE, usual(metrics=HARD), RARE.truths, share=2),
    "overlap": Design(
        "Weak overlap", WEAK, usual(analysis=["observational"], metrics=HARD), WEAK.truths
    ),
    "wrong_outcome": Design(
        "Wrong outcome model",
        BINARY,
        usual(["ipw", "dr", "tmle"]) | {"naive": effects("mean", "om", analysis="transport")},
        BINARY.truths,
        {"outcome": f"y ~ {NO_X1}"},
    ),
    "wrong_weights": Design(
        "Wrong propensity models",
        BINARY,
        usual(["om", "dr", "tmle"]) | {"naive": effects("mean", "ipw", analysis="transport")},
        BINARY.truths,
        {"treatment": f"a ~ {NO_X1}", "trial": f"s ~ {NO_X1}"},
    ),
    **{
        name: Design(f'cov_type="{name}"', BINARY, other_errors(name), BINARY.truths)
        for name in ("HC0", "HC3", "bootstrap")
    },
    "censoring": Design(
        "Censoring and competing events",
        censored,
        usual()
        | {"rmst": effects(["rmst", "rmst_difference"], ["ipw", "dr"], analysis="joint")}
        | {"naive": effects("mean", "ipw", changes={"observed": "~ 1"}, analysis="joint")},
        censored_truths,
        {"outcome": f"Surv(time, cause) ~ {TERMS}", "horizon": 2, "cause": 1},
    ),
    "missing": Design(
        "Missing outcomes", missing, usual() | {"naive": complete_cases}, BINARY.truths
    ),
    "weights": Design(
        "Sampling weights",
        surveyed,
        usual() | {"naive": effects("mean", "dr", changes={"weights": None}, analysis="joint")},
        BINARY.truths,
        {"weights": "w"},
    ),
    **{
        name: Design(
            title,
            functools.partial(clustered, count=15, randomized=randomized),
            {
                "effects": effects(["mean", "difference"], analysis="joint"),
                **tailored(estimators=["dr"]),
                "naive": effects("difference", "dr", changes={"cluster": None}, analysis="joint"),
            },
            CONTINUOUS.truths,
            {"cluster": "site"},
        )
        for name, title, randomized in [
            ("clusters", "15 clusters, treatment within them", False),
            ("cluster_trial", "15 clusters, treated whole", True),
        ]
    },
    "arms": Design(
        "Three arms",
        three_arms,
        {
            "effects": effects("difference", strategy=None),
            "scores": scores("brier", analysis="joint"),
            "naive": effects("difference", "unadjusted", analysis="observational"),
        },
        BINARY.truths,
    ),
    "counts": Design(
        "Counts with an offset",
        counts,
        {
            "effects": effects("ratio"),
            "naive": effects("ratio", "dr", changes={"offset": None}, analysis="joint"),
        },
        lambda: {"ratio": np.exp(-0.5)},
        {"family": "poisson", "offset": "log(years)"},
    ),
    "published": Design(
        "Target of published means",
        trial_only,
        {
            "effects": effects(["mean", "difference"]),
            "naive": effects("difference", "dr", analysis="trial"),
        },
        lambda: {"mean": 1.7, "difference": 1.5},
        ONE | {"target_means": {"x1": 0.5, "x2": -0.3}},
    ),
    "models": Design(
        "Matching and MEstimator",
        one_cohort,
        {
            "matching": lambda draw: overall(cf.Matching(draw.study).fit()),
            "no replacement": lambda draw: overall(cf.Matching(draw.study, replace=False).fit()),
            "MEstimator": least_squares,
        },
        lambda: {"a": 1},
        ONE,
    ),
    "did": Design("DiD", panel, {name: did(name) for name in THREE}, lambda: {"a": 1}),
    "learners": Design(
        "Learners and DoubleML",
        one_cohort,
        {
            "effects": effects("difference", ["dr", "tmle"]),
            "DoubleML": lambda draw: overall(cf.DoubleML(draw.study).fit()),
        },
        lambda: {"a": 1, "difference": 1},
        ONE | {"learners": LEARNERS},
        share=0.25,
    ),
    "forest": Design(
        "CausalForest, 500 trees",
        one_cohort,
        {"average": lambda draw: overall(cf.CausalForest(draw.study, n_trees=500, seed=0).fit())},
        lambda: {"a": 1},
        ONE,
        share=0.25,
    ),
}


def bent(rng, n):
    """Four covariates confound by a wave, a bend, a step and a product. The effect averages 1."""
    x1, x2, x3, x4, *_ = x = rng.uniform(-2, 2, (6, n))
    wave, bend, step = np.sin(1.5 * x1), x2**2 - 4 / 3, (x3 > 0.5) - 0.375
    a = rng.binomial(1, expit(0.5 * wave + 0.3 * bend + 0.5 * step + 0.15 * x1 * x4 - 0.2))
    mean = 0.6 * wave + 0.4 * bend + 0.6 * step + 0.25 * x1 * x4 + a * (1 + 0.25 * x4)
    columns = pd.DataFrame(x.T, columns=SIX)
    return columns.assign(a=a, y=mean + rng.standard_normal(n))


def claims(rng, n):
    """1,000 codes, about 13 a row, from a prevalence of 30% down to 0.1%.

    Age and ten codes confound, ten more affect only the treatment or only the outcome, and the
    frail have more codes of every kind. Treatment lowers every risk by 0.1.
    """
    age, frailty = rng.standard_normal(n), rng.gamma(8, 1 / 8, (n, 1))
    prevalence = 0.3 / (1 + np.arange(1000) / 25) ** 1.5 + 0.0002
    has = rng.random((n, 1000), dtype=np.float32) < (frailty * prevalence).astype(np.float32)
    both, treating, harming = (
        has[:, own].sum(axis=1) - prevalence[own].sum()
        for own in ([0, 3, 7, 12, 18, 26, 36, 50, 75, 110], range(5, 100, 20), range(9, 100, 20))
    )
    a = rng.binomial(1, expit(0.4 * age + 0.5 * both + 0.5 * treating - 0.2))
    risk = 0.1 + 0.9 * expit(0.5 * age + 0.6 * both + 0.6 * harming - 1) - 0.1 * a
    columns = pd.DataFrame(has.astype(np.int8), columns=CODES)
    return pd.concat(
        [columns, pd.DataFrame({"age": age, "a": a, "y": rng.binomial(1, risk)})], axis=1
    )


def learned(title, simulate, terms, effect, learner, n):
    formulas = {"outcome": f"y ~ {terms}", "treatment": f"a ~ {terms}"}
    analyses, settings = {"effects": effects("difference", "dr")}, ONE | formulas
    title, truths = f'{title}, learners="{learner}"', lambda: {"difference": effect}
    share = 0.5 if n == 1000 else 0.15
    return Design(title, simulate, analyses, truths, settings | {"learners": learner}, share, n)


SIX, CODES = [f"x{j}" for j in range(1, 7)], [f"c{j}" for j in range(1000)]
PLAIN = " + ".join(SIX)
# A lasso finds only what its formula offers, so it gets splines and every product.
EXPANDED = " + ".join([*(f"ns({x}, df=5)" for x in SIX), *map(":".join, combinations(SIX, 2))])
LEARNED = {
    f"{name}_{learner}_{n}": learned(title, simulate, terms, effect, learner, n)
    for learner in ("forest", "lasso", "ensemble")
    for name, title, simulate, terms, effect in [
        ("curved", "Curved confounding", bent, EXPANDED if learner == "lasso" else PLAIN, 1),
        ("codes", "1,000 codes", claims, " + ".join(["age", *CODES]), -0.1),
    ]
    for n in (1000, 5000)
}
