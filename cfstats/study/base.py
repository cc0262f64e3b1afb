"""What every study has: it is checked when it is made, is then frozen, and can be split."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from .. import marks
from ..data.frames import admit, freeze
from ..errors import CfstatsError, check_fraction, check_keywords, check_option, plural, strict
from ..parallel import seed_sequence
from ..sample.accounting import accounting
from ..sample.folds import choose_fraction
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, TRIAL
from ..tables.accounting import Account
from ..tables.names import LabelMap

S = TypeVar("S", bound="AnyStudy")


class AnyStudy:
    """A `Study` or a `LongStudy`."""

    prepared: Prepared

    def _prepared(
        self,
        data: pd.DataFrame,
        given: Mapping[str, object],
        history: Iterable[str],
        whole: pd.DataFrame | None,
    ) -> Prepared:
        raise NotImplementedError

    def _prepare(
        self,
        data: pd.DataFrame,
        given: Mapping[str, object],
        history: Iterable[str] = (),
        whole: pd.DataFrame | None = None,
    ) -> Self:
        vars(self)["prepared"] = prepared = self._prepared(data, given, history, whole)
        prepared.ledger.announce()
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"A {type(self).__name__} is frozen. Make a new one with study.replace({name}=...)."
        )

    def __repr__(self) -> str:
        size = plural(
            self.nobs, *(("person", "people") if self.prepared.settings.is_long else ("row",))
        )
        formulas = (f"{k}={f.text!r}" for k, f in self.prepared.settings.formulas.items())
        return f"{type(self).__name__}({size}, {', '.join(formulas)})"

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the rows that were supplied."""
        return freeze(self.prepared.data)

    @property
    def nobs(self) -> int:
        """The number of rows that are analysed, or in a `LongStudy` of people."""
        return self.prepared.sample.nobs

    @strict
    def accounting(self, *, labels: LabelMap | None = None, title: str | None = None) -> Account:
        """A table of the people supplied, excluded and analysed, by source and arm.

        The arguments are as in `Results.summary`.

        Returns
        -------
        Account
            A `Table` whose ``total`` and ``groups`` have the counts, as for a flow diagram.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> study.accounting().to_frame()["Total"].tolist()[:3]
        ['1,686', '0', '1,686']
        """
        return accounting(self.prepared, title, labels=labels)

    def replace(self, **changes: object) -> Self:
        """A new study with some arguments changed.

        Parameters
        ----------
        **changes
            Any arguments that made this study.

        Returns
        -------
        Study or LongStudy

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> study.replace(outcome="died ~ age + I(age**2)")
        Study(1,686 rows, outcome='died ~ age + I(age**2)', treatment='surgery ~ age')
        """
        old, new = self.prepared, object.__new__(type(self))
        given = old.settings.arguments
        check_keywords(f"{type(self).__name__}.replace", changes, ["data", *given])
        if "data" in changes:
            return new._prepare(admit(changes.pop("data")), given | changes)
        return new._prepare(old.data, given | changes, old.history, old.whole)

    @strict
    def split(
        self, fraction: float = 0.5, seed: int | None = None, source: str | None = None
    ) -> tuple[Self, Self]:
        """Split into training and test studies, at random by source and arm, with units whole.

        Parameters
        ----------
        fraction : float, default 0.5
            The share that goes to training.
        seed : int, optional
            By default the study's seed, or else 0.
        source : {"observational", "trial"}, optional
            Split this source alone. The test study then holds the whole of the other.

        Returns
        -------
        train, test : Study or LongStudy

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> [part.nobs for part in study.split(0.5, seed=1)]
        [843, 843]
        """
        sample = self.prepared.sample
        if self.prepared.awaits_imputation:
            raise CfstatsError(
                'A split would lose the incomplete rows of a study with missing="impute". Split '
                "each study of cf.impute(study), or split the data and make a study of each part."
            )
        root = seed_sequence(self.prepared.settings.seed if seed is None else seed)
        train = choose_fraction(sample, check_fraction("fraction", fraction), root)
        if source is not None:
            check_option("source", source, ("observational", "trial"))
            other = sample.source != (COHORT if source == "observational" else TRIAL)
            in_other = sample.units.total(1.0 * other[None])[0] > 0
            train &= ~sample.units.spread(in_other)
        if train.all() or not train.any():
            raise CfstatsError(
                f"fraction={fraction!r} leaves one side of the split empty. Choose one nearer to "
                "0.5"
                + (f", or check that the {source} source has units of its own." if source else ".")
            )
        whole = marks.people(self.nobs)
        return (
            subset(self, train, f"These were the training part of a random split of {whole}."),
            subset(self, ~train, f"These were the test part of a random split of {whole}."),
        )


def subset(study: S, rows: np.ndarray, *said: str) -> S:
    """The study on a mask of its analysed rows, of which something may be `said`."""
    prepared, history = study.prepared, [*study.prepared.history, *said]
    sample, given = prepared.sample, prepared.settings.arguments
    if sample.completeness is not None:  # each part keeps its share of the incomplete rows
        given["missing"] = "weight"
    elif sample.exclusions:
        history.append(f"Before the split: {sample.exclusions}")
    return object.__new__(type(study))._prepare(
        sample.supplied(rows), given, history, prepared.whole
    )


def check_study(study: object, model: str) -> Prepared:
    """The inside of a study, or a refusal of anything else."""
    if not isinstance(study, AnyStudy):
        raise CfstatsError(
            f"{model} takes a cf.Study, not {type(study).__name__}. Make one with "
            'cf.Study(data, outcome="y ~ x", treatment="a ~ x").'
        )
    return study.prepared
