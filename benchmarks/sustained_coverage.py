"""Bias and coverage under sustained strategies, on three simulated processes.

    python benchmarks/sustained_coverage.py [design ...] --jobs 1 --scale 1

Writes every estimate, refusal and warning to build/sustained/, and prints the figures of
docs/validation.md from every design that has been run. True values come from quadrature, or from
two million people who are made to follow the strategy. A replicate that is refused, or that has no
interval, counts as a miss. An analysis whose name starts with "naive" should fail.
"""

import argparse
import functools
import sys
import time
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import cfstats as cf

sys.path.insert(0, str(Path(__file__).with_name("validation")))
from designs import effects
from run import LABELS, outside, span
from world import POPULATION, World

FOUR = ("om", "ipw", "dr", "tmle")
METRICS = ["brier", "auc", "oe_ratio", "calibration_slope"]
MEASURES = ["mean", "difference", "ratio"]
SHORT, FEWER = 4, 250  # periods and replicates, which keep the side questions quick
LOGGED = ["ratio", "oe_ratio"]  # whose bias is taken on the log scale
ALIASES = {"0": "never", "1": "always"}


def scores_of(y, g, x, continuous=False):
    """The metrics of a prediction g, and a model on x, in a population whose outcomes are y."""
    fit, ones = World(continuous=continuous).regression, np.ones(len(y))
    found = dict(zip(["Intercept", x.name], fit(y, np.c_[ones, x]), strict=True))
    found["calibration_slope"] = fit(y, np.c_[ones, g if continuous else logit(g)])[1]
    found["mse"] = found["brier"] = np.mean((y - g) ** 2)
    found["oe_ratio"] = y.mean() / g.mean()
    return found if continuous else found | {"auc": roc_auc_score(y, g)}


class Process:
    """Its `curve` is a strategy's mean outcome at each horizon, and `scores` are under never."""

    def truth(self, labels):
        if name := labels.get("metric") or labels.get("term"):
            return self.scores().get(name, np.nan)
        names = [ALIASES.get(name, name) for name in str(labels["strategy"]).split(" vs ")]
        curves = [self.curve(name)[: labels.get("horizon")] for name in names]
        measure = labels["measure"]
        first, *other = [np.sum(1 - c) if "rmst" in measure else c[-1] for c in curves]
        return first if not other else first / other[0] if measure == "ratio" else first - other[0]


