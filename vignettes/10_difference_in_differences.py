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
# # Difference-in-differences
#
# ## The question
#
# What did a policy do, in the places that adopted it? We take two, both read through the causaldata
# package.
#
# - In July 2011 California began to require a yes or a no to organ donor registration. Did sign-ups
#   rise? Kessler and Roth (2014, NBER working paper 20378) give rates for 27 states, including
#   California, in six quarters.
# - From 2005 to 2009, 21 states widened the right to use lethal force in self-defence ("castle
#   doctrine" laws). Did homicide change? Cheng and Hoekstra (2013, *Journal of Human Resources*
#   48:821-854) give rates for 50 states, from 2000 to 2010.
#
# ## The assumptions
#
# The method compares the change among the treated with the change among controls. Any fixed
# difference between them cancels, measured or not.
#
# - **Parallel trends.** Without the policy, both groups' means would have changed alike. This
#   depends on the scale: trends that are parallel in logs are seldom parallel in rates.
# - **No anticipation.** The policy has no effect before its start date.
# - **No spillover** to the controls, and no state repeals the policy.
#
# ## The analysis
#
# ### One treated state
#
# The data have a row for each state and period. `first_treated` names a column with each state's
# first treated period, or 0 for never.

# %%
import matplotlib.pyplot as plt
from causaldata import castle, organ_donations

import cfstats as cf

donors = organ_donations.load_pandas().data
donors["first"] = 4 * (donors["State"] == "California")

rates = donors.pivot(index="Quarter_Num", columns="State", values="Rate")
others = rates.drop(columns="California")

figure, ax = plt.subplots(figsize=(5.5, 3.5), layout="constrained")
ax.plot(others, color="0.85", linewidth=0.7)
ax.plot(others.mean(axis=1), "s--", color="black", label="Mean of the other states")
ax.plot(rates["California"], "o-", color="#D55E00", label="California")
ax.axvline(3.5, color="0.5", linestyle=":")
ax.set(xlabel="Quarter (4 is July to September 2011)", ylabel="Registration rate")
legend = figure.legend(loc="outside upper center", ncols=2, frameon=False)

# %% [markdown]
# With one start date, the classical regression on state and period effects is sound. It is called
# two-way fixed effects.

# %%
california = cf.DiD(
    "Rate ~ 1", donors, unit="State", time="Quarter_Num", first_treated="first", estimator="twfe"
).fit()
print(california.summary())

# %% [markdown]
# One state cannot show how much treated states vary by chance, so the interval takes California to
# vary as much as the others do. The warning says that three earlier quarters are too few to check
# that. By that yardstick, California's change is not unusual.
#
# ### Staggered adoption
#
# When states adopt at different times, two-way fixed effects use earlier adopters as controls for
# later ones. The default estimator (Callaway and Sant'Anna 2021) avoids that. It compares each
# *cohort*, the states that adopted in one year, with those that never did, in every year.
#
# The column `post` is 1 from a law's first full year, so the law took effect in the year before.
# The outcome is the log of the homicide rate: an effect of 0.1 is a rise of about 10%.

# %%
laws = castle.load_pandas().data
full_year = laws["year"].where(laws["post"] == 1).groupby(laws["sid"]).transform("min")
laws["first"] = (full_year - 1).fillna(0).astype(int)
print(laws.groupby("first")["sid"].nunique().rename("states").to_frame().T)

# %%
panel = {"unit": "sid", "time": "year", "first_treated": "first"}
staggered = cf.DiD("l_homicide ~ 1", laws, **panel).fit()

print(staggered.aggregate("dynamic").summary())
ax = staggered.plot()

# %% [markdown]
# This is an event study. From time 0, each point is the effect since the year before the law.
# Earlier points are placebos, each a one-year change, and should be near zero. The bars are
# simultaneous: they are meant to cover all the points at once.
#
# Four cohorts have too few states for a variance of their own, and borrow the controls'. The
# three wild placebos on the left come from one, three and seven states, and the last point on the
# right from one, so their bars are long.
#
# ### Were trends parallel before?
#
# The test asks whether every cohort's placebos are all zero. With cohorts this small, it shuffles
# the dates of adoption among the states.

# %%
print(staggered.test_pretrends())

# %% [markdown]
# It finds no sign of a trend. The 2006 cohort, with 13 states, is large enough to analyse without
# borrowing.

# %%
largest = cf.DiD("l_homicide ~ 1", laws[laws["first"].isin([0, 2006])], **panel).fit()
print(largest.test_pretrends())

print(largest.aggregate("simple").summary(digits=3))
ax = largest.plot()

# %% [markdown]
# ## What it shows
#
# - California's sign-ups fell by about 2 percentage points against the other states. With one
#   treated state, chance cannot be ruled out.
# - If trends were parallel, the castle laws raised homicide by about 0.11 on the log scale, or 12%.
#   The 2006 cohort alone gives the same estimate, with an interval that just includes zero.
# - That cohort shows no sign of diverging beforehand. But its placebos' intervals are wide enough
#   to hide a change as large as the effect, and no test sees what would have happened afterwards.
# - Precision comes from the number of treated states, and not from the number of rows.

# %% [markdown]
# ## Exercises
#
# 1. Compute California's estimate by hand. How many states changed at least as unusually?
# 2. Fit the castle laws with not-yet-treated states as further controls, and by two-way fixed
#    effects.
# 3. Date each law from its first full year instead. What happens, and why?
