"""Time to event beside its peers: python benchmarks/survival.py [job ...]

The jobs are hazard, standardized, robust, large, million, growth and sparse. The first three need R
with survival, mets and riskRegression, and the next two run the first release. Our times run from
the DataFrame to the estimates and their errors, with every fit, and each job checks that the
answers agree. All times are processor time, on one thread.
"""

import sys
import time as clock
import tracemalloc
import warnings
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from running import run_r
from scipy.special import expit
from threadpoolctl import threadpool_limits
from timing import in_process, in_release, least_time, peak_memory, report

import cfstats as cf

RIGHT = " + ".join(f"x{j}" for j in range(10))
HORIZONS = np.linspace(90, 1800, 20).tolist()
SCRIPT = """
suppressMessages({{library(survival); {library}}})
d <- read.csv("rows.csv")
{before}
job <- function() {{ {job} }}
answer <- job()
cat(min(replicate({repeats}, sum(system.time(job())[1:2]))), sprintf("%.12f", answer))
"""


def simulate(n, daily=False, competing=False):
    """Ten confounders, and times in days. About 40% have the event, and 30% are lost early."""
    rng = np.random.default_rng(n)
    x = rng.standard_normal((10, n))
    arm, hazard, loss = rng.standard_normal((3, 10)) / np.sqrt(10) @ x
    a = rng.binomial(1, expit(0.5 * arm))
    event = 2500 * rng.exponential(size=n) / np.exp(0.5 * hazard + 0.3 * arm - 0.3 * a)
    lost = np.minimum(3500 * rng.exponential(size=n) / np.exp(0.3 * loss), 2000)
    time = np.minimum(event, lost)
    data = pd.DataFrame(x.T).add_prefix("x")
    cause = 1 + competing * (rng.random(n) < 0.35)
    return data.assign(a=a, time=np.ceil(time) if daily else time, event=cause * (event <= lost))


def best_time(job, repeats=5):
    return least_time(job, repeats + 1, clock.process_time)


def in_r(data, job, before="", library="", repeats=3):
    """The least seconds that a job takes in R, and its numbers."""
    printed = run_r(SCRIPT.format_map(locals()), rows=data)
    seconds, *answer = map(float, printed.split())
    return seconds, answer


def ours(data, outcome=RIGHT, cov_type="corrected", settings=None, **asked):
    study = cf.Study(data, f"Surv(time, event) ~ {outcome}", f"a ~ {RIGHT}", **settings or {})
    fit = cf.TreatmentEffect(study, **asked).fit(cov_type)
    return fit.params.to_numpy(), fit.bse.to_numpy()


def hazard():
    data = simulate(200_000, daily=True)
    weights = f"p <- fitted(glm(a ~ {RIGHT}, binomial, d)); d$w <- ifelse(d$a, 1 / p, 1 / (1 - p))"
    job = "coef(coxph(Surv(time, event) ~ a, d, weights = w, robust = TRUE))"
    theirs, expected = in_r(data, job, weights)
    plain = {"settings": {"observed": "~ 1"}, "measure": "hazard_ratio"}
    time, (found, _) = best_time(lambda: ours(data, **plain), 9)
    np.testing.assert_allclose(np.log(found), expected, rtol=1e-6)
    report("weighted hazard ratio, n = 200,000, beside coxph given the weights", time, theirs, 3)
    time = best_time(lambda: ours(data, measure="hazard_ratio"))[0]
    print(f"  with the default's Cox models for censoring too: {1000 * time:,.1f} ms")


def standardized():
    data = simulate(20_000)
    job = f"""fit <- phreg(Surv(time, event) ~ arm + {RIGHT}, d)
    risks <- survivalG(fit, d, time = 1800)$risk; c(coef(risks), sqrt(diag(vcov(risks))))"""
    theirs, expected = in_r(data, job, "d$arm <- factor(d$a)", "library(mets)")
    asked = {"settings": {"horizon": 1800}, "measure": "mean", "estimator": "om"}
    time, found = best_time(lambda: ours(data, f"a + {RIGHT}", **asked), 20)
    # Ours stops at the horizon, and theirs uses all the follow-up.
    np.testing.assert_allclose(np.ravel(found), expected, rtol=0.02)
    report("Cox-standardized risk, n = 20,000, beside mets", time, theirs, 15)


def curve(data, horizons=HORIZONS):
    return ours(data, f"a + {RIGHT}", settings={"horizon": horizons, "cause": 1}, estimator="dr")


def robust():
    terms = f"arm + {RIGHT}"
    models = {
        "competing events": f"CSC(Hist(time, event) ~ {terms}, d), cause = 1",
        "one cause": f"coxph(Surv(time, event) ~ {terms}, d, x = TRUE)",
    }
    for name, model in models.items():
        data = simulate(2000, competing=name != "one cause")
        job = f"""found <- ate({model}, treatment = glm(arm ~ {RIGHT}, binomial, d),
          censor = coxph(Surv(time, event == 0) ~ {terms}, d, x = TRUE), data = d,
          times = seq(90, 1800, 90), estimator = "AIPTW", known.nuisance = TRUE, verbose = FALSE)
        c(found$diffRisk$estimate, found$diffRisk$se)"""
        packages = "library(prodlim); library(riskRegression)"
        theirs, expected = in_r(data, job, "d$arm <- factor(d$a)", packages)
        time, (found, errors) = best_time(lambda data=data: curve(data), 20)
        assert np.all(np.abs(found - expected[:20]) < 0.1 * errors)
        np.testing.assert_allclose(errors, expected[20:], rtol=0.05)
        report(f"doubly robust risks at 20 horizons, n = 2,000, {name}", time, theirs, 75)


