"""The one exception that fronts turn into a message and exit code 2, and the check for cancelled work."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import Event


class ReplaytraceError(Exception):
    """A mistake that the user can mend. The message gives the cause and the remedy."""


def check_cancel(cancel: "Event | None") -> None:
    """Raise ReplaytraceError if the caller has cancelled the work."""
    if cancel is not None and cancel.is_set():
        raise ReplaytraceError("Cancelled.")
