# %%
import lesson

lesson.run(globals())

# %% [markdown]
# ## Solution 1
#
# The share of states whose change is as far from the others' as California's, counting California,
# is the permutation p-value. It uses ranks where the table uses the t distribution.

# %%
change = rates.loc[4:].mean() - rates.loc[:3].mean()
gap = change - (change.sum() - change) / (len(change) - 1)
extreme = gap.abs() >= abs(gap["California"])
print(f"Estimate {gap['California']:.4f}; {extreme.sum()} of {len(gap)} states")
print(f"p = {extreme.mean():.3f} by hand, and {california.permutation_pvalue:.3f} from the fit")

# %% [markdown]
# ## Solution 2
#
# The choice of controls hardly matters here. The warning is that two-way fixed effects meet
# staggered adoption. Their estimate is smaller, but of the same sign.

# %%
not_yet = cf.DiD("l_homicide ~ 1", laws, **panel, control="not_yet").fit()
fits = {
    "Never treated": staggered.aggregate("simple"),
    "Not yet treated": not_yet.aggregate("simple"),
    "Two-way fixed effects": cf.DiD("l_homicide ~ 1", laws, **panel, estimator="twfe").fit(),
}
for name, fit in fits.items():
    print(f"{name:22} {fit.params['overall']:.3f} (SE {fit.bse['overall']:.3f})")

# %% [markdown]
# ## Solution 3
#
# Most of the effect vanishes. The baseline is now the year in which the law began, when homicide
# had already risen, and that rise moves into the placebo at time -1. A start date that is too late
# breaks the assumption of no anticipation.

# %%
misdated = cf.DiD("l_homicide ~ 1", laws.assign(first=full_year), **panel).fit()
print(f"Average effect: {misdated.aggregate('simple').params['overall']:.3f}")
print(f"Placebo at -1:  {misdated.aggregate('dynamic').params['-1']:.3f}")
