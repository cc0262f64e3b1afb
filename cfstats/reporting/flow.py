"""The flow diagram: who was in the data, who was excluded, and who was analysed in each arm."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import plotting
from ..errors import plural
from ..tables.accounting import Account, Flow, amount

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LINE, CHARACTER, PAD, GAP = 0.145, 0.066, 0.08, 0.25  # inches
SIDE = 2.9  # the width of the boxes above the arms


class Box:
    """Lines of text, wrapped to a width."""

    def __init__(self, lines: Sequence[str], width: float) -> None:
        most = max(int((width - 2 * PAD) / CHARACTER), 4)
        self.lines = [part for line in lines for part in textwrap.wrap(line, most)]
        self.width, self.height = width, LINE * len(self.lines) + 2 * PAD

    def draw(self, ax: Axes, centre: float, top: float) -> None:
        from matplotlib.patches import Rectangle

        corner = centre - self.width / 2, top
        ax.add_patch(Rectangle(corner, self.width, self.height, fill=False, linewidth=0.8))
        for number, line in enumerate(self.lines):
            at = centre, top + PAD + LINE * (number + 0.5)
            ax.text(*at, plotting.literal(line), ha="center", va="center", size=plotting.FONT_SIZE)


def _arm(flow: Flow, nouns: tuple[str, str]) -> list[str]:
    states = flow.outcomes if sum(map(bool, flow.outcomes.values())) > 1 else {}
    counts = [f"{name}: {count:,}" for name, count in states.items() if count]
    totals = [f"{name}: {amount(total)}" for name, total in flow.totals.items()]
    return [flow.source, flow.arm, plural(flow.analysed, *nouns), *counts, *totals]


def flow_diagram(account: Account) -> Axes:
    """A new figure. Its coordinates are inches from the top left."""
    total, nouns, width = account.total, account.nouns, plotting.PAGE_WIDTH
    groups = [flow for flow in account.groups if flow.analysed]
    lost = total.supplied - total.analysed
    reasons = [f"{reason}: {count:,}" for reason, count in total.excluded.items() if count]
    first = Box([f"{plural(total.supplied, *nouns)} in the data"], SIDE)
    excluded = Box([f"{lost:,} excluded" if lost else "None excluded", *reasons], SIDE)
    analysed = Box([f"{plural(total.analysed, *nouns)} analysed"], SIDE)
    step = min(width / max(len(groups), 1), SIDE + GAP)
    arms = [Box(_arm(flow, nouns), step - GAP / 2) for flow in groups]
    tallest = max((box.height for box in arms), default=0)

    aside = PAD + first.height + GAP / 2
    below = aside + excluded.height + GAP / 2
    fork = below + analysed.height + GAP * 0.7
    middle, height = width / 2, fork + GAP + tallest + PAD
    import matplotlib.pyplot as plt

    ax = plt.figure(figsize=(width, height)).add_axes((0, 0, 1, 1))
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        look = {"arrowstyle": "-|>", "color": "black", "lw": 0.8, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", end, start, arrowprops=look)

    first.draw(ax, middle, PAD)
    arrow((middle, PAD + first.height), (middle, below))
    excluded.draw(ax, middle + 2 * GAP + SIDE / 2, aside)
    arrow((middle, level := aside + excluded.height / 2), (middle + 2 * GAP, level))
    analysed.draw(ax, middle, below)
    centres = [middle + step * (number - (len(arms) - 1) / 2) for number in range(len(arms))]
    for box, centre in zip(arms, centres, strict=True):
        x, y = [middle, middle, centre], [below + analysed.height, fork, fork]
        ax.plot(x, y, color="black", linewidth=0.8)
        arrow((centre, fork), (centre, fork + GAP))
        box.height = tallest
        box.draw(ax, centre, fork + GAP)
    return ax
