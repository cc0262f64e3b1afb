"""Fit a model of risk under surgery, and score it three ways. The data are simulated."""

import cfstats as cf

study = cf.Study(
    cf.datasets.coronary(),
    outcome="died ~ age + ejection_fraction + C(smoking)",
    treatment="surgery ~ age + ejection_fraction + C(smoking)",
    trial="randomized ~ age + ejection_fraction + C(smoking)",
)
train, test = study.split(0.5, seed=1)

model = cf.TailoredModel("died ~ age + ejection_fraction", train, strategy=1, analysis="joint")
brier = cf.Performance(model.fit(), test, metric="brier", strategy=1).fit()
print(brier.summary())
