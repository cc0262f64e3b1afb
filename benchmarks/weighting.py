"""Coverage with entropy balancing and with capped weights, on simulated data, and their times.

python benchmarks/weighting.py [--replicates 1000] [case ...]
python benchmarks/weighting.py time

Capped weights change what ipw estimates, so it is also judged against its own large-sample limit.
"""

import time
import warnings

import numpy as np
from imputation import Design, people, study_of
from running import design_parser, r_seconds
from timing import least_time

import cfstats as cf

ENTROPY = {"weighting": "entropy"}
# The design, the study's options and the model's.
CASES = {
    "entropy, number": (Design("number", ()), ENTROPY, {}),
    "entropy, small": (Design("number", (), 150), ENTROPY, {}),
    "entropy, binary": (Design("binary", ()), ENTROPY, {}),
    "entropy, censored": (Design("censored", ()), ENTROPY, {}),
    "entropy, transport": (
        Design("binary", (), 1200, sources=True),
        ENTROPY,
        {"analysis": "transport"},
    ),
    "entropy, clusters": (Design("number", (), 800, clusters=40), ENTROPY, {}),
    "entropy, a curve": (Design("number", (), curve=0.4, share=0.25), ENTROPY, {}),
    "cap 99%": (Design("number", (), 1000), {"max_weight": "99%"}, {}),
    "cap 90%": (Design("number", ()), {"max_weight": "90%"}, {}),
    "cap 10": (Design("binary", (), share=0.3), {"max_weight": 10}, {}),
    "cap 95%, censored": (Design("censored", ()), {"max_weight": "95%"}, {}),
}


def coverage(name, replicates):
    (design, options, asked), number, found = CASES[name], list(CASES).index(name), []

    def fit(data, estimator):
        study = study_of(design, data, **options)
        return cf.TreatmentEffect(study, estimator=estimator, **asked).fit()

    data, effects = people(design, 2_000_000, np.random.default_rng(number))
    truth = effects.mean()
    limit = fit(data, "ipw").params.iloc[0] if "max_weight" in options else truth
    for replicate in range(replicates):
        data = people(design, design.n, np.random.default_rng([number, 1, replicate]))[0]
        try:
            results = fit(data, ["ipw", "dr"])
            found.append(np.c_[results.params, results.bse, results.conf_int()])
        except cf.CfstatsError:  # which counts as a miss
            found.append(np.full((2, 4), np.nan))
    value, error, low, high = np.transpose(found, (2, 0, 1))
    covers, own = (100 * np.mean((low < x) & (x < high), axis=0) for x in (truth, limit))
    spread = np.nanstd(value, axis=0)
    print(
        f"{name}: coverage (ipw, dr) {covers.round(1)}; of ipw's limit {own[0]:.1f}; bias in SDs "
        f"{np.round((np.nanmean(value, axis=0) - truth) / spread, 2)}; SE over SD "
        f"{np.round(np.sqrt(np.nanmean(error**2, axis=0)) / spread, 2)}; refused "
        f"{np.isnan(value[:, 0]).sum()}",
        flush=True,
    )


def times():
    """From the frame to an ipw effect with its error. The peer rakes each arm."""
    peer = (
        "{ f <- ~ x + z + g + b; totals <- colSums(model.matrix(f, d)); sapply(0:1, function(k) "
        "survey::SE(survey::svymean(~y, survey::calibrate(survey::svydesign(~1, weights=~1, "
        "data=d[d$a == k, ]), f, totals, calfun='raking')))) }"
    )
    for n in (1_000, 200_000):
        design = Design("number", (), n)
        data = people(design, n, np.random.default_rng(0))[0]
        for options in ({}, ENTROPY, {"max_weight": "99%"}):

            def job(design=design, data=data, options=options):
                study = study_of(design, data, **options)
                return cf.TreatmentEffect(study, estimator="ipw").fit("HC0")

            seconds = least_time(job, 5, time.process_time)[0]
            print(f"n = {n:,}, {options}: {1000 * seconds:,.0f} ms", flush=True)
        seconds = r_seconds(data, f"{peer} -> warm", peer)
        print(f"n = {n:,}, R's survey: {1000 * seconds:,.0f} ms", flush=True)


if __name__ == "__main__":
    arguments = design_parser(__doc__, CASES, 1000).parse_args()
    warnings.simplefilter("ignore", cf.CfstatsWarning)
    for name in arguments.designs:
        times() if name == "time" else coverage(name, arguments.replicates)
