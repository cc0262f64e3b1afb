"""Care as given, in a study of one treatment: where it is identified, and what it assumes.

It is always the care of the target's own people. Their treatment is then one more covariate, so an
analysis that takes outcomes from another source needs them to be alike given that too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ..errors import series
from ..sample.prepared import Prepared
from ..sample.sample import COHORT
from ..sample.strategy import NATURAL
from ..sample.targets import ANALYSES, Target, source_name

MEANING = (
    f'The strategy "{NATURAL}" was care as given, under which everyone in the target population '
    "kept the treatment that they had"
)


def borrows(prepared: Prepared, analysis: str, target: Target) -> bool:
    """Whether, in some arm that the target has, the outcomes are not just from its own sources."""
    wanted, used = np.zeros((2, *prepared.recorded.shape), dtype=bool)
    for marked, counts, sources in (
        (wanted, prepared.sample.counts, list(target.sources)),
        (used, prepared.recorded, list(ANALYSES[analysis])),
    ):
        marked[sources] = counts[sources] > 0
    return any(
        wanted[:, arm].any() and (wanted[:, arm] != used[:, arm]).any()
        for arm in target.arms or range(len(prepared.sample.arms))
    )


def unidentified(prepared: Prepared, analysis: str, target: Target) -> str | None:
    """Why this analysis cannot estimate outcomes under care as given in `target`, if it cannot."""
    sample = prepared.sample
    present = (s for s in target.sources if sample.sizes[s])
    unseen = [source_name(sample, s) for s in present if not sample.counts[s].any()]
    if target.is_published or unseen:
        why = f"{unseen[0]} does not record it" if unseen else "target_means= does not give it"
        other = 'target="observational"' if sample.counts[COHORT].any() else 'analysis="trial"'
        return (
            f'The strategy "{NATURAL}" needs the treatment that each person had in {target.words}, '
            f"and {why}. Describe that care with cf.Strategy(...), or ask about the care in the "
            f"source that has outcomes with {other}."
        )
    extras = prepared.settings.extra_confounders is not None and analysis == "transport"
    if extras and sample.sizes.all() and borrows(prepared, analysis, target):
        return (
            "extra_confounders= says that people with the same treatment and shared covariates "
            f"differ between the sources, so the {analysis} analysis cannot estimate the strategy "
            f'"{NATURAL}". Use analysis="observational".'
        )
    return None


def as_given_assumes(prepared: Prepared, targets: Mapping[str, Target]) -> Iterator[str]:
    """Sentences on what some analyses assume under care as given, with the target of each."""
    moved = [name for name, target in targets.items() if borrows(prepared, name, target)]
    if own := [name for name in targets if name not in moved]:
        where = f" in {_named(own)}" if prepared.sample.sizes.all() else ""
        yield f"Under care as given, nothing is assumed{where} about how treatment was chosen."
    if moved:
        yield (
            f"Under care as given, {_named(moved)} {'assume' if moved[1:] else 'assumes'} that "
            "people with the same covariates and treatment have the same outcomes in both sources, "
            "and that the sources overlap. That fails if something unmeasured guided treatment in "
            "one source and also predicts the outcome."
        )
    used = prepared.sample.among(tuple({s for name in targets for s in ANALYSES[name]}))
    if np.any(used & (prepared.sample.arm >= 0) & ~prepared.outcomes[-1].seen):
        yield (
            "Given the covariates and the treatment, outcomes that were missing or censored are "
            "assumed to be like those that were seen."
        )


def _named(analyses: list[str]) -> str:
    return f"the {series(analyses)} {'analyses' if analyses[1:] else 'analysis'}"
