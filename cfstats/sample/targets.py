"""An analysis says which rows supply outcomes. A target says which population is described."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..errors import CfstatsError, as_list, check_option
from .prepared import Prepared
from .sample import COHORT, SOURCE_NAMES, TRIAL, Sample
from .settings import Settings

ANALYSES = {
    "observational": (COHORT,),
    "transport": (TRIAL,),
    "joint": (COHORT, TRIAL),
    "trial": (TRIAL,),
}
TARGETS = ("observational", "all", "trial", "treated", "untreated", "overlap")
TARGET_ALIASES = {"ate": "all", "ATE": "all", "att": "treated", "ATT": "treated"}


@dataclass(frozen=True)
class Target:
    """The rows of `sources` and, if given, of `arms`. Two targets are masses on one source."""

    name: str
    words: str
    sources: tuple[int, ...]
    arms: tuple[int, ...] | None = None

    @property
    def is_overlap(self) -> bool:
        return self.name == "overlap"

    @property
    def is_published(self) -> bool:
        return self.name == "published"


TRIAL_TARGET = Target("trial", "the trial's population", (TRIAL,))


def is_external_control(prepared: Prepared) -> bool:
    """Whether there are two sources and only the trial's rows are treated."""
    sample = prepared.sample
    if sample.arms.active is None or not sample.counts[COHORT].any():
        return False
    in_cohort, in_trial = sample.counts[:, sample.arms.active]
    return bool(in_trial and not in_cohort)


def is_single_arm(prepared: Prepared) -> bool:
    """Whether the trial has one arm, and its comparators' outcomes all come from outside."""
    in_cohort, in_trial = prepared.recorded > 0
    return bool(in_trial.sum() == 1 and in_cohort.any() and not (in_cohort & in_trial).any())


def has_no_design(sample: Sample) -> bool:
    """Whether the rows are one study that has not been called either a trial or a cohort."""
    return sample.settings.trial is None and not sample.sizes[TRIAL]


def analysis_name(sample: Sample, analysis: str) -> str:
    """An analysis in a sentence. It needs its name only where there could be another."""
    return f"the {analysis} analysis" if sample.sizes.all() else "the analysis"


def in_analysis(sample: Sample, analysis: str) -> str:
    """Words that follow a finding, where it could be of another analysis."""
    return f" in the {analysis} analysis" if sample.sizes.all() else ""


def source_name(sample: Sample, source: int) -> str:
    """A source in a sentence."""
    return "the study" if has_no_design(sample) and source == COHORT else SOURCE_NAMES[source]


def as_asked(prepared: Prepared, analysis: object, target: object) -> Prepared:
    """The study with what its design, or the question, implies.

    A study of one source is a trial when its trial's analysis or population is asked for. In a
    single-arm trial the source decides the treatment, so its model needs the confounders too.
    """
    settings, sample = prepared.settings, prepared.sample
    asked = as_list(target if analysis is None else analysis) == ["trial"]
    if (
        asked
        and has_no_design(sample)
        and not settings.is_long
        and settings.extra_confounders is None
    ):
        return _twin(prepared, "as a trial", replace(settings, trial_treatment=settings.treatment))
    if (own := settings.trial) is not None and settings.augment and is_single_arm(prepared):
        both = own.plus(settings.treatment)
        if len(both.terms) > len(own.terms):
            both.left, both.response = own.left, own.response
            twin = _twin(prepared, "single arm", replace(settings, trial=both))
            twin.ledger.step(
                "The model for being in the trial gained the treatment formula's terms."
            )
            return twin
    return prepared


def _twin(prepared: Prepared, key: str, settings: Settings) -> Prepared:
    def make() -> Prepared:
        twin = prepared.under(settings)
        twin.sample.token = prepared.sample.token  # the same rows, so results have a covariance
        return twin

    return prepared.remember(("twin", key), make)


