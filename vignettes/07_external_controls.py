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
# # External controls
#
# ## The question
#
# Can people from outside a trial stand in for its control arm?
#
# The National Supported Work experiment (NSW) randomized disadvantaged men to a job programme.
# LaLonde (1986) replaced its controls with respondents to the Current Population Survey (CPS), to
# see whether adjustment could recover the randomized answer. We use the sample of Dehejia and Wahba
# (1999), read through the causaldata package: 185 treated men, 260 randomized controls and 15,992
# survey controls. The outcome is `re78`, earnings in 1978, in dollars.
#
# ## The assumptions
#
# The estimand is the average effect **on the treated**: we ask what they would have earned without
# the programme.
#
# - **Exchangeability.** Given the covariates, the treated would have earned what the survey
#   controls earned. Anything that differs between the sources is a confounder, including place,
#   calendar time and how the outcome was measured.
# - **Positivity, one way.** Every kind of treated man has counterparts in the survey. The reverse
#   is not needed.
# - **Consistency.** Going without the programme means the same in both sources.
#
# ## The analysis
#
# ### The answer to recover

# %%
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

import cfstats as cf

data = cf.datasets.nsw()
data = data.assign(none74=1 * (data["re74"] == 0), none75=1 * (data["re75"] == 0))

trial = cf.Study(data.query("trial == 1"), "re78 ~ 1", "treat ~ 1")
experiment = cf.TreatmentEffect(trial, estimator="unadjusted").fit()
print(experiment.summary_frame()[["estimate", "lower", "upper"]].round().astype(int))

# %% [markdown]
# ### A single-arm trial
#
# Now set the randomized controls aside.

# %%
external = data.query("treat == 1 or trial == 0")
labels = {
    "treat": {0: "Survey controls", 1: "Treated"},
    "age": "Age, years",
    "educ": "Schooling, years",
    "black": "Black",
    "hisp": "Hispanic",
    "marr": "Married",
    "nodegree": "No high-school degree",
    "re74": "Earnings in 1974",
    "re75": "Earnings in 1975",
    "none74": "No earnings in 1974",
    "none75": "No earnings in 1975",
}
demographics = "age + educ + black + hisp + marr + nodegree"
earnings = "re74 + re75 + none74 + none75"
print(cf.table_one(f"{demographics} + {earnings}", external, by="treat", labels=labels))

# %% [markdown]
# The groups could hardly differ more. `target="treated"` weights the controls to resemble the
# treated, each by the odds of his propensity score. That target is the default if the study marks
# the single-arm trial's rows with `trial=`.

# %%
x = f"{demographics} + I(age**2) + {earnings}"
study = cf.Study(external, f"re78 ~ {x}", f"treat ~ {x}", seed=1)

overlap = study.overlap(target="treated")
print(overlap)
ax = overlap.plot()

# %% [markdown]
# Most survey controls resemble no treated man and get almost no weight. The 15,992 count for fewer
# rows than the treated arm has, and a few treated men lie beyond every control. This is the weak
# overlap that the weighted fits below warn of. It means that the comparison rests on a small part
# of the survey, and that intervals may be too narrow.
#
# ### Balance, by weighting and by matching

# %%
matching = cf.Matching(study).fit()

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), sharex=True, layout="constrained")
ax = study.balance(target="treated").plot(left, labels=labels)
ax = matching.balance().plot(right, labels=labels)

# %% [markdown]
# Weighting brings every standardized difference under 0.1. Matching leaves age, and having no
# earnings in 1975, a little above it. Its estimate corrects for such gaps by regression.
#
# ### Five estimators
#
# Double machine learning (ML) predicts the outcome and the treatment from the covariates, here with
# cross-fitted random forests, and regresses one residual on the other. Its estimand is the
# coefficient of `treat` in a partially linear model. That is the effect on the treated if the
# effect is constant, and otherwise an average that counts most those with a propensity near 0.5.

# %%
forest = RandomForestRegressor(n_estimators=30, min_samples_leaf=5, max_features=0.4)
fits = {
    "Experiment": experiment,
    "Unadjusted": cf.TreatmentEffect(study, estimator="unadjusted").fit(),
    "Matching": matching,
    "Weighting": cf.TreatmentEffect(study, estimator="ipw", target="treated").fit(),
    "G-computation": cf.TreatmentEffect(study, estimator="om", target="treated").fit(),
    "Double ML": cf.DoubleML(study.replace(learners=forest)).fit(progress=False),
}
print(cf.summary_col(fits, title="Effect of the programme on earnings in 1978, dollars"))


# %%
def estimates(fits):
    """A row for each fit, in whole dollars."""
    rows = {name: fit.summary_frame().iloc[0] for name, fit in fits.items()}
    return pd.DataFrame(rows).T[["estimate", "lower", "upper"]].astype(float).round().astype(int)


found = estimates(fits)
figure, ax = plt.subplots(figsize=(6, 2.8), layout="constrained")
ax.axvspan(*found.loc["Experiment", ["lower", "upper"]], color="0.9")
ax.axvline(0, color="0.5", linewidth=0.8)
ax.hlines(found.index, found["lower"], found["upper"], color="black")
ax.plot(found["estimate"], found.index, "o", color="black")
ax.set_xlabel("Effect on earnings, dollars (95% CI)")
ax.margins(y=0.1)
ax.invert_yaxis()

# %% [markdown]
# The grey band is the experiment's interval.
#
# ### A trial that borrows controls
#
# A hybrid design keeps its randomized controls and adds external ones for precision. Give the study
# both sources, with a model for being in the trial and the share randomized to treatment. The
# `"trial"` analysis uses the trial alone; `"joint"` pools the controls. The overlap warning has the
# same cause as before.

# %%
hybrid = cf.Study(data, f"re78 ~ {x}", f"treat ~ {x}", f"trial ~ {x}", trial_treatment=185 / 445)
borrowed = cf.TreatmentEffect(
    hybrid, analysis=["trial", "joint"], target="trial", estimator="dr"
).fit()
print(borrowed.summary())

alone, pooled = borrowed.bse
print(f"Standard error: {alone:.0f} alone, {pooled:.0f} pooled, {1 - pooled / alone:.0%} less")

# %% [markdown]
# With two sets of controls, exchangeability has a test: at the same covariates, they should have
# the same mean outcome.

# %%
print(hybrid.test_agreement())

# %% [markdown]
# ## What it shows
#
# - The crude comparison has the wrong sign, and misses by about 10,000 dollars.
# - All four adjusted estimates lie within the experiment's interval. That interval is wide, and
#   every analysis shares its treated arm, so this is a lenient check.
# - Borrowing 15,992 controls cuts the standard error by less than a tenth. Few of them are
#   relevant, and they do nothing for the noise in the treated arm.
# - The test rejects agreement between the two sets of controls. That small gain in precision is not
#   worth the risk of bias: report the trial's own estimate. A single-arm trial has no such test.

# %% [markdown]
# ## Exercises
#
# 1. Leave earlier earnings out of both models. Do the diagnostics reveal the damage?
# 2. Compare the *randomized controls* with the survey controls. What should the answer be?
# 3. Ask for the effect in everyone, not in the treated. Why is that a bad question here?
