# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# The true risk rises a little, though this interval includes zero. By preventing strokes, the drug
# leaves more people who can die without one. Report both events.

# %%
deaths = cf.TreatmentEffect(study.replace(cause=2), estimator="dr").fit()
died = [(population["death"] < population[f"stroke_{arm}"].clip(upper=5)).mean() for arm in (0, 1)]
show(deaths, "strategy", died[1] - died[0])

# %% [markdown]
# ## Solution 2
#
# It depends on the scale. The frail have the larger fall in risk, because they start higher. The
# two risk ratios are much alike.

# %%
groups = cf.TreatmentEffect(
    study, measure=["difference", "ratio"], estimator="dr", by="frail"
).fit()
by_frailty = np.array([[true_risk(g, 0), true_risk(g, 1)] for _, g in population.groupby("frail")])
without, with_drug = by_frailty.T
show(groups, ["measure", "group"], [*(with_drug - without), *(with_drug / without)])
