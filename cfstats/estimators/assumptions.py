"""What each analysis assumes, and what each estimator needs of its models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .. import marks
from ..errors import series
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, TRIAL, Sample
from ..sample.targets import ANALYSES, Target, has_no_design, is_single_arm
from ..sentences import capital, sentence
from .equations import Estimator

RANDOMIZED = "exchangeability of the arms{} (as randomization would ensure)"
EXTERNAL = (
    "exchangeability of the single-arm trial and its external controls (no unmeasured "
    "confounding by who entered the trial, or by how outcomes were recorded)"
)


def like_a_trial(sample: Sample) -> bool:
    """Whether the study is a lone trial, or has the treatment model of one."""
    settings = sample.settings
    unexplained = not settings.treatment.columns and settings.extra_confounders is None
    return not sample.sizes[COHORT] or (has_no_design(sample) and unexplained)


def exchangeable(sample: Sample) -> str:
    """What makes the arms of a study of one source comparable."""
    return RANDOMIZED.format("") if like_a_trial(sample) else "no unmeasured confounding"


def _conditions(prepared: Prepared, analysis: str, target: Target) -> list[str]:
    """What identifies the estimand in one analysis, besides consistency and positivity."""
    sample, sources = prepared.sample, ANALYSES[analysis]
    found = []
    if analysis == "joint" and is_single_arm(prepared):
        return [EXTERNAL]
    chooses = sample.chooses
    if not sample.sizes.all() and chooses.any():
        found.append(exchangeable(sample))
    if sample.sizes.all() and COHORT in sources and chooses[COHORT]:
        found.append("no unmeasured confounding in the observational study")
    if sample.sizes.all() and TRIAL in sources and chooses[TRIAL]:
        found.append(RANDOMIZED.format(" in the trial"))
    if target.is_published:
        found.append("exchangeability of the trial and the target, given the published terms")
    elif len({*sources, *target.sources}) == 2:
        found.append("exchangeability of the sources")
    return found


def identifying(prepared: Prepared, targets: Mapping[str, Target]) -> list[str]:
    """Sentences on what some analyses assume, given the target of each."""
    needs = {
        name: _conditions(prepared, name, targets[name]) for name in ANALYSES if name in targets
    }
    if len(needs) == 1:
        listed = series(["consistency", "positivity", *next(iter(needs.values()))])
        return [f"Given the covariates, the analysis assumes {listed}."]
    found = ["Given the covariates, every analysis assumes consistency and positivity."]
    both = {*needs.get("observational", ()), *needs.get("transport", ())}
    for name, own in needs.items():
        if name == "joint" and {"observational", "transport"} <= needs.keys() and both == {*own}:
            found.append("The joint analysis assumes what both of those do.")
        elif own:
            found.append(f"The {name} analysis assumes {series(own)}.")
    return found


def model_needs(
    prepared: Prepared, estimators: Sequence[Estimator], learned: bool, factual: bool = False
) -> list[str]:
    """Sentences on the models that some estimators rest on, of which some may be `learned`.

    Estimates that are `factual` are all under care as given.
    """
    rests_on = {"outcome": "a correct outcome model", "weights": "correct models for the weights"}
    needs = [f"{e.subject} needs {rests_on[e.uses[0]]}" for e in estimators if len(e.uses) == 1]
    if robust := [e.subject for e in estimators if len(e.uses) == 2]:
        either = "either" if len(needs) == 2 else "a correct outcome model or correct weights"
        if learned:
            either += ", and for valid intervals both, learned accurately enough"
        needs.append(f"{series(robust)} {'needs' if len(robust) == 1 else 'need'} {either}")
    found, last = [sentence("; ".join(needs))] if needs else [], prepared.outcomes[-1]
    if (
        last.follow_up
        and last.follow_up.whole.censored.any()
        and any("weights" in each.uses for each in estimators)
    ):
        found.append(
            f"Where {marks.PEOPLE} are censored, the models for the weights include that for "
            "censoring."
        )
    if last.follow_up is not None and last.follow_up.entry is not None:
        found.append(
            "Those who enter late must have the hazard of those like them who are already followed."
        )
    if any("weights" in each.uses for each in estimators):
        if prepared.settings.balances:
            found.append(
                "Entropy balancing serves if the outcome's mean, or the log of the true weight, "
                "is linear in the balanced terms."
            )
        if prepared.settings.max_weight is not None:
            found.append("Capping the weights leaves some imbalance: it trades bias for variance.")
    if needs and prepared.sample.completeness is not None:
        found.append("The model for being complete must be correct too.")
    trial = like_a_trial(prepared.sample)
    ignored = "the covariates" if trial or factual else "confounding and the target population"
    found += [f"{e.subject} ignore {ignored}." for e in estimators if not e.uses]
    return [capital(text) for text in found]
