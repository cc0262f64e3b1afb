"""Every public call on five shapes of data: python benchmarks/calls.py [shape ...]

Each call starts from a new study, so its time includes the fits that it needs. The yardstick in
the first row is one statsmodels logistic fit, from the formula, to the same data.
"""

import argparse
import io
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression
from timing import timed, two_sources

import cfstats as cf

SHAPES = {  # rows, numeric terms, levels of a category
    "500": (500, 8, 4),
    "50,000": (50_000, 8, 4),
    "1,000,000": (1_000_000, 8, 4),
    "200 terms": (20_000, 200, 4),
    "500 levels": (50_000, 8, 500),
}
FOREST_ROWS = 50_000


def simulate(n, terms, levels):
    data, right = two_sources(n, terms, seed=7)
    rng = np.random.default_rng(7)
    data["clinic"] = np.array([f"clinic {j}" for j in range(levels)])[rng.integers(levels, size=n)]
    data["sex"], data["site"] = rng.choice(["F", "M"], n), rng.integers(40, size=n)
    data["arm"], data["rare"] = rng.integers(3, size=n), data["a"] * rng.integers(2, size=n)
    data["score"] = data["x0"] + data["a"] + rng.standard_normal(n)
    data["time"], data["event"] = rng.exponential(3, n), rng.binomial(1, 0.7, n)
    data["lost"] = data["y"].mask(rng.random(n) < 0.2)
    data["period"], data["unit"] = np.arange(n) % 5 + 1, np.arange(n) // 5
    data["first"] = rng.choice([0, 3, 4], n // 5)[data["unit"]]
    return data, f"{right} + clinic"


def draw(ax):
    ax.figure.savefig(io.BytesIO(), format="png")
    plt.close(ax.figure)


def calls(data, right):
    """Each call, with what it is given ready made."""

    def study(y="y", a="a", two=True, **options):
        trial = f"s ~ {right}" if two else None
        return cf.Study(data, f"{y} ~ {right}", f"{a} ~ {right}", trial, **options)

    def effect(*arguments, **options):
        return cf.TreatmentEffect(study(*arguments, two=False, **options), estimator="dr").fit()

    def one_cell(metric):
        options = {"strategy": 1, "analysis": "joint", "estimator": "dr"}
        return cf.Performance("risk", study(), metric=metric, **options).fit()

    def table():
        return cf.Performance("risk", study()).fit()

    def tailored():
        return cf.TailoredModel("~ x0 + x1", study(), strategy=1, analysis="joint").fit()

    def least_squares(_):
        x, y = data[["x0", "x1", "a"]].to_numpy().T, data["score"].to_numpy()
        return cf.MEstimator(lambda beta: x * (y - beta @ x), np.zeros(3)).fit()

    def did(_):
        layout = {"unit": "unit", "time": "period", "first_treated": "first"}
        return cf.DiD("score ~ x0 + x1", data, **layout).fit().aggregate("dynamic")

    def brier():
        return one_cell("brier")

    def nothing():
        return None

    learner = LogisticRegression()
    found = {
        "one `smf.logit` fit": (nothing, lambda _: smf.logit(f"y ~ {right}", data).fit(disp=0)),
        "`Study`": (nothing, lambda _: study()),
        "`split`": (study, lambda s: s.split(0.5, seed=0)),
        "`models`, one fit": (study, lambda s: s.models["trial"]),
        "`weights`": (study, lambda s: s.weights(analysis="joint")),
        "`balance`, table and plot": (
            study,
            lambda s: (b := s.balance(), b.summary(), draw(b.plot())),
        ),
        "`overlap`, table and plot": (
            study,
            lambda s: (o := s.overlap(), o.summary(), draw(o.plot())),
        ),
        "`test_agreement`": (study, lambda s: s.test_agreement()),
        "`TreatmentEffect`, `dr`": (nothing, lambda _: effect()),
        "with clusters": (nothing, lambda _: effect(cluster="site")),
        "with three arms": (nothing, lambda _: effect("y", "arm")),
        "with censoring": (nothing, lambda _: effect("Surv(time, event)", horizon=2)),
        "with missing outcomes": (nothing, lambda _: effect("lost")),
        "with learners": (nothing, lambda _: effect(learners=learner)),
        "`sensitivity`": (effect, lambda r: r.sensitivity().summary()),
        "`MarginalStructuralModel`": (
            nothing,
            lambda _: cf.MarginalStructuralModel("~ a * sex", study(two=False)).fit(),
        ),
        "`Performance`, 18 Brier scores": (nothing, lambda _: table()),
        "`summary`, `methods`, `accounting`": (
            table,
            lambda r: (r.summary().as_html(), r.methods(), r.accounting()),
        ),
        "`plot`": (table, lambda r: draw(r.plot())),
        "`benchmark`, `combine`": (table, lambda r: (r.benchmark().summary(), r.combine().bse)),
        "AUC and calibration slope": (nothing, lambda _: one_cell(["auc", "calibration_slope"])),
        "`roc_curve` and plot": (brier, lambda r: draw(r.roc_curve().plot())),
        "`calibration_curve` and plot": (brier, lambda r: draw(r.calibration_curve().plot())),
        "`decision_curve` and plot": (brier, lambda r: draw(r.decision_curve().plot())),
        "`TailoredModel`": (nothing, lambda _: tailored()),
        "`get_prediction`": (tailored, lambda r: r.get_prediction(data).summary_frame()),
        "`confidence_band`": (tailored, lambda r: r.confidence_band(seed=0)),
        "`cross_validate`": (
            lambda: study(two=False),
            lambda s: cf.cross_validate("~ x0 + x1", s, strategy=1, estimator="dr", seed=0),
        ),
        "`Matching`": (nothing, lambda _: cf.Matching(study(a="rare", two=False)).fit()),
        "`DoubleML`": (nothing, lambda _: cf.DoubleML(study(two=False)).fit()),
        "`MEstimator`": (nothing, least_squares),
        "`DiD`": (nothing, did),
        "`table_one`": (nothing, lambda _: cf.table_one(right, data, by=["s", "a"]).as_text()),
    }
    if len(data) <= FOREST_ROWS:
        forest = lambda _: cf.CausalForest(study(two=False), n_trees=200).fit()  # noqa: E731
        found["`CausalForest`, 200 trees"] = (nothing, forest)
    return found


def seconds(prepare, call):
    """The best of up to three runs, or of one when the call takes over a second."""
    times = []
    while len(times) < 3 and sum(times) < 1:
        times.append(timed(partial(call, prepare()))[0])
    return min(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--only", default="", help="time only the calls whose name has this")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    for prepare, call in calls(*simulate(*SHAPES["500"])).values():
        call(prepare())  # imports and compilation are not what is being timed
    by_shape = [calls(*simulate(*SHAPES[shape])) for shape in options.shapes]
    print("| Call | " + " | ".join(options.shapes) + " |\n|---|" + "--:|" * len(by_shape))
    for name in dict.fromkeys(name for each in by_shape for name in each if options.only in name):
        cells = []
        for each in by_shape:
            try:
                cells.append(f"{1000 * seconds(*each[name]):,.0f}" if name in each else "")
            except cf.CfstatsError:
                cells.append("refused")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
