# Summarizes a scanned chunk, so that a later search can skip the chunk without decoding it.

cdef enum:
    RAN_BLOCK, RAN_COUNT, RAN_LOWEST, RAN_HIGHEST, RAN_WIDTH


@cython.final
cdef class Summary:
    """For each block that ran: how often, and the lowest and highest call that ran it."""

    cdef Table ran
    cdef readonly int64_t shallowest
    cdef readonly bint raises

    def __cinit__(self):
        self.ran = Table(RAN_WIDTH)

    def __init__(self, Scan scan not None):
        cdef const int32_t *block = <const int32_t *>PyBytes_AS_STRING(scan.block)
        cdef const int32_t *depth = <const int32_t *>PyBytes_AS_STRING(scan.depth)
        cdef const int64_t *call = <const int64_t *>PyBytes_AS_STRING(scan.call)
        cdef Py_ssize_t i
        cdef int64_t *row
        cdef int32_t *row_of = <int32_t *>calloc(scan.blocks + 1, 4)
        if row_of == NULL:
            raise MemoryError
        self.ran, self.shallowest, self.raises = Table(RAN_WIDTH), INT32_MAX, scan.raises
        try:
            for i in range(len(scan.block) // 4):
                if row_of[block[i]] == 0:
                    row = self.ran.add()
                    row[RAN_BLOCK], row[RAN_LOWEST], row[RAN_HIGHEST] = block[i], call[i], call[i]
                    row_of[block[i]] = <int32_t>self.ran.rows
                row = self.ran.row(row_of[block[i]] - 1)
                row[RAN_COUNT] += 1
                row[RAN_LOWEST], row[RAN_HIGHEST] = min(row[RAN_LOWEST], call[i]), max(row[RAN_HIGHEST], call[i])
                self.shallowest = min(self.shallowest, depth[i])
        finally:
            free(row_of)

    def dump(self):
        """The whole summary as bytes, for `load`."""
        cdef int64_t head[2]
        head[0], head[1] = self.shallowest, self.raises
        return PyBytes_FromStringAndSize(<const char *>head, sizeof(head)) + self.ran.dump()

    @staticmethod
    def load(bytes data not None, int64_t blocks):
        """The summary that `dump` gave, for a log that defines this many blocks."""
        cdef Summary made = Summary.__new__(Summary)
        cdef const int64_t *cells = <const int64_t *>PyBytes_AS_STRING(data)
        cdef Py_ssize_t i
        if len(data) % (8 * RAN_WIDTH) != 16:
            raise ValueError("not a summary")
        made.shallowest, made.raises = cells[0], cells[1] != 0
        for i in range(2, len(data) // 8, 4):
            if not 0 <= cells[i + RAN_BLOCK] < blocks:
                raise ValueError("a summary of another log")
            memcpy(made.ran.add(), cells + i, 8 * RAN_WIDTH)
        return made

    def counts(self):
        """Rows of block, count, lowest call and highest call."""
        return self.ran.dump()

    def tally(self, bytes wanted, call):
        """How many steps ran a block whose byte in `wanted` is set, in that call; None stands for any.

        Gives -1 if only the steps themselves can tell.
        """
        cdef Py_ssize_t i
        cdef int64_t *row
        cdef int64_t found = 0, id = 0 if call is None else call
        for i in range(self.ran.rows):
            row = self.ran.row(i)
            if wanted is not None and not wanted[row[RAN_BLOCK]]:
                continue
            if call is None or row[RAN_LOWEST] == id == row[RAN_HIGHEST]:
                found += row[RAN_COUNT]
            elif row[RAN_LOWEST] <= id <= row[RAN_HIGHEST]:
                return -1
        return found
