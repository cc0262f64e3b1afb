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
# # Missing outcomes and covariates
#
# ## The question
#
# What is the ten-year risk of death with and without surgery, when some outcomes or covariates were
# not recorded? We delete values from a large **simulated** cohort, and try to recover its true
# risks.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

import cfstats as cf
from diagram import draw

cohort = cf.datasets.coronary(20_000, seed=1, truth=True).query("randomized == 0")
truth = cohort[["risk_0", "risk_1"]].mean().to_numpy()
full = cohort[["died", "surgery", "age", "ejection_fraction"]].assign(
    former=1 * (cohort["smoking"] == "former"), current=1 * (cohort["smoking"] == "current")
)
x = "age + ejection_fraction + former + current"
rng = np.random.default_rng(1)


def risks(data, **options):
    study = cf.Study(data, f"died ~ {x}", f"surgery ~ {x}", **options)
    return cf.TreatmentEffect(study, measure="mean", estimator="dr").fit()


def show(fits):
    frames = {
        name: fit.summary_frame().assign(truth=truth).set_index("strategy")
        for name, fit in fits.items()
    }
    print(pd.concat(frames)[["estimate", "se", "lower", "upper", "truth"]].round(4))


# %% [markdown]
# ## The assumptions
#
# Beside the usual causal assumptions, values must be *missing at random*: given what was recorded,
# being missing says nothing about the missing value. The data cannot verify that. cfstats treats
# the two kinds of gap differently.
#
# | Missing | What cfstats does | What you should do |
# |---|---|---|
# | an outcome | keeps the row, and weights those with an outcome | check `observed=` |
# | a covariate | leaves the row out, and weights the complete rows | with many gaps, impute |
#
# An analysis of the complete rows conditions on being traced, which the box marks. On the left,
# only recorded covariates decide who is traced, so adjusting for them is enough. On the right,
# death itself decides, and no adjustment removes that arrow.

# %%
nodes = {"Covariates": (0, 0), "Surgery": (1, 1), "Death": (2, 0), "Traced": (1, -1)}
paths = ["Covariates > Surgery > Death", "Covariates > Death", "Covariates > Traced"]

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 2.6), layout="constrained")
ax = draw(nodes, paths, given=["Traced"], title="Missing at random", ax=left)
ax = draw(
    nodes, paths, given=["Traced"], marked=["Death > Traced"], title="Not at random", ax=right
)

# %% [markdown]
# ## The analysis
#
# ### Missing outcomes
#
# Older patients and current smokers are harder to trace.

# %%
lost = rng.random(len(full)) < expit(-1.5 + 0.1 * (full["age"] - 51) + full["current"])
untraced = full.assign(died=full["died"].mask(lost))

weighted = risks(untraced)
print(weighted.accounting())
show({"nothing missing": risks(full), "dropped": risks(untraced.dropna()), "weighted": weighted})

# %% [markdown]
# Dropping those rows leaves a younger population with fewer smokers, and so with lower risks. Left
# in, they still count in the target, and patients like them are weighted to supply their outcomes.
# By default the model for being traced has the terms of both formulas, in each arm; `observed=`
# sets others.
#
# ### Missing covariates
#
# Now suppose that the ejection fraction is more often missing from the notes of those who died.
# The warning below says that those rows are left out. With over 5% incomplete, the complete rows
# are weighted to stand for them, unless you ask for `missing="drop"`.

# %%
unmeasured = rng.random(len(full)) < np.where(full["died"], 0.45, 0.15)
incomplete = full.assign(ejection_fraction=full["ejection_fraction"].mask(unmeasured))
complete_cases, reweighted = risks(incomplete, missing="drop"), risks(incomplete)

# %% [markdown]
# Multiple imputation fills the gaps several times, and we analyse each data set. The imputation
# model must include the outcome and the treatment, and must draw at random, as `impute` does.
# `pool` applies Rubin's rules, which add the variation between the data sets to the error.

# %%
waiting = cf.Study(incomplete, f"died ~ {x}", f"surgery ~ {x}", missing="impute")
filled = [study.data for study in cf.impute(waiting, m=20, seed=1)]
pooled = cf.pool([risks(data) for data in filled])
print(pooled.summary())
others = {"complete cases": complete_cases, "weighted": reweighted, "imputed": pooled}
show({"nothing missing": risks(full), **others})

# %% [markdown]
# ## What it shows
#
# - Analysing only the complete rows understated both risks, in both examples. Nothing in the
#   intervals showed it.
# - Weighting removed that bias, and so did imputing the covariate. Each worked because what caused
#   the gaps was recorded and was in the model.

# %% [markdown]
# ## Exercises
#
# 1. Fill the gaps with random draws of the recorded values, which ignore the outcome. What happens
#    to the coefficient of ejection fraction in a model tailored to surgery?
# 2. Make the outcome itself the reason that it is missing: lose 40% of the deaths and 10% of the
#    survivors. Does weighting help?
