# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# It ranks about as well, but it is further too low: the ratio is 1.19, and its interval excludes 1.
# It has mistaken the benefit to Rotterdam's treated women for a better prognosis.

# %%
usual = cf.TailoredModel(terms, rotterdam, strategy="natural", estimator="dr", penalty="ridge")
both = {"untreated": model, "as given": usual.fit()}
scores = cf.Performance(both, germany, metric=["auc", "oe_ratio"], **untreated).fit()
print(scores.summary_frame().set_index(["metric", "model"])[columns].round(2))

# %% [markdown]
# ## Solution 2
#
# It is refused, since those women trained the update. Its calibration slope there would be near 1
# by construction.

# %%
try:
    cf.Performance(updated, germany, **untreated)
except cf.CfstatsError as refusal:
    print(refusal)
