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
# # Counterfactual prediction from a trial and a cohort
#
# ## The question
#
# What is a patient's ten-year risk of death *if they have bypass surgery*, and how good is a model
# of that risk in routine care? We cannot score the model against the cohort's deaths, since many
# of its patients had no surgery. Nor can we score it in those who did, since surgeons chose them.
#
# This lesson follows the analysis of Voter et al. (2025, doi:10.1186/s41512-025-00201-y). They
# used the Coronary Artery Surgery Study: a trial, and a cohort who declined randomization. Our data
# are **simulated** to resemble it, so we can check each answer against the truth.

# %%
import tempfile
from pathlib import Path

import pandas as pd

import cfstats as cf
from diagram import draw

data = cf.datasets.coronary()
labels = {
    "randomized": {0: "Cohort", 1: "Trial"},
    "surgery": ("Treatment", {0: "Medical", 1: "Surgery"}),
    "died": "Death",
    "age": "Age, years",
    "ejection_fraction": "Ejection fraction, %",
    "smoking": "Smoking",
    "angina": "Angina",
    "proximal_disease": "Proximal disease",
    "beta_blocker": "Beta blocker",
}

# %% [markdown]
# ## The assumptions
#
# The target is the population behind the cohort. Three analyses reach it.
#
# | Analysis | Takes outcomes from | Assumes, given the covariates |
# |---|---|---|
# | observational | the cohort | no unmeasured confounding in the cohort |
# | transport | the trial | randomization, and that trial and cohort patients are exchangeable |
# | joint | both | all of the above |
#
# Each also needs consistency (surgery means the same thing for everyone) and positivity (every kind
# of patient in the target could have supplied an outcome under surgery).
#
# In the diagram, the covariates affect who joins the trial, who has surgery in the cohort, and who
# dies. Joining the trial changes how surgery is chosen. The assumptions are in what is *not* drawn:
# no other cause of death points at surgery or at joining, and joining has no arrow to death.

# %%
ax = draw(
    {"Covariates": (1.5, 1.2), "Joins the trial": (0, 0), "Surgery": (1.5, 0), "Death": (3, 0)},
    [
        "Covariates > Joins the trial > Surgery > Death",
        "Covariates > Surgery",
        "Covariates > Death",
    ],
)

# %% [markdown]
# Each analysis has three estimators.
#
# | Estimator | Needs a correct model for |
# |---|---|
# | `om`, outcome model | the outcome |
# | `ipw`, weighting | treatment and, if the trial is used, being in the trial |
# | `dr`, doubly robust | either of the two above |
#
# ## The analysis
#
# ### Describe the patients
#
# The paper's Table 1, source by arm, is one call.

# %%
table1 = cf.table_one(
    "age + ejection_fraction + smoking + angina + proximal_disease + beta_blocker",
    data,
    by=["randomized", "surgery"],
    labels=labels,
    title="Baseline characteristics (simulated data)",
)
print(table1)

# %% [markdown]
# In the cohort, surgery went to younger patients with better ventricles and more proximal disease.
# The trial's arms differ only by chance.
#
# ### Declare the study
#
# The three formulas hold the covariates that the assumptions need.

# %%
x = "age + ejection_fraction + C(smoking)"
study = cf.Study(
    data,
    outcome=f"died ~ {x}",
    treatment=f"surgery ~ {x}",
    trial=f"randomized ~ {x}",
    labels=labels,
)

# %% [markdown]
# ### Tailor a model
#
# A *tailored* model predicts the outcome under one strategy, in the target. It can leave out a
# confounder, here smoking, because the study's formulas adjust for it. We fit it to every patient,
# since setting some aside would only make it worse.

# %%
procedure = cf.TailoredModel("died ~ age + ejection_fraction", study, strategy=1, analysis="joint")
model = procedure.fit()
print(model.summary())

# %% [markdown]
# An interval holds for one patient at a time. A confidence band is wider, and holds for all the
# listed patients at once.

# %%
patients = pd.DataFrame({"age": [40, 50, 60, 70], "ejection_fraction": 50})
pointwise = model.get_prediction(patients).summary_frame()
band = model.confidence_band(patients, seed=1)[["lower", "upper"]].add_prefix("band_")
print(patients.join(pointwise).join(band).round(3).to_string(index=False))

