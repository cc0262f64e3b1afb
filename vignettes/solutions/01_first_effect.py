# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# It is the difference between two weighted means, and equals the `ipw` row above.

# %%
w, arm = study.weights(), weighed["qsmk"]
means = (w * weighed["wt82_71"]).groupby(arm).sum() / w.groupby(arm).sum()
print(f"{means[1] - means[0]:.4f} kg")

# %% [markdown]
# ## Solution 2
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
# ## Solution 3
#
# Crudely, quitters died more often. After adjustment the excess is gone, and the interval allows
# both benefit and harm. People often quit because they have fallen ill, which baseline covariates
# cannot capture, so the first assumption is more doubtful for this outcome.

# %%
mortality = full.replace(outcome=f"death ~ {x}")
deaths = cf.TreatmentEffect(
    mortality, measure=["difference", "ratio"], estimator=["unadjusted", "dr"]
).fit()
print(deaths.summary())
