"""Forks write to the value stack at depths that are worked out from the bytecode, so those must be right."""

import argparse
import asyncio.base_events
import contextlib
import dataclasses
import dis
import inspect
from collections.abc import Iterator
from types import CodeType, ModuleType

import pytest

from replaytrace.runtime.actions.bytecode import OP, Bytecode


def codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)


@pytest.mark.parametrize("module", [argparse, asyncio.base_events, contextlib, dataclasses])
def test_jumps_and_depths_agree_with_the_compiler(module: ModuleType) -> None:
    for code in codes(compile(inspect.getsource(module), "module", "exec")):
        read = Bytecode(code)
        depths = read.depths()
        assert 0 <= min(depths.values()) <= max(depths.values()) <= code.co_stacksize
        for instruction in dis.get_instructions(code):
            here = read.at[instruction.offset]
            if instruction.opcode in dis.hasjrel and instruction.opname != "END_ASYNC_FOR":
                assert here.target == instruction.argval
            if here.op == OP["RETURN_VALUE"]:
                assert depths[here.offset] == 1
