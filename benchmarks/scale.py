"""The paper's table with sandwich errors as the rows grow: python benchmarks/scale.py [rows ...]

Each size runs in a fresh process. Peak memory is that of the whole process, with the data.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor

from timing import least_time, two_sources

import cfstats as cf


def table(n):
    data, right = two_sources(n, 20)

    def job():
        study = cf.Study(data, f"y ~ {right}", f"a ~ {right}", f"s ~ {right}")
        cf.Performance("risk", study).fit().summary()

    seconds, _ = least_time(job, 3 if n <= 1_000_000 else 1)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    for n in map(int, sys.argv[1:] or [100_000, 1_000_000, 10_000_000]):
        with ProcessPoolExecutor(1) as pool:
            seconds, gigabytes = pool.submit(table, n).result()
        print(f"{n:,} rows by 20 terms: {seconds:.2f} s, peak {gigabytes:.2f} GB", flush=True)
