# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # When the assumptions fail
#
# ## The question
#
# The observational and transport analyses rest on different assumptions, and the data can verify
# neither set. What happens when one fails, and would we notice?
#
# We reproduce the pattern of Figures 1 and 2 of Voter et al. (2025). The four cases are theirs. The
# equations are this package's own, so the sizes of the biases differ from the paper's.

# %%
import os

import matplotlib.pyplot as plt
import pandas as pd

import cfstats as cf
from cfstats.simulation import TrialAndCohort
from diagram import draw

REPLICATES = int(os.environ.get("REPLICATES", 500))

# %% [markdown]
# ## The assumptions
#
# A simulated cohort ($S = 0$) of 1,000 and trial ($S = 1$) of 500 share a measured covariate $X$
# and an unmeasured one, $U$, which is skewed and has a mean of 0. The outcome under treatment is
#
# $$
# Y^1 = 1 + X + \{\mu_{YU} + \sigma_{YU}(1 - S)\}\, U + \varepsilon .
# $$
#
# The trial randomizes. In the cohort, the log odds of treatment are $0.5X - \beta_{AU} U$.
#
# | Case | $\beta_{AU}$ | $\mu_{YU}$ | $\sigma_{YU}$ | What fails |
# |---|---|---|---|---|
# | 1 | 0 | 0 | 0 | nothing |
# | 2 | 0 | 0 | 1 | exchangeability of the sources: $U$ matters only in the cohort |
# | 3 | 2 | 1 | 0 | no unmeasured confounding: $U$ drives treatment and outcome |
# | 4 | 2 | 1 | 0.5 | both |
#
# The thick arrows are the failures. In case 2 the source changes what $U$ does to the outcome, so
# it has an arrow of its own. Case 4 has the thick arrows of both diagrams.

# %%
nodes = {"X": (0.6, 1), "Source": (0, -1), "Treatment": (1, 0), "Outcome": (2.4, 0), "U": (2, 1)}
paths = ["X > Source > Treatment > Outcome", "X > Treatment", "X > Outcome", "U > Outcome"]

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.6), layout="constrained")
ax = draw(nodes, paths, unmeasured=["U"], marked=["Source > Outcome"], title="Case 2", ax=left)
ax = draw(nodes, paths, unmeasured=["U"], marked=["U > Treatment"], title="Case 3", ax=right)

# %% [markdown]
# We estimate the mean squared error (MSE) of the prediction $1 + X$, had the whole cohort been
# treated.
#
# ## The analysis
#
# ### One data set from each case
#
# As in the paper's Figure 1, we plot $Y^1$ for everyone. A real study never sees it in the
# untreated.

# %%
samples = {case: TrialAndCohort.case(case)(case) for case in (1, 2, 3, 4)}
groups = {
    "Cohort, untreated": ("s == 0 and a == 0", "#E69F00", "^"),
    "Cohort, treated": ("s == 0 and a == 1", "#0072B2", "o"),
    "Trial": ("s == 1", "black", "+"),
}

figure, axes = plt.subplots(2, 2, figsize=(7, 5.5), sharex=True, sharey=True, layout="constrained")
for ax, (case, sample) in zip(axes.flat, samples.items(), strict=True):
    for name, (rows, colour, marker) in groups.items():
        part = sample.query(rows)
        ax.scatter(
            "x", "y1", data=part, s=9, c=colour, marker=marker, lw=0.5, alpha=0.5, label=name
        )
    ax.set(title=f"Case {case}", xlabel="$X$", ylabel="$Y^1$")
    ax.label_outer()
legend = axes[0, 0].legend(frameon=False, markerscale=2)

errors = {
    f"Case {case}": {
        name: sample.query(rows).eval("(y1 - prediction) ** 2").mean()
        for name, (rows, _, _) in groups.items()
    }
    for case, sample in samples.items()
}
print("Mean squared error for Y^1 in each group")
print(pd.DataFrame(errors).T.round(1))

# %% [markdown]
# In case 1 the three groups scatter alike. In case 2 the cohort scatters more than the trial. In
# case 3 the cohort's treated lie lower and closer together than its untreated, so they cannot stand
# in for them. Case 4 has both faults.
#
# ### Many data sets

