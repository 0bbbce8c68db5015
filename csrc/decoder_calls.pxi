# Collects the arguments and results of calls, and new exceptions, each as it was at its own step.

cdef enum:
    MAX_COPIED_NODES = 500


@cython.final
cdef class CallReader(Machine):
    """Reads the `wanted` calls, or all of them. With a `text_limit` it keeps text, and otherwise copies of values."""

    cdef readonly dict arguments, results
    cdef readonly list raises
    cdef object wanted
    cdef Py_ssize_t text_limit
    cdef list begun, ended, thrown

    def __init__(self, definitions, wanted=None, Py_ssize_t text_limit=0):
        Machine.__init__(self, definitions)
        self.wanted, self.text_limit = wanted, text_limit
        self.arguments, self.results, self.raises = {}, {}, []
        self.begun, self.ended, self.thrown = [], [], []

    def run(self):
        self.run_to(INT64_MAX)
        self.settle()

    cdef int entered(self, Scope frame, int op) except -1:
        if op == CALL and (self.wanted is None or frame.call in self.wanted):
            self.begun.append(frame)
        return 0

    cdef int left(self, Scope frame, int op, result) except -1:
        if op != YIELD and result is not UNSET and (self.wanted is None or frame.call in self.wanted):
            self.ended.append((frame.call, result))
        return 0

    cdef int raised(self, Scope frame, int64_t origin) except -1:
        # Until the next step begins, the callers that it passes through report the same origin.
        if origin == self.step and not (self.thrown and type_name(self.thrown[-1][4]) == type_name(frame.exception)):
            self.thrown.append((origin, frame.call, frame.code, frame.line, frame.exception))
        return 0

    cdef object keep(self, value):
        return render(value, self.text_limit)[0] if self.text_limit else snapshot(value, MAX_COPIED_NODES)

    cdef int settle(self) except -1:
        cdef Scope frame
        cdef Variable variable
        if not (self.begun or self.ended or self.thrown):
            return 0
        for frame in self.begun:
            code = frame.code
            kept = {}
            for slot, variable in frame.variables.items():
                if 0 <= slot < code.argument_count and variable.value is not UNSET:
                    kept[slot] = self.keep(variable.value)
            named = [(code.slots[slot], kept[slot]) for slot in sorted(kept)]
            if self.text_limit:
                self.arguments[frame.call] = ", ".join([f"{name}={text}" for name, text in named])
            else:
                self.arguments[frame.call] = dict(named)
        for call, result in self.ended:
            self.results[call] = self.keep(result)
        for thrown in self.thrown:
            self.raises.append((*thrown[:4], snapshot(thrown[4], MAX_COPIED_NODES)))
        self.begun, self.ended, self.thrown = [], [], []
        return 0
