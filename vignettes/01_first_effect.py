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
# # A first effect: quitting smoking and weight gain
#
# ## The question
#
# How much more weight would smokers have gained in ten years had they all quit, than had none quit?
#
# The data are 1,629 smokers from the NHANES I Epidemiologic Follow-up Study (NHEFS), seen in
# 1971-75 and again in 1982. This is the extract that Hernán and Robins use in *Causal Inference:
# What If*, read through the causaldata package. The treatment is `qsmk` (1 for quitting between the
# visits), and the outcome is `wt82_71`, the gain in kg.
#
# ## The assumptions
#
# Nobody was randomized, so a causal reading needs three things.
#
# - **No unmeasured confounding.** Among people alike in nine baseline covariates, those who quit
#   would have gained as much as the others, had they kept smoking, and the reverse.
# - **Positivity.** Every kind of smoker had some chance of quitting, and of not quitting.
# - **Consistency.** "Quitting" is defined well enough that a quitter's gain is their gain under it.
#
# The data can speak only to positivity. Each estimator also needs one or more models to be right.
#
# ## The analysis
#
# ### Who quit?
#
# We start, as the book does, with those who were weighed at both visits.

# %%
import cfstats as cf

everyone = cf.datasets.nhefs()
weighed = everyone.dropna(subset="wt82_71")

labels = {
    "qsmk": {0: "Continued", 1: "Quit"},
    "sex": ("Sex", {0: "Men", 1: "Women"}),
    "race": ("Race", {0: "White", 1: "Black or other"}),
    "age": "Age, years",
    "education": "Education, 1 (least) to 5",
    "smokeintensity": "Cigarettes a day",
    "smokeyrs": "Years of smoking",
    "exercise": ("Exercise", {0: "Much", 1: "Moderate", 2: "Little or none"}),
    "active": ("Daily activity", {0: "Very active", 1: "Moderate", 2: "Inactive"}),
    "wt71": "Weight, kg",
}
baseline = (
    "sex + race + age + C(education) + smokeintensity + smokeyrs + C(exercise) + C(active) + wt71"
)
print(cf.table_one(baseline, weighed, by="qsmk", labels=labels))

# %% [markdown]
# Quitters were older, more often men, and lighter smokers. Older people gain less weight whether or
# not they quit, so age can hide part of the effect.
#
# ### The crude difference
#
# A `Study` holds the data and two formulas, for the outcome and for the treatment. We use the
# book's terms in both. As in statsmodels, you then build a model, fit it, and read the results.

# %%
x = baseline + " + I(age**2) + I(smokeintensity**2) + I(smokeyrs**2) + I(wt71**2)"
study = cf.Study(weighed, outcome=f"wt82_71 ~ {x}", treatment=f"qsmk ~ {x}")

print(cf.TreatmentEffect(study, estimator="unadjusted").fit().summary(labels=labels))

# %% [markdown]
# ### Check the design before the answer
#
# Weighting each person by the inverse probability of the treatment that they had should make the
# arms alike. A common rule asks for standardized differences under 0.1.

# %%
ax = study.balance().plot()

# %%
print(study.overlap())
ax = study.overlap().plot()

# %% [markdown]
# Every weighted difference is under 0.1. The arms span nearly the same probabilities of quitting,
# and no one person carries much of an arm's weight. Neither check sees an unmeasured confounder.
#
# ### Four adjusted estimates
#
# | Estimator | What it does | Needs a correct model of |
# |---|---|---|
# | `om` | g-computation: predicts everyone's gain under each arm, and averages | the outcome |
# | `ipw` | takes each arm's weighted mean | the treatment |
# | `dr` | adds the weighted mean of the residuals to `om` | either |
# | `tmle` | updates the outcome model with the weights, and then averages | either |

# %%
effect = cf.TreatmentEffect(study, estimator=["unadjusted", "om", "ipw", "dr", "tmle"]).fit()
print(effect.summary(labels=labels))
ax = effect.plot(labels=labels)

