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
# # Breast cancer: real data and a censored outcome
#
# ## The question
#
# A woman has had surgery for node-positive breast cancer. What is her risk of recurrence or death
# within three years *without* hormone therapy, and how good is a model of that risk?
#
# We have the German Breast Cancer Study Group's trial, and the Rotterdam cohort, as in Royston and
# Altman (2013). The target is the population behind the cohort. The analysis is that of
# lesson 2. The data need the extra `data`.

# %%
import numpy as np

import cfstats as cf

data = cf.datasets.breast_cancer()
labels = {
    "trial": {0: "Rotterdam cohort", 1: "German trial"},
    "hormon": ("Hormone therapy", {0: "No hormones", 1: "Hormones"}),
    "event": "Recurrence or death",
    "age": "Age, years",
    "meno": "Postmenopausal",
    "size": "Size, mm",
    "grade": "Grade",
    "nodes": "Positive nodes",
    "pgr": "Progesterone receptors",
    "er": "Oestrogen receptors",
}
table = cf.table_one(
    "age + meno + size + C(grade) + nodes + pgr + er",
    data,
    by=["trial", "hormon"],
    median=["nodes", "pgr", "er"],
    labels=labels,
    smd=False,
)
print(table)

# %% [markdown]
# ## The assumptions
#
# They are those of lesson 2, and one more: given the covariates, source and arm, censoring says
# nothing about a woman's risk. The table raises two cautions.
#
# 1. **Only part of the German study was randomized**, and hormone use there depends on menopause.
#    So we model treatment in the trial too, which is the default, and must assume no unmeasured
#    confounding there as well.
# 2. **The sources overlap poorly.** Grade 1 occurs in 81 trial rows and in no cohort row, and
#    grade 3 is far commoner in the cohort.
#
# ## The analysis
#
# ### First, no covariates
#
# A censored outcome is written `Surv(time, event)`, with a horizon. Women whose outcome is known
# are weighted to stand in for those censored before it. With no covariates this is the Kaplan-Meier
# estimate, and the plain sandwich is Greenwood's error. The values to match are from R's survival
# package.

# %%
kaplan_meier = {  # (trial, hormon): three-year risk, and its standard error
    (1, 0): (0.39419860, 0.02474920),
    (1, 1): (0.29226663, 0.03046567),
    (0, 0): (0.43899134, 0.01429862),
    (0, 1): (0.35030058, 0.02601439),
}
crude = cf.Study(data, "Surv(time, event) ~ 1", "hormon ~ 1", "trial ~ 1", horizon=3)
risks = cf.TreatmentEffect(crude, measure="mean", analysis=["observational", "transport"])
risks = risks.fit(cov_type="HC0").summary_frame()

for row in risks.itertuples():
    expected = kaplan_meier[int(row.analysis == "transport"), row.strategy]
    np.testing.assert_allclose([row.estimate, row.se], expected, atol=1e-7)
print(risks.query("estimator == 'dr'").set_index(["analysis", "strategy"])[["estimate", "se"]])

# %% [markdown]
# ### Overlap
#
# To transport the trial, every kind of woman in the cohort must have counterparts in it. The
# reverse is not needed. The grade 1 women resemble nobody in the target, so we leave them out.

# %%
x = "age + meno + C(size) + C(grade) + log(nodes) + log(pgr + 1) + log(er + 1)"
study = cf.Study(
    data.query("grade > 1"),
    outcome=f"Surv(time, event) ~ {x}",
    treatment=f"hormon ~ {x}",
    trial=f"trial ~ {x}",
    horizon=3,
    labels=labels,
)
overlap = study.overlap(analysis="transport")
print(overlap.summary())
ax = overlap.plot(of="trial")

# %% [markdown]
# Much of the cohort had little chance of being in the trial. The few trial women who resemble them
# get large weights, so the trial's arms, of 213 and 392 women, are worth about 60 and 77. The three
# largest weights belong to small tumours of grade 3.

# %%
heaviest = study.weights(analysis="transport").nlargest(3).round()
print(data.join(heaviest, how="right").drop(columns=["trial", "time", "event", "chemo", "year"]))

