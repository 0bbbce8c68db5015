"""Reads and changes a running frame, and tells which frame made an object. `_frames.pyi` describes each function."""

cdef extern from "Python.h":
    int PyCompile_OpcodeStackEffectWithJump(int opcode, int argument, int jump)

cdef extern from "cpython/frames.h":
    object frames_peek(object frame, int slot, object empty)
    object frames_exchange(object frame, int slot, object value)
    object frames_namespace(object frame)
    object frames_slot_names(object code)
    object frames_opcodes()
    object frames_stand_in(object outcome, int raises)
    void frames_substitute(object name, object choose)
    void allocations_trace(object files, object builtins)
    object allocations_site(object value)

cdef extern from "linux/process.h":
    void process_die_after(double seconds)

OPCODES = frames_opcodes()


def peek(frame, int slot, empty):
    return frames_peek(frame, slot, empty)


def exchange(frame, int slot, value):
    return frames_exchange(frame, slot, value)


def namespace(frame):
    return frames_namespace(frame)


def slot_names(code):
    return frames_slot_names(code)


def stack_effect(int opcode, int argument, bint jump):
    return PyCompile_OpcodeStackEffectWithJump(opcode, argument, jump)


def stand_in(outcome, bint raises):
    return frames_stand_in(outcome, raises)


def substitute(str name not None, choose):
    frames_substitute(name, choose)


def trace_allocations(frozenset files not None, builtins):
    allocations_trace(files, builtins)


def allocation_site(value):
    return allocations_site(value)


def die_after(double seconds):
    process_die_after(seconds)