@dataclass(frozen=True)
class Marker(Process):
    """`cf.datasets.sustained`: a normal marker, a competing event, and loss during a period."""

    periods: int = 8
    rarity: float = 0.0
    strategies = (
        cf.Strategy("(marker > 0.5) | (lag(treated) == 1)", name="dynamic"),
        cf.Strategy(1, name="grace", grace=2),
        "natural",
    )

    @property
    def settings(self):
        formulas = {"outcome": "Event(event) ~ marker + age + male"}
        return formulas | {
            "treatment": "treated ~ marker + age",
            "cause": 1,
            "horizon": self.periods,
        }

    def __call__(self, rng, n, **options):
        data = cf.datasets.sustained(n, self.periods, rng, rarity=self.rarity, **options)
        return data.assign(g=expit(-1.2 + 0.5 * data["marker"] + 0.03 * (data["age"] - 60)))

    @functools.cache  # noqa: B019
    def curve(self, name):
        return cf.datasets.sustained_risks(self.periods, name, rarity=self.rarity)[name].to_numpy()

    @functools.cache  # noqa: B019
    def scores(self):
        rng, parts = np.random.default_rng(0), []
        for _ in range(20):
            data = self(rng, POPULATION // 20, lost=None, strategy="never")
            last = data.drop_duplicates("id", keep="last")["event"].to_numpy()
            parts.append(data.loc[data["period"] == 0, ["g", "marker"]].assign(y=1.0 * (last == 1)))
        people = pd.concat(parts)
        return scores_of(people["y"].to_numpy(), people["g"].to_numpy(), people["marker"])


@dataclass(frozen=True)
class Flares(Process):
    """Flares (binary) and a load (skewed) drive treatment, loss after a period, and the outcome.

    Few start after the first period, and few stop. Treatment harms at first, and its benefit builds
    with each period taken. With a `trial`, the sicker join it, and the target is everyone else.
    """

    periods: int = 6
    continuous: bool = False
    trial: bool = False
    strategies = (
        cf.Strategy("(flare == 1) | (lag(treated) == 1)", name="dynamic"),
        cf.Strategy(1, name="grace", grace=2),
        "natural",
        cf.Strategy(0, name="unless", unless="(flare == 1) | (lag(treated) == 1)"),
        cf.Strategy(1, name="initiate", unless="followup() > 0"),
    )

    @property
    def settings(self):
        terms, left = "flare + load + C(site)", "y" if self.continuous else "Event(y)"
        own = {"outcome": f"{left} ~ {terms} + cumulative(lag(treated))"}
        own |= {"treatment": f"treated ~ {terms}", "horizon": self.periods}
        return own | ({"trial": f"s ~ {terms}", "trial_treatment": 0.5} if self.trial else {})

    def history(self, rng, n, strategy="natural"):
        """Each period's columns for everyone, whether or not they are still followed."""
        site = rng.choice(3, n, p=[0.5, 0.3, 0.2])
        flare = rng.random(n) < np.take([0.2, 0.3, 0.4], site)
        load = rng.gamma(2, 0.5 + 0.2 * flare)
        s = self.trial & (rng.random(n) < expit(-0.6 + 0.6 * flare + 0.4 * load - 0.4 * site))
        g = 44 - 0.8 * load - flare if self.continuous else expit(-1.4 + 0.3 * load + 0.7 * flare)
        last, taken = np.zeros(n, dtype=bool), np.zeros(n)
        for period in range(self.periods):
            start = (-3.4 if period else -1.6) + 0.9 * flare + 0.4 * load - 0.4 * (site == 1)
            chance = expit(np.where(last, 3.4 + 0.5 * flare - 0.3 * load, start) - 0.4 * s)
            own = rng.random(n) < np.where(s & (period == 0), 0.5, chance)
            treated = {
                "natural": own,
                "never": own & False,
                "always": own | True,
                "dynamic": flare | last,
                "grace": own | last | (period >= 2),
                "unless": own & (flare | last),
                "initiate": own | (period == 0),
            }[strategy]
            taken = taken + treated
            harm = 0.8 * flare + 0.4 * load + np.take([0, -0.3, 0.4], site)
            harm += 0.4 * treated - 0.25 * taken
            if self.continuous:
                y = 50 - 4 * harm - rng.gamma(2, 1 + 0.5 * load) + 0.5 * load
            else:
                y = 1.0 * (rng.random(n) < expit(-3.9 + harm))
            leaves = rng.random(n) < expit(-3.5 + 0.9 * flare + 0.4 * load - 0.5 * treated)
            row = {"period": period, "site": site, "s": 1 * s, "g": g, "flare": 1 * flare}
            yield row | {"load": load, "treated": 1 * treated, "y": y}, leaves
            flare = rng.random(n) < expit(-1.6 + 1.8 * flare - 0.8 * treated + 0.3 * load)
            load = 0.5 * load + rng.exponential(0.5 * np.exp(0.5 * flare - 0.5 * treated))
            last = treated

    def __call__(self, rng, n):
        present, frames = np.ones(n, dtype=bool), []
        for row, leaves in self.history(rng, n):
            frames.append(pd.DataFrame({"id": np.arange(n)} | row)[present])
            present = present & ~leaves & (self.continuous | (row["y"] == 0))
        return pd.concat(frames, ignore_index=True)

    def forced(self, name):
        """The target at time zero, and its outcome by each horizon."""
        outcomes = []
        for row, _ in self.history(np.random.default_rng(0), POPULATION, name):
            if not outcomes:
                people = pd.DataFrame(row).query("s == 0")
            outcomes.append(row["y"][people.index])
        return people, np.array(outcomes) if self.continuous else np.maximum.accumulate(outcomes)

    @functools.cache  # noqa: B019
    def curve(self, name):
        return self.forced(name)[1].mean(axis=1)

    @functools.cache  # noqa: B019
    def scores(self):
        people, y = self.forced("never")
        return scores_of(y[-1], people["g"].to_numpy(), people["load"], self.continuous)


@dataclass(frozen=True)
class Calendar(Process):
    """Uptake and the hazard both rise with calendar time, over ten periods.

    Flares are new in each period and multiply the hazard by a factor whose mean is one. So under
    either sustained level, the hazard is exactly logistic in `treated`, `x` and time.
    """

    effect: float = 0.0
    competing: float = 0.0  # the hazard of a competing event
    periods, horizon = 10, 4

    @property
    def settings(self):
        own = {"outcome": "Event(y) ~ flare + x", "treatment": "treated ~ flare + x", "cause": 1}
        trials = {"eligible": "cumulative(lag(treated)) == 0", "starts": "every"}
        return own | trials | {"horizon": self.horizon}

    def hazard(self, period, x, treated):
        return expit(-4.2 + 0.15 * period + 0.5 * x + self.effect * treated)

    def __call__(self, rng, n):
        x, frames = rng.integers(2, size=n), []
        present, treated = np.ones(n, dtype=bool), np.zeros(n, dtype=bool)
        for period in range(self.periods):
            u = rng.random((5, n))
            flare = u[0] < 0.25
            start = -3.8 + 0.25 * period + flare + 0.5 * x
            treated = u[1] < expit(np.where(treated, 2.2 + 0.5 * flare, start))
            y = u[2] < self.hazard(period, x, treated) * np.where(flare, 2.2, 0.6)
            y = np.where(u[3] < self.competing, 2.0, y)
            y[u[4] < expit(-4 + flare - 0.4 * treated)] = np.nan
            row = {"id": np.arange(n), "period": period, "x": x, "flare": 1 * flare, "y": y}
            frames.append(pd.DataFrame(row | {"treated": 1 * treated})[present])
            present = present & (y == 0)
        return pd.concat(frames, ignore_index=True)

    @functools.cache  # noqa: B019
    def starts(self):
        """The count of eligible rows in each period and level of x."""
        data = self(np.random.default_rng(0), POPULATION // 4)
        untreated = data.groupby("id")["treated"].cumsum() == data["treated"]
        return data[untreated].groupby(["period", "x"]).size().reset_index(name="count")

    def curve(self, name, latest=np.inf):
        starts, followup = self.starts().query("period <= @latest"), np.arange(self.horizon)
        period, x = (starts[[column]].to_numpy() for column in ("period", "x"))
        hazard = (1 - self.competing) * self.hazard(period + followup, x, name == "always")
        free = np.cumprod(1 - self.competing - hazard, axis=1) / (1 - self.competing - hazard)
        return np.average(np.cumsum(free * hazard, axis=1), axis=0, weights=starts["count"])

    def scores(self):
        slopes = {"period": 0.15, "followup()": 0.15, "x": 0.5, "treated": self.effect}
        return slopes | {"Intercept": -4.2}

    def truth(self, labels):
        if labels["method"] != "effects":
            return super().truth(labels)
        # TreatmentEffect keeps the starts that can reach the horizon.
        never, always = (self.curve(a, self.periods - self.horizon)[-1] for a in ALIASES.values())
        return {"0": never, "1": always, "1 vs 0": always - never}[str(labels["strategy"])]


@dataclass
class Draw:
    """One data set. Its analyses share one study, and so its fits."""

    data: pd.DataFrame
    settings: dict

    @functools.cached_property
    def study(self):
        return cf.LongStudy(self.data, unit="id", time="period", **self.settings)


@dataclass
class Design:
    process: Process
    analyses: dict
    replicates: int = 400
    changes: dict = field(default_factory=dict)  # to the right models
    n: int = 1000

    def generate(self, rng):
        return Draw(self.process(rng, self.n), self.process.settings | self.changes)


def risks(estimator=FOUR, measure=("mean", "difference"), **options):
    return effects(list(measure), estimator, **options)


def scores(metric=METRICS, estimator=FOUR, strategy=0, fit=None, **options):
    options |= {"metric": metric, "strategy": strategy, "estimator": estimator}
    return lambda draw: cf.Performance("g", draw.study, **options).fit(**fit or {})


def tailored(formula):
    def analyse(draw):
        models = (cf.TailoredModel(formula, draw.study, strategy=0, estimator=e) for e in FOUR)
        return pd.concat([model.fit().summary_frame() for model in models], ignore_index=True)

    return analyse


def naive(metric):
    return {
        "naive natural": scores(metric, "ipw", "natural"),
        "naive unadjusted": scores(metric, "unadjusted"),
    }


def structural(formula, right=True):
    """A model's coefficients and last risks. Unless it is `right`, just those of no effect."""

    def analyse(draw):
        fit = cf.MarginalStructuralModel(formula, draw.study).fit()
        curves = fit.risks(["mean", "difference"], Calendar.horizon)
        rows = pd.concat([fit.summary_frame(), curves.summary_frame()], ignore_index=True)
        rows = rows[["measure", *rows.columns.drop("measure")]]
        return rows if right else rows.query("term == 'treated' or measure == 'difference'")

    return analyse


def designs_of(key, process, terms):
    """What both cohorts go through. Their wrong models have only the baseline `terms`."""
    left, robust = process.settings["outcome"].split("~")[0], ["dr", "tmle"]
    short, loss = replace(process, periods=SHORT), {"observed": f"~ treated + {terms}"}
    bootstrap = {"cov_type": "bootstrap", "n_boot": 200, "seed": 0}
    both = {"effects": risks(robust), "scores": scores(METRICS[:2], "dr")}
    designs = {
        "": Design(process, {"effects": risks(measure=MEASURES), "scores": scores()}, 1000),
        "-outcome": Design(
            short,
            {
                **both,
                "default loss": risks("ipw", ["mean"], strategy=0),
                "naive loss": risks(["ipw", "dr"], ["mean"], changes=loss, strategy=0),
                "naive om": risks("om", ["mean"], strategy=0),
            },
            changes={"outcome": f"{left}~ {terms}"},
        ),
        "-weights": Design(
            short,
            both | {"naive ipw": risks("ipw", ["mean"], strategy=0)},
            changes=loss | {"treatment": f"treated ~ {terms}"},
        ),
        "-strategies": Design(
            short, {"strategies": risks(measure=["mean"], strategy=process.strategies)}, FEWER
        ),
        "-bootstrap": Design(
            process,
            {
                "effects": risks(),
                "scores": scores(METRICS[:2]),
                "bootstrap effects": risks(fit=bootstrap),
                "bootstrap scores": scores(METRICS[:2], fit=bootstrap),
            },
            4,
        ),
    }
    return {key + name: design for name, design in designs.items()}


TIMED, UNTIMED = "~ treated + period + followup() + x", "~ treated + C(followup()) * x"
ERRORS, SOURCES = ["mse", "calibration_slope"], ["transport", "joint"]
DESIGNS = {
    **designs_of("marker", Marker(), "age + male"),
    **designs_of("flares", Flares(), "C(site)"),
    "marker-naive": Design(Marker(), naive(METRICS), FEWER),
    "marker-rmst": Design(
        Marker(SHORT), {"rmst": risks(measure=["rmst", "rmst_difference"])}, FEWER
    ),
    "marker-rare": Design(Marker(SHORT, rarity=1), {"effects": risks(measure=MEASURES)}),
    "marker-long": Design(Marker(20), {"effects": risks()}, FEWER),
    "flares-naive": Design(Flares(), naive(METRICS), FEWER),
    "flares-tailored": Design(Flares(SHORT), {"tailored": tailored("~ load")}, FEWER),
    "flares-continuous": Design(
        Flares(SHORT, continuous=True), {"effects": risks(), "scores": scores(ERRORS)}
    ),
    "flares-trial": Design(
        Flares(SHORT, trial=True), {"effects": risks(analysis=SOURCES)}, FEWER, n=2000
    ),
    "calendar-null": Design(
        Calendar(),
        {
            "with time": structural(TIMED),
            "without time": structural(UNTIMED, right=False),
            # A term that is always zero puts time in the numerators, and not in the hazard.
            "naive numerators": structural(f"{UNTIMED} + I(0 * period)", right=False),
        },
        FEWER,
    ),
    "calendar-effect": Design(
        Calendar(effect=-0.5, competing=0.015),
        {"with time": structural(TIMED), "effects": risks(["ipw", "dr"])},
        FEWER,
    ),
}


def run(name, options):
    design, start = DESIGNS[name], time.process_time()
    count = max(int(design.replicates * options.scale), 2)
    simulation = cf.simulation.monte_carlo(
        design.generate,
        design.analyses,
        design.process.truth,
        replicates=count,
        seed=zlib.crc32(name.encode()),
        n_jobs=options.jobs,
        progress=False,
    )
    rows = simulation.replicates.assign(replicates=count)
    rows.to_csv(options.folder / f"{name}.csv", index=False)
    simulation.problems.to_csv(options.folder / f"{name}.problems.csv", index=False)
    print(f"{name}: {time.process_time() - start:.0f} s of this process's time", flush=True)


def read(path):
    """A row for each estimate, with what it is of in one column."""
    rows = pd.read_csv(path, dtype=dict.fromkeys(LABELS, str))
    rows[LABELS] = rows.reindex(columns=LABELS).astype(object).fillna("")
    rows["what"] = rows["metric"] + rows["measure"] + rows["term"]
    return rows


KEYS = ["method", "what", "strategy", "analysis", "estimator"]


def cells_of(rows):
    """Coverage among all replicates and among those `shown`, and bias in standard deviations."""
    error = rows["estimate"] - rows["truth"]
    logged = rows["what"].isin(LOGGED)
    error[logged] = np.log(rows["estimate"][logged] / rows["truth"][logged])
    rows = rows.assign(
        error=error,
        shown=rows[["lower", "upper"]].notna().all(axis=1),
        holds=rows["truth"].between(rows["lower"], rows["upper"]),
    )
    groups = rows.groupby(KEYS, sort=False)
    cells = groups[["replicates", "truth"]].first().join(groups[["shown", "holds"]].sum())
    cells["refused"] = cells["replicates"] - groups["estimate"].count()
    cells["withheld"] = cells["replicates"] - cells["refused"] - cells["shown"]
    cells["coverage"] = cells["holds"] / cells["replicates"]
    cells["of_shown"] = cells.pop("holds") / cells["shown"]
    cells["error"] = groups["error"].mean()
    cells["bias"] = cells["error"] / groups["error"].std()
    return cells.reset_index()


def ratios_of(rows):
    """The bootstrap's standard errors over the sandwich's: a row for each cell."""
    rows["resampled"] = rows["method"].str.startswith("bootstrap")
    se = rows.pivot(index=[*KEYS[1:], "replicate"], columns="resampled", values="se")
    return (se[True] / se[False]).unstack()


def tables(folder):
    paths = {name: path for name in DESIGNS if (path := folder / f"{name}.csv").exists()}
    for name in [name for name in paths if name.endswith("bootstrap")]:
        ratios = ratios_of(read(paths.pop(name)))
        means = ratios.mean(axis=1, skipna=False)
        print(
            f"{name}: over the sandwich, {means.min():.2f} to {means.max():.2f} on average, and "
            f"{ratios.min(axis=None):.2f} to {ratios.max(axis=None):.2f} in one data set; "
            f"{ratios.isna().sum(axis=None).sum()} of {ratios.size} are missing"
        )
    if not paths:
        return
    cells = pd.concat(
        {name: cells_of(read(path)) for name, path in paths.items()}, names=["design"]
    )
    cells = cells.reset_index("design")
    cells.to_csv(folder / "cells.csv", index=False, float_format="%.5g")
    wrong = cells["method"].str.startswith("naive")
    print("\n| Design | Analysis | Cells | " + " | ".join(FOUR) + " | Bias | No interval |")
    print("|---|---|--:|" + "---|" * len(FOUR) + "--:|--:|")
    for (name, method), own in cells[~wrong].groupby(["design", "method"], sort=False):
        each = (own[own["estimator"] == estimator] for estimator in FOUR)
        spans = " | ".join(span(part) if len(part) else "" for part in each)
        lacking = (1 - own["shown"] / own["replicates"]).max()
        print(
            f"| {name} | {method} | {len(own)} | {spans} | "
            f"{own['bias'].abs().max():.2f} | {lacking:.1%} |"
        )
    cells["mc_error"] = np.sqrt(cells["coverage"] * (1 - cells["coverage"]) / cells["replicates"])
    cells["clear"] = np.logical_or(*outside(cells))
    misses = ~cells["coverage"].between(0.93, 0.97) | (cells["bias"].abs() > 0.15)
    for title, chosen in [
        ("Outside 93-97%, or with a bias over 0.15 standard deviations", misses & ~wrong),
        ("Analyses that should fail", wrong),
    ]:
        shown = cells[chosen].drop(columns=["replicates", "shown"])
        print(f"\n{title}:\n{shown.to_string(index=False, float_format='{:.3f}'.format)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the replicates")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("build/sustained"))
    parser.add_argument("--tables", action="store_true", help="print from earlier runs alone")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in [] if options.tables else options.designs:
        run(name, options)
    tables(options.folder)


if __name__ == "__main__":
    main()