# %% [markdown]
# Chapter 12 of the book reports 3.4 kg (95% interval 2.4 to 4.5) by weighting. Our estimate is the
# same. Our interval is slightly narrower, because it allows for the weights having been estimated,
# where the book's takes them as known.
#
# ### Missing outcomes
#
# Dropping those who were not weighed again can cause selection bias. Give the study everyone, and
# it also weights by the chance of having an outcome. That assumes that outcomes are missing at
# random, given the treatment and the covariates; `observed=` sets other terms.

# %%
full = study.replace(data=everyone)
final = cf.TreatmentEffect(full, estimator=["ipw", "dr"]).fit()
print(final.summary(labels=labels))
print(final.accounting())

# %% [markdown]
# The second table accounts for every row, as a flow diagram would.
#
# ### Does the effect differ by sex?
#
# `by=` gives an estimate for each subgroup. Judge a difference by the test of interaction, and not
# by which subgroup is significant.

# %%
by_sex = cf.TreatmentEffect(full, estimator="dr", by="sex").fit()
print(by_sex.summary(labels=labels))
print(by_sex.test_interaction()[["statistic", "df", "pvalue"]].round(2).to_string(index=False))

# %% [markdown]
# A marginal structural model asks the same with a regression for the counterfactual mean. Here
# `qsmk` is the effect in men, and `qsmk:sex` is how much greater it is in women.

# %%
print(cf.MarginalStructuralModel("wt82_71 ~ qsmk * sex", full).fit().summary())

# %% [markdown]
# ### How much confounding would explain it away?
#
# The E-value (VanderWeele and Ding 2017) is the least risk ratio that an unmeasured confounder
# would need with both quitting and weight gain, beyond the covariates, to explain the effect away.
# For a continuous outcome it rests on a rough conversion of the difference to a risk ratio.

# %%
e_values = final.e_value().set_index("estimator")
print(e_values[["estimate", "risk_ratio", "e_value", "e_value_limit"]].round(2))

# %% [markdown]
# ## What it shows
#
# - Under the assumptions, quitting adds about 3.4 kg. The crude difference is almost 1 kg less.
# - The four estimators agree. That eases worry about the models' form, but not about confounding,
#   since they share their covariates.
# - Allowing for the missing outcomes changes little.
# - There is no evidence that the effect differs by sex, though the interval allows about 2 kg
#   either way.
# - A confounder would need risk ratios of about 2.3 to remove the effect, and about 2 to bring the
#   interval to zero.
#
# `final.summary().save("table2.docx")` writes the table for a paper, and `final.methods()` drafts
# the methods paragraph.
#
# ## Exercises
#
# 1. Compute the weighted estimate by hand from `study.weights()`.
# 2. Adjust for age alone. How much of the confounding does that remove?
# 3. Estimate the effect of quitting on `death` by 1992, as a risk difference and a risk ratio.
#
# ### Solution 1
#
# It is the difference between two weighted means, and equals the `ipw` row above.

# %%
w, arm = study.weights(), weighed["qsmk"]
means = (w * weighed["wt82_71"]).groupby(arm).sum() / w.groupby(arm).sum()
print(f"{means[1] - means[0]:.4f} kg")

# %% [markdown]
# ### Solution 2
#
# Age alone moves the estimate most of the way from the crude to the fully adjusted value.

# %%
age_only = cf.Study(weighed, "wt82_71 ~ age + I(age**2)", "qsmk ~ age + I(age**2)")
fits = {
    "Crude": cf.TreatmentEffect(study, estimator="unadjusted").fit(),
    "Age": cf.TreatmentEffect(age_only, estimator="dr").fit(),
    "All covariates": cf.TreatmentEffect(study, estimator="dr").fit(),
}
for name, fit in fits.items():
    print(f"{name:15} {fit.params.item():.2f} kg")

# %% [markdown]
# ### Solution 3
#
# Crudely, quitters died more often. After adjustment the excess is gone, and the interval allows
# both benefit and harm. People often quit because they have fallen ill, which baseline covariates
# cannot capture, so the first assumption is more doubtful for this outcome.

# %%
mortality = full.replace(outcome=f"death ~ {x}")
deaths = cf.TreatmentEffect(
    mortality, measure=["difference", "ratio"], estimator=["unadjusted", "dr"]
).fit()
print(deaths.summary(labels=labels))
