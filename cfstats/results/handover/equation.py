"""A model as text, from which a reader can compute a prediction."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np

from ... import marks
from ...design.factors import Factor
from ...design.written import Written, expand
from ...errors import series
from .rule import LinearRule

MEANS = {"identity": "lp", "logit": "1 / (1 + exp(-lp))", "log": "exp(lp)"}
WIDTH = 100
KEY = "A comparison is 1 if it is true, and else 0. ^ is a power, and log is the natural logarithm."
SORTED = "If a person's risks fall from one horizon to the next, predict() puts them in order."


class Printed(str):
    """Text that shows as it prints."""

    def __repr__(self) -> str:
        return str(self)


def write_equation(rule: LinearRule, horizons: Sequence[float | None], digits: int) -> str:
    recipe = rule.recipe
    products, notes = expand(recipe.design, np.array([rule.fits[h][0] for h in horizons]))
    exposure = [] if recipe.offset is None else [f"+ {Written(Factor(recipe.offset)).pieces[0]}"]
    name = "difference" if recipe.is_effect else recipe.quantity
    opening = marks.unmarked(f"{rule.about.subject(recipe)}. {rule.about.source}")
    blocks = [textwrap.fill(opening, WIDTH), f"{name} = {MEANS[recipe.link.name]}"]
    for position, horizon in enumerate(horizons):
        lines = [
            f"{'-' if m < 0 else '+'} {abs(m):.{digits}g}{f' * {product}' if product else ''}"
            for product, multiples in products.items()
            if (m := multiples[position])
        ]
        first, *rest = [*lines, *exposure] or ["0"]
        first = f"-{first[2:]}" if first[0] == "-" else first.removeprefix("+ ")
        heading = [] if horizon is None else [marks.unmarked(f"{recipe.when(horizon)}:")]
        blocks.append("\n".join([*heading, f"lp = {first}", *(f"   {line}" for line in rest)]))
    ranges = [f"{c} from {low:g} to {high:g}" for c, (low, high) in recipe.ranges.items()]
    notes += [f"The fitted rows had {series(ranges)}, roughly."] if ranges else []
    notes += [SORTED] if len(rule.fits) > 1 and recipe.rises else []
    notes += map(marks.unmarked, rule.about.notes)
    blocks.append("\n".join(textwrap.fill(n, WIDTH) for n in [KEY, *notes]))
    return Printed("\n\n".join(blocks))
