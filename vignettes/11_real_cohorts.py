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
# # What real cohorts bring
#
# ## The question
#
# Does a drug lower the five-year risk of stroke? In a real cohort, patients drop out, die of other
# causes, share clinics, are sampled unequally, and have more than two treatments to choose from. We
# take these one at a time. Lesson 12 adds missing data.
#
# The cohort is **simulated**, so that each answer can be checked. Older and frailer patients have
# more strokes, die sooner, get the drug more often and drop out sooner. The drug does not affect
# the rate of death.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit

import cfstats as cf
from diagram import draw


def patients(n, rng):
    """Covariates, and each patient's time to stroke under each treatment and to death."""
    age, frail = rng.normal(65, 8, n), rng.binomial(1, 0.3, n)
    score = (age - 65) / 10 + 1.2 * frail
    untreated = rng.exponential(1 / (0.05 * np.exp(0.7 * score)))
    return pd.DataFrame(
        {
            "age": age,
            "frail": frail,
            "score": score,
            "stroke_0": untreated,
            "stroke_1": untreated / 0.6,
            "stroke_2": untreated / 0.4,
            "death": rng.exponential(1 / (0.04 * np.exp(0.5 * score))),
        }
    )


def follow(people, drug, rng):
    """What a study records. The event is 0 if censored, 1 for stroke and 2 for death."""
    stroke = np.choose(drug, [people[f"stroke_{arm}"] for arm in range(3)])
    dropout = rng.exponential(1 / (0.07 * np.exp(0.7 * people["score"])))
    times = np.column_stack([np.minimum(dropout, 6), stroke, people["death"]])
    return people[["age", "frail"]].assign(drug=drug, time=times.min(1), event=times.argmin(1))


def true_risk(people, arm):
    return (people[f"stroke_{arm}"] <= np.minimum(people["death"], 5)).mean()


def show(results, by, truth):
    frame = results.summary_frame().set_index(by)[["estimate", "se", "lower", "upper"]]
    print(frame.assign(truth=truth).round(3))


rng = np.random.default_rng(1)
population = patients(500_000, rng)
truth = [true_risk(population, arm) for arm in range(3)]

people = patients(20_000, rng)
cohort = follow(people, rng.binomial(1, expit(-0.3 + 0.6 * people["score"])), rng)
print(pd.crosstab(cohort["drug"], cohort["event"]))

# %% [markdown]
# ## The assumptions
#
# Throughout: consistency, positivity, and no confounding beyond age and frailty. Each complication
# adds one assumption.
#
# | Complication | Argument | Assumes |
# |---|---|---|
# | censoring | `horizon`, `observed` | dropout is unrelated to risk, given a correct Cox model |
# | competing events | `cause` | nothing more: death stays part of what happens |
# | unequal sampling | `weights` | the weights are the inverse chances of being sampled |
# | clinics | `cluster` | different clinics are independent |
# | three arms | none | every kind of patient could get each arm |
# | a published target | `target_means` | matching those means makes the populations exchangeable |
#
# The diagram shows why dropout matters. We see strokes only in those who stay, which the box marks.
# Age and frailty affect both staying and stroke, so those who stay are healthier than the cohort.
# Weighting by the chance of staying removes the thick arrow, as weighting by the chance of
# treatment removes the arrow into the drug.

# %%
ax = draw(
    {"Age, frailty": (0, 0), "Drug": (1.3, 1), "Stays in the study": (1.6, -1), "Stroke": (2.6, 0)},
    ["Age, frailty > Drug > Stroke", "Age, frailty > Stroke"],
    given=["Stays in the study"],
    marked=["Age, frailty > Stays in the study"],
)

# %% [markdown]
# ## The analysis
#
# ### Censoring and competing events
#
# `cause=1` asks for the risk of stroke in a world where people can die first. A death is not
# censoring: we know that no stroke follows it. Dropout is censoring, and by default is modelled on
# the covariates of both formulas, in each arm.

# %%
x = "age + frail"
study = cf.Study(cohort, f"Surv(time, event) ~ {x}", f"drug ~ {x}", horizon=5, cause=1)
risks = cf.TreatmentEffect(study, measure=["mean", "difference"], estimator="dr").fit()
print(risks.summary())
print(f"True risks: {truth[0]:.3f} without the drug, {truth[1]:.3f} with it")

# %% [markdown]
# Here are three shortcuts, and what each does to the risk without the drug.

# %%
variants = {
    "as above": study,
    "ignore confounding": study.replace(
        outcome="Surv(time, event) ~ 1", treatment="drug ~ 1", observed=f"~ {x}"
    ),
    "ignore who drops out": study.replace(observed="~ 1"),
    "censor the deaths": study.replace(data=cohort.replace({"event": {2: 0}}), cause=None),
}
for name, variant in variants.items():
    fit = cf.TreatmentEffect(variant, measure="mean", strategy=0, estimator="ipw").fit()
    lower, upper = fit.conf_int().iloc[0]
    print(f"{name:22}{fit.params.item():.3f} ({lower:.3f} to {upper:.3f})")
