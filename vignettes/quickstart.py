"""Fit a model of risk under surgery, and score it three ways. The data are simulated."""

import cfstats as cf

study = cf.Study(
    cf.datasets.coronary(),
    outcome="died ~ age + ejection_fraction + C(smoking)",
    treatment="surgery ~ age + ejection_fraction + C(smoking)",
    trial="randomized ~ age + ejection_fraction + C(smoking)",
)

model = cf.TailoredModel("died ~ age + ejection_fraction", study, strategy=1, analysis="joint")
print(model.fit().summary())  # fitted to every row

brier = cf.cross_validate(model, study, metric="brier", strategy=1, seed=1)
print(brier.summary())
