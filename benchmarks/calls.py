"""Every public call on six shapes of simulated data: python benchmarks/calls.py [shape ...]

Each call starts from a new study, so its time includes the fits that it needs. The yardstick in
the first row is one statsmodels logistic fit, from the formula, to the same data. With --release,
the calls that were slowest on a million rows are timed beside the first release.
"""

import argparse
import io
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from timing import in_process, in_release, report, timed, two_sources

import cfstats as cf

SHAPES = {  # rows, numeric terms, levels of a category, 0/1 codes
    "500": (500, 8, 4),
    "50,000": (50_000, 8, 4),
    "1,000,000": (1_000_000, 8, 4),
    "200 terms": (20_000, 200, 4),
    "500 levels": (50_000, 8, 500),
    "1,000 codes": (50_000, 8, 4, 1000),
}
CODES = ("1,000 codes",)
SPARSE = ("500 levels", *CODES)
WIDE = ("200 terms", *SPARSE)
LONG = ("1,000,000",)
CODES_IN_A_ROW, PERIODS = 20, 5
TARGETS = {  # times the release's speed, and one of the answers
    "with censoring": (3, lambda r: r.params.iloc[0]),
    "`sensitivity`": (3, lambda r: r.tipping_point()["delta_limit"].iloc[0]),
    "`test_agreement`": (4, lambda r: r.statistic),
    "`roc_curve` and plot": (4, lambda r: r.curves[0].se.mean()),
    "`cross_validate`": (4, lambda r: r.params.iloc[0]),
}


class Call(NamedTuple):
    """What is timed, what it is given ready made, and the shapes on which it is not run."""

    run: Callable
    given: Callable = lambda: None
    skipped: tuple[str, ...] = ()

    def seconds(self, clock=time.perf_counter, enough=1):
        """The best of three runs, or of as many as take `enough` seconds, and the answer."""
        times = []
        while len(times) < 3 and sum(times) < enough:
            seconds, answer = timed(partial(self.run, self.given()), clock)
            times.append(seconds)
        return min(times), answer


