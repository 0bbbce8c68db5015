"""Changing a running frame. `_surgery.pyi` describes each function."""

cdef extern from "Python.h":
    int PyCompile_OpcodeStackEffectWithJump(int opcode, int argument, int jump)

cdef extern from "surgery_frames.h":
    object surgery_peek(object frame, int slot, object empty)
    object surgery_exchange(object frame, int slot, object value)
    object surgery_namespace(object frame)
    object surgery_slot_names(object code)
    object surgery_opcodes()
    object surgery_stand_in(object outcome, int raises)
    void surgery_substitute(object name, object choose)
    void surgery_die_after(double seconds)

OPCODES = surgery_opcodes()


def peek(frame, int slot, empty):
    return surgery_peek(frame, slot, empty)


def exchange(frame, int slot, value):
    return surgery_exchange(frame, slot, value)


def namespace(frame):
    return surgery_namespace(frame)


def slot_names(code):
    return surgery_slot_names(code)


def stack_effect(int opcode, int argument, bint jump):
    return PyCompile_OpcodeStackEffectWithJump(opcode, argument, jump)


def stand_in(outcome, bint raises):
    return surgery_stand_in(outcome, raises)


def substitute(str name not None, choose):
    surgery_substitute(name, choose)


def die_after(double seconds):
    surgery_die_after(seconds)