# %% [markdown]
# ### Chemotherapy and year
#
# The cohort also records chemotherapy and the year of surgery. The trial's file has neither, so
# they can enter only as `extra_confounders`. Both bear on who had hormones: few women had them with
# chemotherapy, and few before 1986.

# %%
for extra in (None, "chemo", "chemo + year"):
    arms = study.replace(extra_confounders=extra).overlap(analysis="observational").summary_frame()
    print(extra, arms.set_index("group")["effective_size"].round().to_dict())

# %% [markdown]
# With both, the 339 treated women are worth about six, because a few who were treated early must
# stand for all the women of those years. The untreated lose little, so the risk *without* hormones
# can bear the adjustment, and the effect of hormones cannot. We go on with the covariates that both
# sources have, and so assume that these two do not confound.

# %% [markdown]
# ### Tailor a model
#
# We fit it to every woman. Hardly anyone in the cohort was lost before three years, so the weights
# for censoring matter mostly in the trial.

# %%
censored = study.data.query("time < 3 and event == 0")
print(
    "Censored before three years:", censored["trial"].map(labels["trial"]).value_counts().to_dict()
)

terms = "~ C(size) + C(grade) + log(nodes) + log(pgr + 1)"
procedure = cf.TailoredModel(terms, study, strategy=0, analysis="joint")
model = procedure.fit()
print(model.summary())

# %% [markdown]
# ### Score it
#
# As in lesson 2, each fifth of the women is predicted by a model fitted to the others.

# %%
brier = cf.cross_validate(procedure, study, metric="brier", strategy=0, seed=1)
print(brier.summary())
ax = brier.plot()

# %% [markdown]
# ### Benchmark
#
# Each estimate is the observational analysis minus the transport analysis.

# %%
columns = ["estimate", "lower", "upper"]
print(brier.benchmark().summary_frame().set_index("estimator")[columns].round(3))

# %% [markdown]
# ### Discrimination and calibration
#
# The AUC is the chance that a woman who would have the event gets a higher prediction than one who
# would not. A calibrated model has an observed to expected ratio of 1, and a slope of 1.

# %%
metrics = ["auc", "oe_ratio", "calibration_slope"]
scores = cf.cross_validate(procedure, study, metric=metrics, strategy=0, estimator="dr", seed=1)
print(scores.summary_frame().set_index(["metric", "analysis"])[columns].round(2))

ax = scores.roc_curve(analysis="joint").plot()
ax = scores.calibration_curve(analysis="joint").plot()

# %% [markdown]
# ### A decision curve
#
# Suppose that we would offer more treatment to women whose untreated risk passes a threshold. Net
# benefit counts the true positives per woman, less the false positives weighted by the odds of that
# threshold. The model is useful where it beats both "treat all" and "treat none".

# %%
decisions = scores.decision_curve(np.arange(10, 71, 5) / 100, analysis="joint")
ax = decisions.plot()
benefit = decisions.summary_frame().pivot(index="threshold", columns="model", values="estimate")
print(benefit.round(3))

# %% [markdown]
# ## What it shows
#
# - **Benchmark.** The outcome model finds no disagreement between the sources. Weighting does, and
#   the doubly robust interval only just includes zero. So the answer depends on the estimator, as
#   it often does when a few women carry much of the weight. The trial is a weak check on the
#   cohort, and the joint analysis is close to the observational one.
# - **AUC.** Discrimination is moderate, at 0.73 in the joint analysis.
# - **Calibration.** In the joint analysis the ratio and the slope are both 1, and the curve stays
#   near the diagonal. That is to be expected of a small model in the population that it was fitted
#   to. Lesson 16 takes one to a new population.
# - **Decision curve.** Up to a threshold of about 20% the model adds little to treating everyone.
#   From 25% to 60% its estimated net benefit is above both defaults, and by 70% it is near
#   zero. The curve says whom the model finds at high risk, and not whether treatment helps them.

# %% [markdown]
# ## Exercises
#
# 1. Put the grade 1 women back, and make the trial the target of the observational analysis. What
#    happens, and why?
# 2. Estimate the effect of hormone therapy on the three-year risk. Do the sources agree?
