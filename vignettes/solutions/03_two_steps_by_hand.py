# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# Only the rows of step 1, which become the surgical patients of both sources.

# %%
pooled = smf.logit(f"died ~ {covariates}", data.query("surgery == 1")).fit(disp=False)
ours = smf.ols("risk ~ decades", cohort.assign(risk=pooled.predict(cohort))).fit()

joint = cf.TailoredModel("~ decades", study, strategy=1, analysis="joint", link="identity").fit()
print(pd.DataFrame({"by hand": ours.params, "cfstats": joint.params}))
np.testing.assert_allclose(ours.params, joint.params, rtol=1e-6)

# %% [markdown]
# ## Solution 2
#
# Put `expit` round the second step's line. That is a logistic regression whose outcome is a
# probability.


# %%
def psi_logit(theta):
    mu = expit(x @ theta["alpha"])
    return [x.T * in_first * (y - mu), z.T * in_second * (mu - expit(z @ theta["beta"]))]


ours = cf.MEstimator(psi_logit, start).fit()
default = cf.TailoredModel("~ decades", study, strategy=1, analysis="transport").fit()
print(default.summary_frame()[["term", "estimate", "se"]].round(4))
np.testing.assert_allclose(ours.params.iloc[-2:], default.params, rtol=1e-6)
np.testing.assert_allclose(ours.bse.iloc[-2:], default.bse, rtol=1e-6)

# %% [markdown]
# ## Solution 3
#
# They are close. The bootstrap refits both steps in each resample, so it too carries the first
# step's uncertainty.

# %%
resampled = tailored.fit(cov_type="bootstrap", n_boot=500, seed=1, progress=False)
print(pd.DataFrame({"sandwich": errors["corrected"], "bootstrap": resampled.bse}).round(4))
