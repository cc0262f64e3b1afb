"""LightGBM's boosted trees, fitted without each fold until the held-out loss stops falling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import require
from ...inference.links import IDENTITY
from .training import Features, Member, Training

SETTINGS = {
    "learning_rate": 0.2,
    "num_leaves": 6,
    "min_data_in_leaf": 20,
    "lambda_l2": 1.0,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}
OBJECTIVES = {"identity": "l2", "logit": "binary", "log": "poisson"}
STRIDE, MOST_ROUNDS = 10, 500  # the loss is looked at after each stride


@dataclass(frozen=True, eq=False)
class Boosted:
    """Each fold's booster, for the response less `origin` over `unit`."""

    boosters: list[Any]
    rounds: int
    origin: float
    unit: float

    def __call__(self, x: Features) -> np.ndarray:
        return np.mean([self.by(booster, x) for booster in self.boosters], axis=0)[None]

    def by(self, booster: Any, x: Features) -> np.ndarray:
        own = booster.predict(
            _readable(x), num_iteration=self.rounds, raw_score=True, num_threads=1
        )
        return self.origin + self.unit * own

    def held_out(self, x: Features, folds: np.ndarray) -> np.ndarray:
        out = np.empty((1, len(folds)))
        for fold, booster in enumerate(self.boosters):
            out[0, folds == fold] = self.by(booster, x[np.flatnonzero(folds == fold)])
        return out


def fit_boosting(training: Training) -> Member:
    t, lightgbm = training, require("lightgbm", "ml")
    # LightGBM holds the response in single precision, and its penalty has the response's units.
    origin, unit = (t.mean, np.sqrt(t.variance)) if t.link is IDENTITY else (0.0, 1.0)
    y = (t.y - origin) / (t.mean if t.link.name == "log" else unit)
    settings = SETTINGS | {"objective": OBJECTIVES[t.link.name], "seed": t.seed % 2**31}
    w, folds = t.weights[t.rows], t.folds[t.rows]
    data = lightgbm.Dataset(_readable(t.x[t.rows]), y[t.rows], weight=w, params=settings)
    boosters, scored = [], []
    for fold in range(t.count):
        inside, held = (np.flatnonzero(mask).tolist() for mask in (folds != fold, folds == fold))
        boosters.append(lightgbm.Booster(settings, data.subset(inside)))
        if held:
            scored.append((boosters[-1].add_valid(data.subset(held), "held"), w[held].sum()))
    least, best = np.inf, STRIDE
    for rounds in range(STRIDE, MOST_ROUNDS + 1, STRIDE):
        for booster in boosters * STRIDE:
            booster.update()
        loss = sum(weight * booster.eval_valid()[0][2] for booster, weight in scored)
        if not loss < least:
            break
        least, best = loss, rounds
    origin = np.log(t.mean) if t.link.name == "log" else origin
    kept = [lightgbm.Booster(model_str=each.model_to_string(best)) for each in boosters]
    model = Boosted(kept, best, origin, unit)
    return Member(model, np.array([model.held_out(x, t.folds) for x in t.versions]))


def _readable(x: Features) -> object:
    if isinstance(x, np.ndarray):
        return x
    from scipy.sparse import csr_matrix

    return csr_matrix(x)
