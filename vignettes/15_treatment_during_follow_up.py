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
# # Validate a model when patients start treatment during follow-up
#
# ## The question
#
# A doctor deciding whether to prescribe needs the patient's risk *if never treated*. How well does
# a model predict that? In any recent cohort, many patients start treatment during follow-up, and
# the sicker ones start sooner. Their untreated outcomes are never seen.
#
# We develop two models in all of the **simulated** cohort of lesson 14. We validate them in a
# second hospital's cohort, where the marker weighs more in the decision to treat. That cohort is
# large, so that bias stands out from chance.

# %%
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.metrics import brier_score_loss, roc_auc_score

import cfstats as cf

data = cf.datasets.sustained(20_000, seed=2, confounding=0.7)  # the second hospital
first, ever = (data.groupby("id")["treated"].agg(how).mean() for how in ("first", "max"))
print(f"Treated in the first period: {first:.0%}. Ever treated: {ever:.0%}.")

# %% [markdown]
# ## The assumptions
#
# They are those of lesson 14: in every period, the recorded past explains who is treated and who is
# lost, and anyone could have stayed untreated. So the validation needs the marker in **every**
# period, though the prediction uses only the first. The prediction model itself need not be right.
#
# ## The analysis
#
# ### Two models
#
# Both predict the event within eight periods, from what is known at time zero. One is tailored to
# never being treated. The other is tailored to `"natural"`, the care that patients really had, as
# is any model that is fitted with no regard to treatment.

# %%
home = cf.LongStudy(
    cf.datasets.sustained(5000),
    outcome="Event(event) ~ marker + age + male",
    treatment="treated ~ marker + age",
    unit="id",
    time="period",
    cause=1,
    horizon=8,
)
external = home.replace(data=data)

x = "~ marker + age + male"
models = {
    "untreated": cf.TailoredModel(x, home, strategy=0).fit(),
    "usual care": cf.TailoredModel(x, home, strategy="natural").fit(),
}
patients = pd.DataFrame({"marker": [-1, 0, 1], "age": 60, "male": 1})
print(patients.assign(**{name: model.predict(patients) for name, model in models.items()}).round(2))

# %% [markdown]
# ### The truth
#
# A simulation can withhold treatment from everyone, and lose nobody. In such a cohort, ordinary
# scores are the right ones. O/E is the observed risk over the mean prediction, and should be 1.

# %%
withheld = cf.datasets.sustained(200_000, seed=1, strategy="never", lost=None)
at_start = withheld.query("period == 0")
happened = (withheld["event"] == 1).groupby(withheld["id"]).max()


def true_scores(risk):
    return {
        "oe_ratio": happened.mean() / risk.mean(),
        "brier": brier_score_loss(happened, risk),
        "auc": roc_auc_score(happened, risk),
    }


truth = pd.DataFrame({name: true_scores(model.predict(at_start)) for name, model in models.items()})
print(truth.round(3))

# %% [markdown]
# The untreated model is a little low, by the chance of its 5,000 patients: the true risk is 6% more
# than it predicts. The usual-care model is far too low, since the risk is a third more than it
# predicts. A validation should tell us both.
#
# ### First naive validation: ignore treatment
#
# Score the predictions against what happened, treated or not. That is `strategy="natural"`, which
# adjusts only for loss to follow-up.


# %%
def validate(**how):
    return cf.Performance(models, external, metric=list(truth.index), **how).fit()


def check(fit):
    frame = fit.summary_frame().set_index(["metric", "model"]).sort_index()
    frame = frame[["estimate", "lower", "upper"]].assign(truth=truth.stack())
    return frame.assign(covers=frame["truth"].between(frame["lower"], frame["upper"])).round(3)


ignoring = validate(strategy="natural", estimator="dr")
print(check(ignoring))

# %% [markdown]
# The verdict is reversed. The untreated model seems to overpredict, because treatment prevented
# some of the events that it foresaw. The usual-care model looks well calibrated, and has the better
# Brier score. These are good estimates of performance under usual care, which was not the question.
#
# ### Second naive validation: score only those who stay untreated
#
# Count people only for as long as they stay untreated, and censor them when they start. That is
# `strategy=0` with `estimator="unadjusted"`.

# %%
censoring = validate(strategy=0, estimator="unadjusted")
print(check(censoring))

# %% [markdown]
# This is nearer, and still wrong. People start when their marker is high, so those who remain are
# healthier than the population. Both ratios are too low, which hides the untreated model's small
# fault and understates the other's large one. Both Brier scores are too good.
#
# ### Validate under the strategy
#
# Ask for the scores had nobody been treated. Those who stay untreated are weighted to stand for
# those who started, and an outcome model guards against wrong weights.

# %%
adjusted = validate(strategy=0, estimator="dr")
print(check(adjusted))
print(adjusted.compare().summary())

# %% [markdown]
# Every interval covers the truth, and the untreated model has the lower Brier score. The intervals
# are wider than the naive ones. The AUC could not have chosen between the models, since they rank
# patients almost alike.
#
# Here is the untreated model's calibration, by each validation.

# %%
fits = {"Ignoring treatment": ignoring, "While untreated": censoring, "Adjusted": adjusted}
figure, axes = plt.subplots(1, 3, figsize=(11, 4), sharex=True, sharey=True, layout="constrained")
for ax, (title, fit) in zip(axes, fits.items(), strict=True):
    fit.calibration_curve(model="untreated").plot(ax=ax)
    ax.set(title=title, ylabel="Estimated risk")

# %% [markdown]
# The first curve is well below the diagonal. Trusting it, we would have "recalibrated" downwards a
# model that was already a little low, and treated too few patients. The second is below the
# diagonal at low risks, where the adjusted curve is on it or above.
#
# With real data there is no truth to check against. Report how many people the estimate rests on,
# and whether the weights balance them.

# %%
print(external.overlap(strategy=0).summary())
print(external.balance(strategy=0).summary())

# %% [markdown]
# ## What it shows
#
# - A score belongs to a strategy. For a model that informs the decision to treat, that strategy is
#   usually "never treat", and not the care that the cohort had.
# - Ignoring treatment chose the wrong model. Censoring at treatment chose the right one, but
#   flattered both. Each gave narrow intervals that missed the true calibration and Brier score.
# - The adjusted validation needs what drove treatment, measured throughout follow-up.

# %% [markdown]
# ## Exercises
#
# 1. Many validations allow for treatment at time zero, and ignore later starts. Is that enough?
# 2. Leave the marker out of the models for the weights. Which estimators survive?
