# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# It is refused. The target now holds grade 1 tumours, and the cohort has no outcome for any.
# Positivity has a direction.

# %%
try:
    everyone = study.replace(data=data)
    print(cf.TreatmentEffect(everyone, analysis="observational", target="trial").fit().summary())
except cf.CfstatsError as refusal:
    print(refusal)

# %% [markdown]
# ## Solution 2
#
# The cohort suggests a clear benefit. The transported estimate is near zero, but its interval
# includes both that benefit and harm. The benchmark includes zero because the trial says so little
# about this population. The cohort's benefit is not adjusted for chemotherapy or year.

# %%
effect = cf.TreatmentEffect(study, estimator="dr").fit()
print(effect.summary_frame().set_index("analysis")[columns].round(3))
print(effect.benchmark().summary_frame().set_index("analysis")[columns].round(3))
