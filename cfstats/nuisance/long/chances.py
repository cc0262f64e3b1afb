"""The chances of each period's treatment, of being seen in it, and of staying on after it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ... import marks
from ...design import Formula
from ...errors import plural, series
from ...fits.categorical import ClassModel, bounded, fit_classes
from ...inference.dual import Quantity, column_of, plus
from ...inference.linear.matrix import EVERY_ROW
from ...inference.stack import Stack
from ...inference.through import Placed
from ...ledger import FitRecord
from ...memo import Memo
from ...sample.long.prepared import LongPrepared
from ...sample.sample import TRIAL
from ...sample.targets import in_sources
from ..augment import Gain
from ..propensity import Nuisances
from .designs import PooledDesign, loss_formula, time_gains

DENOMINATORS = "denominators"
FIRST, AT_RANDOM = -1, -2  # strata, besides each previous arm
APART = 200  # people, or else a tenth of them, whose time zero gets a stratum


@dataclass(eq=False)
class PooledChances:
    """A model of `codes` on the `fitted` rows of `Periods.once`, apart in each of `strata`.

    Where the code never varies there is no fit, and nor is there in a stratum that is `known`.
    """

    stack: Stack
    start: np.ndarray
    key: Hashable
    name: str
    design: PooledDesign
    codes: np.ndarray
    fitted: np.ndarray
    strata: np.ndarray
    known: Mapping[int, Mapping[int, float]]
    trim: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self._models = Memo()

    def model(self, stratum: int) -> ClassModel | Mapping[int, float]:
        def make() -> ClassModel | Mapping[int, float]:
            rows = np.flatnonzero(self.fitted & (self.strata == stratum))
            classes = np.flatnonzero(np.bincount(self.codes[rows])).tolist()
            if len(classes) < 2:
                return dict.fromkeys(classes, 1.0)
            return fit_classes(
                self.stack.on(self.start[rows]),
                self.design.matrix.on(rows),
                self.codes[rows],
                classes,
                EVERY_ROW,
                key=(self.key, self.design, stratum),
                name=self.name,
            )

        return self.known.get(stratum) or self._models(stratum, make)

    def equals(self, other: PooledChances) -> bool:
        """Whether the two would give the same chances."""
        same = self.design is other.design and (self.trim, self.known) == (other.trim, other.known)
        return same and all(
            np.array_equal(getattr(self, n), getattr(other, n)) for n in ("fitted", "strata")
        )

    def by_stratum(
        self, places: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ClassModel | Mapping[int, float]]]:
        """Which of some rows are in each stratum, and its model."""
        strata = self.strata[places]
        for stratum in (np.flatnonzero(np.bincount(strata - AT_RANDOM)) + AT_RANDOM).tolist():
            yield np.flatnonzero(strata == stratum), self.model(stratum)

    def logs(self, stack: Stack, places: np.ndarray, to: np.ndarray) -> Iterator[Placed]:
        """The log chance of what happened in some rows, which go `to` those of `stack`."""
        for own, model in self.by_stratum(places):
            codes, on = self.codes[places[own]], stack.on(to[own])
            of: Mapping[int, Quantity]
            if isinstance(model, ClassModel):
                of = model.chances(self.design.matrix.on(places[own]), on)
                of = of if self.trim is None else bounded(of, *self.trim)
            else:
                of = model
            present = [c for c in of if (codes == c).any()]
            if len(present) == 1 and (codes == present[0]).all():
                chance = of[present[0]]
            else:
                chance = plus([0.0, *(of[c] * (1.0 * (codes == c)) for c in present)])
            yield Placed(on, np.log(chance + 1e-300), to[own])

    def impossible(self, places: np.ndarray, code: int) -> np.ndarray:
        """The rows that have no chance of a code, or are unlike every fitted row."""
        never = np.zeros(len(places), dtype=bool)
        for own, model in self.by_stratum(places):
            if code not in (model.classes if isinstance(model, ClassModel) else model):
                never[own] = True
            elif isinstance(model, ClassModel) and (model.runs_off or model.fit.solution.singular):
                design = self.design.matrix.on(places[own])
                if (found := model.never(design, model.chances(design))) is not None:
                    never[own] = found[code]
                if (unlike := model.fit.unsupported(design)) is not None:
                    never[own] |= unlike[0]
        return never

    def trimmed(self) -> int:
        """The count of fitted rows whose chances `trim` moves."""
        assert self.trim is not None
        places, count = np.flatnonzero(self.fitted), 0
        for own, model in self.by_stratum(places):
            if isinstance(model, ClassModel):
                of = model.chances(self.design.matrix.on(places[own]))
                moved = [column_of(p - of[c]) for c, p in bounded(of, *self.trim).items()]
                count += int(np.any(np.abs(moved) > 1e-12, axis=0).sum())
        return count


class PeriodChances:
    """The models of some sources together, within one pass. Each is made when it is first read."""

    name: Hashable = DENOMINATORS
    scales = True, True  # whether its designs may gain calendar time, and time since entry

    def __init__(self, nuisances: Nuisances, sources: tuple[int, ...]) -> None:
        assert isinstance(nuisances.prepared, LongPrepared)
        self.nuisances, self.prepared, self.sources = nuisances, nuisances.prepared, sources
        self.periods, self.rows = self.prepared.periods, self.prepared.periods.once
        self.inside = np.isin(self.rows.source, sources)
        self.where = in_sources(self.prepared.sample, sources)

    def design(self, formula: Formula, gains: list[Gain]) -> PooledDesign:
        """A formula's design, with time."""
        prepared, rows = self.prepared, self.rows
        gains = gains + time_gains(prepared, rows, formula, *self.scales)
        return prepared.remember(  # a numerator with the same design cancels, and is never fitted
            ("pooled", formula.key, tuple(gain.name for gain in gains)),
            lambda: PooledDesign.of(prepared.terms_on(rows, formula, typed=False), gains),
        )

    def record(self, role: str, design: PooledDesign, response: str, how: str = "") -> None:
        method = "pooled logistic regression"
        self.nuisances.record(FitRecord(role, method, response, design.words, self.where, how))

    @property
    def treatment_formula(self) -> Formula:
        settings = self.prepared.settings
        own = settings.trial_treatment if self.sources == (TRIAL,) else None
        return own if isinstance(own, Formula) else settings.treatment

    def treatment(self) -> PooledChances:
        return self.nuisances.memo((self.name, self.sources, "treatment"), self._treatment)

    def _treatment(self) -> PooledChances:
        prepared, rows, formula = self.prepared, self.rows, self.treatment_formula
        settings, arms = prepared.settings, rows.arms
        strata, how = np.zeros(len(rows.rows), dtype=np.intp), ""
        if not any(map(settings.is_previous_treatment, formula.columns)):
            strata, how = self._strata()
        known = {}
        if self.sources == (TRIAL,) and (chances := prepared.known_chances):
            strata[rows.rows == rows.zero], known = AT_RANDOM, {AT_RANDOM: chances}
            each = series(f"{p:.3g} for {arms.said(a)}" for a, p in chances.items())
            self.nuisances.record(FitRecord("randomization", "known", "", f"{each}, at time zero"))
        design = self.design(formula, [])
        self.record("treatment", design, marks.variable(arms.name), how)
        model = self.pooled("treatment", design, rows.arm, self.inside, strata, known)
        if (trim := settings.trim) is not None and self.name == DENOMINATORS:
            model.trim = trim
            if model.stack.exact:
                model.stack.ledger.note(
                    f"{marks.instead(f'trim={trim}', 'trimming')} bounded the probability of "
                    f"treatment in {plural(model.trimmed(), 'period')}"
                    f"{self.where and ' '}{self.where}."
                )
        return model

    def _strata(self) -> tuple[np.ndarray, str]:
        """The previous treatment, and words. People often decide on treatment at time zero, so
        where that has earlier rows it stands apart too, unless it is too rare to be fitted."""
        rows, histories = self.rows, self.rows.histories
        strata = np.where(histories.place[rows.rows] > 0, histories.arm[rows.rows - 1], FIRST)
        zero = np.flatnonzero((rows.rows == rows.zero) & self.inside)
        later = zero[strata[zero] != FIRST]
        later = later[np.bincount(strata[later])[strata[later]] >= min(len(zero) / 10, APART)]
        strata = strata.astype(np.intp)
        strata[later] += len(rows.arms)
        entry = ", at their first time zero" if len(later) else ""
        return strata, f"fitted apart in a person's first period{entry} and after each treatment"

    def loss(self, kind: str) -> PooledChances | None:
        """The model of a kind of loss, if it occurs. The code is 1 for those who remain."""
        return self.nuisances.memo((self.name, self.sources, kind), lambda: self._loss(kind))

    def _loss(self, kind: str) -> PooledChances | None:
        exposed, remains = self.prepared.remember(("loss", kind), lambda: self._exposed(kind))
        exposed = exposed & self.inside
        if not (lost := int(np.count_nonzero(exposed & ~remains))):
            return None
        design = self.design(*self.loss_formula)
        words = self._loss_words(kind)
        self.record("observed", design, words[0])
        self.nuisances.stack.ledger.step(
            f"{plural(lost, *words[1])}{self.where and ' '}{self.where} {words[2]}, which is taken "
            "to be at random given the covariates and treatments until then."
        )
        strata = np.zeros(len(exposed), dtype=np.intp)
        return self.pooled("loss", design, remains.astype(np.intp), exposed, strata, {}, kind)

    @property
    def loss_formula(self) -> tuple[Formula, list[Gain]]:
        return loss_formula(self.prepared)

    def _loss_words(self, kind: str) -> tuple[str, tuple[str, str], str]:
        if kind == "stays":
            return "staying on after a period", ("person", "people"), "left after a period"
        if self.prepared.settings.outcome.is_event:
            return "being followed through a period", ("person", "people"), "left during a period"
        return "having an outcome", ("outcome", "outcomes"), "went unrecorded at a horizon"

    def _exposed(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows in which this loss could occur, and those in which it did not."""
        periods, histories, rows = self.periods, self.rows.histories, self.rows.rows
        if kind == "seen":
            return periods.anywhere(periods.asked), histories.seen[rows]
        wanted = periods.anywhere(periods.layers.period < periods.horizon - 1)
        open_ = histories.free[rows] & (histories.period[rows] < self.prepared.last_period)
        return wanted & open_, histories.last[rows] > rows

    def pooled(
        self,
        name: str,
        design: PooledDesign,
        codes: np.ndarray,
        fitted: np.ndarray,
        strata: np.ndarray,
        known: Mapping[int, Mapping[int, float]],
        kind: str = "",
    ) -> PooledChances:
        stack, key = self.nuisances.stack, (self.name, name, kind, self.sources)
        return PooledChances(
            stack, self.rows.start, key, name, design, codes, fitted, strata, known
        )
