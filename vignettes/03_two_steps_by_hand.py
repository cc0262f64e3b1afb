# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The two-step estimator by hand
#
# ## The question
#
# What does `TailoredModel` compute, and where do its standard errors come from? We build it from
# two regressions, and get the same numbers.
#
# We want the risk of death under surgery, $Y^1$, as a line in age, among the patients of the cohort
# ($S = 0$). The outcomes come from the trial ($S = 1$). The data are simulated.

# %%
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import cfstats as cf

data = cf.datasets.coronary()
data["decades"] = (data["age"] - 50) / 10
covariates = "decades + ejection_fraction + C(smoking)"

# %% [markdown]
# ## The assumptions
#
# This is the transport analysis. It assumes consistency, positivity, randomization in the trial,
# and that trial and cohort patients with the same covariates $X$ have the same risk. Then, for
# predictors $X^*$ that are part of $X$,
#
# $$
# E[Y^1 \mid X^*, S = 0] = E\left[\, E[Y \mid X, S = 1, A = 1] \mid X^*, S = 0 \,\right].
# $$
#
# Two expectations mean two regressions. The inner model must be correct. The outer one need not
# be: if the risk is curved in age, we estimate the line that fits it best.
#
# ## The analysis
#
# ### Two regressions
#
# Step 1 models death in the trial's surgical arm. Step 2 regresses that model's predictions on age,
# in the whole cohort. It uses neither the cohort's treatments nor its outcomes.

# %%
operated = data.query("randomized == 1 and surgery == 1")
first = smf.logit(f"died ~ {covariates}", operated).fit(disp=False)

cohort = data.query("randomized == 0")
cohort = cohort.assign(risk=first.predict(cohort))
second = smf.ols("risk ~ decades", cohort).fit(cov_type="HC0")

study = cf.Study(
    data, f"died ~ {covariates}", f"surgery ~ {covariates}", f"randomized ~ {covariates}"
)
tailored = cf.TailoredModel("~ decades", study, strategy=1, analysis="transport", link="identity")
packaged = tailored.fit(cov_type="HC0")

print(pd.DataFrame({"by hand": second.params, "cfstats": packaged.params}))
np.testing.assert_allclose(second.params, packaged.params, rtol=1e-6)

# %% [markdown]
# The coefficients agree. The standard errors do not.

# %%
print(pd.DataFrame({"step 2 alone": second.bse, "cfstats": packaged.bse}).round(4))

# %% [markdown]
# Step 2 takes the predictions for data. They are estimates, from a few hundred patients, and a
# robust error for step 2 alone knows nothing of that.
#
# ### Stack the equations
#
# Each regression sets a sum over patients to zero. With $\mu_i = \text{expit}(x_i'\alpha)$, write
# both sums as one:
#
# $$
# \sum_i \psi_i(\alpha, \beta) = \sum_i \begin{pmatrix}
# S_i A_i \, x_i \,(Y_i - \mu_i) \\ (1 - S_i) \, z_i \,(\mu_i - z_i'\beta)
# \end{pmatrix} = 0.
# $$
#
# Here $x_i$ holds the terms of step 1, and $z_i$ those of step 2.

# %%
x = smf.ols(f"died ~ {covariates}", data).exog
z = smf.ols("died ~ decades", data).exog
y = data["died"].to_numpy()
in_first = (data["randomized"] * data["surgery"]).to_numpy()
in_second = 1 - data["randomized"].to_numpy()


def psi(theta):
    mu = expit(x @ theta["alpha"])
    return [x.T * in_first * (y - mu), z.T * in_second * (mu - z @ theta["beta"])]


# %% [markdown]
# ### The sandwich
#
# The covariance of the solution is $B^{-1} M B^{-\top}$. The meat $M$ is $\sum_i \psi_i \psi_i'$.
# The bread $B$ is minus the derivative of $\sum_i \psi_i$. Its lower left block says how step 2
# moves when step 1 does, which is what we had left out.

# %%
solution = {"alpha": first.params.to_numpy(), "beta": second.params.to_numpy()}
rows = np.vstack(psi(solution))
meat = rows @ rows.T

mu = expit(x @ solution["alpha"])
slope = mu * (1 - mu)
bread = np.block(
    [
        [(x.T * in_first * slope) @ x, np.zeros((x.shape[1], z.shape[1]))],
        [-(z.T * in_second * slope) @ x, (z.T * in_second) @ z],
    ]
)
inverse = np.linalg.inv(bread)
by_hand = np.sqrt(np.diag(inverse @ meat @ inverse.T))[-2:]

# %% [markdown]
# `MEstimator` needs only `psi`. It solves the equations and finds the derivatives itself.

# %%
start = {"alpha": np.zeros(x.shape[1]), "beta": np.zeros(z.shape[1])}
stack = cf.MEstimator(psi, start)
stacked = stack.fit(cov_type="HC0")

errors = {"by hand": by_hand, "MEstimator": stacked.bse.to_numpy()[-2:], "cfstats": packaged.bse}
print(pd.DataFrame(errors))
np.testing.assert_allclose(stacked.params.iloc[-2:], packaged.params, rtol=1e-6)
np.testing.assert_allclose(by_hand, packaged.bse, rtol=1e-6)
np.testing.assert_allclose(stacked.bse.iloc[-2:], packaged.bse, rtol=1e-6)

# %% [markdown]
# ### The default error
#
# The plain sandwich, `"HC0"`, runs small in small samples, because a fit lies close to its own
# data. The default, `"corrected"`, allows for each patient's leverage. `"HC3"` allows twice as
# much, and approximates the jackknife. The stack reproduces all three.

# %%
errors = {}
for cov_type in ["HC0", "corrected", "HC3"]:
    errors[cov_type] = tailored.fit(cov_type=cov_type).bse
    np.testing.assert_allclose(stack.fit(cov_type).bse.iloc[-2:], errors[cov_type], rtol=1e-6)
print(pd.DataFrame(errors).round(4))

print("\nThe sandwich error over that of step 2 alone:")
print((packaged.bse / second.bse).round(1).to_string())

# %% [markdown]
# ## What it shows
#
# - A tailored model by the `om` estimator is two ordinary regressions.
# - The second regression's own errors are several times too small here. Most of the uncertainty
#   comes from the first.
# - Stacking the equations carries that uncertainty forward. The other estimators only change the
#   equations.

# %% [markdown]
# ## Exercises
#
# 1. Turn this into the joint analysis. What has to change?
# 2. A line can predict a negative risk, so the default link for a 0/1 outcome is the logit. Change
#    `psi` to match.
# 3. Check the sandwich against the bootstrap.