# %%
run = cf.simulation.four_cases(replicates=REPLICATES, seed=1, n_jobs=1, progress=False)
print(run.summary(["bias", "empirical_se", "coverage"]))

# %% [markdown]
# The paper's Figure 2 sets one relative bias against the other. An unbiased pair lies where the
# lines cross.

# %%
frame = run.summary_frame()
frame["relative"] = 100 * frame["bias"] / frame["truth"]
bias = frame.pivot(index="case", columns="analysis", values="relative")

figure, ax = plt.subplots(figsize=(4.5, 4), layout="constrained")
ax.axhline(0, color="0.6", linewidth=0.8)
ax.axvline(0, color="0.6", linewidth=0.8)
ax.scatter(bias["transport"], bias["observational"], color="#0072B2", zorder=3)
for case, point in bias[["transport", "observational"]].iterrows():
    ax.annotate(f"Case {case}", tuple(point), xytext=(5, 5), textcoords="offset points")
ax.margins(0.25)
ax.set(xlabel="Bias of the transport analysis, %", ylabel="Bias of the observational analysis, %")
print(bias.round(1))

# %% [markdown]
# ### Would we notice?
#
# If both sets of assumptions hold, treated patients with the same $X$ have the same expected loss
# in the trial and in the cohort. That much can be tested. So can the same claim for the outcome.

# %%
studies = {case: TrialAndCohort.study(sample) for case, sample in samples.items()}
print(studies[2].test_agreement("prediction", "mse", strategy=1).summary())

# %% [markdown]
# How often does each test reject, in each case?


# %%
def generate(rng, case):
    return TrialAndCohort.study(TrialAndCohort.case(case)(rng))


def rejections(tests):
    scenarios = [{"case": case} for case in samples]
    return cf.simulation.monte_carlo(
        generate,
        tests,
        scenarios=scenarios,
        replicates=REPLICATES,
        seed=2,
        n_jobs=1,
        progress=False,
    ).summary("rejection")


def loss_test(study):
    return {"pvalue": study.test_agreement("prediction", "mse", strategy=1).pvalue}


def outcome_test(study):
    return {"pvalue": study.test_agreement(strategy=1).pvalue}


print(rejections({"loss": loss_test, "outcome": outcome_test}))

# %% [markdown]
# In case 1 each test seldom rejects; the nominal rate is 5%. The test of the outcome catches the
# confounding of cases 3 and 4. It misses case 2, where the sources differ in spread and not in
# mean. The test of the loss catches case 2, but case 3 only about half the time. It misses case 4,
# where the two analyses are wrong by nearly the same amount.
#
# ### How large a failure would change the answer?
#
# Take the treatment effect in case 3, which is truly 1. The observational analysis fills in each
# patient's unseen outcome from those with the same $X$ in the other arm. `sensitivity` supposes
# that the unseen $Y^1$ is higher than that by delta and the unseen $Y^0$ lower by delta, and
# estimates again.

# %%
effect = cf.TreatmentEffect(studies[3], analysis="observational", estimator="dr").fit()
tilted = effect.sensitivity([0, 0.25, 0.5, 0.75, 1, 1.25, 1.5])
print(tilted.summary())
ax = tilted.plot()

needed = tilted.tipping_point(null=1)["delta"].item()
u = samples[3].query("s == 0").groupby("a")["u"].mean()
print(f"\nDelta at which the estimate is the true effect: {needed:.2f}")
print(f"Mean of U in the cohort's untreated minus its treated: {u[0] - u[1]:.2f}")

# %% [markdown]
# The delta that restores the truth is close to the gap in $U$ between the arms. In a real study we
# cannot see that gap, and must argue from the subject about which deltas are plausible. For a
# continuous outcome delta moves the mean alone, so it does not describe case 2.
#
# ## What it shows
#
# - Neither analysis is biased in case 1. Only the transport analysis is biased in case 2, and
#   downward. Only the observational analysis is biased in case 3. Both are in case 4.
# - The bias makes the model look better than it is, and the intervals give no hint of it.
# - A test can show that the sources disagree. It cannot say which to believe, and it can miss two
#   biases of the same size.

# %% [markdown]
# ## Exercises
#
# 1. Does the doubly robust estimator rescue the observational analysis in case 3?
# 2. Would the benchmark do better than the test of the loss? Count how often its interval excludes
#    zero.
