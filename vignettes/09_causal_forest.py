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
# A forest assumes that there is no unmeasured confounding. Here the design guarantees it.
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

# %% [markdown]
# ## Exercises
#
# 1. Estimate the effect in Black and in other legislators without a forest. Compare it with the
#    forest's mean prediction in each group.
# 2. Add a column of noise. Where does it rank in importance?
# 3. Does the effect of quitting smoking on weight gain, from the first lesson, vary?
