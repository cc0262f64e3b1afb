"""The validation study: python benchmarks/validation/run.py [design ...]

Writes a row for each estimate and sample size to build/validation/, and prints the tables of
docs/validation.md from every design that has been run.
"""

import argparse
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from designs import DESIGNS, LEARNED
from harsh import HARSH

import cfstats as cf

SIZES = {250: 1000, 1000: 500, 5000: 500}  # rows, and replicates
REPLICATES = 2000  # of each design with a size of its own
SIZED = HARSH | LEARNED
LABELS = ["method", "metric", "measure", "term", "strategy", "analysis", "estimator"]
KEPT = ["replicates", "intervals", "truth", "bias", "empirical_se", "mean_se", "coverage"]


def run(name, options):
    if name in SIZED:
        return run_at(SIZED[name], SIZED[name].n, REPLICATES, zlib.crc32(name.encode()), options)
    first = len(SIZES) * list(DESIGNS).index(name)
    each = enumerate(SIZES.items(), first)
    return pd.concat(run_at(DESIGNS[name], n, count, seed, options) for seed, (n, count) in each)


def run_at(design, n, count, seed, options):
    count = max(int(count * design.share * options.scale), 2)
    simulation = cf.simulation.monte_carlo(
        design.generate,
        design.analyses,
        design.truth,
        replicates=count,
        scenarios=[{"n": n}],
        seed=seed,
        n_jobs=options.jobs,
        progress=False,
    )
    cells = simulation.summary_frame().reindex(columns=["n", *LABELS, *KEPT])
    # A replicate that is refused, or that has no interval, is a miss.
    cells["coverage"] *= cells["intervals"] / count
    cells["replicates"] = count
    # An untreated mean, which comes along with a contrast, has no true value here.
    return cells[cells["strategy"].astype(str) != "0"].dropna(subset="coverage")


def outside(cells):
    """Whether coverage misses 93-97% by more than two Monte Carlo errors."""
    low, high = (
        p + s * 2 * np.sqrt(p * (1 - p) / cells["replicates"]) for p, s in [(0.93, -1), (0.97, 1)]
    )
    return cells["coverage"] < low, cells["coverage"] > high


def span(cells):
    low, high = (int(side.sum()) for side in outside(cells))
    marks = [f"{count} {side}" for count, side in [(low, "low"), (high, "high")] if count]
    limits = dict.fromkeys(f"{100 * v:.1f}" for v in cells["coverage"].agg(["min", "max"]))
    return " to ".join(limits) + (f" (**{', '.join(marks)}**)" if marks else "")


def bias(cells):
    return f"{(cells['bias'] / cells['empirical_se']).abs().max():.2f}"


def finished(designs, folder):
    for name, design in designs.items():
        if (path := folder / f"{name}.csv").exists():
            yield design, pd.read_csv(path)


def tables(folder):
    print("| Design | Cells | " + " | ".join(f"n = {n:,}" for n in SIZES) + " | Bias | Naive |")
    print("|---|--:|" + "---|" * len(SIZES) + "--:|--:|")
    for design, cells in finished(DESIGNS, folder):
        naive = cells[cells["method"] == "naive"].nlargest(1, "n")["coverage"]
        parts = [cells[(cells["method"] != "naive") & (cells["n"] == n)] for n in SIZES]
        row, failed = " | ".join(map(span, parts)), "".join(f"{100 * c:.1f}" for c in naive)
        print(f"| {design.title} | {len(parts[0])} | {row} | {bias(parts[-1])} | {failed} |")
    print("\n| Design | n | Cells | Coverage | Bias |\n|---|--:|--:|---|--:|")
    for design, cells in finished(SIZED, folder):
        means = cells[cells["measure"].notna() & (cells["measure"] != "ratio")]
        print(f"| {design.title} | {design.n:,} | {len(cells)} | {span(cells)} | {bias(means)} |")


if __name__ == "__main__":
    names = [*DESIGNS, *SIZED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the replicates")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--folder", type=Path, default=Path("build/validation"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.designs:
        start = time.perf_counter()
        run(name, options).to_csv(options.folder / f"{name}.csv", index=False, float_format="%.5g")
        print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
    tables(options.folder)
