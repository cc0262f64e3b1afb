# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# Much better. Adjusting for confounding does nothing about overfitting.

# %%
surgery = {"strategy": 1, "analysis": "observational"}
for name, rows in {"training rows": train, "test rows": test}.items():
    auc = cf.Performance(forest, rows, metric="auc", estimator="dr", **surgery).fit()
    print(f"AUC on the {name}: {auc.params.item():.2f}")

# %% [markdown]
# ## Solution 2
#
# Yes. The order is the same, and each true difference lies within its interval.

# %%
population = cf.datasets.coronary(50_000, seed=1, truth=True).query("randomized == 0")
tailored = ["logistic", "age alone", "tailored forest"]
predictions = pd.DataFrame({name: candidates[name].fit().predict(population) for name in tailored})
predictions["ordinary forest"] = ordinary_forest(study).predict_proba(population[features])[:, 1]
risk = population["risk_1"]
truth = predictions.apply(lambda g: risk * (1 - g) ** 2 + (1 - risk) * g**2).mean()
print(pd.DataFrame({"true score": truth, "minus logistic": truth - truth["logistic"]}).round(4))
