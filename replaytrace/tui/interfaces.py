"""What a pane may ask of its screen and of the application, which import the pane and so cannot be imported by it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from replaytrace.assistant.options import ModelOptions
from replaytrace.query.breakpoints import Breakpoints
from replaytrace.query.changes import ForkChange
from replaytrace.query.results import Moment
from replaytrace.query.run import Run
from replaytrace.query.session import Session
from replaytrace.tui.jobs import Jobs
from replaytrace.tui.palette import Palette


class Application(Protocol):
    """The state that all screens share, and the ways to open another screen."""

    home: str | None
    """The folder of recordings that the browser lists, or None for the default."""
    model: ModelOptions | None
    replays: bool
    """Whether to replay unasked, to make approximate values exact."""
    by_line: bool
    """Whether stepping stops at each line, or at each block."""
    seen: set[str]
    """Recordings that were opened or made here, which the browser lists wherever they lie."""
    breakpoints: Breakpoints
    jobs: Jobs
    palette: Palette

    def tell(self, message: str) -> None:
        """Show a message on the topmost full screen."""

    def leave(self) -> None:
        """Close the current screen."""

    def open_recording(self, folder: str, process: str | None = None, at: str | int | Moment | None = None) -> None:
        """Open a recording on a new screen."""

    def compare(self, a: Session | str, b: Session | str) -> None:
        """Open two recordings side by side."""

    def compare_with_relative(self, folder: str) -> None:
        """Ask which recording to compare this one with, then open the two."""

    def fork(self, session: Session, change: ForkChange, live: bool, refused: Callable[[str], object]) -> None:
        """Run a fork in the background, then show it beside its parent."""


class Debugger(Protocol):
    """A screen that shows one run or two."""

    runs: list[Run]
    run: Run
    """The run that keys act on."""

    def jump(self, where: Callable[[], Moment], run: Run | None = None, notice: str = "") -> None:
        """Move a run to the moment that `where` returns."""

    def tell(self, message: str) -> None:
        """Show a message in the status line."""
