"""Draws the lessons' causal diagrams."""

from itertools import pairwise

import matplotlib.pyplot as plt


def draw(nodes, paths, *, unmeasured=(), given=(), marked=(), title=None, ax=None):
    """Draw a causal diagram, and return its Axes.

    Parameters
    ----------
    nodes : dict
        Each variable's place, as (x, y). A step of 1 in x has room for about 14 letters.
    paths : list of str
        Chains of arrows, such as "Age > Drug > Death".
    unmeasured, given : list of str
        Variables to draw in a dashed oval, and variables that are conditioned on, in a box.
    marked : list of str
        More chains of arrows, to draw thick and in colour.
    """
    xs, ys = zip(*nodes.values(), strict=True)
    if ax is None:
        size = 1.5 * (max(xs) - min(xs) + 1.2), 0.9 * (max(ys) - min(ys) + 0.8) + 0.3 * bool(title)
        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.set(xlim=(min(xs) - 0.6, max(xs) + 0.6), ylim=(min(ys) - 0.4, max(ys) + 0.4))
    ax.set_title(title, fontsize="medium")
    ax.set_axis_off()

    texts = {}
    for name, place in nodes.items():
        box = {"boxstyle": "square,pad=0.35", "fc": "none", "ec": "none"}
        if name in given:
            box |= {"ec": "black"}
        if name in unmeasured:
            box |= {"boxstyle": "round,pad=0.35,rounding_size=0.8", "ec": "0.3", "ls": "--"}
        texts[name] = ax.text(*place, name, ha="center", va="center", bbox=box)

    for chains, colour, width in (paths, "0.2", 1), (marked, "#D55E00", 2):
        for chain in chains:
            for cause, effect in pairwise(chain.split(" > ")):
                arrow = {"arrowstyle": "-|>", "color": colour, "lw": width}
                arrow |= {"patchA": texts[cause].get_bbox_patch()}
                arrow |= {"patchB": texts[effect].get_bbox_patch()}
                # Drawn after the words, since only then do their boxes have a size.
                ax.annotate("", nodes[effect], nodes[cause], arrowprops=arrow, zorder=4)
    return ax
