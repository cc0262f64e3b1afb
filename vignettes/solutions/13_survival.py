# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# That is the difference in restricted mean survival, the area between the two curves.

# %%
gain = cf.TreatmentEffect(study, measure="rmst_difference", estimator="dr").fit()
print(12 * gain.summary_frame().query("horizon == 10")[["estimate", "lower", "upper"]])

# %% [markdown]
# ## Solution 2
#
# Only 41 premenopausal women were treated, so their interval is wide and the test is weak.

# %%
subgroups = cf.TreatmentEffect(study, measure="hazard_ratio", by="meno").fit()
print(subgroups.test_interaction())
ax = subgroups.plot(labels={"meno": {0: "Premenopausal", 1: "Postmenopausal"}})
