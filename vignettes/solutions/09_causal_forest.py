# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# In the small subgroup, the forest's predictions are shrunk towards the overall effect. Report the
# subgroup estimate or the projection, and not a mean of predictions.

# %%
subgroups = cf.TreatmentEffect(study, estimator="unadjusted", by="leg_black").fit()
table = subgroups.summary_frame().set_index("group")[["estimate", "lower", "upper"]]
table["forest"] = forest.predict().groupby(data["leg_black"]).mean()
print(table.rename(index={0: "Other", 1: "Black"}).round(2))

# %% [markdown]
# ## Solution 2
#
# Noise, which modifies nothing, ranks above `leg_black`.

# %%
import numpy as np

noisy = data.assign(noise=np.random.default_rng(1).normal(size=len(data)))
padded = study.replace(data=noisy, outcome=f"responded ~ {x} + noise")
grown = cf.CausalForest(padded, n_trees=500, seed=1).fit(progress=False)
print(grown.importance().round(2).to_string())

# %% [markdown]
# ## Solution 3
#
# The average is close to the first lesson's, with no squares to specify. The test finds no clear
# variation, but its interval includes both 0 and 1. This cohort is too small to tell.

# %%
z = "sex + race + age + C(education) + smokeintensity + smokeyrs + C(exercise) + C(active) + wt71"
smokers = cf.Study(cf.datasets.nhefs(), f"wt82_71 ~ {z}", f"qsmk ~ {z}")
quitting = cf.CausalForest(smokers, seed=1).fit(progress=False)
print(f"Average effect: {quitting.params.item():.2f} kg")
print(quitting.test_calibration())
