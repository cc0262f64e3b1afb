"""Makes the text of a plot fit the room that its Axes has, whenever the figure is drawn.

Text is wrapped first. A figure that we made then grows in height, and in any other the type gets
smaller. Without a layout engine, the Axes shrinks to make room. Lengths are in points.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np
from matplotlib import layout_engine, ticker, transforms
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from .text import Setter

if TYPE_CHECKING:
    from .layers import Layer

P = TypeVar("P", bound="Pane")
SCALES = (1.0, 0.875, 0.8, 0.72, 0.65, 0.58, 0.5, 0.44)  # of the type, in the order of trying
PAD, GAP = 3.5, 4.0  # at the figure's edge, and between two texts
STUBS = 0.5  # the most of the width that the labels of rows take
LEAST_WIDTH, LEAST_HEIGHT = 0.2, 0.3  # of the room, for the plot itself
AMPLE, TALLEST = 130.0, 40 * 72.0  # the height of a plot, and of a figure that grows
ENGINES = (layout_engine.ConstrainedLayoutEngine, layout_engine.TightLayoutEngine)


class Needs(NamedTuple):
    """The room around the Axes that a panel takes, and the least and the best height within it."""

    left: float = 0.0
    right: float = 0.0
    under: float = 0.0
    least: float = 0.0
    best: float = 0.0


class Pane:
    """Text that a plot lays out for itself, such as a table."""

    has_rows = False  # whether it sets the labels of the vertical axis

    def __init__(self, ax: Axes) -> None:
        self.ax = ax

    def arrange(self, fit: Fitter, room: Bbox, drop: float) -> Needs:
        """Set the text. The axis and its label reach `drop` under the Axes."""
        raise NotImplementedError

    def settle(self, fit: Fitter, renderer: Any) -> None:
        """The last word, once the Axes has its place."""


class Fitter(Artist):
    """The one artist of an Axes that fits its text, and that keeps room for panels and legend."""

    zorder = -np.inf

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.ax, self.setter = ax, Setter(ax.figure)
        self.layers: list[Layer] = []
        self.panels: list[Pane] = []
        self.made: tuple[float, ...] = ()  # the figure's size, while it is as we made it
        self.cell = Bbox.unit()  # the Axes's share of the figure
        self._needs, self._under, self._state = Needs(), 0.0, tuple[object, ...]()
        self._legend: Legend | None = None
        self._columns = 0  # of a legend that is under the plot
        self._shift = transforms.Affine2D()
        self._hidden: list[Text] = []
        self._placed_by_engine, self._handle, self._inside = False, 0.0, Bbox.unit()
        self.set_clip_on(False)

    @classmethod
    def of(cls, ax: Axes) -> Fitter:
        if (found := next((each for each in ax.artists if isinstance(each, Fitter)), None)) is None:
            ax.add_artist(found := cls(ax))
        return found

    def panel(self, kind: type[P]) -> P:
        if (found := next((each for each in self.panels if isinstance(each, kind)), None)) is None:
            self.panels.append(found := kind(self.ax))
        return found

    @property
    def _root(self) -> Any:
        return self.ax.figure.canvas.figure

    @property
    def inches(self) -> transforms.Affine2D:
        return self._root.dpi_scale_trans

    def points(self, box: transforms.BboxBase) -> Bbox:
        return Bbox(box.get_points() * 72 / self._root.dpi)

    def finish(self, legend: dict[str, Any]) -> None:
        """Make the legend, and fit everything for the first time."""
        self.setter.use(RendererAgg(1, 1, self._root.dpi))
        self.cell = self._share()
        self._make_legend(legend)
        self._fit(self.setter.renderer, first=True)

    # A figure asks this of every child of an Axes just before its layout, as it does of an inset.
    def get_axes_locator(self) -> Callable[[Artist, Any], None]:
        return self._before_layout

    def apply_aspect(self, position: None) -> None:
        """Nothing is left to do."""

    def _before_layout(self, _: Artist, renderer: Any) -> None:
        # savefig draws a second time with the engine off, and with a locator if it crops.
        is_off = self._placed_by_engine and not isinstance(self._root.get_layout_engine(), ENGINES)
        is_cropped = self.ax.get_axes_locator() is not None
        if is_cropped or (is_off and self._state[:2] == self._now(renderer)[:2]):
            return
        if self._state != self._now(renderer):
            self._fit(renderer)
            self._state = self._now(renderer)

    def _now(self, renderer: Any) -> tuple[object, ...]:
        """Whatever a fit depends on."""
        ax, root = self.ax, self._root
        texts = [*self._titles, ax.xaxis.label, ax.yaxis.label, *self._legend_texts]
        texts += [
            t for axis in (ax.xaxis, ax.yaxis) if _is_named(axis) for t in axis.get_ticklabels()
        ]
        words = {(text.get_text(), text.get_fontsize()) for text in texts}
        place = None if self._placed_by_engine else ax.get_position(True).bounds
        return *root.get_size_inches(), root.dpi, type(renderer), len(root.axes), words, place

    def _fit(self, renderer: Any, first: bool = False) -> None:
        ax, engine, setter = self.ax, self._root.get_layout_engine(), self.setter
        managed = isinstance(engine, ENGINES) and bool(ax.get_subplotspec()) and ax.get_in_layout()
        self._placed_by_engine, self._state = managed, ()
        setter.use(renderer)
        self._reveal()
        before = ax.get_position(True).bounds
        home = setter.given("position", before)
        grows = first and managed and tuple(self._root.get_size_inches()) == self.made
        for setter.scale in SCALES:
            self._lay_out(None if managed else Bbox.from_bounds(*home))
            if grows and self._is_wide_enough():
                self._grow()
            if managed and not first and self._is_wide_enough() and self._is_tall_enough():
                self._follow(engine)
            if self._is_wide_enough() and self._is_tall_enough():
                break
        else:
            if managed and not first:
                self._follow(engine)
        if managed and first and not grows:
            self._move(Bbox.from_bounds(*before))
        if not managed:
            setter.gave("position", home, ax.get_position(True).bounds)
        setter.use(None)

    def _is_wide_enough(self) -> bool:
        return self.points(self.ax.bbox).width >= LEAST_WIDTH * self.cell.width

    def _is_tall_enough(self) -> bool:
        least = self._needs.least or min(LEAST_HEIGHT * self.cell.height, AMPLE / 2)
        return self.points(self.ax.bbox).height >= least

    def _grow(self) -> None:
        for _ in range(4):  # since a taller plot has fewer lines in its vertical label
            lacking = (self._needs.best or AMPLE) - self._inside.height
            if lacking < 1 or self.cell.height >= TALLEST - 2 * PAD - 1:
                return
            height = min(self._root.get_figheight() * 72 + lacking, TALLEST)
            self._root.set_figheight(height / 72)
            self.made = tuple(self._root.get_size_inches())
            self._lay_out(None)

    def _lay_out(self, home: Bbox | None) -> None:
        """Set the text and place the Axes in turn, within its cell and any `home`."""
        self.cell = cell = self._share()
        to_points = self.ax.figure.transSubfigure + transforms.Affine2D().scale(72 / self._root.dpi)
        most = cell if home is None else home.transformed(to_points)
        for _ in range(5):
            self._arrange(cell)
            box, tight = self.points(self.ax.bbox), self._extent()
            low = np.maximum(cell.p0 + box.p0 - tight.p0, most.p0)
            high = np.minimum(cell.p1 + box.p1 - tight.p1, most.p1)
            self._inside = Bbox([low, high])
            least = np.minimum(
                0.15 * np.array(cell.size), most.size
            )  # so that text still has a width to wrap to
            low = np.minimum(low, most.p1 - least)
            wanted = Bbox([low, np.maximum(high, low + least)])
            if np.abs(wanted.get_points() - box.get_points()).max() < 0.3:
                break
            self._move(wanted.transformed(to_points.inverted()))

    def _follow(self, engine: Any) -> None:
        """Set the text again in the room that the layout engine gives, beside any other Axes."""
        for _ in range(3):
            before = self.points(self.ax.bbox).get_points()
            engine.execute(self._root)
            if np.abs(self.points(self.ax.bbox).get_points() - before).max() < 1:
                break
            self._arrange(self._extent())

    def _move(self, position: Bbox) -> None:
        counted = self.ax.get_in_layout()
        self.ax.set_position(position)
        self.ax.set_in_layout(counted)

    def _extent(self) -> Bbox:
        box = self.ax.get_tightbbox(self.setter.renderer, for_layout_only=True)
        return self.points(box or self.ax.bbox)

    def _share(self) -> Bbox:
        """The part of the figure between this Axes's neighbours. Most of a gap is for labels."""
        figure = self.ax.figure

        def place(ax: Axes) -> Bbox:
            spec = ax.get_subplotspec()
            box = spec.get_position(self._root) if spec else ax.get_position(True)
            return self.points(box.transformed(figure.transSubfigure))

        own, cell = place(self.ax), self.points(figure.bbox).padded(-PAD).get_points()
        for other in (place(ax) for ax in figure.axes if ax.figure is figure and ax.get_visible()):
            for way, kept in ((0, 8.0), (1, 18.0)):  # by the one on the left, or by a title below
                if min(own.p1[1 - way], other.p1[1 - way]) <= max(
                    own.p0[1 - way], other.p0[1 - way]
                ):
                    continue
                if (gap := own.p0[way] - other.p1[way]) > -1e-6:
                    cell[0, way] = max(cell[0, way], other.p1[way] + min(gap / 2, kept + GAP))
                elif (gap := other.p0[way] - own.p1[way]) > -1e-6:
                    cell[1, way] = min(cell[1, way], own.p1[way] + min(gap / 2, kept))
        return Bbox(cell)

    @property
    def _titles(self) -> list[Text]:
        own = set(self.ax.texts)
        return [c for c in self.ax.get_children() if isinstance(c, Text) and c not in own]

    @property
    def _legend_texts(self) -> list[Text]:
        ours = self._legend is not None and self._legend is self.ax.get_legend()
        return list(self._legend.get_texts()) if self._legend and ours else []

    def _arrange(self, room: Bbox) -> None:
        """Set every text for the Axes as it is now placed."""
        ax, setter, box = self.ax, self.setter, self.points(self.ax.bbox)
        if ticks := ax.xaxis.get_major_ticks(1):
            size = setter.given("ticks", ticks[0].label1.get_fontsize())
            ax.tick_params(labelsize=setter.gave("ticks", size, size * setter.scale))
        if _is_named(ax.xaxis) and len(places := ax.get_xticks()):
            gaps = np.diff(np.sort(self._along(places, 0)))
            self.name_ticks(ax.xaxis, gaps.min(initial=box.width) - GAP)
        needs = [Needs()]
        if _is_named(ax.yaxis) and not any(panel.has_rows for panel in self.panels):
            needs.append(self._rows(box))
        setter.set(ax.yaxis.label, box.height)
        for text in (ax.xaxis.label, *self._titles):
            width = setter.set(text, room.width)[0]
            lead = {"left": 0, "center": 0.5, "right": 1}[text.get_horizontalalignment()] * width
            x = setter.given((text, "x"), text.get_position()[0])
            start = _within(box.x0 + x * box.width - lead, width, room)
            text.set_x(setter.gave((text, "x"), x, (start + lead - box.x0) / box.width))
        axis = ax.xaxis.get_tightbbox(setter.renderer)
        drop = max(box.y0 - self.points(axis).y0, 0) if axis else 0.0
        needs += [panel.arrange(self, room, drop) for panel in self.panels]
        self._needs = Needs(*np.max(needs, axis=0))
        self._under = self._set_legend(room, box, max(drop, self._needs.under))

    def _along(self, places: Iterable[float], way: int) -> np.ndarray:
        """Where some values of an axis are."""
        along = self.ax.get_yaxis_transform() if way else self.ax.get_xaxis_transform()
        at = np.array([(0, place) if way else (place, 0) for place in places])
        return along.transform(at)[:, way] * 72 / self._root.dpi

    def name_ticks(self, axis: Axis, room: float) -> np.ndarray:
        """Wrap the labels of an axis, and give the width and height of each."""
        setter, like = self.setter, axis.get_major_ticks(1)[0].label1
        now = axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))
        words = setter.given(axis, now)
        if (
            wrapped := setter.gave(axis, words, [setter.wrap(w, like, room, True) for w in words])
        ) != now:
            axis.set_ticklabels(wrapped)
        return np.array([setter.size(text, like) for text in wrapped])

    def _rows(self, box: Bbox) -> Needs:
        """The heights at which the labels of rows clear each other."""
        if not len(places := self.ax.get_yticks()) or not self.ax.get_yticklabels():
            return Needs()
        heights, at = (
            self.name_ticks(self.ax.yaxis, STUBS * self.cell.width)[:, 1],
            self._along(places, 1),
        )
        order = np.argsort(at)
        gaps = np.maximum(np.diff(at[order]), 1e-3) / box.height
        spans = (heights[order][1:] + heights[order][:-1]) / 2
        least = max((spans / gaps).max(initial=0), heights.max())
        return Needs(least=least, best=max(((spans + GAP) / gaps).max(initial=0), least + 2 * GAP))

    def _make_legend(self, options: dict[str, Any]) -> None:
        ax = self.ax
        handles = options.pop("handles", None) or ax.get_legend_handles_labels()[0]
        found = {str(handle.get_label()): handle for handle in handles}
        if not found:
            return
        size, room = options["fontsize"], self.cell.width
        self._handle = size * (
            options.get("handlelength", 2.0) + options.get("handletextpad", 0.8) + 1
        )
        widths = [self.setter.size(name, Text(fontsize=size))[0] + self._handle for name in found]
        is_large = max(widths) > 0.6 * room or len(found) * 1.7 * size > 0.4 * self.cell.height
        self._columns = 0
        if is_large or "bbox_to_anchor" in options:
            each = int(np.clip(room // max(widths), 1, len(found)))
            self._columns = len(found) if sum(widths) <= room else each
            shift = self._shift + transforms.Affine2D().scale(1 / 72) + self.inches
            corner = transforms.ScaledTranslation(0, 0, cast(Any, ax.transAxes))
            options = options | {"loc": "upper left", "ncols": self._columns, "columnspacing": 1}
            options |= {"bbox_to_anchor": (0, 0), "bbox_transform": shift + corner}
            options |= {"borderaxespad": 0, "borderpad": 0, "labelspacing": 0.3}
        self._legend = ax.legend(found.values(), found, **options)
        self._legend.set_in_layout(False)

    def _set_legend(self, room: Bbox, box: Bbox, drop: float) -> float:
        """Wrap and place the legend, and give how far under the Axes everything reaches."""
        if not (texts := self._legend_texts) or (legend := self._legend) is None:
            return drop
        most, renderer = room.width if self._columns else box.width - 4 * GAP, self.setter.renderer
        for width in (np.inf, most / max(self._columns, 1) - self._handle):
            for text in texts:
                self.setter.set(text, max(width, 4 * float(text.get_fontsize())))
            if (own := self.points(legend.get_window_extent(renderer))).width <= most:
                break
        if not self._columns:
            return drop
        start = _within(box.x0 + (box.width - own.width) / 2, own.width, room)
        self._shift.clear().translate(start - box.x0, -drop - GAP)
        return drop + GAP + own.height if legend.get_visible() else drop

    def get_window_extent(self, renderer: Any = None) -> Bbox:
        """The Axes, with the room that its panels and its legend take."""
        beyond = np.array([[-self._needs.left, -self._under], [self._needs.right, 0]])
        return Bbox(self.ax.bbox.get_points() + beyond * self._root.dpi / 72)

    def draw(self, renderer: Any) -> None:
        """Before all else, leave out the numbers of an axis that would touch."""
        self._reveal()
        for axis in (self.ax.xaxis, self.ax.yaxis):
            if not _is_named(axis):
                low, high = sorted(axis.get_view_interval())
                at = zip(axis.get_majorticklabels(), axis.get_majorticklocs(), strict=False)
                shown = {place: text for text, place in at if low <= place <= high}
                null = 1 if axis.get_scale() == "log" else 0
                self.thin([*shown.values()], renderer, [*shown].index(null) if null in shown else 0)
        for panel in self.panels:
            panel.settle(self, renderer)

    def thin(self, texts: Sequence[Text], renderer: Any, kept: int = 0) -> None:
        """Show every so many of some texts in a line, the `kept` one among them, so none touch."""
        pad = renderer.points_to_pixels(0.75)
        boxes = [text.get_window_extent(renderer).padded(pad) for text in texts]
        for step in range(1, len(texts) + 1):
            if not any(a.overlaps(b) for a, b in itertools.pairwise(boxes[kept % step :: step])):
                self._hidden += [text for i, text in enumerate(texts) if (i - kept) % step]
                break
        for text in self._hidden:
            text.set_visible(False)

    def _reveal(self) -> None:
        while self._hidden:
            self._hidden.pop().set_visible(True)


def _is_named(axis: Axis) -> bool:
    """Whether its ticks were given words."""
    named = isinstance(axis.get_major_formatter(), ticker.FuncFormatter | ticker.FixedFormatter)
    return named and isinstance(axis.get_major_locator(), ticker.FixedLocator)


def _within(start: float, width: float, room: Bbox) -> float:
    return max(min(start, room.x1 - width), room.x0)
