"""Sustained strategies beside their peers: python benchmarks/sustained.py [job ...]

The jobs are robust, weighted, iterated, curves, trials, large and cutting. The peers run in the
interpreter that the variable PEERS_PYTHON names, by default this one; sustained_peers.py says what
they need. Every time is one core's processor time, from the DataFrame to the risks under never and
always. Ours include the errors. R's ltmle, ipw and TrialEmulation are not run.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import least_time, report

import cfstats as cf

ONE_CORE = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMEXPR")}
ONE_CORE["POLARS_MAX_THREADS"] = "1"
LONG = {"unit": "id", "time": "period"}
RESAMPLES = 500


def cohort():
    """81,748 rows."""
    return cf.datasets.sustained(10_000, 12, 3)


def until_first_stop():
    """52,258 starts of a trial."""
    data = cf.datasets.sustained(10_000, 24, 4, lost=None, rarity=1)
    stops = data.groupby("id").treated.diff() == -1
    return data[stops.groupby(data.id).cumsum() - stops == 0]


def elsewhere(*command):
    """What a fresh process on one core prints, as JSON."""
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | ONE_CORE)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def peer(name, data):
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(file := Path(folder, "rows.csv"), index=False)
        python = os.environ.get("PEERS_PYTHON", sys.executable)
        return elsewhere(python, Path(__file__).with_name("sustained_peers.py"), name, file)


def last_risks(fit, horizon):
    """The risks under never and always at the last horizon, and their errors."""
    both = fit.summary_frame()
    if "horizon" in both:
        both = both[both["horizon"] == horizon]
    risks, errors = both[["estimate", "se"]].to_numpy().T.tolist()
    return {"risks": risks, "errors": errors}


def effect(data, estimator, horizon):
    study = cf.LongStudy(
        data,
        "Event(event) ~ treated + marker + age + male",
        "treated ~ lag(treated) + I(period == 0) + marker + age",
        observed="~ treated + marker + age",
        cause=1,
        horizon=horizon,
        augment=False,
        **LONG,
    )
    fit = cf.TreatmentEffect(study, measure="mean", estimator=estimator, strategy=[0, 1]).fit()
    return last_risks(fit, np.max(horizon))


def sequential(data):
    study = cf.LongStudy(
        data,
        "Event(event == 1) ~ 1",
        "treated ~ lag(treated) * (marker + age)",
        observed="~ 1",
        horizon=24,
        eligible="cumulative(lag(treated)) == 0",
        starts="every",
        augment=False,
        **LONG,
    )
    formula = "event ~ treated * followup() + I(followup()**2) + period + marker + age"
    fit = cf.MarginalStructuralModel(formula, study).fit()
    return last_risks(fit.risks(horizon=range(1, 25)), 24)


def ours(job, *arguments, repeats=6):
    seconds, answer = least_time(lambda: job(*arguments), repeats, time.process_time)
    return {"seconds": seconds, **answer}


def figures(found):
    errors = [f" ({error:.4f})" for error in found.get("errors", [])] or ["", ""]
    return ", ".join(f"{r:.4f}{error}" for r, error in zip(found["risks"], errors, strict=True))


def unmatched(job, found):
    print(f"{job}: {1000 * found['seconds']:,.1f} ms; risks {figures(found)}", flush=True)


def compare(job, found, theirs, target, resampled=None):
    report(job, found["seconds"], theirs["seconds"], target)
    if resampled:
        whole = theirs["seconds"] + RESAMPLES * theirs["resample"]
        words = (
            f"  with {RESAMPLES} of its resamples, projected from {theirs['resample']:.2f} s each"
        )
        report(words, found["seconds"], whole, resampled)
    print(f"  risks {figures(found)}; the peer's {figures(theirs)}", flush=True)


def robust():
    for estimator in ("dr", "tmle"):
        unmatched(f"{estimator} at the last horizon", ours(effect, cohort(), estimator, 12))


def weighted():
    unmatched("ipw curves", ours(effect, cohort(), "ipw", range(1, 13)))


def iterated():
    found, theirs = ours(effect, cohort(), "om", 12), peer("delicatessen", cohort())
    compare("om at the last horizon, beside delicatessen", found, theirs, 20)
    print(f"  {theirs['solved'] / found['seconds']:.1f}x if its search for the root is skipped")
    np.testing.assert_allclose(found["risks"], theirs["risks"], atol=1e-6)
    np.testing.assert_allclose(found["errors"], theirs["errors"], rtol=0.02)  # its are HC0


def curves():
    found, theirs = ours(effect, cohort(), "om", range(1, 13)), peer("pygformula", cohort())
    compare("om curves, beside pygformula with no interval", found, theirs, 4, 3000)
    np.testing.assert_allclose(found["risks"], theirs["risks"], atol=0.01)  # it simulates


def trials():
    data = until_first_stop()
    found, theirs = ours(sequential, data), peer("pyseqtarget", data)
    compare("sequential trials, beside pySEQTarget with no interval", found, theirs, 6, 350)
    # It also weights the first period of later trials.
    np.testing.assert_allclose(found["risks"], theirs["risks"], atol=0.01)


def alone():
    def job(data):
        formulas = "Event(event) ~ marker + age + male", "treated ~ marker + age"
        study = cf.LongStudy(data, *formulas, cause=1, horizon=24, **LONG)
        model = cf.TreatmentEffect(study, measure="mean", estimator="dr", strategy=[0, 1])
        return last_risks(model.fit(), 24)

    found = ours(job, cf.datasets.sustained(100_000, 24), repeats=1)
    print(json.dumps(found | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}))


def large():
    found = elsewhere(sys.executable, __file__, "alone")
    unmatched("dr with default models, 100,000 people by 24 periods", found)
    verdict = "met" if found["seconds"] < 15 and found["peak"] < 3 else "NOT MET"
    print(f"  peak {found['peak']:.2f} GB (target under 15 s and 3 GB, {verdict})")


def cutting():
    """Shuffled start-stop rows, five to a person, of 30 to 150 days each."""
    for count in (10_000, 1_000_000):
        rng = np.random.default_rng(0)
        lengths = rng.integers(30, 151, (count // 5, 5))
        stop = lengths.cumsum(axis=1).ravel()
        person, visit = np.divmod(np.arange(count), 5)
        days = pd.DataFrame({"id": person, "start": stop - lengths.ravel(), "stop": stop})
        days["event"] = 1 * (visit == 4) * (rng.random(count) < 0.3)
        days[["marker", "age", "treated"]] = rng.random((count, 3))
        days = days.sample(frac=1, random_state=0)
        entry = pd.Timestamp("2010-01-01") + pd.to_timedelta(days.id % 3650, "D")
        dates = days.assign(**{c: entry + pd.to_timedelta(days[c], "D") for c in ("start", "stop")})
        names = {"unit": "id", "start": "start", "stop": "stop", "event": "event"}
        for data, width in [(days, 30), (dates, "30D"), (dates, pd.DateOffset(months=1))]:
            job = partial(cf.person_periods, data, width=width, **names)
            with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
                seconds, made = least_time(job, 3, time.process_time)
            print(f"{count:,} rows to {len(made):,}, width {width!r}: {1000 * seconds:,.1f} ms")


if __name__ == "__main__":
    every = robust, weighted, iterated, curves, trials, large, cutting, alone
    jobs = {job.__name__: job for job in every}
    with threadpool_limits(1):
        for name in sys.argv[1:] or list(jobs)[:-1]:
            jobs[name]()
