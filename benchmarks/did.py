"""Difference-in-differences on simulated data: agreement with R's did, speed and coverage.

python benchmarks/did.py agreement      # needs R's did; Rscript on PATH, or in RSCRIPT
python benchmarks/did.py speed          # needs diff-diff
python benchmarks/did.py coverage --replicates 1000
"""

import argparse
import io
import itertools
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from running import run_r
from timing import least_time, peer_time

import cfstats as cf
from cfstats.parallel import run_tasks

KINDS = ("simple", "group", "dynamic", "calendar")
LAYOUT = {"time": "period", "first_treated": "first"}
R_SCRIPT = """
a <- commandArgs(TRUE); d <- read.csv(a[1]); jobs <- read.csv(a[2])
if (a[3] == "True") {  # subtract the base period's outcome model term, which DRDID 1.3.0 adds
  text <- gsub("or.post [+] (inf.(treat|cont).or.pre)", "or.post - \\\\1", deparse(DRDID::drdid_rc))
  assignInNamespace("drdid_rc", eval(parse(text = text), asNamespace("DRDID")), "DRDID")
}
for (j in seq_len(nrow(jobs))) with(jobs[j, ], {
  panel <- panel == 1
  fit <- did::att_gt("y", "period", if (panel) "id", "first", as.formula(paste("~", terms)), d,
    panel = panel, weightsname = if (weighted) "w", bstrap = FALSE, cband = FALSE,
    control_group = c(never = "nevertreated", not_yet = "notyettreated")[[control]],
    est_method = c(om = "reg", ipw = "ipw", dr = "dr")[[estimator]])
  att <- fit$att; se <- fit$se
  for (kind in c("simple", "group", "dynamic", "calendar")) {
    x <- did::aggte(fit, kind, bstrap = FALSE, cband = FALSE)
    att <- c(att, x$overall.att, x$att.egt); se <- c(se, x$overall.se, x$se.egt)
  }
  cat(sprintf("%d,%.15g,%.15g\\n", j - 1, att, se), sep = "")
})
"""


def effect(first, period):
    return np.where((first > 0) & (period >= first), 1 + 0.3 * (period - first) + 0.1 * first, 0)


def simulate(units, periods, cohorts, seed, panel=True, clusters=None):
    """Cohorts of equal expected size, with trends that are parallel only given x1 and x2."""
    rng, count = np.random.default_rng(seed), units * periods
    unit = np.repeat(np.arange(units), periods) if panel else np.arange(count)
    period, people = np.tile(np.arange(1, periods + 1), units), unit[-1] + 1
    site = np.arange(people) % (clusters or people)
    first = rng.choice([0, *cohorts], people)[site][unit]
    x1 = rng.normal(size=people)[unit] + 0.4 * (first > 0)
    x2 = 1.0 * (rng.random(people)[unit] < 0.4 + 0.1 * (first > 0))
    y = rng.normal(size=people)[unit] + 0.2 * first + period * (0.5 + 0.2 * x1 - 0.2 * x2)
    y += effect(first, period) + rng.normal(size=count)
    if clusters:
        y += 0.5 * rng.normal(size=(clusters, periods))[site[unit], period - 1]
    columns = {"id": unit, "site": site[unit], "period": period, "first": first, "y": y}
    extra = {"w": rng.uniform(0.5, 2, people)[unit], "moving": rng.normal(size=count)}
    return pd.DataFrame(columns | {"x1": x1, "x2": x2} | extra)


def agreement(_):
    """The largest gap from R over every cell and every row of the four aggregations."""
    even = simulate(600, 6, (3, 4, 6), seed=1)
    years = np.array([0, 2000, 2001, 2004, 2006, 2007, 2011])
    uneven = even.assign(period=years[even.period], first=years[even["first"]])
    gappy = even.sample(frac=0.95, random_state=1)
    options = {
        "terms": ["1", "x1 + x2", "x1 + moving"],
        "estimator": ["om", "ipw", "dr"],
        "control": ["never", "not_yet"],
        "panel": [True, False],
        "weighted": [False, True],
    }
    grid = pd.DataFrame(itertools.product(*options.values()), columns=list(options))
    apart = grid.eval("estimator == 'dr' and not panel and terms != '1'")
    some = grid[~apart].query("estimator == 'dr' and weighted")
    runs = [
        ("even periods", even, grid[~apart], False),
        ("uneven periods", uneven.replace({"first": {2004: 2003}}), some, False),
        ("rows missing, in cross-sections", gappy, some.query("not panel"), False),
        ("nobody never treated", even.query("first > 0"), some.query("control != 'never'"), False),
        (
            "both, in cross-sections",
            gappy.query("first > 0"),
            some.query("control != 'never' and not panel"),
            False,
        ),
        ("dr with covariates in cross-sections", even, grid[apart], False),
        ("the same, with one sign changed in DRDID", even, grid[apart], True),
    ]
    for name, data, jobs, mended in runs:
        gaps = []
        for job, (_, theirs) in zip(jobs.itertuples(), in_r(data, jobs, mended), strict=True):
            fit = cf.DiD(
                f"y ~ {job.terms}",
                data,
                unit="id" if job.panel else None,
                control=job.control,
                estimator=job.estimator,
                weights="w" if job.weighted else None,
                **LAYOUT,
            ).fit("HC0")
            ours = pd.concat([r.summary_frame() for r in (fit, *map(fit.aggregate, KINDS))])
            estimate, se = theirs.to_numpy().T
            gaps.append([np.abs(ours.estimate - estimate).max(), np.abs(ours.se / se - 1).max()])
        estimate, se = np.max(gaps, axis=0)
        print(
            f"{name}: {len(jobs)} fits; estimates within {estimate:.0e}, errors {se:.0e} relative"
        )


