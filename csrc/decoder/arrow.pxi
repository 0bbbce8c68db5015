# Lends columns to DuckDB through Arrow's C stream interface, which it reads without the GIL and without a copy.
# https://arrow.apache.org/docs/format/CStreamInterface.html

cdef enum:
    ARROW_NULLABLE = 2


cdef struct ArrowSchema:
    const char *format
    const char *name
    const char *metadata
    int64_t flags, n_children
    ArrowSchema **children
    ArrowSchema *dictionary
    void (*release)(ArrowSchema *) noexcept nogil
    void *private_data


cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void **buffers
    ArrowArray **children
    ArrowArray *dictionary
    void (*release)(ArrowArray *) noexcept nogil
    void *private_data


cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream *, ArrowSchema *) noexcept nogil
    int (*get_next)(ArrowArrayStream *, ArrowArray *) noexcept nogil
    const char *(*get_last_error)(ArrowArrayStream *) noexcept nogil
    void (*release)(ArrowArrayStream *) noexcept nogil
    void *private_data


cdef struct Lent:
    ArrowSchema schema
    ArrowArray *upcoming  # The last of these arrays has no `release`, which ends the stream.


# The capsule owns all the memory, so releasing a part only marks it.

cdef void release_schema(ArrowSchema *schema) noexcept nogil:
    schema.release = NULL


cdef void release_array(ArrowArray *array) noexcept nogil:
    array.release = NULL


cdef void release_stream(ArrowArrayStream *stream) noexcept nogil:
    stream.release = NULL


cdef int lend_schema(ArrowArrayStream *stream, ArrowSchema *out) noexcept nogil:
    out[0] = (<Lent *>stream.private_data).schema
    return 0


cdef int lend_next(ArrowArrayStream *stream, ArrowArray *out) noexcept nogil:
    cdef Lent *lent = <Lent *>stream.private_data
    out[0] = lent.upcoming[0]
    lent.upcoming += out.release != NULL
    return 0


cdef const char *no_error(ArrowArrayStream *stream) noexcept nogil:
    return NULL


cdef void drop_context(object capsule) noexcept:
    Py_XDECREF(<PyObject *>PyCapsule_GetContext(capsule))


cdef void *address(list kept, buffer) except NULL:
    cdef Py_buffer view
    kept.append(memoryview(buffer))
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    cdef void *start = view.buf
    PyBuffer_Release(&view)
    return start


cdef void *zeros(list kept, Py_ssize_t size) except NULL:
    return address(kept, bytearray(size + 1))


cdef int lend_batch(list kept, ArrowArray *batch, int64_t rows, list columns) except -1:
    cdef ArrowArray *column
    cdef Py_ssize_t i, j
    batch.length, batch.n_buffers, batch.n_children, batch.release = rows, 1, len(columns), release_array
    batch.buffers = <const void **>zeros(kept, sizeof(void *))
    batch.children = <ArrowArray **>zeros(kept, len(columns) * sizeof(void *))
    for i, buffers in enumerate(columns):
        column = batch.children[i] = <ArrowArray *>zeros(kept, sizeof(ArrowArray))
        column.length, column.n_buffers, column.release = rows, len(buffers), release_array
        column.null_count = 0 if buffers[0] is None else -1
        column.buffers = <const void **>zeros(kept, len(buffers) * sizeof(void *))
        for j, buffer in enumerate(buffers):
            if buffer is not None:
                column.buffers[j] = address(kept, buffer)
    return 0


def arrow_stream(list fields not None, list batches not None):
    """A capsule that can be read once. `fields` has each column's name and Arrow format, as bytes that end in a zero.

    A batch is a count of rows and, for each column, its buffers as Arrow lays them out. Nothing checks their sizes.
    """
    cdef list kept = []
    cdef Lent *lent = <Lent *>zeros(kept, sizeof(Lent))
    cdef ArrowArrayStream *stream = <ArrowArrayStream *>zeros(kept, sizeof(ArrowArrayStream))
    cdef ArrowSchema *field
    cdef Py_ssize_t i
    lent.schema.format, lent.schema.name, lent.schema.release = "+s", "", release_schema
    lent.schema.n_children = len(fields)
    lent.schema.children = <ArrowSchema **>zeros(kept, len(fields) * sizeof(void *))
    for i, (name, format) in enumerate(fields):
        field = lent.schema.children[i] = <ArrowSchema *>zeros(kept, sizeof(ArrowSchema))
        field.name, field.format = <const char *>address(kept, name), <const char *>address(kept, format)
        field.flags, field.release = ARROW_NULLABLE, release_schema
    lent.upcoming = <ArrowArray *>zeros(kept, (len(batches) + 1) * sizeof(ArrowArray))
    for i, (rows, columns) in enumerate(batches):
        lend_batch(kept, &lent.upcoming[i], rows, columns)
    stream.get_schema, stream.get_next, stream.get_last_error = lend_schema, lend_next, no_error
    stream.release, stream.private_data = release_stream, lent
    capsule = PyCapsule_New(stream, "arrow_array_stream", drop_context)
    PyCapsule_SetContext(capsule, <void *>kept)
    Py_INCREF(kept)
    return capsule
