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
# # The life of a model: develop, validate, update and hand over
#
# ## The question
#
# A clinic wants to tell a woman with node-positive breast cancer her risk of recurrence or death
# within five years *without* hormone therapy. We develop a model in the Rotterdam cohort, test and
# update it in the German trial, and give it to the clinic in a form that holds no patient's row.
#
# The data are those of lesson 5, from Royston and Altman (2013), and need the extra `data`. Here
# each source is a study of its own. Rotterdam has no grade 1 tumour, so the model is not for them.

# %%
import os
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import cfstats as cf

data = cf.datasets.breast_cancer()
labels = {
    "hormon": ("Hormone therapy", {0: "No hormones", 1: "Hormones"}),
    "event": "Recurrence or death",
    "natural": "Care as given",
    "age": "Age, years",
    "size": "Size, mm",
    "grade": "Grade",
    "nodes": "Positive nodes",
    "pgr": "Progesterone receptors",
}


def study_of(rows, confounders):
    formulas = f"Surv(time, event) ~ {confounders}", f"hormon ~ {confounders}"
    return cf.Study(rows, *formulas, horizon=5, seed=1, labels=labels)


x = "age + meno + C(size) + C(grade) + log(nodes) + log(pgr + 1) + log(er + 1)"
cohort = data.query("trial == 0")
rotterdam = study_of(cohort, f"{x} + chemo + year")
germany = study_of(data.query("trial == 1 and grade > 1"), x)

# %% [markdown]
# ## The assumptions
#
# In each study, the covariates must explain who had hormones and who was censored. That goes for
# the German trial too, since only part of it was randomized. Every kind of woman must also have had
# a chance of going without hormones.
#
# Only Rotterdam records chemotherapy and the year of surgery. Few women had hormones with
# chemotherapy, or in the early years, so adjusting for the two costs overlap.

# %%
for extra in ("", " + chemo", " + chemo + year"):
    arms = study_of(cohort, x + extra).overlap().summary_frame()
    print(f"x{extra}", arms.set_index("group")["effective_size"].round().to_dict())

# %% [markdown]
# The 339 treated women end up worth about six. But the 1,207 untreated are still worth over 1,000,
# and our question needs only them. So we adjust for both, which the effects in lessons 5 and 13
# could not afford. Neither is a predictor, since the German study does not record them.
#
# ## The analysis
#
# ### Develop it on every row
#
# A split would waste half of the cohort. We use all of it, and guard against overfitting with a
# ridge penalty, whose strength is tuned by cross-validation. Shrunken coefficients are biased on
# purpose, so they have no intervals.

# %%
terms = "~ rcs(age, 3) + size + C(grade) + log(nodes) + log(pgr + 1)"
untreated = {"strategy": 0, "estimator": "dr"}
procedure = cf.TailoredModel(terms, rotterdam, penalty="ridge", **untreated)
model = procedure.fit()
print(model.params.round(3))

# %% [markdown]
# ### Correct for optimism
#
# A model looks better on the rows that trained it. `bootstrap_validate` takes the *unfitted* model,
# and repeats everything in each resample: the weights, the tuning and the fit. How much better each
# copy does on its resample than on the cohort is the optimism. We take the default of 200
# resamples, unless the environment variable `REPLICATES` asks for fewer.

# %%
columns = ["estimate", "lower", "upper"]
metrics = ["auc", "calibration_slope"]
n_boot = int(os.environ.get("REPLICATES", 200))
internal = cf.bootstrap_validate(procedure, rotterdam, metric=metrics, n_boot=n_boot, **untreated)
print(internal.summary_frame().set_index(["metric", "sample"])[columns].round(3))

