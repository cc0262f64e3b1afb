# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# Both methods saw the same data sets, so compare their squared errors in pairs.

# %%
rows = run.replicates.query("effects == 'homogeneous' and effect > 0 and n == 250")
errors = rows.pivot(index="replicate", columns="method", values="estimate") - 0.3
gap = errors["g-computation"] ** 2 - errors["double ML"] ** 2
print(f"Difference in MSE {gap.mean():.4f}, Monte Carlo error {gap.sem():.4f}")
print(f"That is {abs(gap.mean()) / gap.sem():.1f} errors; beyond 2 is unlikely to be chance")

# %% [markdown]
# ## Solution 2
#
# None. The four adjusted estimators are all biased, and their intervals cover too seldom.

# %%
import cfstats as cf

seen = " + ".join(f"x{j}" for j in range(1, 21) if j not in (6, 7))


def blinkered(rng):
    """A simulated study whose formulas lack two confounders."""
    return cf.Study(simulation.ExternalControls(500)(rng), f"y ~ {seen}", f"a ~ {seen}")


hidden = simulation.monte_carlo(
    blinkered, simulation.five_estimators(), truth=0, replicates=REPLICATES, seed=2, progress=False
)
print(hidden.summary_frame().set_index("method")[["bias", "bias_mcse", "coverage"]].round(3))

# %% [markdown]
# ## Solution 3
#
# It does not. The bias came from the estimand, and this estimator aims at the right one.

# %%
methods = {
    "double ML": simulation.five_estimators()["double ML"],
    "doubly robust": lambda study: cf.TreatmentEffect(
        study, estimator="dr", target="treated"
    ).fit(),
}
varying = simulation.external_control_study(
    n=1000,
    effects="heterogeneous",
    effect=0,
    estimators=methods,
    replicates=REPLICATES,
    seed=3,
    progress=False,
)
print(varying.summary(["bias", "mse", "coverage"]))
