"""One look for every plot. Nothing here changes matplotlib's global settings.

A plot begins with `axes` and ends with `finish`, which fits its text to the room that it has.
matplotlib is slow to load, so `fitting` and `forest`, which need its classes, are imported late.
"""

from .layers import Layer, layer
from .look import (
    BELOW,
    COLUMN_WIDTH,
    FONT_SIZE,
    GUIDE,
    PAGE_WIDTH,
    axes,
    below,
    colour,
    curve,
    finish,
    line_style,
    literal,
    log_axis,
    point_style,
    points,
)

__all__ = [
    "BELOW", "COLUMN_WIDTH", "FONT_SIZE", "GUIDE", "PAGE_WIDTH", "Layer", "axes", "below", "colour",
    "curve", "finish", "layer", "line_style", "literal", "log_axis", "point_style", "points",
]  # fmt: skip
