"""The model for an outcome's being recorded, and the terms that it shares with censoring's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..design import Formula
from ..errors import series
from ..fits.categorical import Chances, fit_chances
from ..fits.record import Solved, record_of
from ..fits.terms import Terms
from ..inference.dual import Quantity
from ..inference.linear.matrix import Matrix
from ..inference.linear.sparse import Part, interacted, is_dense
from ..inference.links import LOGIT
from ..sample.patterns import terms_without
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, arms_in
from ..sample.targets import in_sources, source_name
from .augment import Gain, extend, fingerprint, gains_of, in_words
from .propensity import Nuisances, as_rows

CASES_PER_COEFFICIENT = 3  # that an arm needs for coefficients of its own


@dataclass(frozen=True, eq=False)
class Predictors:
    """What a source's models for missing outcomes and for censoring are fitted on."""

    terms: Terms
    design: Matrix  # with the columns that it `gained`
    gained: list[Gain]
    mark: bytes  # equal for designs that gained equal columns

    @property
    def slopes(self) -> int:
        return self.design.size - self.terms.design.has_intercept


def observed_terms(nuisances: Nuisances, source: int) -> Terms:
    """The terms of observed=, or else those of the other formulas, but for a time of entry."""
    prepared, settings = nuisances.prepared, nuisances.prepared.settings
    if settings.observed is not None:
        return prepared.terms(settings.observed)
    formula = settings.outcome
    for other in (settings.treatment, settings.trial):
        if other is not None and len((both := formula.plus(other)).terms) > len(formula.terms):
            formula = both
    if len(response := settings.outcome.response) == 3:  # follow-up often lasts a set time
        entry = set(response[0].columns)
        formula = formula if entry.isdisjoint(formula.columns) else terms_without(formula, entry)
    return prepared.terms(formula, extra=source == COHORT, typed=False)


def predictors(nuisances: Nuisances, source: int) -> Predictors:
    """Those terms, with any subgroup, rule or tailored term that they lack, and the offset."""
    prepared, settings = nuisances.prepared, nuisances.prepared.settings

    def make() -> Predictors:
        terms, gains = observed_terms(nuisances, source), []
        if settings.observed is None and settings.augment:
            known = {*terms.formula.columns}
            new = (t for t in nuisances.conditions.terms if {*t.formula.columns} - known)
            gains = [gain for each in new for gain in gains_of(each)]
            # Exposure is known whether or not the count is, so it may explain a missing count.
            if settings.offset is not None and prepared.offset is not None:
                gains.append(Gain(settings.offset.text, [prepared.offset]))
        (design,), added = extend(terms, [terms.matrix], [gain.values for gain in gains])
        return Predictors(terms, design, [gains[j] for j in added], fingerprint(terms, [design]))

    return nuisances.conditions.designs(("terms", source), make)


def arm_sets(prepared: Prepared, cases: Mapping[int, int], slopes: int) -> list[list[int]]:
    """The arms that share coefficients, given each one's count of the rarer state.

    An arm with enough has its own, and the others join the first of those. All arms share when
    observed= names the treatment, which then says how they differ.
    """
    given = prepared.settings.observed
    if not slopes or (given is not None and prepared.mentions_treatment(given)):
        return [list(cases)]
    enough = [arm for arm, count in cases.items() if count >= CASES_PER_COEFFICIENT * slopes]
    return [[arm for arm in cases if arm not in enough[1:]], *([arm] for arm in enough[1:])]


def note_model(
    nuisances: Nuisances, source: int, name: str, sets: list[list[int]], cases: Mapping[int, int]
) -> None:
    prepared, used = nuisances.prepared, predictors(nuisances, source)
    sample, given = prepared.sample, prepared.settings.observed
    if used.gained:
        gained = in_words([g.said or g.name for g in used.gained])
        nuisances.stack.ledger.gained(name, gained, "step")
    sharing = [sample.arms.said(arm) for arm in sets[0] if cases[arm]]
    if len(sharing) > 1 and used.slopes and not (given and prepared.mentions_treatment(given)):
        of = f" of {source_name(sample, source)}" if sample.sizes.all() else ""
        nuisances.stack.ledger.step(
            f"In the {name}{of}, {series(sharing)} share their "
            "coefficients where an arm has too few cases for its own."
        )


def by_arm(sets: list[list[int]]) -> str:
    if len(sets) < 2:
        return ""
    return f"with coefficients for {'each arm' if len(sets[0]) == 1 else 'some arms apart'}"


