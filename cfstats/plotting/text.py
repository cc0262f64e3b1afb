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

    def __init__(self) -> None:
        self._given: dict[Hashable, tuple[Any, Any]] = {}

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
        lines, font = words.split("\n"), like.get_fontproperties()
        measure = self.renderer.get_text_width_height_descent
        widest = max(measure(line, font, False)[0] if line else 0 for line in lines)
        height = len(lines) * LEADING * font.get_size_in_points()
        return widest / self.renderer.points_to_pixels(1), height if words else 0.0

    def wrap(self, words: str, like: Text, room: float) -> str:
        """Break lines between words, and within a word that is too long alone."""
        if cbook.is_math_text(words) or self.size(words, like)[0] <= room:
            return words
        lines = []
        for paragraph in words.split("\n"):
            line = ""
            for word in WORDS.findall(paragraph):
                if line and self.size(f"{line} {word}", like)[0] <= room:
                    line = f"{line} {word}"
                else:
                    *whole, last = self._broken(word, like, room)
                    lines += [line] * bool(line) + whole
                    line = last
            lines.append(line)
        return "\n".join(lines)

    def _broken(self, word: str, like: Text, room: float) -> list[str]:
        if self.size(word, like)[0] <= room:
            return [word]
        pieces = re.findall(r"[^-_/: ]+[-_/: ]*|[-_/: ]+", word)
        lines = [""]
        for piece in pieces if len(pieces) > 1 else re.findall(r"\\\$|.", word):
            if lines[-1] and self.size((lines[-1] + piece).strip(), like)[0] > room:
                lines.append("")
            if len(pieces) > 1 and not lines[-1]:
                lines[-1:] = self._broken(piece, like, room)
            else:
                lines[-1] += piece
        return lines