def find_target(prepared: Prepared, name: object) -> Target:
    """The population that `target=` names in this study."""
    sample = prepared.sample
    present = tuple(int(source) for source in np.flatnonzero(sample.sizes))
    home = present[0]
    if name is None:
        of_trial = (home == TRIAL and not prepared.calibration) or is_single_arm(prepared)
        name = "trial" if of_trial else "observational"
    name = check_option("target", name, TARGETS, TARGET_ALIASES)
    if prepared.calibration and name != "trial":
        if name != "observational":
            raise CfstatsError(
                f"target={name!r} needs the target's own rows, and target_means= gives only its "
                'means. Leave target= out, or use target="trial".'
            )
        return Target("published", "a population with the published means", (TRIAL,))
    if name == "trial" or (name == "treated" and is_external_control(prepared)):
        return TRIAL_TARGET
    if name == "all" and len(present) == 2:
        return Target(name, "the population of both sources together", present)
    if name in ("observational", "all"):
        source = COHORT if name == "observational" else home
        words = f"{SOURCE_NAMES[source]}'s population"
        return Target(name, words if prepared.settings.trial else "the study population", (source,))
    if prepared.settings.is_long:
        raise CfstatsError(
            f"A LongStudy has no target={name!r}, since treatment changes over time. Choose the "
            "population with eligible=, or with by=."
        )
    where = f" in {SOURCE_NAMES[home]}" if len(present) == 2 else ""
    if name == "overlap":
        if len(sample.arms) != 2:
            raise CfstatsError('target="overlap" needs two arms. Choose another target.')
        if prepared.settings.balances:
            raise CfstatsError(
                'target="overlap" is defined by the probability of treatment, which entropy '
                "balancing does not fit. Its usual weights already balance the arms exactly, so "
                'use weighting="propensity".'
            )
        return Target(name, f"those{where} who could have had either treatment", (home,))
    if (active := sample.arms.active) is None:
        raise CfstatsError(
            f"target={name!r} needs to know which of the {len(sample.arms)} arms is the treated "
            "one. Give treated= to the Study."
        )
    arms = tuple(a for a in range(len(sample.arms)) if (a == active) == (name == "treated"))
    return Target(name, f"the {name}{where}", (home,), arms)


def in_sources(sample: Sample, sources: tuple[int, ...]) -> str:
    """The rows of some sources in a sentence, or nothing if the study has only one."""
    if not sample.sizes.all():
        return ""
    return "in both sources together" if len(sources) == 2 else f"in {SOURCE_NAMES[sources[0]]}"


def obstacle(prepared: Prepared, analysis: str, target: Target, arms: set[int]) -> str | None:
    """Why this analysis cannot estimate outcomes under `arms` in `target`, if it cannot."""
    sample, sources = prepared.sample, ANALYSES[analysis]
    extras, own = prepared.settings.extra_confounders, sources == (COHORT,)
    subject = "The analysis" if own and has_no_design(sample) else f"The {analysis} analysis"
    for source in sorted({*sources, *target.sources}):
        if not sample.sizes[source]:
            cure = "Say which rows are the trial's with trial=." if source else "Check trial=."
            return (
                f"{subject} of {target.words} needs rows from {SOURCE_NAMES[source]}, and there "
                f"are none. {cure}"
            )
    for source in sources:
        if not prepared.recorded[source].any():
            return (
                f"{subject} needs the treatment and the outcome in {source_name(sample, source)}, "
                "which has no row with both. Choose another analysis."
            )
    for arm in sorted(arms):
        if not prepared.recorded[list(sources), arm].any():
            where = source_name(sample, sources[0]) if len(sources) == 1 else "either source"
            if prepared.settings.is_long:
                return (
                    f"{subject} needs people with {sample.arms.label(arm)} at time zero, and there "
                    f"are none in {where}. Allow them time to start with Strategy(..., grace=), or "
                    'open a trial in each period with eligible= and starts="every".'
                )
            return (
                f"{subject} needs outcomes under {sample.arms.label(arm)}, and there are none in "
                f"{where}. Choose another strategy or analysis."
            )
    if target.arms and not sample.counts[target.sources[0], list(target.arms)].any():
        return f"No row is among {target.words}. Choose another target."
    if target.is_overlap and (sources != target.sources or not sample.counts[sources[0]].all()):
        return f'target="overlap" is for both arms of one source, not the {analysis} analysis.'
    if extras is not None and analysis == "joint":
        return (
            "extra_confounders= says that the shared covariates do not remove confounding, which "
            "the joint analysis assumes. Fit the other two analyses, and combine() them."
        )
    if extras is not None and analysis == "observational" and TRIAL in target.sources:
        return (
            f"{subject} of {target.words} needs the extra_confounders in the trial's rows. If "
            "they are recorded there, move them into the formulas."
        )
    return None


def model_name(sample: Sample, analysis: str, arms: tuple[int, ...], of: str = "outcome") -> str:
    """The model that is fitted on some arms, in a sentence."""
    which = f" for {sample.arms.said(arms[0])}" if len(arms) == 1 else ""
    return f"{of} model{which}{in_analysis(sample, analysis)}"
