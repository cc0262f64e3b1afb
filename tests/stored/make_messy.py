"""Writes messy.csv: simulated rows, at full precision.

They are drawn from `default_rng`, whose stream NumPy may change, so the file and not this script
defines them. If a run changes the rows, run make_survival.R and make_survey.R again.
"""

import numpy as np
import pandas as pd
from common import save
from scipy.special import expit

rng = np.random.default_rng(5)
n = 600
d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
d["g"] = rng.choice(list("abc"), n)
d["s"] = rng.binomial(1, expit(0.4 * d.x))
d["a"] = rng.binomial(1, expit(0.5 * d.x * (1 - d.s)))
d["arm"] = np.where(rng.random(n) < expit(0.5 * d.z - 0.7), "C", np.where(d.a, "B", "A"))
d["y"] = rng.binomial(1, expit(d.x - 0.5 * d.a))
d["score"] = d.a + d.x + 0.5 * d.z + rng.normal(size=n)
d["lost"] = d.y.mask(rng.random(n) < expit(d.x - 1.5))
event, censored = rng.exponential(4 * np.exp(-0.5 * d.x)), rng.exponential(8 * np.exp(-d.z / 2))
d["time"] = np.ceil(4 * np.minimum(event, censored)) / 4
d["cause"] = (event < censored) * rng.choice([1, 2], n, p=[0.7, 0.3])
d["event"] = (d.cause > 0).astype(int)
d["years"] = rng.uniform(0.5, 3, n)
d["count"] = rng.poisson(d.years * np.exp(0.3 * d.x - 0.4 * d.a))
d["w"] = rng.uniform(0.5, 3, n)
d["site"] = rng.integers(30, size=n)
d["risk"] = expit(0.8 * d.x + 0.4 * d.z)
d["income"] = (d.x + rng.normal(size=n)).mask(d.s == 1)
save(d, "messy", ["numpy", "scipy", "pandas"], float_format=None)
