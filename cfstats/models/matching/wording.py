"""What a matching says about itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ... import marks
from ...errors import listing, plural
from ...estimators.assumptions import exchangeable
from ...estimators.measures import MEASURES
from ...estimators.positivity import LARGEST_SHARE, LEAST_EFFECTIVE
from ...fits.record import REGRESSIONS
from ...inference.estimates import Method
from ...ledger import Ledger, Note
from ...present.report import Report
from ...sample.effective import kish_size
from ...sample.sample import TRIAL

if TYPE_CHECKING:
    from .model import Matching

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
    exact = marks.terms(([name] for name in model.exact), listing(model.exact))
    return words + (f", exactly on {exact}" if model.exact else "")


def notes(model: Matching) -> Ledger:
    """Who was matched and who was not."""
    sample, matches, members = model.prepared.sample, model.matches, model.members
    weights, logit = matches.weights, model.space.logit
    counts = [
        f"{np.count_nonzero(weights[members[arm]]):,} of {marks.people(members[arm].sum())} with "
        f"{sample.arms.said(arm)}"
        for arm in (1, 0)
    ]
    found = Ledger([Note(f"Matched {counts[0]} and {counts[1]}.")])
    if unused := sample.count - int(members[0].sum() + members[1].sum()):
        found.note(
            f"Only the observational study is matched, not the trial's {marks.people(unused)}."
        )
    if model.unmatched:
        why = "; ".join(f"{len(rows):,} with {why}" for why, rows in model.unmatched.items())
        found.warn(
            f"Some of {model.target.words} are unmatched: {why}. The estimate describes only those "
            "who were matched." + marks.advice(" See unmatched().")
        )
    if short := int(np.sum(matches.partners[matches.focal] < model.ratio)):
        found.note(f"{marks.people(short)} had fewer than {model.ratio} partners.")
    if model.replace and model.order not in ("largest", "optimal"):
        found.note(marks.advice(f"order={model.order!r} matters only with replace=False."))
    if model.certain.any():
        found.warn(
            f"{marks.people(int(model.certain.sum()))} {model.set_apart(model.certain)} had no "
            "chance of the other arm, so no partner is like them."
            + marks.advice(" Leave them out, or use adjust=True.")
            * (not model.adjust)
        )
    if (follow_up := model.prepared.outcomes[0].follow_up) is not None:
        lost = follow_up.censored
        found.note(
            f"Events, person-time and numbers at risk count each matched {marks.PERSON} once."
            + f" The matched {marks.PEOPLE} hold {np.sum(lost & (weights > 0)):,} of the "
            f"study's {lost.sum():,} censored." * bool(lost.any())
        )
    if model.to_adjust_for and not model.adjusted_for:
        found.step(
            "There was no correction for bias, since the partners were too few for its terms or "
            "lacked one of their levels."
        )
    for made in model.adjustments.values():
        found |= made.notes
    for arm in model.adjustments:
        _check_overlap(matches.uses[members[arm]], sample.arms.said(arm), found)
    own = np.where(sample.arm == 1, logit, -logit)
    spread = np.sqrt(np.mean([logit[members[arm] & ~model.barred].var() for arm in model.arms]))
    gap = abs((weights * own).sum()) / len(matches.focal)
    if gap > FAR * spread + 1e-9:
        found.warn(
            f"After matching, the arms still differ by {gap:.2f} in the mean logit of the "
            "propensity, so the estimate "
            + ("rests on the adjustment's being right" if model.adjusted_for else "may be biased")
            + "."
            + marks.advice(
                f" See balance(), and try caliper={' or replace=True' * (not model.replace)}."
            )
        )
    return found


def _check_overlap(uses: np.ndarray, label: str, ledger: Ledger) -> None:
    """Warn if few partners carry an arm's weight, by the weighted estimators' limits."""
    effective, share = kish_size(uses), uses.max() / uses.sum()
    count = int(np.count_nonzero(uses))
    found = share > LARGEST_SHARE or effective < LEAST_EFFECTIVE * max(count, min(uses.sum(), MANY))
    if found and uses.max() > REUSED:
        text = (
            f"Weak overlap for {label}: {plural(count, 'partner')} count as only {effective:,.0f}, "
            f"and one has {share:.0%} of the weight. The estimate rests on few outcomes."
        )
        ledger.add(Note(text, warning=True, see="overlap()"))


def _adjustment(model: Matching) -> tuple[str, ...]:
    """A sentence on the correction for bias, if there was one."""
    if model.adjusted_for is None:
        return ()
    outcome, extra = model.prepared.outcomes[0], model.analysis == "observational"
    terms = model.prepared.terms(model.adjusted_for, extra).formula.said()
    kind, of = REGRESSIONS[outcome.link.name], model.scope.outcome
    if model.censored:
        kind, of = "linear", "each estimate's pseudo-values"
    return (
        f"We corrected for the differences that remained by a {kind} "
        f"regression of {of} on {terms} among the partners"
        f"{', within the exact strata' if model.exact else ''} (Abadie and Imbens 2011).",
    )


def _corrected(model: Matching) -> str:
    of = " of pseudo-values" if model.censored else ""
    return f", corrected for bias by regression{of}" if model.adjusted_for else ""


def estimand(model: Matching, what: str) -> str:
    """`what` was estimated, for whom and how."""
    whom = model.target.words + (", as far as matched" if model.unmatched else "")
    return (
        f"The {what} under each level of {model.scope.treatment} among {whom}, from "
        f"{design(model)}{_corrected(model)}{model.scope.among}"
    )


def _curves(model: Matching) -> tuple[str, ...]:
    """How the risks of a time to event were found."""
    if not model.censored:
        return ()
    return (
        "Risks came from the matched sample's weighted Aalen-Johansen curves, which are "
        "Kaplan-Meier curves where no event competes (Aalen and Johansen 1978).",
    )


def _product(model: Matching) -> tuple[str, ...]:
    """What the propensity is, when the trial has untreated rows as well as the only treated."""
    if not (model.external and model.prepared.sample.counts[TRIAL, 0]):
        return ()
    return (
        "The propensity was the probability of being in the trial times the probability of "
        "treatment in the trial.",
    )


def _censoring(model: Matching) -> tuple[str, ...]:
    """What is assumed of censoring, if there is any."""
    follow_up = model.prepared.outcomes[0].follow_up
    if follow_up is None or not follow_up.censored[model.matches.weights > 0].any():
        return ()
    return ("Censoring is independent of the event, given the arm and any terms of its model.",)


def report(model: Matching, method: Method) -> Report:
    """The words of the summary and of the methods paragraph."""
    prepared = model.prepared
    treatment = model.scope.treatment
    errors = "by matched set (Abadie and Spiess 2022)"
    if method.cov_type == "bootstrap":
        errors = f"bootstrap of matched sets with {method.n_boot:,} replicates (seed {method.seed})"
    elif method.clusters:
        errors = f"sandwich for matched {marks.PEOPLE}"
    elif model.replace:
        errors = "for matching with replacement (Abadie and Imbens 2006)"
    corrected = ", corrected for bias by regression" if model.to_adjust_for else ""
    so = ", so that the trial and its external controls are exchangeable" if model.external else ""
    return Report(
        f"Effect of {treatment} on {model.scope.outcome}, by matching",
        estimand(model, model.scope.means(MEASURES[m].of for m in model.measures)),
        int(np.count_nonzero(model.matches.weights)),
        notes(model),
        assumptions=(
            f"There is {exchangeable(prepared.sample)} given the matching variables{so}, and each "
            f"matched {marks.PERSON} has partners who are alike.",
            *_censoring(model),
        ),
        design=(f"We used {design(model)}.", *_product(model)),
        method=(
            *_curves(model),
            "The standard errors take the propensity score as known.",
            *_adjustment(model),
        ),
        errors=errors,
        question=f"{design(model)}{corrected}, for {model.target.words}",
    )
