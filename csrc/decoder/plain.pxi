# The streams that hold plain data: definitions, events and times.

cdef enum:
    MAX_PLAIN_NESTING = 256


cdef object read_plain(Cursor *c, int depth):
    cdef Head h
    cdef Cursor inner
    read_head(c, &h)
    if h.tag < T_ARRAY:
        return scalar(&h)
    if depth >= MAX_PLAIN_NESTING:
        raise Malformed(f"values nest more than {MAX_PLAIN_NESTING} deep")
    if h.tag == T_ARRAY:
        return tuple(read_plain_items(c, h.number, depth))
    if h.tag == T_MAP:
        items = read_plain_items(c, 2 * h.number, depth)
        try:
            return dict(zip(items[::2], items[1::2]))
        except TypeError:
            raise Malformed("a key cannot be hashed") from None
    if h.extension == 1:
        inner.start, inner.at, inner.end = h.data, h.data, h.data + h.number
        return read_plain_items(&inner, read_array(&inner), depth)
    if h.extension == 2:
        try:
            return int(PyBytes_FromStringAndSize(<const char *>h.data, h.number), 16)
        except ValueError:
            raise Malformed("a big integer is not hexadecimal") from None
    raise Malformed("an extension is unknown")


cdef list read_plain_items(Cursor *c, int64_t count, int depth):
    cdef list items = []
    while len(items) < count:
        items.append(read_plain(c, depth + 1))
    return items


def unpack_at(bytes data not None, Py_ssize_t offset):
    cdef Cursor c
    open_cursor(&c, data, offset)
    return read_plain(&c, 0)


def unpack_all(bytes data not None):
    cdef Cursor c
    cdef list values = []
    open_cursor(&c, data, 0)
    while c.at < c.end:
        values.append(read_plain(&c, 0))
    return values


def unpack_integers(bytes data not None):
    """Every integer in order, whether or not arrays group them."""
    cdef Cursor c
    cdef Head h
    cdef Table numbers = Table(1)
    open_cursor(&c, data, 0)
    while c.at < c.end:
        read_head(&c, &h)
        if h.tag == T_INT:
            numbers.add()[0] = h.number
        elif h.tag != T_ARRAY:
            raise Malformed("an integer was expected")
    return numbers.dump()


cdef str read_name(Cursor *c):
    cdef Head h
    read_head(c, &h)
    if h.tag != T_STR:
        raise Malformed("a name was expected")
    return scalar(&h)


cdef inline bint repeats(Cursor *c, Cursor *last) except -1:
    """Pass over the next value if it has the bytes that `last` spans. Otherwise make `last` span it."""
    cdef Py_ssize_t size = last.at - last.start
    if 0 < size <= c.end - c.at and memcmp(c.at, last.start, size) == 0:
        c.at += size
        return True
    last.start, last.at, last.end = c.at, c.at, c.end
    skip(last, 1)
    return False


def scan_events(bytes data not None):
    """Index a chunk of events without decoding their payloads.

    Gives the inputs as rows of step, name and offset; the names; and the offsets of the notes of each name.
    """
    cdef Cursor c
    cdef Table inputs = Table(3)
    cdef dict names = {}, notes = {}
    cdef int64_t size, kind, step, number, offset, name = 0
    cdef Cursor input_name = Cursor(NULL, NULL, NULL), note_name = input_name
    cdef Table alike = None
    cdef int64_t *row
    open_cursor(&c, data, 0)
    while c.at < c.end:
        offset = c.at - c.start
        size = read_array(&c)
        kind = read_size(&c)
        if kind > 4 or size != (9 if kind == 0 else 5 if kind == 4 else 4):
            raise Malformed("an event has the wrong form")
        read_int(&c, &step)
        read_int(&c, &number)
        if kind == 0:
            read_int(&c, &number)
            if not repeats(&c, &input_name):
                name = names.setdefault(read_name(&c), len(names))
            skip(&c, 4)
            row = inputs.add()
            row[0], row[1], row[2] = step, name, offset
        elif kind == 4:
            if not repeats(&c, &note_name):
                alike = notes.setdefault(read_name(&c), Table(1))
            skip(&c, 1)
            alike.add()[0] = offset
        else:
            read_int(&c, &number)
    return inputs.dump(), list(names), {text: (<Table>offsets).dump() for text, offsets in notes.items()}


def join_writes(bytes data not None, bytes index not None, Py_ssize_t row):
    """Join what the inputs from `row` of a chunk's index wrote, for as long as they have its name and its key.

    Gives the bytes, and the first row left out. That is `row` itself unless it is a write that succeeded.
    """
    cdef const int64_t *rows = <const int64_t *>PyBytes_AS_STRING(index)
    cdef Py_ssize_t first = row
    cdef Writer joined = Writer()
    cdef Cursor c
    cdef Head key, sent, ok, count
    cdef int64_t stream = 0
    while 0 <= row < len(index) // 24 and rows[3 * row + 1] == rows[3 * first + 1]:
        open_cursor(&c, data, rows[3 * row + 2])
        read_array(&c)
        skip(&c, 5)
        read_head(&c, &key)
        if key.tag != T_INT or (row > first and key.number != stream):
            break
        read_head(&c, &sent)
        if sent.tag != T_BYTES:
            break
        read_head(&c, &ok)
        read_head(&c, &count)
        if ok.tag != T_BOOL or not ok.number or count.tag != T_INT or not 0 <= count.number <= sent.number:
            break
        joined.put_bytes(<const char *>sent.data, count.number, 0)
        row, stream = row + 1, key.number
    return PyBytes_FromStringAndSize(joined.data, joined.size), row
