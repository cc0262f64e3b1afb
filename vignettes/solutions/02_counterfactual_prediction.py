# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# No. More patients die under medical therapy than the model expects. Performance belongs to a
# model, a population and a strategy together.

# %%
joint = {"analysis": "joint", "estimator": "dr", "seed": 1}
ratio = cf.cross_validate(procedure, study, metric="oe_ratio", **joint)
print(ratio.summary_frame().set_index("strategy")[["estimate", "lower", "upper"]].round(2))
expected = model.predict(population).mean()
print("True ratios:", (population[["risk_0", "risk_1"]].mean() / expected).round(2).to_dict())

# %% [markdown]
# ## Solution 2
#
# No: the verdict is inconclusive. These studies are too small to show either agreement or
# disagreement at that margin.

# %%
verdicts = brier.benchmark(margin=0.02).test_equivalence()
print(verdicts[["estimator", "pvalue", "verdict"]].round(3).to_string(index=False))

# %% [markdown]
# ## Solution 3
#
# Each patient's true risk is that of the arm which the rule gives them. The interval covers the
# resulting score.

# %%
ruled = cf.cross_validate(procedure, study, strategy=rule, **joint)
print(ruled.summary_frame()[["estimate", "lower", "upper"]].round(3).to_string(index=False))

risk = population["risk_1"].where(population["ejection_fraction"] < 50, population["risk_0"])
print(f"Truth: {true_brier(risk):.3f}")

# %% [markdown]
# ## Solution 4
#
# The standard error is about a third larger, since only half of the patients are scored. The answer
# also depends on the seed, from 0.141 to 0.152 here, and it describes a model that had half of the
# data.

# %%
under = {"strategy": 1, "analysis": "joint"}
scores = {"cross-validated": brier.summary_frame().query("analysis == 'joint'")}
for seed in range(1, 6):
    train, test = study.split(0.5, seed=seed)
    half = cf.TailoredModel("~ age + ejection_fraction", train, **under).fit()
    scores[f"split {seed}"] = cf.Performance(half, test, **under).fit().summary_frame()
frame = pd.concat(scores).query("estimator == 'dr'").droplevel(1)
print(frame[["estimate", "se"]].round(4))
