"""The kinds of input that front ends treat specially, for comparing with `Input.kind`."""

from replaytrace.wire.files import FILE, OUTPUT

__all__ = ["FILE", "OUTPUT"]