def in_r(data, jobs, mended=False):
    jobs = jobs.astype({"panel": int, "weighted": int})
    out = run_r(R_SCRIPT, "data.csv", "jobs.csv", str(mended), data=data, jobs=jobs)
    return pd.read_csv(io.StringIO(out), header=None, index_col=0).groupby(level=0)


def speed(arguments):
    from diff_diff import CallawaySantAnna

    clock = time.process_time if arguments.cpu else time.perf_counter
    measure = partial(least_time, clock=clock)
    jobs = [
        (20_000, (4, 6, 8), "never"),
        (20_000, (3, 4, 5, 6, 7, 8, 9), "never"),
        (20_000, (4, 6, 8), "not_yet"),
        (200_000, (4, 6, 8), "never"),
    ]
    for units, cohorts, control in jobs:
        data = simulate(units, 10, cohorts, seed=1)

        def ours(data=data, control=control):
            fit = cf.DiD("y ~ x1 + x2", data, unit="id", control=control, **LAYOUT).fit()
            return fit.summary_frame(), fit.aggregate("simple").summary_frame()

        def theirs(data=data, control=control):
            model = CallawaySantAnna(control_group=f"{control}_treated")
            return model.fit(data, "y", "id", "period", "first", covariates=["x1", "x2"])

        repeats = 7 if units < 100_000 else 2
        (own, (cells, _)), (peer, fit) = (peer_time(f, repeats, measure) for f in (ours, theirs))
        found = [fit.group_time_effects[key] for key in zip(cells.group, cells.time, strict=True)]
        gap = np.abs(cells.estimate - [cell["effect"] for cell in found]).max()
        spread = np.abs(cells.se / [cell["se"] for cell in found] - 1).max()
        print(
            f"{units:,} units, {len(cohorts)} cohorts, {control}: {1000 * own:.0f} ms against "
            f"{1000 * peer:.0f} ms, {peer / own:.1f}x; estimates within {gap:.0e}, errors within "
            f"{spread:.2%}"
        )


DESIGNS = {
    "panel of 400, dr": ({"units": 400}, {"unit": "id"}),
    "panel of 400, om": ({"units": 400}, {"unit": "id", "estimator": "om"}),
    "panel of 400, ipw": ({"units": 400}, {"unit": "id", "estimator": "ipw"}),
    "panel of 120, dr": ({"units": 120}, {"unit": "id"}),
    "panel of 60, dr": ({"units": 60}, {"unit": "id"}),
    "300 units in 30 clusters": ({"units": 300, "clusters": 30}, {"unit": "id", "cluster": "site"}),
    "not yet treated, weights": (
        {"units": 400},
        {"unit": "id", "control": "not_yet", "weights": "w"},
    ),
    "cross-sections of 400": ({"units": 400, "panel": False}, {}),
    "600 units in 60 clusters": ({"units": 600, "clusters": 60}, {"unit": "id", "cluster": "site"}),
}


def replicate(task):
    name, seed = task
    shape, options = DESIGNS[name]
    data = simulate(periods=5, cohorts=(3, 4), seed=seed, **shape)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cf.CfstatsWarning)
        fit = cf.DiD("y ~ x1 + x2", data, **LAYOUT, **options).fit()
        rejected = fit.test_pretrends().pvalue < 0.05
    cells, band = fit.summary_frame(), fit.aggregate("dynamic").confidence_band(seed=seed)
    truth = effect(cells.group, cells.time)
    by_time = pd.Series(truth).groupby(cells.time - cells.group).mean().to_numpy()

    def covers(frame, value):
        return (frame.lower <= value) & (value <= frame.upper)

    return {
        "cells": covers(cells, truth).mean(),
        "overall": covers(fit.aggregate("simple").summary_frame(), truth[truth > 0].mean()).all(),
        "band": covers(band, by_time).all(),
        "pre-trends rejected": rejected,
    }


def coverage(arguments):
    for name in DESIGNS:
        tasks = [(name, seed) for seed in range(arguments.replicates)]
        rows = run_tasks(replicate, tasks, label=name, n_jobs=arguments.jobs, prefer="processes")
        shares = (f"{what} {100 * share:.1f}" for what, share in pd.DataFrame(rows).mean().items())
        print(f"{name}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agreement, speed, coverage)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cpu", action="store_true", help="time the processor, not the clock")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cf.CfstatsWarning)
    parts[arguments.part](arguments)
