"""Which sources and targets a causal forest can answer for."""

from __future__ import annotations

import numpy as np

from ...data.records import Reason
from ...errors import CfstatsError, check_option
from ...sample.prepared import Prepared
from ...sample.sample import COHORT, SOURCE_NAMES, TRIAL
from ...sample.targets import ANALYSES, Target, find_target, is_external_control, obstacle

OWN = ("trial", "observational")  # the analyses that describe the source that they use


def one_source(prepared: Prepared, analysis: str | None) -> tuple[str, Prepared]:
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
    return analysis, prepared.without(
        {Reason(f"in {SOURCE_NAMES[1 - source]}"): sample.source != source}
    )


def own_target(whole: Prepared, prepared: Prepared, analysis: str, name: str | None) -> Target:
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
