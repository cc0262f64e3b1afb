"""Time to event beside its peers: python benchmarks/survival.py [hazard] [standardized] [robust]

R needs survival, mets and riskRegression. Our times run from the DataFrame to the estimates and
their errors, with every fit, and each job checks that the answers agree. For the job `large`, put
the path of a checkout of another version in the variable OTHER, to time that too.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import best_time, report

import cfstats as cf

RIGHT = " + ".join(f"x{j}" for j in range(10))
HORIZONS = np.linspace(90, 1800, 20).tolist()
SCRIPT = """
suppressMessages({{library(survival); {library}}})
d <- read.csv("{file}")
{before}
job <- function() {{ {job} }}
answer <- job()
cat(min(replicate({repeats}, system.time(job())[["elapsed"]])), sprintf("%.12f", answer))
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


def in_r(data, job, before="", library="", repeats=3):
    """The least seconds that a job takes in R, and its numbers."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(file := Path(folder, "rows.csv"), index=False)
        script = Path(folder, "job.R")
        script.write_text(SCRIPT.format_map(locals()))
        command = [os.environ.get("RSCRIPT", "Rscript"), script]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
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


def curve(data):
    return ours(data, f"a + {RIGHT}", settings={"horizon": HORIZONS, "cause": 1}, estimator="dr")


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


def alone():
    data = simulate(200_000)
    print(best_time(lambda: curve(data), 2)[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def large():
    def run(**more):
        command = [sys.executable, __file__, "alone"]
        done = subprocess.run(command, capture_output=True, check=True, env=os.environ | more)
        seconds, kilobytes = map(float, done.stdout.split())
        return seconds, kilobytes / 2**20

    time, memory = run()
    print(f"doubly robust risks at 20 horizons, n = 200,000: {time:.2f} s, peak {memory:.2f} GB")
    if other := os.environ.get("OTHER"):
        theirs, memory = run(PYTHONPATH=other)
        report(f"  beside the other version, with its peak of {memory:.2f} GB", time, theirs, 4)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (hazard, standardized, robust, large, alone)}
    for name in sys.argv[1:] or list(jobs)[:-1]:
        jobs[name]()
