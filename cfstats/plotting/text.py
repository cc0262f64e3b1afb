"""Setting text: its width, its breaks, and its size."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

from matplotlib import cbook
from matplotlib.text import Text

LEADING = 1.2  # the height of a line, in font sizes
# A level of confidence, and a sign with its number, stay on one line if they can.
WORDS = re.compile(r"\(\d[\d.]*% CI\)|[<>≤≥=] \S+|\S+")


class Setter:
    """Wraps and scales text, always from what its author last gave it. Lengths are in points."""

    renderer: Any = None  # while it is at work
    scale = 1.0

    def __init__(self, figure: Any) -> None:
        self.figure = figure
        self._given: dict[Hashable, tuple[Any, Any]] = {}
        self._known: dict[Hashable, float] = {}

    def use(self, renderer: Any) -> None:
        """Begin to measure with a renderer, or with None stop."""
        self.renderer, self._known = renderer, {}

    def given(self, key: Hashable, now: Any) -> Any:
        """What was there before `gave`, unless it has been changed since."""
        before, after = self._given.get(key, (now, now))
        return before if now == after else now

    def gave(self, key: Hashable, before: Any, after: Any) -> Any:
        self._given[key] = before, after
        return after

    def resize(self, text: Text) -> float:
        size = self.given((text, "size"), text.get_fontsize())
        text.set_fontsize(self.gave((text, "size"), size, size * self.scale))
        return size * self.scale

    def set(self, text: Text, room: float = float("inf")) -> tuple[float, float]:
        """Fit a text to a width, and give its width and height."""
        self.resize(text)
        words = self.given(text, text.get_text())
        text.set_text(self.gave(text, words, self.wrap(words, text, room)))
        return self.size(text.get_text(), text)

    def size(self, words: str, like: Text) -> tuple[float, float]:
        """The width and height of some lines, in the font of another text."""
        lines = words.split("\n")
        if (key := (len(lines), like.get_fontsize())) not in self._known:
            probe = Text(
                text="\n".join(["lp"] * len(lines)), fontproperties=like.get_fontproperties()
            )
            probe.set_figure(self.figure)
            self._known[key] = probe.get_window_extent(self.renderer).height * 72 / self.figure.dpi
        return max(self._width(line, like) for line in lines), self._known[key] * bool(words)

    def _width(self, line: str, like: Text) -> float:
        if (key := (line, like.get_fontsize(), like.get_fontweight())) not in self._known:
            measure, font = self.renderer.get_text_width_height_descent, like.get_fontproperties()
            pixels = measure(line, font, False)[0] if line else 0.0
            self._known[key] = pixels / self.renderer.points_to_pixels(1)
        return self._known[key]

    def wrap(self, words: str, like: Text, room: float, afresh: bool = False) -> str:
        """Break lines between words, and within one that is too long, keeping any unless `afresh`."""
        if cbook.is_math_text(words) or self.size(words, like)[0] <= room:
            return words
        lines = []
        for paragraph in [words] if afresh else words.split("\n"):
            line = ""
            for word in WORDS.findall(paragraph):
                if line and self._width(f"{line} {word}", like) <= room:
                    line = f"{line} {word}"
                else:
                    *whole, last = self._broken(word, like, room)
                    lines += [line] * bool(line) + whole
                    line = last
            lines.append(line)
        return "\n".join(lines)

    def _broken(self, word: str, like: Text, room: float) -> list[str]:
        if self._width(word, like) <= room:
            return [word]
        pieces = re.findall(r"[^-_/: ]+[-_/: ]*|[-_/: ]+", word)
        lines = [""]
        for piece in pieces if len(pieces) > 1 else re.findall(r"\\\$|.", word):
            if lines[-1] and self._width((lines[-1] + piece).strip(), like) > room:
                lines.append("")
            if len(pieces) > 1 and not lines[-1]:
                lines[-1:] = self._broken(piece, like, room)
            else:
                lines[-1] += piece
        return lines
