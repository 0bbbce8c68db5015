# Collects the arguments and results of calls, and new exceptions, each as it was at its own step.

cdef enum:
    MAX_COPIED_NODES = 500


@cython.final
cdef class CallReader(Machine):
    """Reads the `wanted` calls, or all of them. With a `text_limit` it keeps text, and otherwise copies of values.

    The texts of all calls go into two columns, with a row for each CALL. Only earlier calls are then among `results`.
    """

    cdef readonly dict arguments, results
    cdef readonly list raises, argument_column, result_column
    cdef object wanted
    cdef Py_ssize_t text_limit
    cdef list begun, ended, thrown
    cdef Writer writer

    def __init__(self, definitions, wanted=None, Py_ssize_t text_limit=0):
        Machine.__init__(self, definitions)
        self.wanted, self.text_limit = wanted, text_limit
        self.arguments, self.results, self.raises = {}, {}, []
        self.begun, self.ended, self.thrown = [], [], []
        self.writer, self.argument_column, self.result_column = Writer(), [], []
        self.lazy = self.arguments_only = True

    def run(self):
        self.play(INT64_MAX)
        self.settle()

    cdef int entered(self, Scope frame, int op) except -1:
        if op == CALL and (self.wanted is None or frame.call in self.wanted):
            self.begun.append(frame)
            if self.text_limit and self.wanted is None:
                frame.row = len(self.result_column)
                self.argument_column.append(None)
                self.result_column.append(None)
        return 0

    cdef int left(self, Scope frame, int op, result) except -1:
        if op == YIELD or result is UNSET or (self.wanted is not None and frame.call not in self.wanted):
            return 0
        if type(result) is not Node:
            return self.keep_result(frame, result)
        self.ended.append((frame, result))
        return 0

    cdef int keep_result(self, Scope frame, result) except -1:
        if self.text_limit:
            self.write(result)
        if frame.row >= 0:
            self.result_column[frame.row] = self.writer.take()
        else:
            self.results[frame.call] = self.writer.take() if self.text_limit else self.copy(result)
        return 0

    cdef int raised(self, Scope frame, int64_t origin) except -1:
        # Until the next step begins, the callers that it passes through report the same origin.
        if origin == self.step and not (self.thrown and type_name(self.thrown[-1][4]) == type_name(frame.exception)):
            self.thrown.append((origin, frame.call, frame.code, frame.line, frame.exception))
        return 0

    cdef int write(self, value) except -1:
        if type(value) is Node:
            self.catch_up()
        self.writer.begin(self.text_limit)
        return self.writer.write(value)

    cdef object copy(self, value):
        if type(value) is Node:
            self.catch_up()
        return snapshot(value, MAX_COPIED_NODES)

    cdef object arguments_of(self, Scope frame):
        cdef Variable variable
        cdef Py_ssize_t slot
        cdef dict copies = None if self.text_limit else {}
        for slot in range(frame.facts.argument_count):
            variable = frame.variables.get(slot)
            if variable is None or variable.value is UNSET:
                continue
            if copies is not None:
                copies[frame.facts.slots[slot]] = self.copy(variable.value)
                continue
            if self.writer.size:
                self.writer.put_bytes(", ", 2, 2)
            self.writer.put(frame.facts.slots[slot])
            self.writer.put_bytes("=", 1, 1)
            self.write(variable.value)
        return self.writer.take() if copies is None else copies

    cdef int settle(self) except -1:
        cdef Scope frame
        if self.begun:
            for frame in self.begun:
                if frame.row >= 0:
                    self.argument_column[frame.row] = self.arguments_of(frame)
                else:
                    self.arguments[frame.call] = self.arguments_of(frame)
            self.begun.clear()
        if self.ended:
            for frame, result in self.ended:
                self.keep_result(frame, result)
            self.ended.clear()
        if self.thrown:
            for thrown in self.thrown:
                self.raises.append((*thrown[:4], self.copy(thrown[4])))
            self.thrown.clear()
        return 0
