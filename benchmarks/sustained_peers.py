"""The peers' side of sustained.py: python benchmarks/sustained_peers.py job rows.csv

It needs delicatessen, pygformula 1.1.8 and pySEQTarget with glum, and not cfstats. It prints, as
JSON, the processor time from the frame to the answer, and the last risks under never and always.
"""

import contextlib
import io
import json
import sys
import time
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import least_time

TERMS = "treated + marker + age + male"
REPEATS = 2


def logistic(x, y):
    """Coefficients by Newton's method. `y` may hold fractions."""
    beta = np.zeros(x.shape[1])
    for _ in range(50):
        p = expit(x @ beta)
        beta += (step := np.linalg.solve((x.T * (p * (1 - p))) @ x, x.T @ (y - p)))
        if np.abs(step).max() < 1e-10:
            return beta
    raise RuntimeError("no convergence")


def delicatessen(data, search=True):
    """Two pooled hazards, each period's later risk under each strategy, and the two means.

    Each regression is solved in turn, so that its `search` for the root starts at the answer.
    Without one, delicatessen has only the sandwich to do.
    """
    from delicatessen import MEstimator

    n, periods = data.id.nunique(), []
    for _, rows in data.groupby("period"):
        x = np.c_[np.ones(len(rows)), rows.treated, rows.marker, rows.age - 60, rows.male]
        event = rows.event.to_numpy()
        cases = [(~np.isnan(event), event == 2), (event < 2, event == 1)]  # at risk, and struck
        periods.append((rows.id.to_numpy(), x, event == 0, cases))

    def walk(theta, solve=False):
        """The equations at `theta`. With `solve`, each later risk is first fitted into it."""
        psi = np.zeros((len(theta), n))
        hazards, later = theta[:10].reshape(2, 5), theta[10:-2].reshape(2, -1, 5)
        for who, x, _, cases in periods:
            for j, (at_risk, struck) in enumerate(cases):
                psi[5 * j : 5 * j + 5, who] += x.T * (at_risk * (struck - expit(x @ hazards[j])))
        for arm in (0, 1):
            q = None
            for k, (who, x, stays, _) in reversed(list(enumerate(periods))):
                forced, m = x.copy(), 0
                forced[:, 1] = arm
                if q is not None:
                    kept, beta = x[stays], later[arm, k]
                    if solve:
                        beta[:] = logistic(kept, q)
                    at = 10 + 5 * (arm * later.shape[1] + k)
                    psi[at : at + 5, who[stays]] = kept.T * (q - expit(kept @ beta))
                    m = expit(forced @ beta)
                competing, event = expit(hazards @ forced.T)
                q = (1 - competing) * (event + (1 - event) * m)
            if solve:
                theta[arm - 2] = q.mean()
            psi[arm - 2] = q - theta[arm - 2]
        return psi

    theta = np.zeros(10 * len(periods) + 2)
    for j in (0, 1):
        pooled = [(x[cases[j][0]], cases[j][1][cases[j][0]]) for _, x, _, cases in periods]
        theta[5 * j : 5 * j + 5] = logistic(*map(np.concatenate, zip(*pooled, strict=True)))
    assert np.abs(walk(theta, solve=True).mean(axis=1)).max() < 1e-8
    fit = MEstimator(walk, init=theta)
    fit.estimate(**{} if search else {"solver": lambda stacked_equations, init: init})
    return {"risks": list(fit.theta[-2:]), "errors": list(np.sqrt(np.diag(fit.variance))[-2:])}


def pygformula(data, resamples=0):
    """It simulates the marker, for as many people as there are, and always the natural course."""
    with mock.patch("matplotlib.use"):  # its import asks for Qt, which needs a display
        from pygformula import ParametricGformula
        from pygformula.interventions import static

    periods = data.period.max() + 1
    rows = data.assign(
        other=(data.event == 2).where(data.event.notna()).astype(float),
        event=data.event.where(data.event < 2),
    )
    model = ParametricGformula(
        rows,
        id="id",
        time_name="period",
        outcome_name="event",
        outcome_type="survival",
        ymodel=f"event ~ {TERMS}",
        compevent_name="other",
        compevent_model=f"other ~ {TERMS}",
        covnames=["marker", "treated"],
        covtypes=["normal", "binary"],
        covmodels=["marker ~ lag1_marker + lag1_treated", "treated ~ lag1_treated + marker + age"],
        basecovs=["age", "male"],
        int_descript=["never", "always"],
        Intervention1_treated=[static, np.zeros(periods)],
        Intervention2_treated=[static, np.ones(periods)],
        nsamples=resamples,
    )
    model.fit()
    return {"risks": [float(curve[-1]) for curve in model.g_results[1:]]}


def pyseqtarget(data, resamples=0):
    """Weights fitted before the expansion, its quickest way: resamples then do not refit them."""
    import polars as pl
    from pySEQTarget import SEQopts, SEQuential

    earlier = data.groupby("id").treated.cumsum() - data.treated
    rows = data.assign(eligible=1 * (earlier == 0), event=1 * (data.event == 1))
    options = SEQopts(
        km_curves=True,
        weighted=True,
        weight_preexpansion=True,
        numerator="age",
        denominator="marker + age",
        covariates="treated_bas * followup + followup_sq + trial + marker_bas + age",
        glm_package="glum",
        bootstrap_nboot=resamples,
        bootstrap_sample=1.0,
    )
    rows = pl.from_pandas(rows.rename(columns={"period": "time"}))
    columns = "id", "time", "eligible", "treated", "event", ["marker"], ["age"]
    model = SEQuential(rows, *columns, method="censoring", parameters=options)
    model.expand()
    if resamples:
        model.bootstrap()
    model.fit()
    model.survival()
    risks = model.km_data.filter(estimate="risk", followup=data.period.max() + 1).sort("treated")
    return {"risks": risks["pred"].to_list()}


def measure(job, data):
    """The first run also pays for imports, which the least of the times leaves out."""
    seconds, answer = least_time(lambda: job(data), 1 + REPEATS, time.process_time)
    if resamples := {pygformula: 2, pyseqtarget: 40}.get(job):
        longer = least_time(lambda: job(data, resamples), REPEATS, time.process_time)[0]
        answer["resample"] = (longer - seconds) / resamples
    if job is delicatessen:
        answer["solved"] = least_time(lambda: job(data, False), REPEATS, time.process_time)[0]
    return {"seconds": seconds, **answer}


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (delicatessen, pygformula, pyseqtarget)}
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()):
        found = measure(jobs[sys.argv[1]], pd.read_csv(sys.argv[2]))
    print(json.dumps(found))
