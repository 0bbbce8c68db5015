# Fast passes over a chunk of steps, which skip the values and make columns of integers.

def count_steps(bytes data not None):
    """How many steps the whole records hold, and where those records end."""
    cdef Cursor c
    cdef Record r
    cdef int64_t count = 0, length = 0
    open_cursor(&c, data, 0)
    try:
        while c.at < c.end:
            read_record(&c, &r)
            skip(&c, r.values)
            count += r.op == TOKEN
            length = c.at - c.start
    except Malformed:
        pass
    return count, length


def split_records(bytes data not None):
    """Rows of operation and offset, with a last row for the end."""
    cdef Cursor c
    cdef Record r
    cdef Table rows = Table(2)
    cdef int64_t *row
    open_cursor(&c, data, 0)
    while True:
        row = rows.add()
        row[1] = c.at - c.start
        if c.at == c.end:
            return rows.dump()
        read_record(&c, &r)
        skip(&c, r.values)
        row[0] = r.op


# A span is a stretch of one call, from CALL, RESUME or FRAME to its pop or the end of the chunk.
cdef enum:
    SPAN_CALL, SPAN_PARENT, SPAN_CODE, SPAN_THREAD, SPAN_DEPTH, SPAN_OPENED, SPAN_LAST, SPAN_CLOSED, SPAN_WIDTH


@cython.final
cdef class Scan:
    """The columns of one chunk, each as bytes in the machine's order."""

    cdef readonly bytes block, call, depth, thread, spans, effects
    cdef readonly set namespaces
    cdef readonly bint raises
    cdef int64_t blocks

    def __cinit__(self, bytes data not None, int64_t first, int64_t count, int64_t blocks, int64_t codes,
                 bint effects=False):
        cdef Cursor c
        cdef Record r
        cdef Table spans = Table(SPAN_WIDTH), stack = Table(1), noted = Table(7)
        cdef dict stacks = {0: stack}
        cdef int64_t done = 0, thread = 0, call = -1, at = -1, namespace = -1, offset
        cdef bint entering = False, restating = False
        cdef int64_t *row
        cdef Py_ssize_t i

        if not 0 <= count <= len(data) or not 0 <= first <= INT64_MAX - count:
            raise Malformed("a chunk claims more steps than it can hold")
        self.block = PyBytes_FromStringAndSize(NULL, 4 * count)
        self.call = PyBytes_FromStringAndSize(NULL, 8 * count)
        self.depth = PyBytes_FromStringAndSize(NULL, 4 * count)
        self.thread = PyBytes_FromStringAndSize(NULL, 4 * count)
        self.namespaces, self.blocks = set(), blocks
        cdef int32_t *block_of = <int32_t *>PyBytes_AS_STRING(self.block)
        cdef int64_t *call_of = <int64_t *>PyBytes_AS_STRING(self.call)
        cdef int32_t *depth_of = <int32_t *>PyBytes_AS_STRING(self.depth)
        cdef int32_t *thread_of = <int32_t *>PyBytes_AS_STRING(self.thread)

        open_cursor(&c, data, 0)
        while c.at < c.end:
            offset = c.at - c.start
            read_record(&c, &r)
            if r.op == TOKEN:
                if done == count or r.n[0] >= blocks or stack.rows == 0:
                    raise Malformed("a step has no definition, no frame or no number")
                block_of[done], call_of[done] = <int32_t>r.n[0], call
                depth_of[done], thread_of[done] = <int32_t>stack.rows, <int32_t>thread
                done += 1
                at, entering = -1, False
                continue
            if r.op == CALL or r.op == RESUME or r.op == FRAME:
                if not 0 <= r.n[0] < codes or (r.op != CALL and not 0 <= r.n[2] <= first + done):
                    raise Malformed("a call has no definition")
                row = spans.add()
                row[SPAN_PARENT] = call
                call = first + done if r.op == CALL else r.n[2]
                row[SPAN_CALL], row[SPAN_CODE], row[SPAN_THREAD] = call, r.n[0], thread
                row[SPAN_DEPTH], row[SPAN_OPENED], row[SPAN_LAST] = stack.rows + 1, r.op, first + count - 1
                stack.add()[0] = spans.rows - 1
                entering = r.op != FRAME
            elif r.op == AT:
                at = r.n[0]
            elif r.op == RESTATE:
                restating = r.n[0] != 0
            elif r.op == RAISE:
                self.raises = True
            elif (r.op == NAME or r.op == SCOPE) and r.n[0] != namespace:
                namespace = r.n[0]
                self.namespaces.add(namespace)
            if effects and not (restating and (r.op == LOCAL or r.op == NAME)):
                note_effect(noted, c, &r, first + done - 1 + entering, call, entering, at, offset)
            if r.op == RETURN or r.op == YIELD or r.op == UNWIND:
                if stack.rows == 0:
                    raise Malformed("a call ends that never began")
                stack.rows -= 1
                row = spans.row(stack.row(stack.rows)[0])
                row[SPAN_LAST], row[SPAN_CLOSED] = max(first + done - 1, call), r.op
                call, entering = row[SPAN_PARENT], False
            elif r.op == THREAD:
                thread = r.n[0]
                if not 0 <= thread <= INT32_MAX:
                    raise Malformed("a thread has no valid number")
                if thread not in stacks:
                    stacks[thread] = Table(1)
                stack = stacks[thread]
                call = spans.row(stack.row(stack.rows - 1)[0])[SPAN_CALL] if stack.rows else -1
            skip(&c, r.values)
        if done != count:
            raise Malformed("a chunk holds fewer steps than it claims")
        self.spans, self.effects = spans.dump(), noted.dump()


cdef int note_effect(Table noted, Cursor c, Record *r, int64_t step, int64_t call, bint entering, int64_t at,
                     int64_t offset) except -1:
    """Add a row of step, operation, call, target, name, place and offset."""
    cdef Head key
    if r.op == OBJECT or r.op == AT or r.op == THREAD or r.op == RESTATE:
        return 0
    cdef int64_t *row = noted.add()
    row[0], row[1], row[2], row[6] = step, r.op, call, offset
    row[3], row[4], row[5] = r.n[0] if NUMBERS[-r.op] else -1, -1, -1
    if r.op == LOCAL or r.op == LOCAL_DELTA:
        row[1], row[5] = LOCAL, 1 if entering else -1
    elif r.op == NAME or r.op == NAME_DELTA:
        row[1], row[4], row[5] = NAME, r.n[1], r.n[2]
    elif r.op == CALL or r.op == RESUME or r.op == FRAME:
        row[3] = r.n[1]
    elif r.op == RAISE:
        row[5] = r.n[1]
    elif r.op == MUTATED:
        row[5] = at
    elif r.op == ATTRIBUTE:
        row[4], row[5] = r.n[1], at
    elif r.op == ITEM:
        read_head(&c, &key)
        row[4], row[5] = key.number if key.tag == T_INT else -1, at
    return 0