# %% [markdown]
# With hundreds of events for seven slopes there is little optimism: the AUC is 0.73 before and
# after. The apparent slope is above 1 because the penalty has shrunk the predictions, and the
# correction brings it nearer to 1.
#
# ### Validate it in Germany
#
# A third of the German women had hormones. The usual validation ignores that, and scores the model
# under care as given, which is `strategy="natural"`. It assumes nothing about who was treated, but
# it is not what the model predicts. We ask for both.
#
# A warning says that one woman has 51 positive nodes, far more than anyone in Rotterdam. Her
# prediction is an extrapolation. We keep her, so the warning returns whenever the model meets her.

# %%
external = cf.Performance(
    model, germany, metric=[*metrics, "oe_ratio"], strategy=["natural", 0], estimator="dr"
).fit()
print(external.summary())
print(external.compare().summary_frame().set_index("metric")[columns].round(3))

# %% [markdown]
# Under care as given, the ratio of observed to expected events is 0.99, and the model seems right
# on average. Without hormones it is 1.10. So the model seems to predict too little risk, and
# treatment hid that. The second ratio's interval just includes 1. The difference between the two is
# much surer, because both come from the same women. The AUC has fallen to 0.65.
#
# Each calibration plot has a smooth curve, ten groups with their intervals, and the distribution
# of the predictions at its foot. The gaps are between the curve and the diagonal.

# %%
figure, panels = plt.subplots(1, 2, figsize=(9, 5), sharey=True, layout="constrained")
for ax, strategy in zip(panels, ["natural", 0], strict=True):
    calibration = external.calibration_curve(strategy=strategy)
    calibration.plot(ax)
    print(strategy, calibration.gaps()[["mean_gap", "gap_90"]].round(3).iloc[0].to_dict())

# %% [markdown]
# Without hormones, the curve is near the diagonal above a predicted risk of 50%. Below that it is
# flat: women who are given 30% have an estimated risk near 50%, though with a wide interval. Under
# care as given the gaps are smaller, and the 90th percentile is about half as large.
#
# ### Update it there
#
# `update` keeps the model's linear predictor, and fits a new intercept under the same strategy.
# The low predictions are the ones that are off, so we fit a slope too.

# %%
updated = model.update(germany, "slope")
print(updated.summary_frame().set_index("term")[columns].round(2))

# %% [markdown]
# A slope of 0.70 pulls the predictions together, and the intercept raises them. The slope's
# interval includes 1, so these 605 women do not settle the matter. An update cannot change who is
# ranked above whom, so the AUC stays as it was.
#
# ### Hand it over
#
# A paper needs the equation, with the spline multiplied out, so that a reader can compute a risk.

# %%
print(updated.equation(digits=6))

# %% [markdown]
# Software needs a file. This one is JSON with no patient's row, and loading it runs no code from
# it. We write it to a temporary folder; you would keep it.

# %%
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "five_year_risk.json"
    updated.save(path)
    print(f"{path.stat().st_size / 1000:.0f} kB")
    loaded = cf.load(path)
np.testing.assert_allclose(loaded.predict(cohort), updated.predict(cohort), rtol=1e-10)

# %% [markdown]
# A clinician needs a table. This one comes from the file alone.

# %%
table = loaded.risk_table(
    size=["<=20", "20-50", ">50"],
    nodes=[1, 4, 10],
    age=55,
    grade=2,
    pgr=30,
    percent=True,
    labels=labels,
)
print(table)

# %% [markdown]
# The intervals allow for the error of the update, and not for that of Rotterdam's coefficients.
#
# ## What it shows
#
# - The bootstrap measures overfitting, which was slight. It cannot foresee a new population, where
#   the AUC was 0.65 and not 0.73.
# - Under care as given, a model of untreated risk can look calibrated when it is too low. Report
#   both, and judge the model by the strategy that it is for.
# - The updated model has not been validated. That needs a third group of women.

# %% [markdown]
# ## Exercises
#
# 1. Develop the model under care as given, as most published models are. How well does it predict
#    the risk without hormones in Germany?
# 2. Score the updated model in Germany.
