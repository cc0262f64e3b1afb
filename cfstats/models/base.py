"""What every model has: one `fit`, and its rows, errors, refusals and words.

A model sets `records` and `rows`, and gives `statistic` and `describe`.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from .. import marks
from ..data.records import Records
from ..errors import CfstatsError, listing, series, strict
from ..estimators.cells import Cell, Estimand
from ..estimators.scope import Scope
from ..estimators.sustained.scope import scope_of
from ..fits.crossfit import ROLES
from ..inference.dual import Quantity
from ..inference.estimates import Estimates
from ..inference.run import Found, Options, run
from ..inference.stack import Stack
from ..ledger import Ledger, Note
from ..predictions.own import Specification
from ..present.report import Report
from ..results import Results
from ..results.origin import Refit, within_bounds
from ..sample.features import COMMON, refuse_features
from ..sample.prepared import Prepared
from ..study.base import AnyStudy, check_study

R = TypeVar("R", bound=Results)
ROUGH = 10  # clusters, with fewer of which every model warns


class Model(Generic[R]):
    """Estimates from some rows. It is the `Origin` of its results."""

    records: Records
    rows: Sequence[Estimand[Any]]
    results_class: type[R]
    no_bootstrap = ""  # why it is not valid, if it is not
    options = Options()  # of the fit that these results came from, in `results.model`
    overall: Model[R] | None = None  # the same model without its subgroups, where a plot shows that

    def statistic(self, stack: Stack) -> Iterable[tuple[int, Quantity]]:
        """Each row's estimate, with its position."""
        raise NotImplementedError

    def describe(self, estimates: Estimates) -> Report:
        """The words that go with the estimates."""
        raise NotImplementedError

    @strict
    def fit(
        self,
        cov_type: str = "corrected",
        *,
        n_boot: int = 500,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> R:
        """Estimate, with standard errors that allow for every fitted nuisance model.

        Parameters
        ----------
        cov_type : {"corrected", "HC0", "HC3", "bootstrap"}
            The stacked sandwich with a correction for leverage, the plain sandwich, the one-step
            jackknife, or the bootstrap with every model refitted. A model that has fewer says so.
        n_boot : int, default 500
            The count of bootstrap replicates.
        seed : int, optional
            Seeds the bootstrap, or a model's own draws. By default the study's seed, or else 0.
            One seed gives one result on any number of workers.
        n_jobs : int, optional
            Workers for the bootstrap and for cross-fitting. By default, every core.
        progress : bool, optional
            Whether to show a progress bar. By default, once the work has lasted two seconds.

        Returns
        -------
        Results
        """
        options = Options(cov_type, n_boot, seed, n_jobs, progress)
        if cov_type == "bootstrap" and self.no_bootstrap:
            raise CfstatsError(f'cov_type="bootstrap" is not valid for {self.no_bootstrap}')
        return self.results(options).announce(self.known)

    def estimates(self, options: Options) -> Found:
        """The estimate of each row, and the ledger of what was done."""
        return run(self.statistic, len(self.rows), self.records.sampling, options)

    def results(self, options: Options) -> R:
        """The results, with no warning raised yet."""
        model = copy.copy(self)
        estimates, ledger = model.estimates(options)
        if options.cov_type == "bootstrap":
            options = replace(options, seed=estimates.method.seed)
        model.options, report = options, model.describe(estimates)
        ledger = self.ledger | ledger | report.ledger | rough(estimates)
        report = replace(report, ledger=ledger | self.unused(ledger))
        labels, scales = [row.labels for row in self.rows], [row.scale for row in self.rows]
        results = self.results_class(estimates, labels, scales, report, model)
        results.model = model
        return results

    @property
    def ledger(self) -> Ledger:
        """What every summary says of the rows."""
        exclusions = self.records.exclusions
        return Ledger([Note(exclusions, warning=True)] if exclusions else [])

    def unused(self, ledger: Ledger) -> Ledger:
        """Warnings of what the user gave, and a fit with this ledger had no use for."""
        return Ledger()

    @property
    def known(self) -> Ledger:
        """The warnings that the user has had before a fit."""
        return Ledger()

    @property
    def scope(self) -> Scope | None:
        return None

    def cells(self, position: int) -> Sequence[Cell]:
        return self.rows[position].cells if position < len(self.rows) else ()

    def refit(self, requests: Sequence[Refit], bounded: bool = True) -> Found:
        rows = [replace(change(self.rows[i]), scale=scale) for i, change, scale in requests]
        estimates, ledger = self.with_rows(rows).estimates(self.options)
        scales = [row.scale for row in rows]
        return within_bounds(estimates, scales) if bounded else estimates, ledger

    def with_rows(self, rows: Sequence[Estimand[Any]]) -> Self:
        model = copy.copy(self)
        model.rows = rows
        return model

    def as_prediction(self, role: str) -> Specification:
        raise CfstatsError(f"Fit {role} before scoring it: call .fit() on it.")


def rough(estimates: Estimates) -> Ledger:
    """A warning if the errors rest on few clusters."""
    clusters = estimates.method.clusters or ROUGH
    text = f"With only {clusters} clusters, the standard errors are rough."
    return Ledger([Note(text, warning=True)] if clusters < ROUGH else [])


class StudyModel(Model[R]):
    """A model on a `Study`. It lists the features that it `honours`, and refuses any other.

    `cures` say what to do about a feature, where there is more to it than leaving it out.
    """

    study: AnyStudy
    prepared: Prepared
    honours: ClassVar[frozenset[str]] = COMMON
    cures: ClassVar[Mapping[str, str]] = {}
    fitted: Sequence[Estimand[Any]] = ()  # the rows of the results, which a refit does not change

    def accept(self, study: AnyStudy) -> Prepared:
        """Take a study, and give its inside."""
        self.study = study
        return self.work_on(check_study(study, type(self).__name__))

    def work_on(self, prepared: Prepared) -> Prepared:
        """Take the study's rows, or those of them that have what this model needs."""
        refuse_features(prepared, type(self).__name__, self.honours, self.cures)
        self.prepared, self.records = prepared, prepared.sample
        return prepared

    def results_at(
        self, options: Options, rows: Sequence[Estimand[Any]], why: Ledger | None = None
    ) -> R:
        """The results for these rows, with notes on `why` any others are left out."""
        model = self.with_rows(rows)
        model.fitted = rows
        results = Model.results(model, options)
        if why is not None:
            results.report = replace(results.report, ledger=results.report.ledger | why)
        return results

    @property
    def ledger(self) -> Ledger:
        return self.prepared.ledger

    def unused(self, ledger: Ledger) -> Ledger:
        """A learner for a model that was not fitted, unless there is one for every model."""
        given, notes = self.prepared.settings.learners, Ledger()
        fitted = {"treatment" if fit.role == "dose" else fit.role for fit in ledger.fits}
        idle = [role for role in given if role not in fitted]
        if idle and not (len(given) == len(ROLES) and ledger.has_learners):
            others = [role for role in ROLES if role in fitted and role not in given]
            cure = f"Give one for {listing(others)}, or leave it out" if others else "Leave it out"
            notes.warn(
                f"The learner for {listing(idle)} was not used, since these estimates fit no "
                f"{series(idle, 'or')} model." + marks.advice(f" {cure}.")
            )
        return notes

    @property
    def known(self) -> Ledger:
        return self.study.prepared.ledger

    @property
    def scope(self) -> Scope:
        return scope_of(self.prepared)