def effect(data, right, horizon):
    study = cf.Study(data, f"Surv(time, event) ~ {right}", f"a ~ {right}", horizon=horizon)
    fit = cf.TreatmentEffect(study, estimator="dr").fit()
    return fit.params.to_numpy(), fit.bse.to_numpy()


def sustained(data, estimator, every=False):
    formulas = "Event(event) ~ marker + age", "treated ~ lag(treated) + marker + age"
    last = int(data["period"].max()) + 1
    layout = {"unit": "id", "time": "period", "horizon": range(1, last + 1) if every else last}
    study = cf.LongStudy(data, *formulas, cause=1, **layout)
    fit = cf.TreatmentEffect(study, estimator=estimator).fit()
    return fit.params.to_numpy(), fit.bse.to_numpy()


def wide(n, levels=0, codes=0):
    """An effect given the confounders, and a category or 0/1 codes that are 1 in 2% of rows."""
    rng, data = np.random.default_rng(0), simulate(n)
    more = {f"d{j}": (rng.random(n) < 0.02).astype("int8") for j in range(codes)}
    more |= {"clinic": pd.Categorical(rng.integers(levels, size=n))} if levels else {}
    return partial(effect, data.join(pd.DataFrame(more)), " + ".join([RIGHT, *more]), 1800)


def alone(name, *sizes):
    """Print a job's processor time, the process's peak in GB, and its estimates and errors."""
    if name == "million":
        import calls

        job = partial(effect, *calls.simulate(*calls.SHAPES["1,000,000"]), 2)
    else:
        job = wide(*map(int, sizes)) if sizes else partial(curve, simulate(200_000))
    seconds, answer = least_time(job, 1 if sizes else 3, clock.process_time)
    print(seconds, peak_memory(), *np.ravel(answer))


def beside_release(name, words, target):
    ours, theirs = (each(__file__, "alone", name) for each in (in_process, in_release))
    (found, errors), (expected, their_errors) = (np.split(own[2:], 2) for own in (ours, theirs))
    assert np.all(np.abs(found - expected) < 0.1 * errors)  # the release had other bins
    np.testing.assert_allclose(errors, their_errors, rtol=0.02)
    report(f"{words}, beside the release", ours[0], theirs[0], target)
    print(f"  peak {ours[1]:.2f} GB against {theirs[1]:.2f} GB")


def large():
    beside_release("large", "doubly robust risks at 20 horizons, n = 200,000", 4)


def million():
    beside_release("million", "a doubly robust effect with censoring, n = 1,000,000", 3)


def growth():
    """What ten times the rows, horizons or periods cost. Memory is what the job allocates."""

    def periods(count, people=20_000):
        return cf.datasets.sustained(people, count, 3, lost=None, rarity=3)

    def horizons(count):
        return partial(curve, simulate(20_000), np.linspace(90, 1800, count).tolist())

    jobs = {
        "dr at 20 horizons, {:,} rows": (20_000, lambda n: partial(curve, simulate(n))),
        "a hazard ratio, {:,} rows": (
            20_000,
            lambda n: partial(ours, simulate(n, daily=True), measure="hazard_ratio"),
        ),
        "dr for 20,000 rows, {} horizons": (10, horizons),
        "dr for 20,000 rows, {} levels": (50, lambda levels: wide(20_000, levels)),
        "sustained dr for 6 periods, {:,} people": (
            20_000,
            lambda n: partial(sustained, periods(6, n), "dr"),
        ),
        "sustained dr, {} periods": (4, lambda k: partial(sustained, periods(k), "dr")),
        "sustained ipw, {} periods": (4, lambda k: partial(sustained, periods(k), "ipw")),
        "sustained dr at every one of {} horizons": (
            3,
            lambda k: partial(sustained, periods(k, 5000), "dr", every=True),
        ),
    }
    for words, (size, make) in jobs.items():
        costs = []
        for job in (make(size), make(10 * size)):
            tracemalloc.start()
            with mock.patch(
                "cfstats.inference.run.reuse_memory"
            ):  # which touches none of its 30 MB
                job()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            costs.append([least_time(job, 2, clock.process_time)[0], peak])
        time, memory = np.divide(costs[1], costs[0])
        print(
            f"{words.format(size)}: {1000 * costs[0][0]:,.0f} ms and {costs[0][1] / 1e6:,.0f} MB; "
            f"ten times as many take {time:.1f}x the time and {memory:.1f}x the memory",
            flush=True,
        )


def sparse():
    for n, levels, codes in [(50_000, 500, 0), (50_000, 0, 1000), (200_000, 5000, 0)]:
        seconds, peak, *_ = in_process(__file__, "alone", "wide", n, levels, codes)
        terms = f"{levels:,} levels" if levels else f"{codes:,} codes"
        print(f"dr with {terms}, n = {n:,}: {seconds:.1f} s, peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    threadpool_limits(1)  # an idle BLAS thread spins, which would count as work
    every = hazard, standardized, robust, large, million, growth, sparse
    jobs = {job.__name__: job for job in every}
    if sys.argv[1:2] == ["alone"]:
        alone(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or jobs:
            jobs[name]()
