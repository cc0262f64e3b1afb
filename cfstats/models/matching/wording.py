"""What a matching says about itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...design import Formula
from ...errors import listing, plural
from ...estimators.assumptions import exchangeable
from ...estimators.positivity import LARGEST_SHARE, LEAST_EFFECTIVE, effective_size
from ...inference.estimates import Estimates
from ...results import Report
from ...sample.sample import TRIAL

if TYPE_CHECKING:
    from .model import Matching

REGRESSIONS = {"identity": "linear", "logit": "logistic", "log": "Poisson"}
REUSED = 5  # uses of one partner: with fewer, a large share shows only that the sets are few
MANY = 500  # sets, beyond which partners need not keep pace with them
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
    if model.replace and model.order not in ("largest", "optimal"):
        found[f"order={model.order!r} matters only with replace=False."] = False
    if model.certain.any():
        found[
            f"{plural(int(model.certain.sum()), 'row')} {model.set_apart(model.certain)} had no "
            "chance of the other arm, so no partner is like them."
            + (" Leave them out, or use adjust=True." if not model.adjust else "")
        ] = True
    for made in model.adjustments.values():
        found |= made.notes
    for arm in model.adjustments:
        found |= _weak_overlap(matches.uses[members[arm]], sample.arms.label(arm))
    own = np.where(sample.arm == 1, logit, -logit)
    spread = np.sqrt(np.mean([logit[members[arm] & ~model.barred].var() for arm in model.arms]))
    gap = abs((weights * own).sum()) / len(matches.focal)
    if gap > FAR * spread + 1e-9:
        found[
            f"After matching, the arms still differ by {gap:.2f} in the mean logit of the "
            "propensity, so the estimate "
            + ("rests on the adjustment's being right" if model.adjusted_for else "may be biased")
            + ". See balance(), and try caliper="
            + ("." if model.replace else " or replace=True.")
        ] = True
    return found


def _weak_overlap(uses: np.ndarray, label: str) -> dict[str, bool]:
    """A warning if few partners carry an arm's weight, by the weighted estimators' limits."""
    effective, share = effective_size(uses), uses.max() / uses.sum()
    count = int(np.count_nonzero(uses))
    found = share > LARGEST_SHARE or effective < LEAST_EFFECTIVE * max(count, min(uses.sum(), MANY))
    if not found or uses.max() <= REUSED:
        return {}
    return {
        f"Weak overlap for {label}: {plural(count, 'partner')} count as only "
        f"{effective:,.0f}, and one has {share:.0%} of the weight. The estimate rests on few "
        "outcomes. See overlap().": True
    }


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


def _adjustment(model: Matching) -> tuple[str, ...]:
    """A sentence on the correction for bias, if there was one."""
    if model.adjusted_for is None:
        return ()
    outcome, extra = model.prepared.outcomes[0], model.analysis == "observational"
    terms = model.prepared.terms(model.adjusted_for, extra).formula.right
    return (
        f"We corrected for the differences that remained by a {REGRESSIONS[outcome.link.name]} "
        f"regression of {outcome.name} on {terms} among the partners"
        f"{', within the exact strata' * bool(model.exact)} (Abadie and Imbens 2011).",
    )


def report(model: Matching, means: Estimates, more: dict[str, bool]) -> Report:
    """The words of the summary and of the methods paragraph."""
    prepared, method = model.prepared, means.method
    outcome, treatment = prepared.outcomes[0], prepared.sample.arms.name
    errors = "by matched set (Abadie and Spiess 2022)"
    if method.cov_type == "bootstrap":
        errors = f"bootstrap of matched sets with {method.n_boot:,} replicates (seed {method.seed})"
    elif method.clusters:
        errors = "sandwich for matched rows"
    elif model.replace:
        errors = "for matching with replacement (Abadie and Imbens 2006)"
    whom = model.target.words + (", as far as matched" if model.unmatched else "")
    corrected = ", corrected for bias by regression" if model.adjusted_for else ""
    return Report(
        f"Effect of {treatment} on {outcome.name}, by matching",
        f"The {'risk' if outcome.binary else 'mean'} of {outcome.name} under each level of "
        f"{treatment} among {whom}, from {design(model)}{corrected}",
        int(np.count_nonzero(model.matches.weights)),
        notes(model) | more,
        prepared,
        assumptions=(
            f"There is {exchangeable(prepared.sample)} given the matching variables"
            + ", so that the trial and its external controls are exchangeable" * model.external
            + ", and each matched row has partners like it.",
        ),
        method=(
            f"We used {design(model)}.",
            f"The propensity score came from {_source(model)}, and the standard errors take it as "
            "known.",
            *_adjustment(model),
        ),
        errors=errors,
        question=f"{design(model)}{corrected}, for {model.target.words}",
    )
