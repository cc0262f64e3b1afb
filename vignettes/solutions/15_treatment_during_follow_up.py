# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# No. Those who start later still have events prevented, so both ratios are too low.

# %%
at_first = cf.Strategy(0, unless="followup() > 0", name="untreated at time zero")
print(check(validate(strategy=at_first, estimator="dr")).loc["oe_ratio"])

# %% [markdown]
# ## Solution 2
#
# `om` and `dr` do, since the outcome model still has the marker. `ipw` is about as biased as
# censoring alone. The balance would have warned you: weighting leaves the marker's difference in
# place in every period, and small differences add up.

# %%
careless = external.replace(treatment="treated ~ age", observed="~ treated + age")
ratios = cf.Performance(models["untreated"], careless, metric="oe_ratio", strategy=0).fit()
print(ratios.summary_frame().set_index("estimator")[["estimate", "lower", "upper"]].round(3))
print(f"Truth: {truth.loc['oe_ratio', 'untreated']:.3f}")
print(careless.balance(strategy=0).summary_frame().query("term == 'marker'").round(2))
