"""Writes causaldata.csv: effects in three real data sets, by delicatessen and statsmodels."""

import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
import statsmodels.formula.api as smf
from causaldata import nhefs, nsw_mixtape, organ_donations
from common import save
from delicatessen import MEstimator
from delicatessen.estimating_equations import ee_regression
from delicatessen.utilities import inverse_logit

NHEFS = (
    "sex + race + age + I(age**2) + C(education) + smokeintensity + I(smokeintensity**2) + "
    "smokeyrs + I(smokeyrs**2) + C(exercise) + C(active) + wt71 + I(wt71**2)"
)


def load(source):
    """In doubles, since the squares overflow Stata's narrow types."""
    data = source.load_pandas().data
    return data.astype(dict.fromkeys(data.select_dtypes("number"), float))


def quitting(data):
    """The weighted difference and its plain sandwich error, with the weights' models stacked."""
    x = np.asarray(patsy.dmatrix(NHEFS, data))
    x[:, 1:] = (x[:, 1:] - x[:, 1:].mean(0)) / x[:, 1:].std(0)  # for the solver's sake
    a, seen = data["qsmk"].to_numpy(float), data["wt82_71"].notna().to_numpy(float)
    y, line = data["wt82_71"].fillna(0).to_numpy(), sm.add_constant(a)
    models = [(x, a)] if seen.all() else [(x, a), (np.c_[x, a], seen)]

    def psi(theta):
        effect, *betas = np.split(theta, [2, 2 + x.shape[1]][: len(models)])
        stacked, chance = [], 1
        for beta, (design, event) in zip(betas, models, strict=True):
            stacked.append(ee_regression(beta, design, event, "logistic"))
            p = inverse_logit(design @ beta)
            chance = chance * (event * p + (1 - event) * (1 - p))
        return np.vstack([line.T * (seen / chance * (y - line @ effect)), *stacked])

    starts = [sm.Logit(event, design).fit(disp=0).params for design, event in models]
    fit = MEstimator(psi, np.concatenate([[0, 0], *starts]))
    fit.estimate(tolerance=1e-12)
    return fit.theta[1], np.sqrt(fit.variance[1, 1])


smokers, organs = load(nhefs), load(organ_donations)
training = smf.ols("re78 ~ treat", load(nsw_mixtape)).fit(cov_type="HC0")
organs["treated"] = 1 * ((organs["State"] == "California") & (organs["Quarter_Num"] >= 4))
twfe = smf.ols("Rate ~ treated + C(State) + C(Quarter_Num)", organs).fit()
found = [
    ("nhefs, complete rows", *quitting(smokers.dropna(subset="wt82_71"))),
    ("nhefs, all rows", *quitting(smokers)),
    ("nsw", training.params["treat"], training.bse["treat"]),
    ("organ donations", twfe.params["treated"], None),
]
packages = ["causaldata", "delicatessen", "statsmodels", "patsy", "numpy", "scipy", "pandas"]
save(pd.DataFrame(found, columns=["case", "estimate", "se"]), "causaldata", packages)
