"""The validation study: python benchmarks/validation/run.py [design ...]

Writes a row for each estimate and sample size to build/validation/, and prints the table of
docs/validation.md from every design that has been run.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from designs import DESIGNS

import cfstats as cf

SIZES = (250, 1000, 5000)
LABELS = ["method", "metric", "measure", "term", "strategy", "analysis", "estimator"]
KEPT = ["replicates", "refused", "truth", "bias", "empirical_se", "mean_se", "coverage"]


def run(name, options):
    design = DESIGNS[name]
    simulation = cf.simulation.monte_carlo(
        design.generate,
        design.analyses,
        design.truth,
        replicates=max(int(options.replicates * design.share), 2),
        scenarios=[{"n": n} for n in options.sizes],
        seed=list(DESIGNS).index(name),
        n_jobs=options.jobs,
        progress=False,
    )
    cells = simulation.summary_frame().reindex(columns=["n", *LABELS, *KEPT])
    # An untreated mean, which comes along with a contrast, has no true value here.
    return cells[cells["strategy"].astype(str) != "0"].dropna(subset="coverage")


def outside(cells):
    """Whether coverage misses 93-97% by more than two Monte Carlo errors."""
    low, high = (
        p + s * 2 * np.sqrt(p * (1 - p) / cells["replicates"]) for p, s in [(0.93, -1), (0.97, 1)]
    )
    return cells["coverage"] < low, cells["coverage"] > high


def table(folder):
    print("| Design | Cells | " + " | ".join(f"n = {n:,}" for n in SIZES) + " | Bias | Naive |")
    print("|---|--:|" + "---|" * len(SIZES) + "--:|--:|")
    for name, design in DESIGNS.items():
        if not (path := folder / f"{name}.csv").exists():
            continue
        cells = pd.read_csv(path)
        naive = cells[cells["method"] == "naive"].nlargest(1, "n")["coverage"]
        cells, row = cells[cells["method"] != "naive"], []
        for n in SIZES:
            part = cells[cells["n"] == n]
            low, high = (int(side.sum()) for side in outside(part))
            marks = [f"{count} {side}" for count, side in [(low, "low"), (high, "high")] if count]
            limits = dict.fromkeys(f"{100 * v:.1f}" for v in part["coverage"].agg(["min", "max"]))
            row.append(" to ".join(limits) + (f" (**{', '.join(marks)}**)" if marks else ""))
        bias = (part["bias"] / part["empirical_se"]).abs().max()
        failed = "".join(f"{100 * coverage:.1f}" for coverage in naive)
        print(f"| {design.title} | {len(part)} | {' | '.join(row)} | {bias:.2f} | {failed} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--folder", type=Path, default=Path("build/validation"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.designs:
        start = time.perf_counter()
        run(name, options).to_csv(options.folder / f"{name}.csv", index=False, float_format="%.5g")
        print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
    table(options.folder)
