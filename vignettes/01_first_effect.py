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
# A causal diagram shows the first assumption. An arrow runs from each cause to what it may affect.
# The covariates open a path from quitting back to weight gain that is not an effect of quitting,
# and adjusting for them closes it. We must assume that the thick arrows are absent: that nothing
# unmeasured, such as an illness between the visits, affects both.

# %%
import cfstats as cf
from diagram import draw

ax = draw(
    {"Covariates": (0, 1), "Quitting": (0, 0), "Weight gain": (2, 0), "Illness": (2, 1)},
    ["Covariates > Quitting > Weight gain", "Covariates > Weight gain"],
    unmeasured=["Illness"],
    marked=["Illness > Quitting", "Illness > Weight gain"],
)

# %% [markdown]
# ## The analysis
#
# ### Who quit?
#
# We start, as the book does, with those who were weighed at both visits.

# %%
everyone = cf.datasets.nhefs()
weighed = everyone.dropna(subset="wt82_71")

labels = {
    "qsmk": ("Quitting smoking", {0: "Continued", 1: "Quit"}),
    "wt82_71": "Weight gain, kg",
    "death": "Death",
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
# book's terms in both. Its `labels` name things in every table and plot. As in statsmodels, you
# then build a model, fit it, and read the results.

# %%
x = baseline + " + I(age**2) + I(smokeintensity**2) + I(smokeyrs**2) + I(wt71**2)"
study = cf.Study(weighed, outcome=f"wt82_71 ~ {x}", treatment=f"qsmk ~ {x}", labels=labels)

print(cf.TreatmentEffect(study, estimator="unadjusted").fit().summary())

# %% [markdown]
# ### Check the design before the answer
#
# Weighting each person by the inverse probability of the treatment that they had should make the
# arms alike. A common rule asks for standardized differences under 0.1.

# %%
print(study.table_one())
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
print(effect.summary())
ax = effect.plot()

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
print(final.summary())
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
print(by_sex.summary())
print(by_sex.test_interaction()[["statistic", "df", "pvalue"]].round(2).to_string(index=False))

# %% [markdown]
# A list of variables gives the usual figure, with a P value for each interaction.

# %%
ax = cf.TreatmentEffect(full, estimator="dr", by=["sex", "age >= 50"]).fit().plot()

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

# %% [markdown]
# ## Exercises
#
# 1. Compute the weighted estimate by hand from `study.weights()`.
# 2. Adjust for age alone. How much of the confounding does that remove?
# 3. Estimate the effect of quitting on `death` by 1992, as a risk difference and a risk ratio.