print(f"{'truth':22}{truth[0]:.3f}")

# %% [markdown]
# The first two are too low, because they count too few of the sickest patients. The last is too
# high. It answers another question: the risk of stroke if nobody could die.
#
# ### Adjusted risk curves
#
# The same fit gives a curve for each arm, with pointwise intervals. Lesson 13 has more.

# %%
ax = risks.risk_curve().plot(labels={"drug": {0: "No drug", 1: "Drug"}, "horizon": "Years"})

# %% [markdown]
# ### Restricted means
#
# How many of the next five years are spent alive and free of stroke? Count either event, and ask
# for the restricted mean. It needs no assumption of proportional hazards for the outcome.

# %%
either = study.replace(data=cohort.replace({"event": {2: 1}}), cause=None)
years = cf.TreatmentEffect(either, measure=["rmst", "rmst_difference"], estimator="dr").fit()
free = [population[[f"stroke_{arm}", "death"]].min(axis=1).clip(upper=5).mean() for arm in (0, 1)]
show(years, ["measure", "strategy"], [*free, free[1] - free[0]])

# %% [markdown]
# ### Sampling weights
#
# Suppose that we kept every frail patient, and one in four of the others. Without weights, we
# describe that frailer sample and not the population.

# %%
chance = np.where(cohort["frail"], 1, 0.25)
sampled = cohort.assign(weight=1 / chance)[rng.random(len(cohort)) < chance]
for weights in (None, "weight"):
    survey = study.replace(data=sampled, weights=weights)
    print(f"\nweights={weights!r}")
    show(cf.TreatmentEffect(survey, measure="mean", estimator="dr").fit(), "strategy", truth[:2])

# %% [markdown]
# ### Clusters
#
# Now let 80 clinics each choose one treatment for all their patients, and let the clinics differ in
# their rates of stroke. Patients are then no longer independent.

# %%
clinic = rng.integers(80, size=len(people))
pace = rng.lognormal(0, 0.4, 80)[clinic]
local = people.assign(stroke_0=people["stroke_0"] * pace, stroke_1=people["stroke_1"] * pace)
clinics = follow(local, clinic % 2, rng).assign(clinic=clinic)
for cluster in (None, "clinic"):
    fit = cf.TreatmentEffect(study.replace(data=clinics, cluster=cluster), estimator="dr").fit()
    print(f"cluster={cluster!r:9} difference {fit.params.item():.3f}, SE {fit.bse.item():.3f}")

# %% [markdown]
# The estimate is the same. Its standard error was much too small.
#
# ### Three arms
#
# With more than two treatments, the treatment model is multinomial. `versus` names the reference.

# %%
treated = rng.binomial(1, expit(0.5 + 0.6 * people["score"]))
doses = follow(people, treated * rng.integers(1, 3, len(people)), rng)
doses["drug"] = pd.Categorical.from_codes(doses["drug"], ["none", "low", "high"])
ratios = cf.TreatmentEffect(
    study.replace(data=doses), measure="ratio", versus="none", estimator="dr"
).fit()
show(ratios, "strategy", [truth[1] / truth[0], truth[2] / truth[0]])

# %% [markdown]
# ### A target known only from a published table
#
# Suppose that we have a trial, and a paper about an older population that reports only its mean age
# and its share of frail patients. `target_means` weights the trial to match them. The published
# means are taken as exact, unless `target_n=` gives the number of people behind them.

# %%
older = population[rng.random(len(population)) < expit(population["score"] - 1)]
published = older[["age", "frail"]].mean().round(2).to_dict()
print(published)

trial = follow(people, rng.binomial(1, 0.5, len(people)), rng)
elsewhere = study.replace(data=trial, target_means=published)
there = cf.TreatmentEffect(elsewhere, measure="mean", estimator="dr").fit()
show(there, "strategy", [true_risk(older, arm) for arm in (0, 1)])

# %% [markdown]
# ## What it shows
#
# - Each complication is an argument of `Study`. The call that estimates the effect stays the same.
# - Ignoring confounding, selective dropout or sampling weights biases the risk. Censoring the
#   deaths changes the question. Ignoring clinics leaves the estimate, and spoils its interval.
# - Risks belong to a population: they are higher in the older one, under either treatment.

# %% [markdown]
# ## Exercises
#
# 1. The drug does not affect the rate of death. Estimate its effect on the five-year risk of dying
#    before any stroke, and explain the sign.
# 2. Do frail patients gain more from the drug? Compare the difference with the ratio.
