# Plain data as msgpack, for events. docs/format.md gives the two extensions.

cdef enum:
    NESTING_MOST = 100


cdef inline void advance(Buffer *out, uint8_t *end) noexcept:
    out.size = end - out.data


cdef int pack_into(Buffer *out, object value, int depth) except -1:
    cdef uint8_t *p = buffer_room(out, 16)
    cdef int overflow = 0
    cdef long long number
    cdef size_t start
    cdef Py_buffer view
    cdef Py_ssize_t i
    if depth > NESTING_MOST:
        raise ValueError("an input is nested too deeply to be recorded")
    if value is None or value is True or value is False:
        p[0] = 0xc0 if value is None else 0xc3 if value is True else 0xc2
        out.size += 1
    elif isinstance(value, str):
        advance(out, put_whole_text(buffer_room(out, TEXT_ROOM(value)), value))
    elif isinstance(value, int):
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            digits = int.__format__(value, "x").encode()
            p = put_32(buffer_room(out, len(digits) + 6), 0xc9, len(digits))
            p[0] = 2
            memcpy(p + 1, <const char *>digits, len(digits))
            advance(out, p + 1 + <size_t>len(digits))
        else:
            advance(out, put_int(p, number))
    elif isinstance(value, float):
        advance(out, put_double(p, PyFloat_AS_DOUBLE(value)))
    elif isinstance(value, tuple):
        advance(out, put_array(p, PyTuple_GET_SIZE(value)))
        for i in range(PyTuple_GET_SIZE(value)):
            pack_into(out, <object>PyTuple_GET_ITEM(value, i), depth + 1)
    elif isinstance(value, list):
        start = out.size
        out.size += 6
        pack_into(out, PyList_AsTuple(value), depth)
        put_32(out.data + start, 0xc9, out.size - start - 6)[0] = 1
    elif isinstance(value, dict):
        items = PyDict_Items(value)
        advance(out, put_32(p, 0xdf, len(items)))
        for key, item in items:
            pack_into(out, key, depth + 1)
            pack_into(out, item, depth + 1)
    elif PyObject_CheckBuffer(value):
        if isinstance(value, memoryview) and not value.c_contiguous:
            value = value.tobytes()
        PyObject_GetBuffer(value, &view, PyBUF_SIMPLE)
        advance(out, put_bin(buffer_room(out, view.len + 5), view.buf, view.len))
        PyBuffer_Release(&view)
    else:
        raise TypeError(f"{type(value).__name__} is not plain data")
    return 0


cdef struct Cursor:
    const uint8_t *at
    const uint8_t *end


cdef inline const uint8_t *take(Cursor *cursor, size_t size) except NULL:
    if size > <size_t>(cursor.end - cursor.at):
        raise ValueError("the data ends too soon")
    cursor.at += size
    return cursor.at - size


cdef uint64_t take_number(Cursor *cursor, int size) except? 0:
    cdef const uint8_t *p = take(cursor, size)
    cdef uint64_t number = 0
    cdef int i
    for i in range(size):
        number = number << 8 | p[i]
    return number


cdef object unpack_from(Cursor *cursor):
    cdef int tag = take(cursor, 1)[0]
    cdef uint64_t size
    cdef int64_t number
    cdef double real
    if tag < 0x80 or tag >= 0xe0:
        return tag if tag < 0x80 else tag - 256
    if 0xa0 <= tag < 0xc0 or 0xd9 <= tag <= 0xdb:
        size = tag & 31 if tag < 0xc0 else take_number(cursor, 1 << (tag - 0xd9))
        return PyUnicode_DecodeUTF8(<const char *>take(cursor, size), size, "surrogatepass")
    if 0x90 <= tag < 0xa0 or 0xdc <= tag <= 0xdd:
        size = tag & 15 if tag < 0xa0 else take_number(cursor, 2 << (tag & 1))
        return tuple([unpack_from(cursor) for _ in range(size)])
    if tag < 0x90 or tag >= 0xde:
        size = tag & 15 if tag < 0x90 else take_number(cursor, 2 << (tag & 1))
        return dict([(unpack_from(cursor), unpack_from(cursor)) for _ in range(size)])
    if tag <= 0xc3:
        return None if tag == 0xc0 else tag == 0xc3
    if tag <= 0xc6:
        size = take_number(cursor, 1 << (tag - 0xc4))
        return (<const char *>take(cursor, size))[:size]
    if 0xcc <= tag <= 0xcf:
        return take_number(cursor, 1 << (tag & 3))
    if 0xd0 <= tag <= 0xd3:
        read_int(take(cursor, 1 << (tag & 3)) - 1, &number)
        return number
    if tag == 0xcb:
        size = take_number(cursor, 8)
        memcpy(&real, &size, 8)
        return real
    if tag == 0xca:
        raise ValueError("a 32-bit float is not plain data")
    size = 1 << (tag - 0xd4) if tag >= 0xd4 else take_number(cursor, 1 << (tag - 0xc7))
    if take(cursor, 1)[0] == 1:
        return list(unpack_from(cursor))
    return int((<const char *>take(cursor, size))[:size], 16)


cdef object unpack_range(const uint8_t *start, const uint8_t *end):
    cdef Cursor cursor = Cursor(start, end)
    return unpack_from(&cursor)


def pack(value):
    cdef Buffer out = Buffer(NULL, 0, 0)
    try:
        pack_into(&out, value, 0)
        return (<char *>out.data)[:out.size]
    finally:
        free(out.data)


def unpack(bytes data):
    cdef const uint8_t *start = data
    return unpack_range(start, start + len(data))


def read_events(bytes path, tuple lazy):
    cdef Window window
    cdef Cursor cursor
    cdef int64_t end
    if window_open(&window, path) < 0:
        PyErr_SetFromErrno(OSError)
    found, last = [], None
    try:
        while True:
            cursor.at = next_event(&window)
            cursor.end = window.at
            if cursor.at == NULL:
                return found
            event = [unpack_from(&cursor) for _ in range((take(&cursor, 1)[0] & 15) - 1)]
            if len(event) == 8 and cursor.end - cursor.at > 512 and cursor.at[0] == 0xc6 and event[4] in lazy:
                if event[4:6] == last:
                    event[4:6] = last  # A file is read in many like pieces, which can share their name and key.
                last, end = event[4:6], window.offset + (cursor.end - window.base)
                found.append((*event, slice(end - (cursor.end - cursor.at - 5), end)))
            else:
                found.append((*event, unpack_from(&cursor)))
    finally:
        window_close(&window)
