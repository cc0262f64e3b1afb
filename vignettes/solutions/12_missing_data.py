# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# It shrinks towards zero. The imputed values are unrelated to death, and they dilute the recorded
# ones.


# %%
def coefficients(data):
    study = cf.Study(data, f"died ~ {x}", f"surgery ~ {x}")
    return cf.TailoredModel("~ age + ejection_fraction", study, strategy=1).fit()


recorded = incomplete["ejection_fraction"].dropna()
draws = (pd.Series(rng.choice(recorded, len(full)), full.index) for _ in range(20))
blind = [incomplete.fillna({"ejection_fraction": each}) for each in draws]
fits = {
    "nothing missing": coefficients(full),
    "imputed with the outcome": cf.pool([coefficients(data) for data in filled]),
    "imputed without it": cf.pool([coefficients(data) for data in blind]),
}
for name, fit in fits.items():
    print(f"{name:26}{fit.params['ejection_fraction']:.4f} (SE {fit.bse['ejection_fraction']:.4f})")

# %% [markdown]
# ## Solution 2
#
# Hardly. These outcomes are not missing at random, and nothing in the output says so. Only knowing
# how the data were collected can warn you.

# %%
hidden = rng.random(len(full)) < np.where(full["died"], 0.4, 0.1)
not_at_random = full.assign(died=full["died"].mask(hidden))
show({"dropped": risks(not_at_random.dropna()), "weighted": risks(not_at_random)})
