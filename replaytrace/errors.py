"""The one exception that fronts turn into a message and exit code 2."""


class ReplaytraceError(Exception):
    """A mistake that the user can mend. The message gives the cause and the remedy."""
