"""The study behind some estimates, and the words that it adds to their report."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from .. import marks
from ..errors import plural, series
from ..fits.learners.words import held_out_by
from ..inference.estimates import Method
from ..ledger import Ledger
from ..nuisance.passes import resampling_strata
from ..nuisance.propensity import BOTH
from ..present.report import PERCENT, POINTS, Report, Setting, Tally, Vocabulary
from ..sample.accounting import vocabulary_of
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, SOURCE_NAMES, TRIAL
from ..sample.targets import ANALYSES, Target, has_no_design, in_sources, is_single_arm
from ..sample.wording import said
from ..sentences import capital, uncapital
from ..tables.accounting import amount
from .assumptions import identifying, model_needs
from .cells import Cell
from .equations import ESTIMATORS, Estimator
from .measures import MEASURES
from .natural import MEANING, as_given_assumes

OUTCOMES_FROM = {
    (COHORT,): SOURCE_NAMES[COHORT],
    (TRIAL,): SOURCE_NAMES[TRIAL],
    BOTH: "both sources",
}


@dataclass(frozen=True)
class Scope:
    """A study and, for estimates from a grid, their estimators and each analysis's target."""

    prepared: Prepared
    by: Hashable = None
    normalize: bool = True
    targets: Mapping[str, Target] = field(default_factory=dict)
    estimators: tuple[Estimator, ...] = ()
    horizons: tuple[float, ...] = ()
    kept: np.ndarray | bool = field(default=True, compare=False)  # the rows that are followed
    as_given: frozenset[str] = frozenset()  # the analyses with an estimate under care as given
    intervened: frozenset[str] = frozenset()  # and those with one under another strategy
    variables: tuple[Hashable, ...] = ()  # of the subgroups, if `by=` was a list

    def of(self, cells: Iterable[Cell]) -> Scope:
        """The scope of estimates that come from just these cells."""
        targets, used, times = dict[str, Target](), set(), set()
        as_given, intervened = set[str](), set[str]()
        for cell in cells:
            times.add(cell.outcome.horizon)
            if cell.estimator in ESTIMATORS:
                targets.setdefault(cell.analysis, cell.target)
                used.add(cell.estimator)
                (as_given if cell.policy.as_given else intervened).add(cell.analysis)
        estimators = tuple(each for name, each in ESTIMATORS.items() if name in used)
        return replace(
            self,
            targets=targets,
            estimators=estimators,
            horizons=tuple(sorted(filter(None, times))),
            as_given=frozenset(as_given),
            intervened=frozenset(intervened),
        )

    @property
    def is_factual(self) -> bool:
        """Whether every estimate is under care as given."""
        return bool(self.as_given) and not self.intervened

    @property
    def outcome(self) -> str:
        """The outcome, as a mark."""
        settings, name = self.prepared.settings, self.prepared.outcomes[0].name
        event = settings.outcome.response[-1]
        if settings.cause is None or name in settings.labels:
            return said(event) if settings.cause is None else marks.variable(name)
        return marks.mark("event", name, event.column or event.text, settings.cause)

    @property
    def treatment(self) -> str:
        """The treatment, as a mark."""
        return said(self.prepared.settings.treatment.response[0])

    @property
    def among(self) -> str:
        """The words that narrow a population to its complete rows, if the user chose that."""
        dropped = self.prepared.settings.missing == "drop" and self.prepared.sample.gaps
        return ", among those with complete data" if dropped else ""

    def tell(self, report: Report, method: Method | None = None) -> Report:
        """The report with its setting, and without what concerns only other analyses."""
        prepared, settings, sample = self.prepared, self.prepared.settings, self.prepared.sample
        ledger = report.ledger.about(self.targets) if self.targets else report.ledger
        adjusts = any(each.uses for each in self.estimators)
        within = False
        if method is not None and method.cov_type == "bootstrap":
            nested = any(target.name == "all" for target in self.targets.values())
            within = len(set(resampling_strata(sample, nested))) > 1
        folds = settings.folds
        over = (
            f"{folds} folds" if isinstance(folds, int) else f"the folds in {marks.variable(folds)}"
        )
        again = f", with the median of {settings.repeats} repeats" if settings.repeats > 1 else ""
        learned = {fit.learner for fit in ledger.fits if fit.learner}
        setting = Setting(
            outcome=prepared.outcomes[0].name,
            outcome_words=self.outcome,
            rows=self._rows(report.nobs),
            events=self._events(),
            population=self._population() if self.targets else "",
            horizons=self._times(),
            assessed=self._times("time "),
            followed=tuple(self._followed()),
            question=tuple(self._question()),
            exclusions=(
                *prepared.history,
                *([f"We {uncapital(sample.exclusions)}"] if sample.exclusions else []),
            ),
            approach=tuple(self._approach()) if self.targets else (),
            weighting=tuple(self._weighting(ledger)) if self.targets else (),
            conditions=tuple(self._identifying()) if adjusts else (),
            needs=tuple(
                model_needs(prepared, self.estimators, ledger.has_learners, self.is_factual)
            ),
            cross_fitting=held_out_by(learned, over) + again if learned else "",
            cluster=settings.cluster,
            by_source=within,
            vocabulary=self._vocabulary(),
        )
        return replace(report, ledger=ledger, setting=setting)

    def under(self, strategies: str) -> str:
        """The words that follow an estimand, given those for the strategies that were set."""
        if self.estimators and not (self.is_factual or any(e.uses for e in self.estimators)):
            return f"among those who followed {strategies}"
        return "under care as given" if self.is_factual else f"had everyone followed {strategies}"

    def means(self, kinds: Iterable[str]) -> str:
        """What is compared, in words. Each kind is the `of` of a measure."""
        outcome, name = self.prepared.outcomes[0], self.outcome
        by = f" {'by' if outcome.follow_up else 'at'} {self.horizon}" * (
            outcome.horizon is not None
        )
        specific = "" if self.prepared.settings.cause is None else "cause-specific "
        words = {
            "outcome": f"{'risk' if outcome.binary else 'mean'} of {name}{by}",
            "time": f"mean time free of {name} up to {self.horizon}",
            "rate": f"rate of {name}",
            "hazard": f"{specific}hazard of {name}",
        }
        return " and the ".join(words[kind] for kind in dict.fromkeys(kinds))

    def _identifying(self) -> Iterator[str]:
        def of(analyses: frozenset[str]) -> dict[str, Target]:
            return {name: target for name, target in self.targets.items() if name in analyses}

        if not self.is_factual:
            yield from identifying(self.prepared, of(self.intervened) or self.targets)
        if self.as_given:
            yield from as_given_assumes(self.prepared, of(self.as_given))

    def _rows(self, nobs: int) -> str:
        sample, words = self.prepared.sample, ""
        if sample.sizes.all() and nobs == sample.count:
            outside, inside = sample.sizes
            words = f" ({outside:,} observational, {inside:,} trial)"
            if is_single_arm(self.prepared):
                words = f" ({inside:,} in the single-arm trial, {outside:,} external controls)"
        if sample.settings.weights is not None:
            words += f", weighted by {marks.variable(sample.settings.weights)}"
        if sample.completeness is not None and nobs == sample.count:
            whole = len(sample.completeness.rows)
            words += f", standing for {whole:,} including those with incomplete data"
        return words

    @property
    def _horizons(self) -> list[float]:
        return list(self.horizons or [o.horizon for o in self.prepared.outcomes if o.horizon])

    def _times(self, lead: str = "", after: str = "") -> str:
        times = self._horizons
        plain = lead + series(f"{time:.7g}" for time in times) + after
        return marks.mark("times", plain, times, lead, after) if times else ""

    @property
    def _sources(self) -> tuple[int, ...]:
        """Those whose outcomes are used."""
        return tuple(sorted({s for a in self.targets for s in ANALYSES[a]})) or BOTH

    @property
    def horizon(self) -> str:
        """A mark for "the horizon", which is the times themselves if they have a unit."""
        return marks.mark("horizon", "the horizon", self._horizons)

    def _events(self) -> tuple[str, ...]:
        sample, outcome = self.prepared.sample, self.prepared.outcomes[0]
        if not outcome.binary:
            return ()
        events, by = outcome.values, ""
        if (follow_up := outcome.follow_up) is not None:
            events = next(iter(follow_up.whole.totals.values()))
            by = f" by {marks.time(follow_up.end)}"
        count = int((events * (sample.among(self._sources) & self.kept)).sum())
        where = in_sources(sample, self._sources) if len(self._sources) == 1 else ""
        was = "was" if count == 1 else "were"
        return (f"There {was} {plural(count, 'event')}{by} {where}".rstrip(),)

    def _followed(self) -> Iterator[Tally]:
        sample, outcome = self.prepared.sample, self.prepared.outcomes[0]
        follow_up = outcome.follow_up
        for source, arm in np.argwhere(self.prepared.recorded).tolist():
            rows = sample.among((source,), (arm,)) & outcome.recorded & self.kept
            if source not in self._sources or not rows.any() or sample.dose is not None:
                continue
            words = marks.people(int(np.count_nonzero(rows)))
            if self.prepared.recorded[source, arm] < sample.counts[source, arm]:
                words += " with a recorded outcome"
            if follow_up is not None:
                totals = follow_up.whole.totals
                *events, time = ((own * rows).sum() for own in totals.values())
                counts = [
                    plural(int(n), name[:-1]) for n, name in zip(events, totals, strict=False)
                ]
                time = marks.mark(
                    "person_time", f"{amount(time)} units of person-time", amount(time)
                )
                words += f"; {series([*counts, time])} up to {marks.time(follow_up.end)}"
            elif outcome.binary:
                words += f"; {plural(int(outcome.values[rows].sum()), 'event')}"
            where = in_sources(sample, (source,))
            yield Tally(sample.arms.levels[arm], where and f" {where}", words)

    def _population(self) -> str:
        if not any(each.uses for each in self.estimators):
            whose = "" if self.is_factual else " of each arm"
            return f"the {marks.PEOPLE}{whose} as they are, with no adjustment"
        (_, first), *rest = sorted(self.targets.items(), key=lambda pair: pair[0] == "trial")
        others = [f" (for the {a} analysis, {t.words})" for a, t in rest if t.words != first.words]
        return first.words + "".join(others) + self.among

    def _question(self) -> Iterator[str]:
        if self.as_given:
            yield MEANING
        if self.prepared.settings.cause is not None:
            yield f"Any event other than {self.outcome} was a competing event, and not censoring"
        if self.by is not None:
            yield f"Estimates were made within each level of {self.variable(self.by)}"
        if self.variables:
            words = series(map(self.variable, self.variables))
            apart = ", with the models fitted for one of those variables at a time"
            yield f"Estimates were made within each level of {words}" + apart * (
                len(self.variables) > 1
            )

    def variable(self, by: Hashable) -> str:
        """A subgroup variable as a mark."""
        is_column = by in self.prepared.sample.frame.columns
        return marks.variable(by) if is_column else marks.expression(str(by))

    def _approach(self) -> Iterator[str]:
        prepared, analyses = self.prepared, list(self.targets)
        if analyses == ["joint"] and is_single_arm(prepared):
            yield "The patients of a single-arm trial were compared with external controls"
        elif prepared.sample.sizes.all():
            uses = (
                f"the {a} analysis used outcomes from {OUTCOMES_FROM[ANALYSES[a]]}"
                for a in analyses
            )
            yield capital(series(uses)) + ("" if analyses == ["trial"] else " (Voter et al. 2025)")
        elif prepared.sample.sizes[TRIAL]:
            yield f"Outcomes came from {SOURCE_NAMES[TRIAL]}"
        normalized = "normalized" if self.normalize else "unnormalized"
        used = (each.method.format(normalized=normalized) for each in self.estimators)
        yield f"Estimation was by {series(used)}"
        yield from self._in_time()
        if prepared.offset is not None:
            yield "A rate was the estimated events over the estimated person-time of a strategy"

    def _in_time(self) -> Iterator[str]:
        kinds = {each.uses for each in self.estimators if self.prepared.outcomes[0].follow_up}
        if ("weights",) in kinds:
            yield (
                "Weighted risks came from Aalen-Johansen curves, which are Kaplan-Meier curves "
                "where no event competes (Aalen and Johansen 1978), adjusted as by Cole and "
                "Hernán (2004)"
            )
        if any(len(uses) == 2 for uses in kinds):
            yield (
                "Doubly robust estimates were augmented for censoring too (Robins and Rotnitzky "
                "1992)"
            )

    def _weighting(self, ledger: Ledger) -> Iterator[str]:
        prepared, settings, roles = (
            self.prepared,
            self.prepared.settings,
            {f.role for f in ledger.fits},
        )
        if "balancing" in roles and not settings.target_n:
            yield "The published means were taken as exact"
        weighted = any("weights" in each.uses for each in self.estimators)
        if not roles.isdisjoint(("treatment", "trial")):
            if settings.trim is not None:
                yield "Fitted probabilities were bounded to between {:g} and {:g}".format(
                    *settings.trim
                )
            elif weighted and settings.max_weight is None:
                yield "Weights were not trimmed"
        lacking = ((prepared.sample.counts - prepared.recorded) * (prepared.recorded > 0)).sum(
            axis=1
        )
        if count := sum(lacking[s] for s in {s for a in self.targets for s in ANALYSES[a]}):
            yield (
                f"The outcome was missing in {count:,} of the {marks.PEOPLE} whose treatment was "
                "known; "
                + (
                    "they stayed in the analysis, with outcomes taken to be missing at random"
                    if any(each.uses for each in self.estimators)
                    else "they were left out of each arm's mean"
                )
            )

    def _vocabulary(self) -> Vocabulary:
        prepared, sample = self.prepared, self.prepared.sample
        analyses = {name: capital(name) for name in (*ANALYSES, "combined")}
        if is_single_arm(prepared):
            analyses["joint"] = "Single-arm trial with external controls"
        elif not (has_no_design(sample) or sample.sizes.all()) and prepared.calibration is None:
            analyses["transport"] = "Trial"
        codes = {
            "analysis": analyses,
            "estimator": {name: each.words for name, each in ESTIMATORS.items()},
            "measure": {name: each.named(prepared) for name, each in MEASURES.items()},
        }
        own, binary = vocabulary_of(prepared), prepared.outcomes[0].binary
        return replace(
            own,
            codes=codes,
            sources={**own.sources, **({} if self.by is None else {"group": self.by})},
            unsaid=(("analysis", "observational"),) if has_no_design(sample) else (),
            shares={"mean": PERCENT, "difference": POINTS} if binary else {},
        )