ax = model.plot_band(predictor="age", at={"ejection_fraction": 50}, seed=1)
_ = ax.set(xlabel="Age, years (ejection fraction 50%)", ylabel="Risk of death, with 95% band")

# %% [markdown]
# ### Score it three ways
#
# The Brier score is the mean of (outcome - prediction)², so lower is better. We want its value had
# everyone in the target had surgery.
#
# A model looks too good on the patients that trained it. So `cross_validate` takes the *unfitted*
# model, divides the patients into five folds, and predicts each fold from a fit to the other four.
# Every patient is scored, and none by a model that saw them.

# %%
brier = cf.cross_validate(procedure, study, metric="brier", strategy=1, seed=1)
print(brier.summary())

# %% [markdown]
# Without `strategy`, the model is scored under each arm. The plot is then laid out as the paper's
# Figure 3.

# %%
ax = cf.cross_validate(procedure, study, seed=1).plot()

# %% [markdown]
# ### Benchmark, then combine
#
# If all the assumptions hold, the observational and transport analyses estimate the same number.
# The benchmark is their difference.

# %%
print(brier.benchmark().summary())

# %% [markdown]
# Each interval includes zero. If we also believe the assumptions, we can use both sources: by the
# joint analysis above, or by a weighted average of the other two.

# %%
combined = brier.combine()
print(combined.summary())

# %% [markdown]
# ### Check against the truth
#
# The simulation knows each patient's risk $r$ under surgery. The expected loss of a prediction $g$
# is $r(1-g)^2 + (1-r)g^2$, which we average over a very large cohort. This is the truth for
# our final model. Each fold's model had a fifth fewer patients, and is on average a little worse.

# %%
population = cf.datasets.coronary(200_000, seed=1, truth=True).query("randomized == 0")


def true_brier(risk):
    g = model.predict(population)
    return (risk * (1 - g) ** 2 + (1 - risk) * g**2).mean()


truth = true_brier(population["risk_1"])
check = pd.concat([brier.summary_frame(), combined.summary_frame()]).query("estimator == 'dr'")
check["covers"] = (check["lower"] <= truth) & (truth <= check["upper"])
print(f"True Brier score under surgery: {truth:.3f}")
print(check.set_index("analysis")[["estimate", "se", "lower", "upper", "covers"]].round(4))

# %% [markdown]
# ### Other strategies
#
# A strategy may be a rule, or a probability of treatment. Here is the risk of death under four.

# %%
rule = cf.Strategy("ejection_fraction < 50", name="Surgery if ejection fraction < 50%")
coin = cf.Strategy("0.5", name="Surgery by the toss of a coin")
risks = cf.TreatmentEffect(
    study, measure="mean", strategy=[0, 1, rule, coin], analysis="joint", estimator="dr"
).fit()
print(risks.summary())

# %% [markdown]
# ### Write it up
#
# The suffix chooses the format. Use a folder of your own in place of the temporary one.

# %%
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    table1.save(folder / "table1.docx")
    brier.summary(title="Brier score under surgery").save(folder / "table2.tex")
    ax.figure.savefig(folder / "figure3.pdf")
    print(sorted(path.name for path in folder.iterdir()))

# %% [markdown]
# `methods()` drafts a paragraph from what was run. Add how the data were collected, and the
# prediction model's own `model.methods()`.

# %%
print(brier.methods())

# %% [markdown]
# ## What it shows
#
# - Every patient helped both to fit the model and to score it. Lesson 16 does the same with the
#   bootstrap, and lesson 6 follows the paper's own design, which has a test set.
# - The three analyses agree within chance, and each doubly robust interval covers the true score.
#   They should, since the simulation meets every assumption.
# - Using both sources gives a smaller standard error than using either. The price is that both sets
#   of assumptions must hold.
# - A benchmark that includes zero does not prove those assumptions. Its interval may only be wide,
#   or both analyses may be biased alike, as lesson 4 shows.

# %% [markdown]
# ## Exercises
#
# 1. The model was tailored to surgery. Is it calibrated under medical therapy? Use the ratio of
#    observed to expected deaths.
# 2. Suppose that a difference in Brier score below 0.02 would not matter. Do the data show that the
#    two analyses agree so closely?
# 3. Score the model under the rule "operate if the ejection fraction is below 50%", and check the
#    answer.
# 4. Fit the model to half of the patients, and score it on the others with `Performance`. What does
#    the split cost? Try several seeds in `study.split`.
