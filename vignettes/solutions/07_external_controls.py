# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# The estimators agree with each other, and all have the wrong sign. The weights balance the terms
# that they were given, so balance does not reveal it. Nor does the overlap warning, which reports
# *more* effective controls than before. The choice of covariates matters more than the estimator.

# %%
few = f"{demographics} + I(age**2)"
naive = cf.Study(external, f"re78 ~ {few}", f"treat ~ {few}", seed=1)
methods = cf.simulation.five_estimators()  # its double ML uses linear and logistic regression
print(estimates({name: method(naive) for name, method in methods.items()}))

worst = naive.balance(target="treated").summary_frame()["after"].abs().max()
print(f"Largest standardized difference after weighting: {worst:.2f}")

# %% [markdown]
# ## Solution 2
#
# Neither group had the programme, so the answer should be zero: this is a negative control.
# Adjustment removes most of the crude gap. Matching leaves the most, under a tenth, and every
# adjusted interval includes zero. Weighting warns of weak overlap, as before.

# %%
controls = cf.Study(data.query("treat == 0"), f"re78 ~ {x}", f"trial ~ {x}", seed=1)
print(estimates({name: method(controls) for name, method in methods.items()}))

# %% [markdown]
# ## Solution 3
#
# "Everyone" is almost wholly the survey, most of whom have no counterpart among the treated.
# Positivity fails. The warning says that the 185 treated men count as a handful, and the estimate
# is an extrapolation.

# %%
print(estimates({"Everyone": cf.TreatmentEffect(study, estimator="dr").fit()}))
