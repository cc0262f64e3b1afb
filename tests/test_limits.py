"""Stated limits: the manual's table, quick refusals, and memory that runs out."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import cfstats as cf
from cfstats import limits
from cfstats.baseline.characteristics import MAX_LEVELS
from cfstats.baseline.groups import MAX_GROUPS
from cfstats.design.limits import DENSE_COLUMNS, MAX_COLUMNS
from cfstats.design.syntax import MAX_DEPTH
from cfstats.errors import as_list, check_count, check_product
from cfstats.estimators.grid import MOST_GROUPS
from cfstats.models.matching import neighbours, pairing, results
from cfstats.results.handover.file import MOST_BYTES
from cfstats.results.handover.risk_table import MOST_COMBINATIONS
from cfstats.sample.arms import MOST_ARMS
from cfstats.tables import Row

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
sim = cf.simulation


def test_the_manual_states_every_limit_as_the_code_has_it():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) \|", page, re.MULTILINE)
    stated = {
        what.replace("\N{MULTIPLICATION SIGN}", "x"): int(n.replace(",", "")) for what, n in rows
    }
    assert stated == {
        **{f"`{name}`": most for name, most in limits.COUNTS.items()},
        **{" x ".join(names): most for names, most in limits.PRODUCTS.items()},
        "any other count": limits.ANY_COUNT,
        "values in a list": limits.LIST,
        "person-periods": limits.PERSON_PERIODS,
        "person-periods x columns": limits.PERSON_PERIOD_CELLS,
        "arms": MOST_ARMS,
        "subgroups": MOST_GROUPS,
        "columns of a design": MAX_COLUMNS,
        "dense columns of a design": DENSE_COLUMNS,
        "coefficients solved together": limits.JOINT_TERMS,
        "rows x dense columns": limits.DENSE_CELLS,
        "depth of a formula": MAX_DEPTH,
        "combinations in a risk table": MOST_COMBINATIONS,
        "bytes in a model's file": MOST_BYTES,
        "groups in Table 1": MAX_GROUPS,
        "levels in Table 1": MAX_LEVELS,
        "pairs in greedy Mahalanobis matching": pairing.MOST_DISTANCES,
        "pairs x terms in Mahalanobis matching with replacement": neighbours.MOST_WORK,
        "pairs in optimal matching": pairing.MOST_CELLS,
        "pairs listed by a matching": results.MOST_PAIRS,
    }


def timed(s, horizon):
    return cf.Study(s.data, "Surv(time, event) ~ x", "a ~ x", horizon=horizon)


def larger(s, times):
    return cf.Study(
        s.data[["x", "a", "y", "risk", "time", "event"]].iloc[np.tile(range(600), times)],
        "y ~ x",
        "a ~ x",
    )


def grid(count):
    return np.linspace(0.3, 0.6, count)


def sensitivity(s, count, **options):
    return cf.Performance("risk", s, metric="sensitivity", threshold=grid(count), **options)


# Each is given the study, and the first count beyond its limit.
BEYOND = {
    "n_boot": lambda s, k: cf.TreatmentEffect(s).fit("bootstrap", n_boot=k),
    "n_trees": lambda s, k: cf.CausalForest(s, n_trees=k),
    "folds": lambda s, k: cf.cross_validate("~ x", s, folds=k),
    "repeats": lambda s, k: s.replace(learners=Ridge(), repeats=k),
    "m": lambda s, k: cf.impute(s, k),
    "cycles": lambda s, k: cf.impute(s, cycles=k),
    "replicates": lambda s, k: sim.four_cases(replicates=k),
    "scenarios": lambda s, k: sim.monte_carlo(float, float, scenarios=[{"n": n} for n in range(k)]),
    "n": lambda s, k: cf.datasets.coronary(k),
    "n_cohort": lambda s, k: sim.four_cases(n_cohort=k),
    "n_trial": lambda s, k: sim.four_cases(n_trial=k),
    "periods": lambda s, k: cf.datasets.sustained_risks(k),
    "ratio": lambda s, k: cf.Matching(s, ratio=k),
    "bins": lambda s, k: s.overlap().plot(bins=k),
    "knots": lambda s, k: cf.Performance("risk", s).fit().calibration_curve(knots=k),
    "df": lambda s, k: s.replace(outcome=f"y ~ ns(x, {k})"),
    "degree": lambda s, k: s.replace(outcome=f"y ~ poly(x, {k})"),
    "delta": lambda s, k: cf.TreatmentEffect(s).fit().sensitivity(delta=grid(k)),
    "digits": lambda s, k: cf.TreatmentEffect(s).fit().summary(digits=k),
    "dig.lab": lambda s, k: s.replace(outcome=f"y ~ cut(x, 3, dig.lab={k})"),
    "indent": lambda s, k: Row(["cell"], indent=k),
    "n_jobs": lambda s, k: cf.TreatmentEffect(s).fit(n_jobs=k),
}
TOGETHER = {
    "horizon": lambda s: timed(s, range(1, 10**12)),
    "threshold": lambda s: sensitivity(s, 10**6),
    "thresholds": lambda s: cf.Performance("risk", s).fit().decision_curve(thresholds=grid(10**6)),
    "min_leaf": lambda s: cf.CausalForest(s, min_leaf=10**30),
    "count of estimates": lambda s: sensitivity(timed(s, grid(100) + 1), 10_000),
    "estimates .* times rows": lambda s: sensitivity(larger(s, 350), 2000).fit(),
    "horizons .* times rows": lambda s: timed(larger(s, 100), 1 + grid(10_000)),
    "n_boot .* times estimates": lambda s: sensitivity(s, 100).fit("bootstrap", n_boot=10**6),
    "n_trees .* times rows": lambda s: cf.CausalForest(larger(s, 70), n_trees=100_000).fit(),
    "n .* times periods": lambda s: cf.datasets.sustained(10**7, 11),
    "folds .* times repeats": lambda s: s.replace(learners=Ridge(), folds=500, repeats=500),
    "replicates .* times scenarios": lambda s: sim.monte_carlo(
        float, float, replicates=10**6, scenarios=[{"n": n} for n in range(11)]
    ),
}


@pytest.mark.parametrize("name", [*BEYOND, *TOGETHER])
def test_an_input_past_a_limit_is_refused_within_a_second(messy, name):
    study, start = cf.Study(messy, "y ~ x", "a ~ x"), time.process_time()
    with pytest.raises(cf.CfstatsError, match=f"{name}.* limit"):
        BEYOND[name](study, limits.COUNTS[name] + 1) if name in BEYOND else TOGETHER[name](study)
    assert time.process_time() - start < 1


def test_a_count_at_its_limit_is_allowed():
    for name, most in limits.COUNTS.items():
        assert check_count(name, np.int64(most)) == most
    check_product(n_trees=2000, rows=2_000_000)
    assert check_count("seed", 2**127) == 2**127
    assert as_list([*range(limits.LIST), 1.0, 5]) == list(range(limits.LIST))
    assert as_list([[1], "a", [1], None, "a"]) == [[1], "a", None]


# Calls within every limit, in a process that may grow by only 300 MB.
CAPPED = """
import resource, numpy as np, cfstats as cf
data = cf.datasets.coronary(20_000).assign(time=np.arange(1, 20_001), ended=1)
fit = cf.TreatmentEffect(cf.Study(data, "died ~ age", "surgery ~ age")).fit()
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 300 * 2**20,) * 2)
for call in (
    lambda: cf.datasets.coronary(10**8),
    lambda: cf.Study(data, "Surv(time, ended) ~ age", "surgery ~ age", horizon=range(99, 10_000)),
):
    try:
        call()
    except cf.CfstatsError as error:
        print(error)
again = cf.TreatmentEffect(cf.Study(data, "died ~ age", "surgery ~ age")).fit()
print(again.params.equals(fit.params))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_a_call_that_runs_out_of_memory_is_refused_and_the_session_goes_on():
    done = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    *refusals, last = done.stdout.splitlines() or [done.stderr]
    assert last == "True", done.stderr
    assert ["more memory" in line for line in refusals] == [True, True]
