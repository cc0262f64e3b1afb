"""A model that was read from its file."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from .. import marks
from ..errors import strict
from ..predictions.own import Recipe
from ..present.labels import Versus
from ..present.report import Labels
from ..results.handover.file import read_model
from ..results.handover.rule import LinearRule
from ..tables import Row, Table
from .updatable import Updatable


class LoadedModel(Updatable):
    """What `load` gives. It predicts as the fitted model did, and holds none of its rows.

    Examples
    --------
    >>> import tempfile, cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cf.TailoredModel("~ age", study, strategy=1).fit().save(f"{folder}/model.json")
    ...     cf.load(f"{folder}/model.json").summary().to_frame()["Term"].tolist()
    ['Intercept', 'age']
    """

    def __init__(self, rule: LinearRule) -> None:
        self._loaded = rule

    @property
    def _rule(self) -> LinearRule:
        return self._loaded

    @property
    def _arguments(self) -> Mapping[str, object]:
        return dict(zip(("strategy", "versus"), self._about.levels, strict=False))

    def as_prediction(self, role: str) -> Recipe:
        return self._loaded.recipe

    @property
    def labels(self) -> list[Labels]:
        """The two strategies of a model of benefit, if its file names them."""
        levels = self._about.levels
        return [{"strategy": Versus(levels)} if len(levels) == 2 else {}]

    def remove_data(self) -> None:
        """Do nothing, since a loaded model holds no rows."""

    def summary(self, *, title: str | None = None) -> Table:
        """A table of the coefficients, with their standard errors if they have any."""
        rule, recipe, columns = self._loaded, self._loaded.recipe, {}
        for horizon, (beta, root) in rule.fits.items():
            name = "Coefficient" + ("" if root is None else " (SE)")
            errors = beta * 0 if root is None else np.linalg.norm(root, axis=0)
            columns[
                name
                if horizon is None
                else f"{name}\n{marks.unmarked(recipe.when(horizon)).lower()}"
            ] = [f"{b:.4g}" + f" ({se:.2g})" * bool(se) for b, se in zip(beta, errors, strict=True)]
        return Table(
            ["Term", *columns],
            [Row(cells) for cells in zip(recipe.design.names, *columns.values(), strict=True)],
            title=rule.about.subject(recipe) if title is None else title,
            preamble=[f"{rule.about.source} It has the {recipe.link.name} link."],
            notes=rule.about.notes,
        )


@strict
def load(path: str | os.PathLike[str]) -> LoadedModel:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    LoadedModel
        With `predict`, `get_prediction`, `equation`, `risk_table`, `update` and `save`.
        `Performance` scores it, but cannot tell whether the rows trained it.

    Examples
    --------
    >>> import tempfile, cfstats as cf
    >>> data = cf.datasets.coronary()
    >>> study = cf.Study(data, "died ~ age", "surgery ~ age")
    >>> model = cf.TailoredModel("~ rcs(age, 3)", study, strategy=1).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/model.json")
    ...     cf.load(f"{folder}/model.json").predict(data).equals(model.predict(data))
    True
    """
    return LoadedModel(read_model(path))
