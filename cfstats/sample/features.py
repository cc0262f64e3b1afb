"""What a study asks of a model. A model lists the features that it honours, and refuses others.

Every argument of `Study` that is set is a feature, so no model can ignore a new one in silence.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

import numpy as np

from ..errors import CfstatsError, listing
from .prepared import Prepared

# What is settled before a model sees the rows, or asks nothing of one that has no use for it.
COMMON = frozenset(
    {"outcome", "treatment", "trial", "family", "treated", "cluster", "missing", "observed"}
    | {"folds", "augment", "joint_propensity", "seed", "labels"}
)
CURES = {
    "layout": "Use TreatmentEffect or MarginalStructuralModel, or for a treatment that is given "
    "once, make a Study with a row for each person.",
    "not imputed": "Fit each study of cf.impute(study), and give the results to cf.pool.",
    "no horizon": "Give the Study horizon=, the time by which the risk is wanted.",
    "delayed entry": "Use TreatmentEffect, or count time from each person's entry.",
}
WORDS = {
    "weights": "sampling weights",
    "horizon": "a censored outcome",
    "offset": "an offset",
    "target_means": "a published target",
    "learners": "machine learning",
    "trim": "bounded propensities",
    "weighting": "entropy balancing",
    "max_weight": "capped weights",
}


def features(prepared: Prepared) -> Iterator[tuple[str, str]]:
    """The name and the words of each feature in use: the arguments, and then those of the data."""
    settings, sample, outcome = prepared.settings, prepared.sample, prepared.outcomes[0]
    if prepared.awaits_imputation:
        yield "not imputed", 'a study with missing="impute" whose gaps are not yet filled'
    if settings.is_long:
        yield "layout", "a LongStudy"
    given = vars(settings) | {"learners": settings.learners or None}
    given["repeats"] = settings.repeats > 1 and bool(settings.learners)
    given["weighting"] = settings.balances
    for name, value in given.items():
        if value is not None and value is not False:
            yield name, f"{WORDS[name]} ({name}=)" if name in WORDS else f"{name}="
    if sample.dose is not None:
        yield "dose", f"a dose: {sample.arms.name!r} has more than ten values"
    if len(arms := sample.arms) > 2:
        yield "many arms", f"the {len(arms)} arms of {arms.name!r}: {listing(arms.levels)}"
    if outcome.follow_up is not None and settings.horizon is None:
        yield "no horizon", "a Surv() outcome with no horizon="
    if outcome.follow_up is not None and outcome.follow_up.entry is not None:
        yield "delayed entry", "delayed entry"
    if len(prepared.outcomes) > 1:
        yield "many horizons", "more than one horizon"
    if missing := np.count_nonzero(~outcome.recorded & (sample.arm >= 0)):
        yield "missing outcomes", f"missing outcomes, of which there are {missing:,}"
    if sample.completeness is not None:
        yield "incomplete rows", "complete rows that are weighted to stand for incomplete ones"


def refuse_features(
    prepared: Prepared, who: str, honours: Container[str], cures: Mapping[str, str]
) -> None:
    """Refuse, by name, the first feature that is not honoured."""
    for name, words in features(prepared):
        if name not in honours:
            cure = cures.get(name) or CURES.get(name, f"Make the study without {name}=.")
            raise CfstatsError(f"{who} cannot use {words}. {cure}")
