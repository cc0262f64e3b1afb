"""Several results on one Axes: styles that go on from the last, one legend and one true title."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ..errors import CfstatsError
from .look import FONT_SIZE, literal

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.container import Container
    from matplotlib.text import Text

UNTITLED = ("result", "quantity")


@dataclass(eq=False)
class Layer:
    """What one call draws. `about` has the words for each label that all its series share."""

    ax: Axes
    about: Mapping[str, str]
    label: str | None
    units: Hashable
    earlier: Sequence[Layer]
    series: list[tuple[Artist | Container, str]] = field(default_factory=list)
    captions: list[tuple[Text, str]] = field(default_factory=list)  # named as the series are
    title: str = ""

    @property
    def first(self) -> int:
        """The first style that no earlier layer has."""
        return sum(len(each.series) for each in self.earlier)

    def add(self, artist: Artist | Container, name: str) -> None:
        """Enter a series, with the words that tell it from this layer's others."""
        self.series.append((artist, name))

    def quantity(self, name: str) -> str:
        """The name of the axis, unless the layers differ in it."""
        self.about = {**self.about, "quantity": name}
        return (
            name
            if all(each.about.get("quantity", name) == name for each in self.earlier)
            else "Estimate"
        )

    def close(self, title: str, side: Literal["center", "right"] = "right") -> None:
        """Name every layer's series by what tells them apart, and title what they share."""
        layers, ax = [*self.earlier, self], self.ax
        shared = [
            k for k, text in self.about.items() if all(o.about.get(k) == text for o in layers)
        ]
        heads = [
            each.label or ", ".join(text for k, text in each.about.items() if k not in shared)
            for each in layers
        ]
        names = [_named(each, head) for each, head in zip(layers, heads, strict=True)]
        every = [name for own in names for name in set(own)]
        if self.earlier and (len(set(every)) < len(every) or "" in every):
            heads = [
                each.label or ", ".join(filter(None, [f"Result {number}", head]))
                for number, (each, head) in enumerate(zip(layers, heads, strict=True), 1)
            ]
        for each, head in zip(layers, heads, strict=True):
            for (artist, _), name in zip(each.series, _named(each, head), strict=True):
                artist.set_label(literal(name) or "_")
            for text, name in each.captions:
                text.set_text(literal(": ".join(filter(None, [head, name]))))
        if any(key not in (*shared, *UNTITLED) for key in self.about):
            title = ", ".join(self.about[key] for key in shared if key not in UNTITLED)
        ours = {"", *("".join(each.title.split()) for each in self.earlier)}
        self.title = literal(title)
        if all("".join(ax.get_title(s).split()) in ours for s in ("left", "center", "right")):
            ax.set_title(self.title, loc=side, fontsize=FONT_SIZE)


def _named(layer: Layer, head: str) -> list[str]:
    return [": ".join(filter(None, [head, name])) for _, name in layer.series]


def layer(
    ax: Axes, about: Mapping[str, str], label: object = None, units: Hashable = None
) -> Layer:
    """Begin to draw one result. Those that share an Axes must have the same `units`."""
    from .fitting import Fitter

    layers = Fitter.of(ax).layers
    if any(each.units != units for each in layers):
        raise CfstatsError(
            "This Axes already has a plot of another kind or on another scale, such as a ratio "
            "beside a difference, or percentages beside proportions. Use an Axes for each."
        )
    if layers:
        ax.set_autoscale_on(True)
    layers.append(Layer(ax, about, None if label is None else str(label), units, tuple(layers)))
    return layers[-1]
