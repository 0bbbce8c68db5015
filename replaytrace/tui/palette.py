"""The two themes, and the colour of each role in a line of text."""

from __future__ import annotations

from functools import cache, lru_cache

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.strip import Strip
from textual.theme import Theme

from replaytrace.tui.text import Piece, fit

DARK = Theme(
    name="replaytrace-dark",
    primary="#6cb0f5",
    secondary="#56c2c0",
    accent="#6cb0f5",
    warning="#e8b75c",
    error="#f47b7b",
    success="#86cf8b",
    foreground="#d8dee7",
    background="#14181f",
    surface="#1b212b",
    panel="#28303d",
    dark=True,
)
LIGHT = Theme(
    name="replaytrace-light",
    primary="#0b5fc4",
    secondary="#0a7079",
    accent="#0b5fc4",
    warning="#8f5600",
    error="#c0242f",
    success="#1a7431",
    foreground="#21262d",
    background="#fdfdfc",
    surface="#f3f4f6",
    panel="#e2e6ec",
    dark=False,
)

VERDICT_INKS = {"fixed": "good", "broke": "bad", "changed": "changed", "same": "dim", "inconclusive": "keyword"}

# Role: its colour on a dark background and on a light one.
_INKS = {
    "dim": ("#8792a2", "#636c78"),
    "faint": ("#566070", "#9aa3ae"),
    "accent": ("#6cb0f5", "#0b5fc4"),
    "good": ("#86cf8b", "#1a7431"),
    "bad": ("#f47b7b", "#c0242f"),
    "changed": ("#e8b75c", "#8f5600"),
    "value": ("#56c2c0", "#0a7079"),
    "comment": ("#7d8898", "#68727f"),
    "keyword": ("#c79bf0", "#8238c9"),
    "string": ("#a5cf8f", "#2c6e23"),
    "number": ("#f0a070", "#b04a08"),
    "function": ("#6cb0f5", "#0b5fc4"),
    "builtin": ("#8fc7e8", "#25628a"),
    "differs": ("#ff9ad5", "#b0186f"),
}
# Role: the ink that tints the background, and how strongly.
_TINTS = {
    "on-cursor": ("accent", 0.30),
    "on-idle": ("dim", 0.16),
    "on-line": ("changed", 0.22),
    "on-block": ("changed", 0.08),
    "on-caller": ("good", 0.18),
    "on-failure": ("bad", 0.22),
    "on-differs": ("differs", 0.18),
}


class Palette:
    """Turns roles, such as `bold changed` or `soft-accent`, into styles that suit any Textual theme."""

    def __init__(self, dark: bool, background: Color) -> None:
        self._side = 0 if dark else 1
        self._background = background
        self.style = cache(self._style)
        # From one moment to the next, most lines on the screen stay as they were.
        self.strip = lru_cache(maxsize=2048)(self._strip)

    def _style(self, roles: str, base: Style) -> Style:
        return sum(map(self._one, roles.split()), base)

    def _strip(self, line: tuple[Piece, ...], width: int, base: Style, tint: str, end: Piece | None) -> Strip:
        """The line in exactly `width` cells on a tinted background, and then `end` on the plain one."""
        tinted = self.style(tint, base)
        segments = [Segment(text, self.style(roles, tinted)) for text, roles in fit(list(line), width)]
        segments.append(Segment(" " * (width - sum(segment.cell_length for segment in segments)), tinted))
        if end is not None:
            segments.append(Segment(end[0], self.style(end[1], base)))
        return Strip(segment for segment in segments if segment.text)

    def _one(self, role: str) -> Style:
        if role in _INKS:
            return Style(color=_INKS[role][self._side])
        if role.startswith("soft-"):
            return Style(color=self._background.blend(Color.parse(_INKS[role[5:]][self._side]), 0.5).rich_color)
        if role in _TINTS:
            ink, strength = _TINTS[role]
            return Style(bgcolor=self._background.blend(Color.parse(_INKS[ink][self._side]), strength).rich_color)
        return Style.parse(role)
