"""Wrote model_v1.json, and in model_v1.csv what the fitted model predicted for made-up patients.

Do not run it again. A new version of the format gets files of its own.
"""

import numpy as np
import pandas as pd

import cfstats as cf

data = pd.read_csv("messy.csv", comment="#")
generator = np.random.RandomState(1)
for name in "bcdefhk":
    data[name] = generator.uniform(1, 9, len(data)).round(2)
limit = 0.25
formula = (
    "~ rcs(x, 3) + ns(z, 2) + C(g, Treatment('b')):center(b) + relevel(g, 'c') + bs(c, df=4) "
    "+ poly(d, 2) + cr(e, df=3, constraints='center') + scale(f) + standardize(log(f)) "
    "+ cut(h, c(-Inf, quantile(h, 0.5), Inf)) + I(x > limit and g %in% c('a', 'b')) "
    "+ np.sqrt(pmax(k - median(k), 0)) + offset(0.1 * k)"
)
study = cf.Study(data, "Surv(time, event) ~ x + z + g", "a ~ x + z + g", horizon=[1, 2])
model = cf.TailoredModel(formula, study, strategy=1, estimator="om").fit()
model.save("model_v1.json")

patients = pd.DataFrame({name: generator.uniform(2, 8, 6).round(1) for name in "bcdefhk"})
patients = patients.assign(x=np.linspace(-1.5, 1.5, 6).round(1), z=[1, -1, 0] * 2, g=list("abcabc"))
parts = [
    patients.join(model.get_prediction(patients, horizon=h).summary_frame()).assign(horizon=h)
    for h in (1, 2)
]
with open("model_v1.csv", "w") as file:
    file.write(f"# Made by make_model_v1.py with numpy {np.__version__}, pandas {pd.__version__}\n")
    pd.concat(parts).to_csv(file, index=False)
