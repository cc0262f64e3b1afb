"""What a matching says about itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...design import Formula
from ...errors import listing, plural
from ...inference.estimates import Estimates
from ...nuisance.terms import describe
from ...results import Report
from ...study.sample import TRIAL
from .scope import propensity

if TYPE_CHECKING:
    from .model import Matching

FEW_SETS = 20
CERTAIN = 13.0  # a logit beyond this is a probability of zero or one
FAR = 0.25  # the standardized difference in the logit beyond which matching has failed


def design(model: Matching) -> str:
    """The kind of matching, as a phrase."""
    kind = "optimal" if model.method == "optimal" and not model.replace else "nearest-neighbour"
    metric = "propensity score" if model.distance == "propensity" else "Mahalanobis distance"
    words = f"1:{model.ratio} {kind} matching on the {metric}"
    words += " with replacement" if model.replace else " without replacement"
    if model.caliper is not None:
        words += f", within {model.caliper:g} standard deviations of the propensity's logit"
    return words + (f", exactly on {listing(model.exact)}" if model.exact else "")


def notes(model: Matching) -> dict[str, bool]:
    """Who was matched and who was not, each with whether it is a warning."""
    sample, matches, members = model.prepared.sample, model.matches, model.members
    weights, logit = matches.weights, model.space.logit
    counts = [
        f"{np.count_nonzero(weights[members[arm]]):,} of {members[arm].sum():,} rows with "
        f"{sample.arms.label(arm)}"
        for arm in (1, 0)
    ]
    found = model.prepared.notes | {f"Matched {counts[0]} and {counts[1]}.": False}
    if unused := sample.count - int(members[0].sum() + members[1].sum()):
        found[f"Only the observational study is matched, not the trial's {unused:,} rows."] = False
    if model.unmatched:
        why = "; ".join(f"{len(rows):,} with {why}" for why, rows in model.unmatched.items())
        found[
            f"Some of {model.target.words} are unmatched: {why}. The estimate describes only those "
            "who were matched. See unmatched()."
        ] = True
    if short := int(np.sum(matches.partners[matches.focal] < model.ratio)):
        found[f"{plural(short, 'row')} had fewer than {model.ratio} partners."] = False
    own = np.where(sample.arm == 1, logit, -logit)
    if (certain := (matches.partners > 0) & (own > CERTAIN)).any():
        others = members[1 - sample.arm[certain][0]]
        found[
            f"{plural(int(certain.sum()), 'matched row')} "
            f"{describe([propensity(model.prepared)[1]], certain, others)} had no chance of the "
            "other arm, so their partners are not like them. Leave them out, or use exact=."
        ] = True
    spread = np.sqrt(np.mean([logit[members[arm]].var() for arm in model.arms]))
    gap = abs((weights * own).sum()) / len(matches.focal)
    if gap > FAR * spread + 1e-9:
        found[
            f"After matching, the arms still differ by {gap:.2f} in the mean logit of the "
            "propensity, so the estimate may be biased. See balance(), and try caliper= or "
            "replace=True."
        ] = True
    if len(matches.focal) < FEW_SETS:
        found[f"With {len(matches.focal)} matched sets, the interval may be too narrow."] = True
    return found


def _source(model: Matching) -> str:
    """Where the propensity score came from, as a phrase."""
    settings, sample = model.prepared.settings, model.prepared.sample
    fitted = f"a logistic regression of {settings.treatment.left} on"
    if model.analysis == "observational":
        extra = settings.extra_confounders
        return f"{fitted} {settings.treatment.right}" + (f" + {extra.right}" if extra else "")
    own = settings.trial_treatment
    within = f"{fitted} {(own if isinstance(own, Formula) else settings.treatment).right}"
    if known := model.prepared.known_chances:
        within = f"the randomization probability, which is {known[1]:g} for every row"
    if not model.external:
        return within
    assert settings.trial is not None
    words = f"a logistic regression of {settings.trial.left} on {settings.trial.right}"
    if sample.counts[TRIAL].all():
        words += f", times the chance of treatment in the trial from {within}"
    return words


def report(model: Matching, means: Estimates) -> Report:
    """The words of the summary and of the methods paragraph."""
    prepared, method = model.prepared, means.method
    outcome, treatment = prepared.outcomes[0], prepared.sample.arms.name
    errors = "by matched set (Abadie and Spiess 2022)"
    if method.cov_type == "bootstrap":
        errors = f"bootstrap of matched sets with {method.n_boot:,} replicates (seed {method.seed})"
    elif method.clusters:
        errors = "sandwich for matched sets"
    elif model.replace:
        errors = "for matching with replacement (Abadie and Imbens 2006)"
    whom = model.target.words + (", as far as matched" if model.unmatched else "")
    return Report(
        f"Effect of {treatment} on {outcome.name}, by matching",
        f"The {'risk' if outcome.binary else 'mean'} of {outcome.name} under each level of "
        f"{treatment} among {whom}, from {design(model)}",
        int(np.count_nonzero(model.matches.weights)),
        notes(model),
        prepared,
        assumptions=(
            "There is no unmeasured confounding given the matching variables"
            + ", so that the trial and its external controls are exchangeable" * model.external
            + ", and each matched row has partners like it.",
        ),
        method=(
            f"We used {design(model)}.",
            f"The propensity score came from {_source(model)}, and the standard errors take it as "
            "known.",
        ),
        errors=errors,
        question=f"{design(model)}, for {model.target.words}",
    )