def simulate(n, terms, levels, codes=0):
    data, right = two_sources(n, terms, seed=7)
    rng = np.random.default_rng(7)
    data["clinic"] = np.array([f"clinic {j}" for j in range(levels)])[rng.integers(levels, size=n)]
    data["sex"], data["site"] = rng.choice(["F", "M"], n), rng.integers(40, size=n)
    data["arm"], data["rare"] = rng.integers(3, size=n), data["a"] * rng.integers(2, size=n)
    data["score"] = data["x0"] + data["a"] + rng.standard_normal(n)
    data["time"], data["event"] = rng.exponential(3, n), rng.binomial(1, 0.7, n)
    data["lost"] = data["y"].mask(rng.random(n) < 0.2)
    data["period"], data["unit"] = np.arange(n) % PERIODS + 1, np.arange(n) // PERIODS
    data["first"] = rng.choice([0, 3, 4], n // PERIODS)[data["unit"]]
    data["gappy"] = (data["x0"] + rng.standard_normal(n)).mask(rng.random(n) < 0.2)
    data["benefit"], data["district"] = -0.2 * data["risk"], rng.integers(10, size=n)
    data["ended"] = data["y"] * (data["period"] == PERIODS)
    data["kept"] = data["a"].to_numpy()[PERIODS * data["unit"]] ^ (rng.random(n) < 0.1)
    names, held = [f"code{j}" for j in range(codes)], np.zeros((codes, n), dtype=np.int8)
    if codes:
        held[rng.integers(codes, size=(CODES_IN_A_ROW, n)), np.arange(n)] = 1
        data = pd.concat([data, pd.DataFrame(held.T, columns=names)], axis=1)
    return data, " + ".join([right, "clinic", *names])


def draw(shown):
    """Render the plot of some results, and give them back."""
    ax = shown.plot()
    ax.figure.savefig(io.BytesIO(), format="png")
    plt.close(ax.figure)
    return shown


def summarized(results):
    results.summary()
    return results


def in_folder(write, name):
    with tempfile.TemporaryDirectory() as folder:
        return write(Path(folder, name))


class Inputs:
    """The studies and results that calls start from, on one shape of data."""

    def __init__(self, data, right):
        self.data, self.right = data, right

    def study(self, y="y", a="a", two=True, more="", **options):
        right = self.right + more
        trial = f"s ~ {right}" if two else None
        return cf.Study(self.data, f"{y} ~ {right}", f"{a} ~ {right}", trial, **options)

    def cohort(self, *arguments, **options):
        return self.study(*arguments, two=False, **options)

    def effect(self, *arguments, by=None, **options):
        return cf.TreatmentEffect(self.cohort(*arguments, **options), estimator="dr", by=by).fit()

    def timed(self, **asked):
        return cf.TreatmentEffect(self.cohort("Surv(time, event)", horizon=2), **asked).fit()

    def one_cell(self, metric="brier", **options):
        options |= {"strategy": 1, "analysis": "joint", "estimator": "dr"}
        return cf.Performance("risk", self.study(), metric=metric, **options).fit()

    def table(self):
        return cf.Performance("risk", self.study()).fit()

    def benefit(self):
        return cf.Performance("benefit", self.cohort(), strategy=1, versus=0, estimator="dr").fit()

    def tailored(self, right="x0 + x1", **options):
        options |= {"strategy": 1, "analysis": "joint"}
        return cf.TailoredModel(f"~ {right}", self.study(), **options).fit()

    def long(self, **options):
        formulas = f"Event(ended) ~ {self.right}", f"kept ~ {self.right} + lag(kept)"
        layout = {"unit": "unit", "time": "period", "horizon": PERIODS}
        return cf.LongStudy(self.data, *formulas, **layout, **options)


def of_studies(i):
    yardstick = lambda _: smf.logit(f"y ~ {i.right}", i.data).fit(disp=0)  # noqa: E731
    gappy = partial(i.cohort, more=" + gappy", missing="impute")
    return {
        "one `smf.logit` fit": Call(yardstick, skipped=CODES),
        "`Study`": Call(lambda _: i.study()),
        "`split`": Call(lambda s: s.split(0.5, seed=0), i.study),
        "`models`, one fit": Call(lambda s: s.models["trial"], i.study, SPARSE),
        "`weights`": Call(lambda s: s.weights(analysis="joint"), i.study),
        "`balance`, table and plot": Call(lambda s: draw(summarized(s.balance())), i.study, SPARSE),
        "`overlap`, table and plot": Call(lambda s: draw(summarized(s.overlap())), i.study),
        "`test_agreement`": Call(lambda s: s.test_agreement(), i.study, CODES),
        "with a sieve": Call(lambda s: s.test_agreement(method="sieve"), i.study, LONG + SPARSE),
        "`table_one`": Call(lambda _: cf.table_one(i.right, i.data, by=["s", "a"]).as_text()),
        "`impute` 5 times, and `pool`": Call(
            lambda s: cf.pool([cf.TreatmentEffect(each).fit() for each in cf.impute(s, 5)]),
            gappy,
            LONG + SPARSE,
        ),
    }


def of_effects(i):
    def least_squares(_):
        x, y = i.data[["x0", "x1", "a"]].to_numpy().T, i.data["score"].to_numpy()
        return cf.MEstimator(lambda beta: x * (y - beta @ x), np.zeros(3)).fit()

    def did(_):
        layout = {"unit": "unit", "time": "period", "first_treated": "first"}
        return cf.DiD("score ~ x0 + x1", i.data, **layout).fit().aggregate("dynamic")

    def resampled(study):
        return cf.TreatmentEffect(study).fit("bootstrap", n_boot=20, n_jobs=1)

    return {
        "`TreatmentEffect`, `dr`": Call(lambda _: i.effect()),
        "with clusters": Call(lambda _: i.effect(cluster="site")),
        "with three arms": Call(lambda _: i.effect("y", "arm")),
        "with censoring": Call(lambda _: i.effect("Surv(time, event)", horizon=2)),
        "with missing outcomes": Call(lambda _: i.effect("lost")),
        "with learners": Call(lambda _: i.effect(learners=LogisticRegression())),
        "with entropy weights": Call(lambda _: i.effect(weighting="entropy"), skipped=SPARSE),
        "in 10 subgroups, and their test": Call(
            lambda _: i.effect(by="district").test_interaction()
        ),
        "with 20 bootstrap resamples": Call(resampled, i.cohort, CODES),
        "`sensitivity`": Call(lambda r: summarized(r.sensitivity()), i.effect),
        "`risk_curve` and plot": Call(
            lambda r: draw(r.risk_curve()), partial(i.timed, estimator="dr"), LONG + SPARSE
        ),
        "a hazard ratio, and its test": Call(
            lambda _: i.timed(measure="hazard_ratio").test_proportional_hazards()
        ),
        "a restricted mean": Call(
            lambda _: i.timed(measure="rmst_difference", estimator="dr"), skipped=SPARSE
        ),
        "`MarginalStructuralModel`": Call(
            lambda _: cf.MarginalStructuralModel("~ a * sex", i.cohort()).fit()
        ),
        "`Matching`": Call(lambda _: cf.Matching(i.cohort(a="rare")).fit()),
        "`DoubleML`": Call(lambda _: cf.DoubleML(i.cohort()).fit(), skipped=SPARSE),
        "`CausalForest`, 200 trees": Call(
            lambda _: cf.CausalForest(i.cohort(), n_trees=200).fit(), skipped=LONG + SPARSE
        ),
        "`MEstimator`": Call(least_squares, skipped=WIDE),
        "`DiD`": Call(did, skipped=WIDE),
    }


def of_predictions(i):
    def save_and_load(model):
        return in_folder(lambda path: (model.save(path), cf.load(path).predict(i.data)), "m.json")

    asked = {"strategy": 1, "estimator": "dr", "seed": 0, "progress": False}
    cuts, every = np.arange(2, 12) / 20, i.right.split(" + clinic")[0]
    return {
        "`Performance`, 18 Brier scores": Call(lambda _: i.table()),
        "AUC and calibration slope": Call(lambda _: i.one_cell(["auc", "calibration_slope"])),
        "sensitivity and PPV at 10 thresholds": Call(
            lambda _: i.one_cell(["sensitivity", "ppv"], threshold=cuts)
        ),
        "concordance": Call(
            lambda s: cf.Performance("risk", s, metric="concordance", strategy=1).fit(),
            partial(i.cohort, "Surv(time, event)", horizon=2),
            LONG + SPARSE,
        ),
        "`roc_curve` and plot": Call(lambda r: draw(r.roc_curve()), i.one_cell),
        "`calibration_curve` and plot": Call(lambda r: draw(r.calibration_curve()), i.one_cell),
        "`decision_curve` and plot": Call(lambda r: draw(r.decision_curve()), i.one_cell),
        "`sensitivity` of a Brier score": Call(lambda r: summarized(r.sensitivity()), i.one_cell),
        "the four metrics of benefit": Call(lambda _: i.benefit()),
        "`toc_curve` and plot": Call(lambda r: draw(r.toc_curve()), i.benefit),
        "`TailoredModel`": Call(lambda _: i.tailored()),
        "with a tuned ridge": Call(
            lambda _: i.tailored(every, penalty="ridge"), skipped=LONG + WIDE
        ),
        "with a tuned lasso": Call(
            lambda _: i.tailored(every, penalty="lasso"), skipped=LONG + WIDE
        ),
        "`get_prediction`": Call(lambda r: r.get_prediction(i.data).summary_frame(), i.tailored),
        "`confidence_band`": Call(lambda r: r.confidence_band(seed=0), i.tailored, WIDE),
        "`update`": Call(
            lambda given: given[0].update(given[1], "slope"),
            lambda: _trained(i.cohort()),
        ),
        "`save`, `load`, `predict`": Call(save_and_load, i.tailored, WIDE),
        "`cross_validate`": Call(lambda s: cf.cross_validate("~ x0 + x1", s, **asked), i.cohort),
        "`bootstrap_validate`, 20 resamples": Call(
            lambda s: cf.bootstrap_validate("~ x0 + x1", s, n_boot=20, **asked),
            i.cohort,
            LONG + CODES,
        ),
    }


def _trained(study):
    old, new = study.split(0.5, seed=0)
    return cf.TailoredModel("~ x0 + x1", old, strategy=1).fit(), new


def of_long_data(i):
    def intervals():
        frame = i.data[["unit", "period", "kept", "ended", "x0"]]
        return frame.assign(start=30 * frame["period"] - 30, stop=30 * frame["period"])

    layout = {"unit": "unit", "start": "start", "stop": "stop", "event": "ended", "width": 30}
    hazard = "~ kept + x0"
    return {
        "`person_periods`": Call(
            lambda d: cf.person_periods(d.drop(columns="period"), **layout), intervals, WIDE
        ),
        "`LongStudy`, 5 periods": Call(lambda _: i.long()),
        "its `balance` and `overlap`": Call(
            lambda s: (s.balance().summary(), s.overlap().summary()), i.long, SPARSE
        ),
        "its `TreatmentEffect`, `dr`": Call(
            lambda s: cf.TreatmentEffect(s, estimator="dr").fit(), i.long, SPARSE
        ),
        "its model of the hazard, and `risks`": Call(
            lambda s: cf.MarginalStructuralModel(hazard, s).fit().risks(), i.long, SPARSE
        ),
    }


def of_reports(i):
    def export(results):
        table = results.summary()
        kinds = ("docx", "xlsx", "tex", "html", "csv", "md")
        return [in_folder(table.save, f"table.{kind}") for kind in kinds]

    table = cache(i.table)
    return {
        "`summary`, `methods`, `accounting`": Call(
            lambda r: (r.summary().as_html(), r.methods(), r.accounting()), table
        ),
        "`plot`": Call(draw, table),
        "`benchmark`, `combine`": Call(lambda r: (r.benchmark().summary(), r.combine().bse), table),
        "a table in six formats": Call(export, table),
        "`summary_col`": Call(lambda r: cf.summary_col([r, r]).as_text(), i.tailored, WIDE),
        "`report`": Call(lambda r: in_folder(partial(cf.report, r), "a.docx"), i.effect, SPARSE),
    }


def calls(data, right):
    kinds, inputs = (
        (of_studies, of_effects, of_predictions, of_long_data, of_reports),
        Inputs(data, right),
    )
    return {name: call for kind in kinds for name, call in kind(inputs).items()}


def milliseconds(call):
    try:
        return f"{1000 * call.seconds()[0]:,.0f}"
    except cf.CfstatsError:
        return "refused"


def print_table(shapes, only):
    small, by_shape = (
        calls(*simulate(*SHAPES["500"])),
        {shape: calls(*simulate(*SHAPES[shape])) for shape in shapes},
    )
    print("| Call | " + " | ".join(shapes) + " |\n|---|" + "--:|" * len(shapes))
    for name in (name for name in small if only in name):
        small[name].run(small[name].given())  # imports and compilation are not what is being timed
        cells = (
            "" if shape in own[name].skipped else milliseconds(own[name])
            for shape, own in by_shape.items()
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_times(names):
    """The processor time and an answer of each, for `beside_release`."""
    small, large = (calls(*simulate(*SHAPES[shape])) for shape in ("500", "1,000,000"))
    for name in names:
        small[name].run(small[name].given())
        with threadpool_limits(1):  # an idle BLAS thread spins, which would count as work
            seconds, answer = large[name].seconds(time.process_time, enough=np.inf)
        print(seconds, TARGETS[name][1](answer))


def beside_release(only):
    names = [name for name in TARGETS if only in name]
    job = __file__, "--times", *names
    ours, theirs = in_process(*job).reshape(-1, 2), in_release(*job).reshape(-1, 2)
    for name, (seconds, answer), (before, expected) in zip(names, ours, theirs, strict=True):
        report(f"{name} ({answer:.6g}, and {expected:.6g})", seconds, before, TARGETS[name][0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help="; ".join(SHAPES))
    parser.add_argument("--only", default="", help="time only the calls whose name has this")
    parser.add_argument("--release", action="store_true")
    parser.add_argument("--times", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    if options.times:
        print_times(options.times)
    elif options.release:
        beside_release(options.only)
    else:
        print_table(options.shapes, options.only)
