"""TreatmentEffect with one to four treated clusters, on simulated data.

python benchmarks/did_clusters.py --replicates 2000
"""

import numpy as np
import pandas as pd
from did_table import main

import cfstats as cf

EFFECT = 0.5


def simulate(rng, treated, clusters=50, rows=20, uneven=0.0, own_rows=None, spread=1.0, **kind):
    """The outcome with no effect, `none`, and with one, `y`. Whole clusters are treated."""
    sizes = np.maximum(rng.lognormal(np.log(rows), uneven, clusters).round().astype(int), 3)
    sizes[:treated] = own_rows or sizes[:treated]
    site = np.repeat(np.arange(clusters), sizes)
    a, count = 1 * (site < treated), len(site)
    x = rng.normal(size=count) + 0.3 * a
    shock = rng.exponential(size=clusters) - 1 if kind.get("skew") else rng.normal(size=clusters)
    noise = kind.get("between", 0.5) * shock[site] + rng.normal(size=count)
    none = x + np.where(a, spread, 1) * noise
    if kind.get("binary"):
        none = 1.0 * (none - x + (x - 0.3 * a) > 0.5)
        x = x - 0.3 * a
    columns = {"site": site, "a": a, "x": x, "w": rng.uniform(0.5, 2, count), "none": none}
    return pd.DataFrame(columns | {"y": none + EFFECT * a})


DESIGNS = {f"{k} of 50": {"treated": k} for k in (1, 2, 3, 4)} | {
    "1 of 41, skewed, uneven, weights": {
        "treated": 1, "clusters": 41, "skew": True, "uneven": 0.7, "weights": "w",
    },
    "1 of 61, a fifth of the usual size": {
        "treated": 1, "clusters": 61, "rows": 40, "own_rows": 8, "uneven": 0.5, "between": 0.15,
    },
    "1 of 41, yes/no": {"treated": 1, "clusters": 41, "rows": 40, "binary": True},
    "2 of 30, twice the spread": {"treated": 2, "clusters": 30, "spread": 2},
    "3 of 25, skewed, uneven, weights": {
        "treated": 3, "clusters": 25, "skew": True, "uneven": 0.7, "weights": "w",
    },
    "3 of 6": {"treated": 3, "clusters": 6},
    "4 of 20, twice the spread, uneven": {"treated": 4, "clusters": 20, "spread": 2, "uneven": 0.5},
    "3 of 30, yes/no": {"treated": 3, "clusters": 30, "rows": 40, "binary": True},
}  # fmt: skip


def replicate(design, rng):
    data, weights = simulate(rng, **design), design.get("weights")

    def fit(outcome):
        study = cf.Study(data, f"{outcome} ~ x", "a ~ x", cluster="site", weights=weights)
        return cf.TreatmentEffect(study).fit().summary_frame().set_index("estimator")

    null = fit("none")
    found, truth = (null, 0) if design.get("binary") else (fit("y"), EFFECT)
    covered = (found.lower <= truth) & (truth <= found.upper)
    return {
        "Bias": found.estimate["dr"] - truth,
        **{f"Covers, {name}": covered[name] for name in found.index},
        "Null rejected": null.pvalue["dr"] < 0.05,
    }


if __name__ == "__main__":
    main(__doc__, DESIGNS, replicate)
