"""Which rows of a study can be matched, and on which propensity."""

from __future__ import annotations

import numpy as np

from ...design import Formula
from ...errors import CfstatsError, plural
from ...fits.terms import Terms
from ...inference.dual import column_of
from ...nuisance.propensity import BOTH, Nuisances
from ...sample.prepared import Prepared
from ...sample.sample import COHORT, TRIAL
from ...sample.targets import is_external_control


def find_members(prepared: Prepared) -> list[np.ndarray]:
    """A mask for each arm: of the observational study, or of both sources for external controls."""
    sample = prepared.sample
    sources = (
        BOTH if is_external_control(prepared) else (COHORT if sample.sizes[COHORT] else TRIAL,)
    )
    members = [sample.among(sources, (arm,)) for arm in (0, 1)]
    for arm, rows in enumerate(members):
        if (count := int(rows.sum())) < 2:
            where = " of the observational study" * bool(sample.sizes.all() and sources != BOTH)
            raise CfstatsError(
                f"There {'is' if count == 1 else 'are'} {plural(count, 'row')}{where} with "
                f"{sample.arms.label(arm)}, too few to match. Check the treatment's coding."
            )
    if missing := int(np.sum((members[0] | members[1]) & ~prepared.outcomes[0].seen)):
        raise CfstatsError(
            f"The outcome {prepared.outcomes[0].name!r} is missing in {plural(missing, 'row')}, "
            "which Matching cannot allow for. Remove those rows, or use TreatmentEffect."
        )
    return members


def matching_formula(prepared: Prepared) -> Formula:
    """The formula on which rows are matched, less any extra confounders."""
    settings = prepared.settings
    if is_external_control(prepared):
        assert settings.trial is not None
        return settings.trial
    own = None if prepared.sample.sizes[COHORT] else settings.trial_treatment
    return own if isinstance(own, Formula) else settings.treatment


def propensity(nuisances: Nuisances) -> tuple[np.ndarray, Terms]:
    """P(A = 1 | X) among the rows that can be matched, and the terms of its model."""
    prepared, trial = nuisances.prepared, nuisances.prepared.settings.trial
    if is_external_control(prepared):
        assert trial is not None
        chance = nuisances.trial().of[TRIAL] * nuisances.treatment((TRIAL,)).of[1]
        return column_of(chance), prepared.terms(trial)
    sources = (COHORT if prepared.sample.sizes[COHORT] else TRIAL,)
    extra = sources == (COHORT,)
    chance = column_of(nuisances.treatment(sources, extra).of[1])
    return chance * np.ones(prepared.sample.count), nuisances.treatment_terms(sources, extra)
