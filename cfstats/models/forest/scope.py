"""Which studies, sources and targets a causal forest can answer for."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import CfstatsError, check_option, listing, refuse_first
from ...sample.prepared import Prepared
from ...sample.sample import COHORT, SOURCE_NAMES, TRIAL
from ...sample.targets import ANALYSES, Target, find_target, is_external_control, obstacle

OWN = ("trial", "observational")  # the analyses that describe the source that they use


def check_supported(prepared: Prepared) -> None:
    """Refuse, by name, whatever a forest cannot honour."""
    settings, arms = prepared.settings, prepared.sample.arms
    problems = {
        f"compares two arms, and {arms.name!r} is a dose. Use DoubleML, or cut it in two.": (
            prepared.sample.dose is not None
        ),
        f"compares two arms, and {arms.name!r} has {len(arms)}: {listing(arms.levels)}. Keep the "
        "rows of two of them.": len(arms) > 2,
        "takes one horizon. Choose it with study.replace(horizon=...).": len(prepared.outcomes) > 1,
        "models a difference in means, so it cannot use offset=. Make the rate itself the outcome, "
        "or use TailoredModel.": settings.offset is not None,
        "cannot use target_means=, since it describes the rows that it is grown on. Use "
        "study.replace(target_means=None).": settings.target_means is not None,
        "is grown on one set of cross-fitted predictions, so it cannot use repeats=. Use "
        "study.replace(repeats=1).": settings.repeats > 1 and bool(settings.learners),
    }
    refuse_first("A CausalForest", problems)


def one_source(prepared: Prepared, analysis: Any) -> tuple[str, Prepared]:
    """The analysis, and the study less the rows of the other source."""
    sample = prepared.sample
    if analysis is None and not sample.sizes.all():
        analysis = "observational" if sample.sizes[COHORT] else "trial"
    if is_external_control(prepared) and not prepared.recorded[TRIAL].all():
        raise CfstatsError(
            "A CausalForest is grown on one source, and neither of these has both arms of "
            f"{sample.arms.name!r}. To compare the trial with its external controls, use "
            'study.replace(trial=None) and target="treated", with the trial formula\'s terms in '
            "the treatment formula."
        )
    if analysis is None or check_option("analysis", analysis, ANALYSES) in ("transport", "joint"):
        able = [f'analysis="{n}"' for n in OWN if prepared.recorded[ANALYSES[n][0]].all()]
        cure = f"Name {' or '.join(able)}." if able else "Neither has outcomes in both arms."
        raise CfstatsError(
            f"A CausalForest is grown on one source and describes it. {cure} To transport "
            "effects, use TailoredModel with versus=."
        )
    source = TRIAL if analysis == "trial" else COHORT
    if problem := obstacle(prepared, analysis, Target("all", "its own rows", (source,)), {0, 1}):
        raise CfstatsError(problem)
    cluster = sample.units.cluster
    for arm in (0, 1):
        if cluster is not None and not np.ptp(cluster[sample.among((source,), (arm,))]):
            raise CfstatsError(
                f"A CausalForest predicts each cluster from the others, and the rows with "
                f"{sample.arms.label(arm)} lie in 1 cluster of {prepared.settings.cluster!r}. Use "
                "TreatmentEffect."
            )
    return analysis, prepared.without({f"in {SOURCE_NAMES[1 - source]}": sample.source != source})


def own_target(whole: Prepared, prepared: Prepared, analysis: str, name: Any) -> Target:
    """The population that `name` means in the `whole` study, if the forest has its rows."""
    target = find_target(prepared if name is None else whole, name)
    if target.sources != ANALYSES[analysis]:
        raise CfstatsError(
            f"target={name!r} is {target.words}, but this CausalForest has only the rows of "
            f"{SOURCE_NAMES[ANALYSES[analysis][0]]}. Leave target= out to describe those."
        )
    if problem := obstacle(prepared, analysis, target, {0, 1}):
        raise CfstatsError(problem)
    return target
