"""Asks the kernel to stop this process and its children from changing anything outside themselves."""

from collections.abc import Callable

def restrict_files(writable: list[bytes], readable: list[bytes]) -> int:
    """Allow writing only beneath `writable`, and reading only there and beneath `readable`, unless that is empty.

    Returns Landlock's version, or a negative errno.
    """

def restrict_calls(signals_scoped: bool, on_refusal: Callable[[str], object] | None) -> int:
    """Refuse the system calls that reach outside. Returns 0, or a negative errno.

    `on_refusal` is told what each such call was meant to do, as in "open a connection".
    """
