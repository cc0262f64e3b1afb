"""What a methods paragraph and a summary say of the named learners."""

from __future__ import annotations

from collections.abc import Collection

from ... import marks
from ...inference.links import Link
from ...ledger import Ledger
from .forest import CORRECTION, KEPT_CODES, MOST_ADDED, PAIRS, many_codes
from .named import LEARNERS, NamedLearner
from .training import Features

REGRESSIONS = {"logit": "logistic", "identity": "linear", "log": "Poisson"}
COMBINED = {
    "forest": "To give it a linear trend, each forest was combined with a lasso on the same terms",
    "ensemble": "Each ensemble combined a random forest, a lasso and boosted trees from LightGBM "
    "(Ke et al. 2017)",
}


def method_of(learner: NamedLearner, link: Link) -> str:
    """What follows "a" in a sentence."""
    kinds = {"forest": "random forest", "ensemble": "stacked ensemble"}
    return kinds.get(learner.name, f"{REGRESSIONS[link.name]} lasso")


def held_out_by(names: Collection[str], folds: str) -> str:
    """How the learners with these names kept each row from predicting itself."""
    trees = any(LEARNERS[name].has_trees for name in names if name in LEARNERS)
    bagged = "used out of bag in a forest's trees (Breiman 2001), and otherwise "
    return f"{bagged * trees}cross-fitted over {folds}"


def tell(
    ledger: Ledger,
    learner: NamedLearner,
    x: Features,
    units: str,
    *,
    rows: int | None = None,
    undersmooths: bool = False,
) -> None:
    """Enter how the learner was fitted to `x`. `units` are what its trees draw whole.

    `rows` is the number that train it, if it is there to remove confounding.
    """
    if learner.has_trees:
        ledger.step(
            f"{COMBINED[learner.name]}, by a regression with non-negative slopes on their "
            "predictions out of bag or out of fold (Breiman 1996)."
        )
        ledger.step(
            f"Each random forest (Breiman 2001) had {2 * PAIRS} trees, each grown on half of the "
            f"{units}. Its out-of-bag predictions chose how far its leaves were shrunk."
        )
    codes = len(many_codes(x))
    if codes and learner.has_trees:
        ledger.step(
            f"Of the terms that are mostly zero, each tree was offered the {KEPT_CODES} that best "
            "predicted the response in its own half, and a weighted sum of all that predicted it."
        )
    if codes and rows is not None:
        ledger.note(
            "A learner misses a code or level that is too rare for its effect to be seen. If many "
            "such confound together, the estimates are biased by more than their intervals allow."
        )
        if codes > rows:
            ledger.warn(
                f"A learner has more rare codes or levels than {marks.PEOPLE} to fit them to. The "
                "intervals hold only if few of those confound."
            )
    ledger.step(
        "Each lasso (Tibshirani 1996) was relaxed (Meinshausen 2007), with one penalty for all "
        "folds, chosen from its predictions for the folds that were held out."
    )
    if not learner.has_trees:
        ledger.note(
            "A lasso is linear in its terms, so it finds no curve or interaction that they lack."
        )
    if undersmooths and learner.has_trees:
        ledger.step(
            f"To lessen its bias, the outcome's {learner.name} was corrected by the out-of-bag "
            f"predictions of a forest grown on its residuals. They were multiplied by "
            f"{CORRECTION:g}, or if that raised the held-out squared error by over "
            f"{MOST_ADDED:.0%}, by the smaller number that raised it by {MOST_ADDED:.0%}."
        )
    elif undersmooths:
        ledger.step(
            "To lessen its bias, the outcome's lasso was the least shrunk fit whose held-out "
            "squared error was close to the best."
        )
