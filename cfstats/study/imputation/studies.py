"""`impute`: which gaps are filled, the studies that result, and the words for what was done."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import cast

import numpy as np
import pandas as pd

from ... import marks
from ...data.coding import is_missing
from ...data.frames import check_column, missing_rows
from ...data.records import in_none
from ...data.spared import distinct_columns
from ...design import Formula
from ...errors import CfstatsError, as_list, check_count, listing, series, strict
from ...parallel import seed_sequence
from ...sample.imputed import Imputation
from ...sample.prepared import Prepared
from ...sample.sample import COHORT, SOURCE_NAMES, Sample
from ...sample.settings import Settings
from ..base import check_study
from ..long_study import study_of
from ..study import Study


@strict
def impute(
    study: Study,
    m: int = 20,
    *,
    auxiliary: str | Sequence[Hashable] | None = None,
    seed: int | None = None,
    cycles: int = 5,
) -> list[Study]:
    """Fill the gaps in a study's covariates several times, by chained equations.

    Each source is imputed apart, and so is each arm that is large enough. The models use the
    outcome and the terms of the study's formulas. Numbers are imputed by predictive mean matching,
    and categories by logistic or multinomial regression, so every column keeps its dtype. The
    outcome, the treatment and the source are never imputed.

    Parameters
    ----------
    study : Study
        Make it with ``missing="impute"`` to be spared the warning about its incomplete rows.
    m : int, default 20
        The count of imputed studies.
    auxiliary : str or list of str, optional
        More columns, or terms such as ``"log(income) + C(region)"``. They help to predict the gaps,
        and their own are filled. Name here any column that a later model reads, as in ``by=``.
    seed : int, optional
        By default the study's seed, or else 0.
    cycles : int, default 5
        The passes through the incomplete columns between two studies. Twice as many come first.

    Returns
    -------
    list of Study
        Fit each, and give the results to `pool`. Their ``data`` are the completed frames.

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.coronary()
    >>> data["smoking"] = data["smoking"].mask(data.index % 5 == 0)
    >>> study = cf.Study(data, "died ~ age + smoking", "surgery ~ age + smoking", missing="impute")
    >>> studies = cf.impute(study, m=5, seed=1)
    >>> cf.pool([cf.TreatmentEffect(each).fit() for each in studies]).nobs
    1686
    """
    prepared = check_study(study, "impute")
    settings = prepared.settings
    if settings.is_long:
        raise CfstatsError(
            "impute cannot use a LongStudy: a value must be imputed from the person's earlier and "
            "later periods, and it treats rows as separate people. Carry the last value forward, "
            "or impute with a row for each person, make a LongStudy of each data set, and pool."
        )
    if any(isinstance(text, Imputation) for text in prepared.history):
        raise CfstatsError("This study is already imputed. Give impute the one that it came from.")
    m, cycles = check_count("m", m, least=2), check_count("cycles", cycles)
    seed = settings.seed if seed is None else check_count("seed", seed, least=0)
    plan = Filling(prepared.sample, _auxiliary(prepared, auxiliary), m)
    for source, own in enumerate(seed_sequence(seed).spawn(len(SOURCE_NAMES))):
        plan.fill(source, cycles, np.random.default_rng(own))
    if not plan.donors:
        raise CfstatsError(
            "No covariate has a gap to fill, and the outcome, the treatment and the source are "
            "never imputed. Fit the study as it is"
            + (', without missing="impute".' if prepared.awaits_imputation else ".")
        )
    if settings.missing == "impute":
        settings = replace(settings, missing=None)
    history, studies, said = (*prepared.history, plan.record()), [], prepared.ledger
    whole = None if prepared.whole is prepared.data else prepared.whole
    for number in range(m):
        made = Prepared(plan.completed(number), settings, history=history, whole=whole)
        made.ledger.announce(said)
        said |= made.ledger
        studies.append(cast(Study, study_of(made)))
    return studies


def _auxiliary(prepared: Prepared, given: str | Sequence[Hashable] | None) -> Formula:
    if given is None or (isinstance(given, list | tuple) and not given):
        return Formula("1", ())
    if isinstance(given, str):
        formula = prepared.parse(given, "auxiliary")
    else:
        names = (check_column(prepared.data, name, "auxiliary") for name in as_list(given))
        formula = Formula.of_columns(names)
    settings = prepared.settings
    used = {*settings.outcome.explained, *settings.treatment_columns, *_source_columns(settings)}
    if again := [c for c in (*formula.columns, *formula.explained) if c in used]:
        raise CfstatsError(
            f"auxiliary= has {listing(again)}. The outcome, the treatment and the source are "
            "always used, and never imputed. Remove it."
        )
    if empty := [c for c in formula.columns if is_missing(prepared.data[c]).all()]:
        raise CfstatsError(f"In auxiliary=, {listing(empty)} is missing in every row. Remove it.")
    if formula.response:
        raise CfstatsError(f"auxiliary={given!r} takes no left side. List its terms with +.")
    return formula


def _source_columns(settings: Settings) -> tuple[Hashable, ...]:
    return () if settings.trial is None else settings.trial.response[0].columns


@dataclass
class Filling:
    """The imputations of one study. For each column, `donors` has the gaps and each set's rows."""

    sample: Sample
    auxiliary: Formula
    count: int
    donors: dict[Hashable, list[tuple[np.ndarray, np.ndarray]]] = field(default_factory=dict)
    is_category: dict[Hashable, bool] = field(default_factory=dict)
    eligible: dict[Hashable, int] = field(default_factory=dict)  # the rows that need each column
    is_apart: bool = True

    def __post_init__(self) -> None:
        sample, s = self.sample, self.sample.settings
        # These say how a row was sampled or followed. A row that lacks one is left as it is.
        parts = [*s.outcome.response[:-2], *([s.offset] if s.offset else [])]
        self.design = [c for part in parts for c in part.columns]
        self.design += [c for c in (s.weights, s.cluster) if c is not None]
        self.design += [] if isinstance(s.folds, int) else [s.folds]
        unusable = [rows for why, rows in sample.excluded.items() if not why.gap]
        unusable += [sample.blank, *missing_rows(sample.data, self.design).values()]
        self.usable = in_none(unusable, len(sample.data))

    def fill(self, source: int, cycles: int, generator: np.random.Generator) -> None:
        """Run the chain of one source."""
        from ...fits.chained import Chain
        from .predictors import SourceColumns

        sample, s = self.sample, self.sample.settings
        rows = np.flatnonzero(self.usable & (sample.supplied_source == source))
        if not len(rows):
            return
        frame, extras = sample.data.iloc[rows], s.extra_confounders
        where = f" of {SOURCE_NAMES[source]}" if s.trial is not None else ""
        needed = [*s.covariates, *(extras.columns if extras and source == COHORT else ())]
        formula = reduce(Formula.plus, [*s.formulas.values(), self.auxiliary])
        columns = [
            name
            for name in distinct_columns([*needed, *formula.columns])
            if name not in s.treatment_columns
            and (name in needed or not is_missing(frame[name]).all())
        ]
        gaps = missing_rows(frame, columns)
        wanted = [name for name in gaps if name in needed or name in self.auxiliary.columns]
        for name in columns:
            if name in needed or name in self.auxiliary.columns:
                self.eligible[name] = self.eligible.get(name, 0) + len(rows)
        if not wanted:
            return
        for name in gaps:
            if name in needed:
                self._check_recorded(name, is_missing(frame[name]), rows, where)
        own = SourceColumns(sample, np.flatnonzero(self.usable), rows, formula, columns)
        gappy, same = zip(*(own.gappy(name, where) for name in gaps), strict=True)
        chain = Chain(gappy, own.predictors(list(gaps)), generator)
        gap_rows = [np.flatnonzero(mask) for mask in gaps.values()]
        draws = [
            [rows[shared[donor[at]]] for donor, shared, at in zip(d, same, gap_rows, strict=True)]
            for d in chain.draws(self.count, cycles)
        ]
        self.is_apart &= chain.is_apart
        for j, name in enumerate(gaps):
            if name in wanted:
                self.is_category[name] = gappy[j].is_category
                made = rows[gap_rows[j]], np.array([draw[j] for draw in draws])
                self.donors.setdefault(name, []).append(made)

    def _check_recorded(
        self, name: Hashable, gaps: np.ndarray, rows: np.ndarray, where: str
    ) -> None:
        """Refuse a column that a whole source or arm lacks."""
        if gaps.all():
            raise CfstatsError(
                f"{name!r} is missing in every row{where}, so nothing shows how it differs there. "
                "Take it out of the formulas, and if only the observational study records it, "
                "give it in extra_confounders=."
            )
        arms = self.sample.supplied_arm[rows]
        for arm in np.setdiff1d(arms[gaps & (arms >= 0)], arms[~gaps]):
            raise CfstatsError(
                f"{name!r} is missing in every row{where} with {self.sample.arms.label(arm)}, so "
                "nothing shows how it differs between the arms. Take it out of the formulas."
            )

    def completed(self, number: int) -> pd.DataFrame:
        """One data set."""
        frame = self.sample.data.copy(deep=False)
        for name, parts in self.donors.items():
            rows = np.arange(len(frame))
            for gaps, donors in parts:
                rows[gaps] = donors[number]
            frame[name] = frame[name].iloc[rows].set_axis(frame.index)
        return frame

    def record(self) -> Imputation:
        """What the methods paragraph says."""
        s, shares = self.sample.settings, []
        for name, parts in self.donors.items():
            count = sum(len(gaps) for gaps, _ in parts)
            share = count / self.eligible[name]
            shown = "<0.1%" if share < 0.0005 else f"{share:.1%}"
            shares.append(f"{marks.variable(name)} ({count:,}, {shown})")
        kinds = {
            "predictive mean matching for numbers": not all(self.is_category.values()),
            "logistic or multinomial regression for categories": any(self.is_category.values()),
        }
        uses = ["the outcome"]
        if len(s.outcome.response) > 1:
            each = "each cause's" if s.cause is not None else "the"
            uses = [f"{each} event indicator and Nelson-Aalen hazard (White and Royston 2009)"]
        uses += ["the covariates", *map(marks.variable, self.auxiliary.columns)]
        uses += ["the sampling weight"] * (s.weights is not None)
        uses += ["means within clusters"] * (s.cluster is not None)
        sources = " and source" * (s.trial is not None)
        apart = f"were fitted separately in each arm{sources}"
        if self.sample.dose is not None or not self.is_apart:
            uses.append("the treatment, with its interaction with the outcome")
            apart = "were fitted separately in each source" if sources else ""
        text = (
            f"Missing values of {series(shares)} were taken to be missing at random, and imputed "
            f"{self.count} times by chained equations (van Buuren and Groothuis-Oudshoorn 2011), "
            f"with {series(words for words, used in kinds.items() if used)}. The imputation models "
            f"{apart and apart + ', and '}used {series(uses)}."
        )
        return Imputation.of(text, [*self.eligible, *self.design, *s.treatment_columns])
