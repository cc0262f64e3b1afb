# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# No. All three intervals miss the truth. Later markers drive switching, and neither kind of model
# has them.

# %%
once = study.replace(
    outcome="Event(event) ~ baseline(marker) + age + male",
    treatment="treated ~ baseline(marker) + age",
)
stale = cf.TreatmentEffect(once, estimator=["om", "ipw", "dr"]).fit().summary_frame()
print(stale[["estimator", "estimate", "lower", "upper"]].round(3))
print(f"Truth: {truth.loc[8, 'always'] - truth.loc[8, 'never']:.3f}")

# %% [markdown]
# ## Solution 2
#
# The benefit is larger than in the whole cohort, since these people have more risk to lose. Time
# zero now differs between people. The warning says that those who become eligible after period 4
# are left out, because the data end before their fourth period.

# %%
high = study.replace(eligible="(marker > 1) & (cumulative(lag(treated)) == 0)", horizon=4)
print(high.accounting())
print(
    cf.TreatmentEffect(high, estimator="dr").fit().summary_frame()[["estimate", "lower", "upper"]]
)

# %% [markdown]
# ## Solution 3
#
# Follow-up closed in April 1974. The last patients to be accepted had no chance of being followed
# for twelve weeks, so nobody like them has an outcome that could be weighted up. Positivity applies
# to staying in the study as well as to treatment.

# %%
try:
    cf.TreatmentEffect(stanford.replace(eligible=None), strategy=soon, versus=0).fit()
except cf.CfstatsError as error:
    print(error)
