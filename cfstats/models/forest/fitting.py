"""The forests of one fit, and the centring of the outcome and the treatment."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...errors import CfstatsError, plural
from ...fits.terms import Terms
from ...inference.dual import column_of
from ...inference.run import Options
from ...nuisance.augment import OutcomeDesign, gains_of, in_words
from ...nuisance.outcome import OutcomeModels
from ...nuisance.propensity import Nuisances
from ...parallel import seed_sequence
from ...sample.targets import ANALYSES
from .features import Features
from .scores import Scores, completed, seen_weight
from .trees import Forest

if TYPE_CHECKING:
    from .model import CausalForest

NUISANCE_LEAF = 5
FOLDS = 4


class Fitting:
    """The forests and learners of one fit."""

    def __init__(self, model: CausalForest, options: Options) -> None:
        self.model, self.prepared = model, model.prepared
        plain, sample = Nuisances.plain(self.prepared, options), self.prepared.sample
        # trim= bounds the weights of the scores. The centring needs the propensity as fitted.
        self.nuisances = replace(plain, bounded=False)
        self.ledger, self.fewer_trees = plain.stack.ledger, max(model.n_trees // 4, 50)
        self.weights = sample.weights * column_of(seen_weight(plain, model.analysis))
        self.outcome = column_of(completed(plain, model.analysis))
        roles = ("treatment", "outcome", "effect", "ranking", "folds")
        self.seeds = dict(zip(roles, seed_sequence(options.seed).spawn(len(roles)), strict=True))
        if sample.units.cluster is not None:
            self.units = sample.units.cluster
        else:  # numbered by content, so that the order of the rows does not change the draws
            keys = [sample.weights, sample.arm, self.prepared.outcomes[0].values]
            self.units = np.argsort(np.lexsort([*keys, *model.covariates.x.T]))
        if (count := len(np.unique(self.units[self.weights > 0]))) < 4:
            what = "row" if sample.units.cluster is None else "cluster"
            raise CfstatsError(
                f"A CausalForest splits its data into quarters, and only {plural(count, what)} "
                "have an outcome. Use TreatmentEffect, or a finer cluster=."
            )
        self.grow = partial(
            Forest,
            weights=self.weights,
            cluster=self.units,
            min_leaf=model.min_leaf,
            n_jobs=options.n_jobs,
            progress=options.progress,
        )

    def regression(self, role: str, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """E[y | X] out of bag, on every covariate unless the study says not to augment."""
        x = self.model.covariates.x
        if not self.prepared.settings.augment:
            x = Features([self.model.formulas[role]], self.prepared).x
            x = x if x.size else np.zeros((len(y), 1))
        trees, seed = self.fewer_trees, self.seeds[role]
        forest = self.grow(x, y, weights=weights, n_trees=trees, min_leaf=NUISANCE_LEAF, seed=seed)
        self.ledger.step(f"The {role} model is a regression forest of {trees:,} trees, out of bag.")
        return out_of_bag(forest)

    def propensity(self) -> np.ndarray:
        """e(X), untrimmed: known by design, or from the study's learner, or from a forest."""
        prepared, sample = self.prepared, self.prepared.sample
        if self.model.analysis == "trial" and prepared.known_chances:
            self.ledger.step(f"The chance of treatment is known: {prepared.known_chances[1]:g}.")
            return np.full(sample.count, prepared.known_chances[1])
        if "treatment" not in prepared.settings.learners:
            return self.regression("treatment", 1.0 * sample.arm, sample.weights)
        analysis = self.model.analysis
        return column_of(self.nuisances.treatment(ANALYSES[analysis], analysis != "trial").of[1])

    def learned_means(self) -> list[np.ndarray] | None:
        """Each arm's mu_a(X) from the study's outcome learner, if it has one."""
        prepared, formulas = self.prepared, self.model.formulas
        if "outcome" not in prepared.settings.learners:
            return None
        frame = prepared.sample.frame
        others = [Terms(f, frame) for role, f in formulas.items() if role != "outcome"]
        gains = [gain for terms in others for gain in gains_of(terms)]
        design = OutcomeDesign(prepared, formulas["outcome"], False, gains)
        if design.added:
            self.ledger.gained("outcome model", in_words(design.added))
        models = OutcomeModels(self.nuisances, self.model.analysis, prepared.outcomes[0], design)
        return [column_of(models.mean(arm)) for arm in (0, 1)]

    def in_sequence(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        """Random folds, and each row's effect from a forest grown on the folds before its own.

        Out of bag, two rows each help to rank the other, and averages within ranks then have
        errors that are too small. In sequence they do not. Fold 0 has no predictions.
        """
        x, arm = self.model.modifiers.x, self.prepared.sample.arm
        a, y, _ = scores.residuals(self.nuisances)
        shuffled = np.random.default_rng(self.seeds["folds"]).permutation(np.max(self.units) + 1)
        folds, effects = shuffled[self.units] % FOLDS, np.zeros(len(y))
        if len(np.unique(self.units[(folds == 0) & (self.weights > 0)])) < 4:
            raise CfstatsError(
                "Ranking starts from a forest on a quarter of the data, which needs about 16 "
                "clusters or rows with an outcome in all. Use best_linear_projection() instead."
            )
        for fold in range(1, FOLDS):
            earlier, seed = self.weights * (folds < fold), self.seeds["ranking"]
            forest = self.grow(x, y, a, arm, weights=earlier, n_trees=self.fewer_trees, seed=seed)
            effects[folds == fold] = forest.predict(x[folds == fold])
        return folds, effects


def out_of_bag(forest: Forest) -> np.ndarray:
    """Each row's prediction from the trees that did not draw it."""
    predictions = forest.predict()
    if lacking := int(np.isnan(predictions).sum()):
        raise CfstatsError(
            f"The forest has no out-of-bag estimate for {plural(lacking, 'row')}: every tree "
            "drew them, or has no rows like them in which treatment is uncertain. Raise n_trees, "
            "or remove covariates that determine the treatment."
        )
    return predictions
