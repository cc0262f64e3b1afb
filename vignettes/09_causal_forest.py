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
# # For whom does it work? A causal forest
#
# ## The question
#
# Does an effect vary between people, and with what?
#
# Finding out takes a large study, so we borrow one from political science. Broockman (2013,
# *American Journal of Political Science* 57:521-536) emailed US state legislators a request for
# help, signed with a name likely to be read as Black. At random, the writer claimed to live in the
# legislator's district or far from it (`treat_out`). The outcome is a reply (`responded`). The
# study's hypothesis was that living outside the district would cost fewer replies from Black
# legislators. The 5,593 rows are read through the causaldata package.
#
# ## The assumptions
#
# The estimand is the conditional average effect: the risk difference among those with given
# covariates. It is not any one person's effect.
#
# - **Exchangeability and positivity** hold by randomization. In a cohort you would have to assume
#   them, within every subgroup.
# - **No interference.** One legislator's email does not affect another's reply.
# - The covariates were fixed before treatment. They were not randomized, so one that *marks* a
#   different effect need not *cause* the difference.
#
# ## The analysis
#
# ### The average effect
#
# A causal forest (Athey, Tibshirani and Wager 2019) grows trees that split where the effect
# differs. Each tree is honest: some rows choose its splits, and others estimate its effects. The
# formulas only list the covariates. The forest finds curves and interactions itself.

# %%
import numpy as np
from causaldata import black_politicians

import cfstats as cf

data = black_politicians.load_pandas().data
labels = {
    "leg_black": "Black legislator",
    "leg_democrat": "Democrat",
    "leg_senator": "Senator",
    "south": "Southern state",
    "statessquireindex": "Professional legislature",
    "blackpercent": "District: share Black",
    "urbanpercent": "District: share urban",
    "medianhhincom": "District: median income",
    "totalpop": "District: population",
}
x = " + ".join(labels)
study = cf.Study(data, f"responded ~ {x}", f"treat_out ~ {x}")

forest = cf.CausalForest(study, seed=1).fit(progress=False)
print(forest.summary())

# %% [markdown]
# The summary lists the assumption of no confounding. Here the design guarantees it.
#
# ### Does the effect vary?
#
# Each row's effect is predicted *out of bag*, by the trees that did not see it. Trees pull
# effects towards the average, so the prediction is then corrected as far as the data support.

# %%
print(forest.predict().describe(percentiles=[0.05, 0.5, 0.95]).round(2).to_string())
ax = forest.plot_effects()

# %% [markdown]
# Predictions would vary even if the effect were constant, so this picture is no evidence. Its
# intervals hold on average over people, and less well for those with the most extreme effects.
#
# The calibration test asks whether the trees' predictions track real differences. A `differential`
# coefficient of 0 means that they do not, and 1 that they do so at the right scale.

# %%
print(forest.test_calibration())

# %% [markdown]
# A plainer check ranks people by a forest that never saw them, and estimates the effect in each
# third. It is less powerful, since each of those forests has only part of the data.

# %%
thirds = forest.effect_by_quantile(3)
print(thirds)
ax = thirds.plot_calibration()

# %% [markdown]
# ### With what does it vary?
#
# Importance counts how often each covariate is split on near the top of a tree.

# %%
ax = forest.plot_importance()

# %% [markdown]
# It favours covariates with many values, and is no test. The best linear projection is a regression
# of the conditional effect on terms that you choose, with valid intervals. Choose them beforehand.

# %%
projection = forest.best_linear_projection("leg_black + leg_democrat + south")
print(projection.summary(labels=labels))

# %% [markdown]
# ## What it shows
#
# - Writing from outside the district lowers the chance of a reply by about 27 percentage points.
# - The calibration test gives strong evidence that the effect varies. Yet the thirds are not in
#   order, and their intervals overlap: detecting variation is easier than ranking people by it.
# - Among Black legislators the fall is about 17 points smaller, given party and region, as the
#   study's hypothesis predicted.
# - That covariate is low in importance. It has two values, and few legislators are Black. A
#   forest does not replace a subgroup analysis planned in advance.
#
# ## Exercises
#
# 1. Estimate the effect in Black and in other legislators without a forest. Compare it with the
#    forest's mean prediction in each group.
# 2. Add a column of noise. Where does it rank in importance?
# 3. Does the effect of quitting smoking on weight gain, from the first lesson, vary?
#
# ### Solution 1
#
# In the small subgroup, the forest's predictions are shrunk towards the overall effect. Report the
# subgroup estimate or the projection, and not a mean of predictions.

# %%
subgroups = cf.TreatmentEffect(study, estimator="unadjusted", by="leg_black").fit()
table = subgroups.summary_frame().set_index("group")[["estimate", "lower", "upper"]]
table["forest"] = forest.predict().groupby(data["leg_black"]).mean()
print(table.rename(index={0: "Other", 1: "Black"}).round(2))

# %% [markdown]
# ### Solution 2
#
# Noise, which modifies nothing, ranks above `leg_black`.

# %%
noisy = data.assign(noise=np.random.default_rng(1).normal(size=len(data)))
padded = study.replace(data=noisy, outcome=f"responded ~ {x} + noise")
grown = cf.CausalForest(padded, n_trees=500, seed=1).fit(progress=False)
print(grown.importance().round(2).to_string())

# %% [markdown]
# ### Solution 3
#
# The average is close to the first lesson's, with no squares to specify. The test finds no clear
# variation, but its interval includes both 0 and 1. This cohort is too small to tell.

# %%
z = "sex + race + age + C(education) + smokeintensity + smokeyrs + C(exercise) + C(active) + wt71"
smokers = cf.Study(cf.datasets.nhefs(), f"wt82_71 ~ {z}", f"qsmk ~ {z}")
quitting = cf.CausalForest(smokers, seed=1).fit(progress=False)
print(f"Average effect: {quitting.params.item():.2f} kg")
print(quitting.test_calibration())
