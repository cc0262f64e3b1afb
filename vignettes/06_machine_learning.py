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
# | the prediction that is scored | `Performance(forest, ...)` |
# | the nuisance models that adjust the score | `Study(..., learners=)` |
# | the second step of a tailored model | `TailoredModel(..., learner=)` |
#
# The data are the simulated ones of lesson 2. Learners need the
# extra `ml`.

# %%
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import cfstats as cf

x = "age + ejection_fraction + C(smoking)"
data = cf.datasets.coronary()
study = cf.Study(data, f"died ~ {x}", f"surgery ~ {x}", f"randomized ~ {x}")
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
# ### Score a random forest
#
# As Voter et al. (2025) did, we train a forest on half of the cohort, and test it on the other half
# and the whole trial. It is an ordinary forest, which knows nothing of treatment. Give it a frame,
# so that cfstats can find its columns by name.

# %%
train, test = study.split(0.5, seed=1, source="observational")
features = ["age", "ejection_fraction", "wall_score", "systolic_bp", "diabetes", "previous_mi"]
forest = RandomForestClassifier(100, min_samples_leaf=10, random_state=1)
forest.fit(train.data[features], train.data["died"])

brier = cf.Performance(forest, test).fit()
labels = {"surgery": {0: "Medical", 1: "Surgery"}}
print(brier.summary(labels=labels))
ax = brier.plot(labels=labels)

# %% [markdown]
# The last note says that the outcome model gained the forest's prediction as a term. The forest
# uses columns that the formula lacks, and the outcome model must know what the prediction knows.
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
# ### Tailor a forest
#
# `learner=` makes a forest the second step of lesson 3. It is fitted to
# the first step's risks under surgery, so it is a regressor even though death is 0/1. The training
# rows are all from the cohort, which makes this an observational analysis.

# %%
regressor = RandomForestRegressor(50, min_samples_leaf=10, random_state=1)
predictors = "~ age + ejection_fraction"
surgery = {"strategy": 1, "analysis": "observational"}
models = {
    "logistic": cf.TailoredModel(predictors, train, **surgery).fit(),
    "tailored forest": cf.TailoredModel(predictors, train, learner=regressor, **surgery).fit(),
    "ordinary forest": forest,
}
scores = cf.Performance(models, test, strategy=1, analysis="joint", estimator="dr").fit()
print(scores.summary_frame().set_index("model")[columns].round(4))

# %% [markdown]
# The intervals overlap, but that is not the comparison. The models are scored on the same patients,
# so their differences are much more precise than the scores. `compare()` allows for that.

# %%
print(scores.compare().summary())

# %% [markdown]
# ### Choose by cross-validation
#
# One split wastes data. `cross_validate` predicts each fold from a model fitted to the others, and
# scores those predictions under the strategy. A candidate is a way of fitting: a formula, an
# unfitted model, or a function of the training study.


# %%
def ordinary_forest(part):
    learner = RandomForestClassifier(50, min_samples_leaf=10, random_state=1)
    return learner.fit(part.data[features], part.data["died"])


joint = {"strategy": 1, "analysis": "joint"}
candidates = {
    "logistic": predictors,
    "age alone": "~ age",
    "tailored forest": cf.TailoredModel(predictors, study, learner=regressor, **joint),
    "ordinary forest": ordinary_forest,
}
chosen = cf.cross_validate(candidates, study, folds=5, seed=1, estimator="dr", **joint)
print(chosen.summary_frame().set_index("model")[columns].round(4))
print("Best:", chosen.best())

differences = chosen.compare()
print(differences.summary_frame().set_index("model")[columns].round(4))
ax = differences.plot()

# %% [markdown]
# These intervals include the variation from training. The winner's score is still a little
# optimistic, because it was chosen for being the best.
#
# ## What it shows
#
# - The three analyses score a forest just as they score a regression.
# - Neither forest beat the logistic model. That is no surprise, since the simulated risk is
#   logistic. On your data the answer may differ, and this is how to find out.
# - A forest tailored by `om` learns only what the first step knows. To let it find more, give the
#   study a richer outcome formula, or `learners=`.
# - Compare models by their difference, and not by whether their intervals overlap.
#
# ## Exercises
#
# **1.** Score the ordinary forest on the rows that trained it. How much better does it look?

# %%
for name, rows in {"training rows": train, "test rows": test}.items():
    auc = cf.Performance(forest, rows, metric="auc", estimator="dr", **surgery).fit()
    print(f"AUC on the {name}: {auc.params.item():.2f}")

# %% [markdown]
# *Solution.* Much better. Adjusting for confounding does nothing about overfitting.
#
# **2.** Find the true Brier score under surgery of the three models in `models`. Did `compare()`
# get the differences right?

# %%
population = cf.datasets.coronary(100_000, seed=1, truth=True).query("randomized == 0")
predictions = pd.DataFrame(
    {
        "logistic": models["logistic"].predict(population),
        "tailored forest": models["tailored forest"].predict(population),
        "ordinary forest": forest.predict_proba(population[features])[:, 1],
    }
)
risk = population["risk_1"]
truth = predictions.apply(lambda g: risk * (1 - g) ** 2 + (1 - risk) * g**2).mean()
print(pd.DataFrame({"true score": truth, "minus logistic": truth - truth["logistic"]}).round(4))

# %% [markdown]
# *Solution.* Yes. The order is the same, and each true difference lies within its interval.
