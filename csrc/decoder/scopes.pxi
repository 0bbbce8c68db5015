# Frames, namespaces and their variables, and the definitions in a form that is quick to reach from C.

@cython.final
cdef class CodeFacts:
    cdef object code
    cdef tuple slots
    cdef dict slot_of
    cdef bytes wanted  # By slot, if the Machine reads only some variables.
    cdef int64_t first_line, argument_count

    def __cinit__(self, code, only):
        self.code, self.slots = code, code.slots
        self.first_line, self.argument_count = code.first_line, code.argument_count
        self.slot_of = {name: slot for slot, name in reversed(list(enumerate(self.slots)))}
        self.wanted = None if only is None else bytes([name in only for name in self.slots])


@cython.final
cdef class BlockFacts:
    cdef Table stores
    cdef tuple mutations
    cdef tuple no_mutation
    cdef int64_t line, last_line

    def __cinit__(self, block):
        cdef int64_t *row
        self.line, self.last_line, self.mutations = block.line, block.last_line, block.mutations
        self.stores, self.no_mutation = Table(2), ("", block.line)
        for slot, line in block.stores:
            row = self.stores.add()
            row[0], row[1] = slot, line


@cython.final
@cython.freelist(32)
cdef class Variable:
    cdef readonly object value
    cdef readonly int64_t changed
    # The rest serves the Tracker.
    cdef Scope scope
    cdef str name, text, note
    cdef object seen
    cdef Watch watch, route
    cdef Node holder
    cdef int64_t step, call, line, code, label
    cdef int kind
    cdef bint followed, queued, touched, borrowed

    def __cinit__(self):
        self.value = self.seen = UNSET
        self.changed = self.label = -1


@cython.final
@cython.freelist(8)
cdef class Scope:
    """A frame, whose variables go by slot, or a namespace, whose variables go by name."""

    cdef readonly dict variables
    cdef readonly object code  # None for a module's namespace.
    cdef readonly int64_t call, block, line, globals, namespace
    cdef int64_t code_id, row  # The second serves the CallReader.
    cdef CodeFacts facts
    cdef bint active, is_frame, is_behind  # The last: the Tracker has passed over a change to one of its objects.
    cdef object exception

    def __cinit__(self):
        self.variables = {}
        self.block = self.namespace = self.code_id = self.row = -1
        self.active = True
        self.exception = UNSET
