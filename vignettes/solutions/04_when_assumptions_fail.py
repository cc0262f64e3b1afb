# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# No. It guards against a wrong model for the measured covariates, and not against an unmeasured
# one. The joint analysis inherits part of the bias.

# %%
process = TrialAndCohort.case(3, n_cohort=50_000, n_trial=25_000)
large = cf.Performance("prediction", process.study(process(1)), strategy=1).fit()
print(f"True MSE: {process.true_mse()}")
print(
    large.summary_frame().pivot(index="analysis", columns="estimator", values="estimate").round(2)
)

# %% [markdown]
# ## Solution 2
#
# It does much the same. In case 4 it rarely objects, though both estimates are far too low.
# Agreement is not proof.


# %%
def benchmark(study):
    return cf.Performance("prediction", study, strategy=1, estimator="om").fit().benchmark()


print(rejections(benchmark))