def beyond_terms(
    nuisances: Nuisances, source: int, marked: list[int], sets: list[list[int]]
) -> dict[str, np.ndarray]:
    """What a model gained, its arms' intercepts, and how their slopes differ."""
    sample, used = nuisances.prepared.sample, predictors(nuisances, source)

    def arms(codes: Iterable[int]) -> dict[str, np.ndarray]:
        name, levels = sample.arms.name, sample.arms.levels
        return {f"{name}[T.{levels[a]}]": 1.0 * (sample.arm == a) for a in codes}

    slopes = {gain.name: gain.under(0) for gain in (*gains_of(used.terms), *used.gained)}
    own = arms(arm for (arm,) in sets[1:])
    return (
        {gain.name: gain.under(0) for gain in used.gained if sets}
        | arms(marked)
        | {f"{name}:{arm}": x * rows for arm, rows in own.items() for name, x in slopes.items()}
    )


@dataclass(frozen=True, eq=False)
class Recording:
    """The design of a source's model for a recorded outcome."""

    terms: Terms
    design: Matrix
    marked: list[int]  # the arms with an intercept of their own
    sets: list[list[int]]
    cases: dict[int, int]


def recording_design(nuisances: Nuisances, source: int) -> Recording:
    prepared, sample = nuisances.prepared, nuisances.prepared.sample
    used, given = predictors(nuisances, source), prepared.settings.observed
    recorded, arms = prepared.recorded[source], arms_in(prepared.recorded, (source,))
    cases = {a: int(min(recorded[a], sample.counts[source, a] - recorded[a])) for a in arms}
    terms, parts, sets = used.terms, [*used.design.parts], arm_sets(prepared, cases, used.slopes)
    if given is None and sum(cases.values()) <= used.slopes:  # too few to tell any term apart
        terms, sets = prepared.terms(Formula("1", ())), []
        parts = [*terms.matrix.parts]
    marked = [] if given is not None and prepared.mentions_treatment(given) else list(arms[1:])
    own, more = [1.0 * (sample.arm == arm) for (arm,) in sets[1:]], list[Part]()
    for place, part in enumerate(
        used.design.after(terms.design.has_intercept).parts if own else ()
    ):
        if is_dense(part):
            more += [part * rows for rows in own]
        else:
            parts[place] = interacted(part, own)
    intercepts = (1.0 * (sample.arm == arm)[None] for arm in marked)
    return Recording(terms, Matrix(*parts, *intercepts, *more), marked, sets, cases)


def recording_model(nuisances: Nuisances, source: int) -> Chances | None:
    """P(the outcome is recorded | A, X) in a source, or None if it always is."""
    prepared, sample = nuisances.prepared, nuisances.prepared.sample
    arms = arms_in(prepared.recorded, (source,))
    if all(prepared.recorded[source, a] == sample.counts[source, a] for a in arms):
        return None
    key = ("observed", source, predictors(nuisances, source).mark)

    def fit() -> Chances:
        made = nuisances.conditions.designs(key, lambda: recording_design(nuisances, source))
        if made.sets:
            note_model(nuisances, source, "model for being observed", made.sets, made.cases)
        else:
            nuisances.stack.ledger.step(
                f"So few outcomes are missing in {source_name(sample, source)} that the chance "
                "of being observed is taken to depend on the arm alone."
            )
        rows, codes = sample.among((source,), arms), prepared.outcomes[0].recorded
        chances = fit_chances(
            nuisances.stack, made.design, codes, [0, 1], as_rows(rows), key=key, name="observed"
        )

        def solved() -> Solved:
            gained = beyond_terms(nuisances, source, made.marked, made.sets)
            return replace(
                Solved.of(chances, "observed", 1 * codes, rows, made.terms), gained=gained
            )

        record = record_of("observed", LOGIT, "a recorded outcome", made.terms.formula)
        terms = record.terms + (" and the treatment" if made.marked and not made.sets[1:] else "")
        where = in_sources(sample, (source,))
        nuisances.record(replace(record, terms=terms, rows=where, how=by_arm(made.sets)), solved)
        return chances

    return nuisances.memo(key, fit)


def unmissed(nuisances: Nuisances, sources: tuple[int, ...], rows: np.ndarray) -> Quantity:
    """1 / P(the outcome is recorded) on `rows`, and 1 elsewhere."""
    weight: Quantity = 1.0
    for source in sources:
        if (recorded := recording_model(nuisances, source)) is not None:
            inside = 1.0 * (rows & (nuisances.prepared.sample.source == source))
            weight = weight / (inside * recorded.of[1] + (1 - inside))
    return weight
