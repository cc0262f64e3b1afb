"""What people ask for, and cfstats does not have. A refusal says so, and suggests nothing."""

from __future__ import annotations

import re

_ESTIMATORS = {
    "instrumental variables": "iv 2sls tsls instrument instruments instrumental late",
    "g-estimation": "gest gestimation snm snmm",
    "regression discontinuity": "rd rdd",
    "synthetic controls": "sc scm synth synthetic sdid",
    "collaborative TMLE": "ctmle",
    "Bayesian estimation": "bart bayes bayesian",
}
_WEIGHTS = {
    "covariate balancing propensity scores": "cbps npcbps",
    "energy balancing": "energy",
    "stable balancing weights": "sbw optweight",
    "inverse probability tilting": "ipt",
}
# For each argument, what is lacking and its spellings, in lower case and without separators.
LACKING = {
    "measure": {
        "the number needed to treat": "nnt nnh numberneededtotreat",
        "attributable fractions": "paf af attributablefraction",
        "the restricted mean time lost": "rmtl rmtldifference",
        "a ratio of restricted means": "rmstratio",
        "a difference of hazards": "hazarddifference",
        "subdistribution hazard ratios": "shr subdistributionhazardratio finegray",
        "quantile effects": "qte quantile median mediandifference",
        "the win ratio": "winratio",
        "mediation analysis": "nde nie cde",
    },
    "estimator": _ESTIMATORS | _WEIGHTS,
    "weighting": _WEIGHTS,
    "metric": {
        "reclassification indices": "nri idi",
        "the area under the precision-recall curve": "auprc aucpr prauc averageprecision",
        "the partial AUC": "pauc",
        "the F1 score": "f1 f1score",
        "the Matthews correlation": "mcc",
        "the mean absolute percentage error": "mape",
        "the integrated Brier score": "ibs integratedbrier",
        "the Hosmer-Lemeshow test": "hl hosmerlemeshow",
    },
    "penalty": {
        "the elastic net": "elasticnet enet",
        "adaptive or grouped lassos": "alasso adaptivelasso grouplasso",
        "non-convex penalties": "scad mcp",
    },
    "link": {"a link beyond the identity, logit and log": "probit cloglog loglog cauchit inverse"},
    "family": {
        "another family of outcomes": "gamma negativebinomial negbin nb quasipoisson "
        "quasibinomial tweedie beta multinomial ordinal inversegaussian"
    },
    "cov_type": {"another kind of sandwich": "hc1 hc2 hc4 hac"},
    "method": {"another kind of matching": "full cem genetic cardinality subclass"},
    "argument": {
        "instrumental variables": "instrument instruments iv",
        "mediation analysis": "mediator mediators",
        "random effects": "random frailty",
    },
}


def lacks(argument: str, value: object) -> str | None:
    """What a value of an argument asks for, if it is something that cfstats does not have."""
    typed = re.sub(r"[\W_]", "", str(value).lower())
    known = LACKING.get(argument, {})
    return next((words for words, spellings in known.items() if typed in spellings.split()), None)
