"""Asks the kernel to stop this process and its children from changing anything outside themselves."""

def restrict_files(folders: list[bytes]) -> int:
    """Allow writing only beneath these folders. Returns Landlock's version, or a negative errno."""

def restrict_calls(signals_scoped: bool) -> int:
    """Refuse the system calls that reach outside. Returns 0, or a negative errno."""
