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
# # Machine learning
#
# ## The question
#
# Would a random forest predict death under surgery better than a logistic model? A learner can take
# three roles here, and it helps to keep them apart.
#
# | Role | Call |
# |---|---|
# | the prediction that is scored | `cross_validate(procedure, ...)` or `Performance(forest, ...)` |
# | the nuisance models that adjust the score | `Study(..., learners=)` |
# | the second step of a tailored model | `TailoredModel(..., learner=)` |
#
# The data are the simulated ones of lesson 2. Learners need the extra `ml`.

# %%
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import cfstats as cf

x = "age + ejection_fraction + C(smoking)"
data = cf.datasets.coronary()
labels = {"died": "Death", "surgery": ("Treatment", {0: "Medical", 1: "Surgery"})}
study = cf.Study(data, f"died ~ {x}", f"surgery ~ {x}", f"randomized ~ {x}", labels=labels)
columns = ["estimate", "se", "lower", "upper"]

# %% [markdown]
# ## The assumptions
#
# The causal assumptions are those of lesson 2. No learner weakens them: it can find the shape of a
# measured confounder's effect, but not an unmeasured confounder.
#
# The model being scored need not be correct. It must have been fitted to other rows than those that
# score it. cfstats checks that for its own models; for a scikit-learn model, you must.
#
# ## The analysis
#
# ### Two forests
#
# An ordinary forest knows nothing of treatment. To cross-validate it, write a function that takes a
# study and fits a forest to its rows. Give the forest a frame, so that cfstats can find its columns
# by name.
#
# `learner=` instead makes a forest the second step of lesson 3. It is fitted to the first step's
# risks under surgery, so it is a regressor even though death is 0/1.

# %%
features = ["age", "ejection_fraction", "wall_score", "systolic_bp", "diabetes", "previous_mi"]


def ordinary_forest(part):
    learner = RandomForestClassifier(50, min_samples_leaf=10, random_state=1)
    return learner.fit(part.data[features], part.data["died"])


joint = {"strategy": 1, "analysis": "joint"}
predictors = "~ age + ejection_fraction"
regressor = RandomForestRegressor(50, min_samples_leaf=10, random_state=1)
candidates = {
    "logistic": cf.TailoredModel(predictors, study, **joint),
    "age alone": cf.TailoredModel("~ age", study, **joint),
    "tailored forest": cf.TailoredModel(predictors, study, learner=regressor, **joint),
    "ordinary forest": ordinary_forest,
}

# %% [markdown]
# ### Choose by cross-validation
#
# `cross_validate` predicts each fold from a model fitted to the others, and scores those
# predictions under the strategy. Prefer it to the bootstrap of lesson 16 for a learner that can
# memorise its rows.

# %%
chosen = cf.cross_validate(candidates, study, folds=5, seed=1, estimator="dr", **joint)
print(chosen.summary_frame().set_index("model")[columns].round(4))
print("Best:", chosen.best())

# %% [markdown]
# The intervals overlap, but that is not the comparison. The models are scored on the same patients,
# so their differences are much more precise than the scores. `compare()` allows for that.

# %%
differences = chosen.compare()
print(differences.summary_frame().set_index("model")[columns].round(4))
ax = differences.plot()

# %% [markdown]
# These intervals include the variation from training. The winner's score is still a little
# optimistic, because it was chosen for being the best. The model to use is the winner fitted to
# every row.
#
# ### The paper's design
#
# Voter et al. (2025) trained a forest on half of the cohort, and tested it on the other half and
# the whole trial. Their estimators score a fixed model that was fitted to other rows, and a split
# supplies one. We split here to follow them. To develop a model, use every row, as above.

# %%
train, test = study.split(0.5, seed=1, source="observational")
forest = ordinary_forest(train)

brier = cf.Performance(forest, test).fit()
print(brier.summary())
ax = brier.plot()

# %% [markdown]
# The forest uses columns that the outcome formula lacks, and the outcome model must know what the
# prediction knows. So cfstats adds the prediction to that model as a term, and notes that it did.
#
# ### Learn the nuisance models
#
# Those scores rely on logistic models for outcome, treatment and source. `learners=` replaces them.
# Each patient's nuisance values then come from copies fitted to the other folds, which is called
# cross-fitting. The default estimator becomes `dr`, since `om` and `ipw` have no valid interval
# with a learner. Large leaves keep the fitted probabilities away from 0 and 1.

# %%
nuisance = RandomForestClassifier(50, min_samples_leaf=25)
flexible = test.replace(learners=nuisance, folds=5, seed=1)
fits = [
    cf.Performance(forest, each, strategy=1, estimator="dr").fit(progress=False)
    for each in (test, flexible)
]
names = ["Logistic", "Forests"]
frames = [fit.summary_frame().set_index("analysis")[columns] for fit in fits]
print(pd.concat(frames, keys=names, names=["nuisance models"]).round(3))

# %% [markdown]
# The answers are close. Here the logistic outcome model is correct, so there was no bias to remove.
#
# ## What it shows
#
# - The three analyses score a forest just as they score a regression.
# - Neither forest beat the logistic model. That is no surprise, since the simulated risk is
#   logistic. On your data the answer may differ, and this is how to find out.
# - A forest tailored by `om` learns only what the first step knows. To let it find more, give the
#   study a richer outcome formula, or `learners=`.
# - Compare models by their difference, and not by whether their intervals overlap.

# %% [markdown]
# ## Exercises
#
# 1. Score the paper's forest on the rows that trained it. How much better does it look?
# 2. Fit each candidate to every row, and find its true Brier score under surgery. Did `compare()`
#    get the differences right?
