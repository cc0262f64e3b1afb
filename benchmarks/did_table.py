"""Runs each design of a simulation, and prints the means as a Markdown table."""

import argparse
import re
import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from running import replicated

import cfstats as cf


def attempt(replicate, design, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cf.CfstatsWarning)
        try:
            return replicate(design, np.random.default_rng(seed))
        except cf.CfstatsError:
            return {"refused": True}


def main(words, designs, replicate):
    """`replicate(design, rng)` gives a dict. All but "Bias" are shares, and a refusal is a miss."""
    parser = argparse.ArgumentParser(description=words.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--only", default="", help="a pattern that the designs' names must match")
    parser.add_argument("--jobs", type=int, default=1)
    arguments, columns = parser.parse_args(), None
    for name, design in designs.items():
        if not re.search(arguments.only, name):
            continue
        seeds = [(zlib.crc32(name.encode()), i) for i in range(arguments.replicates)]
        task = partial(attempt, replicate, design)
        found = replicated(task, seeds, arguments.jobs)
        rows = pd.DataFrame(found).astype(float)
        refused = rows.pop("refused").notna() if "refused" in rows else rows.index < 0
        if columns is None:
            columns = list(rows)
            print(f"| Design | Runs | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 2)}")
        rows.loc[refused, [c for c in rows if c.startswith("Covers")]] = 0
        means = rows.reindex(columns=columns).mean()
        shown = [f"{m:z.2f}" if c == "Bias" else f"{100 * m:.1f}" for c, m in means.items()]
        name += f" ({refused.sum()} refused)" if refused.any() else ""
        print(f"| {name} | {len(rows):,} | {' | '.join(shown).replace('nan', '')} |", flush=True)
