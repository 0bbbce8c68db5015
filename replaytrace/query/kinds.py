"""The kinds of input that front ends treat specially, for comparing with `Input.kind`."""

from replaytrace.wire.files import OUTPUT
from replaytrace.wire.inputs import CLOCK, ENTROPY

__all__ = ["CLOCK", "ENTROPY", "OUTPUT"]
