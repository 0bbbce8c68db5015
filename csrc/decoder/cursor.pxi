# The only code that touches raw bytes: msgpack heads, step records, and a growing table of integers.

cdef struct Cursor:
    const uint8_t *start
    const uint8_t *at
    const uint8_t *end


cdef enum Tag:
    T_NIL, T_BOOL, T_INT, T_UINT, T_FLOAT, T_STR, T_BYTES, T_ARRAY, T_MAP, T_EXT


cdef struct Head:
    Tag tag
    int64_t number  # The value, or a size in items or bytes.
    double real
    const uint8_t *data
    int extension


cdef int open_cursor(Cursor *c, bytes data, Py_ssize_t offset) except -1:
    """The caller keeps `data` alive."""
    if not 0 <= offset <= len(data):
        raise Malformed("an offset lies outside its chunk")
    c.start = <const uint8_t *>PyBytes_AS_STRING(data)
    c.at = c.start + offset
    c.end = c.start + len(data)
    return 0


cdef inline const uint8_t *take(Cursor *c, int64_t size) except NULL:
    if size > c.end - c.at:
        raise Malformed("a value runs past the end of its chunk")
    c.at += size
    return c.at - size


cdef inline int take_number(Cursor *c, int size, int64_t *number) except -1:
    cdef const uint8_t *data = take(c, size)
    cdef uint64_t bits = 0
    cdef int i
    for i in range(size):
        bits = bits << 8 | data[i]
    number[0] = <int64_t>bits
    return 0


cdef int read_head(Cursor *c, Head *h) except -1:
    """Read one value, or only the size of an array or map."""
    cdef uint8_t byte = take(c, 1)[0]
    cdef uint32_t bits
    cdef float single
    h.number = 0
    if byte < 0x80 or byte >= 0xe0:
        h.tag, h.number = T_INT, <int8_t>byte
    elif byte < 0xa0:
        h.tag, h.number = T_MAP if byte < 0x90 else T_ARRAY, byte & 15
    elif byte < 0xc0:
        h.tag, h.number = T_STR, byte & 31
    elif byte == 0xc0:
        h.tag = T_NIL
    elif byte == 0xc1:
        raise Malformed("a byte is not msgpack")
    elif byte <= 0xc3:
        h.tag, h.number = T_BOOL, byte & 1
    elif byte <= 0xc6:
        h.tag = T_BYTES
        take_number(c, 1 << (byte - 0xc4), &h.number)
    elif byte <= 0xc9:
        h.tag = T_EXT
        take_number(c, 1 << (byte - 0xc7), &h.number)
    elif byte == 0xca:
        take_number(c, 4, &h.number)
        bits = <uint32_t>h.number
        memcpy(&single, &bits, 4)
        h.tag, h.real = T_FLOAT, single
    elif byte == 0xcb:
        take_number(c, 8, &h.number)
        memcpy(&h.real, &h.number, 8)
        h.tag = T_FLOAT
    elif byte <= 0xcf:
        take_number(c, 1 << (byte - 0xcc), &h.number)
        h.tag = T_INT if h.number >= 0 else T_UINT
    elif byte <= 0xd3:
        take_number(c, 1 << (byte - 0xd0), &h.number)
        h.tag = T_INT
        if byte == 0xd0:
            h.number = <int8_t>h.number
        elif byte == 0xd1:
            h.number = <int16_t>h.number
        elif byte == 0xd2:
            h.number = <int32_t>h.number
    elif byte <= 0xd8:
        h.tag, h.number = T_EXT, 1 << (byte - 0xd4)
    elif byte <= 0xdb:
        h.tag = T_STR
        take_number(c, 1 << (byte - 0xd9), &h.number)
    else:
        h.tag = T_ARRAY if byte <= 0xdd else T_MAP
        take_number(c, 4 if byte & 1 else 2, &h.number)
    if h.tag == T_EXT:
        h.extension = take(c, 1)[0]
    if h.tag == T_STR or h.tag == T_BYTES or h.tag == T_EXT:
        h.data = take(c, h.number)
    elif (h.tag == T_ARRAY or h.tag == T_MAP) and h.number > c.end - c.at:
        raise Malformed("an array runs past the end of its chunk")
    return 0


cdef inline bint read_short_int(Cursor *c, int64_t *number) noexcept:
    """Most values are integers of up to 32 bits. If this one is not, or is too near the end, nothing is read."""
    cdef const uint8_t *at = c.at
    if c.end - at < 5:
        return False
    if <int8_t>at[0] >= -32:
        number[0], c.at = <int8_t>at[0], at + 1
    elif at[0] == 0xcd:
        number[0], c.at = at[1] << 8 | at[2], at + 3
    elif at[0] == 0xcc:
        number[0], c.at = at[1], at + 2
    elif at[0] == 0xce:
        number[0], c.at = <uint32_t>at[1] << 24 | at[2] << 16 | at[3] << 8 | at[4], at + 5
    elif at[0] == 0xd0:
        number[0], c.at = <int8_t>at[1], at + 2
    elif at[0] == 0xd1:
        number[0], c.at = <int16_t>(at[1] << 8 | at[2]), at + 3
    else:
        return False
    return True


cdef inline int read_int(Cursor *c, int64_t *number) except -1:
    return 0 if read_short_int(c, number) else read_any_int(c, number)


cdef int read_any_int(Cursor *c, int64_t *number) except -1:
    cdef Head h
    read_head(c, &h)
    if h.tag != T_INT:
        raise Malformed("an integer was expected")
    number[0] = h.number
    return 0


cdef inline int64_t read_size(Cursor *c) except -1:
    cdef int64_t number
    read_int(c, &number)
    if number < 0:
        raise Malformed("a size or id is negative")
    return number


cdef inline int64_t read_array(Cursor *c) except -1:
    cdef Head h
    read_head(c, &h)
    if h.tag != T_ARRAY:
        raise Malformed("an array was expected")
    return h.number


# By first byte, the size of a value whose head tells it; 0 for the rest.
cdef uint8_t[256] FIXED_SIZES
FIXED_SIZES[:] = ([1] * 0x80 + [0] * 0x20 + list(range(1, 33)) + [1, 0, 1, 1] + [0] * 6 + [5, 9] + [2, 3, 5, 9] * 2
                  + [0] * 12 + [1] * 0x20)


cdef inline int skip(Cursor *c, int64_t count) except -1:
    return skip_values(c, count) if count else 0


cdef int skip_values(Cursor *c, int64_t count) except -1:
    cdef Head h
    cdef const uint8_t *at = c.at
    cdef const uint8_t *end = c.end
    while count > 0:
        count -= 1
        if end - at > 32:
            # Branches on the commonest heads let the processor run ahead, which a look-up in the table does not.
            if at[0] < 0x80:
                at += 1
                continue
            if at[0] == 0xcd or at[0] == 0xd1:
                at += 3
                continue
            if FIXED_SIZES[at[0]]:
                at += FIXED_SIZES[at[0]]
                continue
            if at[0] >> 4 == 9:
                count += at[0] & 15
                at += 1
                continue
        c.at = at
        read_head(c, &h)
        at = c.at
        if h.tag == T_ARRAY:
            count += h.number
        elif h.tag == T_MAP:
            count += 2 * h.number
    c.at = at
    return 0


cdef object scalar(Head *h):
    if h.tag == T_INT:
        return h.number
    if h.tag == T_FLOAT:
        return h.real
    if h.tag == T_STR:
        try:
            return PyUnicode_DecodeUTF8(<const char *>h.data, h.number, "surrogatepass")
        except UnicodeDecodeError:
            raise Malformed("a string is not UTF-8") from None
    if h.tag == T_NIL:
        return None
    if h.tag == T_BOOL:
        return h.number != 0
    if h.tag == T_BYTES:
        return PyBytes_FromStringAndSize(<const char *>h.data, h.number)
    if h.tag == T_UINT:
        return <uint64_t>h.number
    raise Malformed("a plain value was expected")


cdef enum:
    TOKEN = 0
    LOCAL = -1
    LOCAL_DELTA = -2
    CALL = -3
    RETURN = -4
    YIELD = -5
    RESUME = -6
    UNWIND = -7
    RAISE = -8
    OBJECT = -9
    MUTATED = -10
    ATTRIBUTE = -11
    ITEM = -12
    AT = -13
    NAME = -14
    NAME_DELTA = -15
    SCOPE = -16
    THREAD = -17
    FRAME = -18
    RESTATE = -19

# By operation: how many integers follow it, and then how many values.
cdef uint8_t[20] NUMBERS = [0, 1, 2, 2, 0, 0, 3, 0, 2, 4, 4, 2, 2, 1, 3, 4, 1, 1, 4, 1]
cdef uint8_t[20] VALUES = [0, 1, 0, 0, 1, 1, 0, 0, 1, 0, 0, 1, 2, 0, 1, 0, 0, 0, 0, 0]


cdef struct Record:
    int op
    int64_t[4] n  # A token has its block in n[0].
    int64_t values


cdef inline int read_record(Cursor *c, Record *r) except -1:
    """Read a record up to its values, which the caller must read or skip."""
    cdef const uint8_t *at = c.at
    if c.end - at >= 5 and at[0] == 0xce:  # The recorder writes each token at this width.
        r.op, r.values, r.n[0] = TOKEN, 0, <uint32_t>at[1] << 24 | at[2] << 16 | at[3] << 8 | at[4]
        c.at = at + 5
        return 0
    return read_any_record(c, r)


cdef int read_any_record(Cursor *c, Record *r) except -1:
    cdef int i
    cdef const uint8_t *at = c.at
    # Most operations have only operands of one byte. Reading all four at once needs no loop.
    if c.end - at > 8 and at[0] >= 256 + RESTATE and at[0] != 256 + OBJECT and at[0] != 256 + MUTATED:
        i = 256 - at[0]
        if not ((<int8_t>at[1] < -32) | (<int8_t>at[2] < -32) << 1 | (<int8_t>at[3] < -32) << 2
                | (<int8_t>at[4] < -32) << 3) & ((1 << NUMBERS[i]) - 1):
            r.n[0], r.n[1], r.n[2], r.n[3] = <int8_t>at[1], <int8_t>at[2], <int8_t>at[3], <int8_t>at[4]
            r.op, r.values, c.at = -i, VALUES[i], at + 1 + NUMBERS[i]
            return 0
        r.n[0], c.at = -i, at + 1
    else:
        read_int(c, &r.n[0])
    if r.n[0] >= 0:
        r.op, r.values = TOKEN, 0
        return 0
    if r.n[0] < RESTATE:
        raise Malformed("an operation is unknown")
    r.op = <int>r.n[0]
    for i in range(NUMBERS[-r.op]):
        read_int(c, &r.n[i])
    r.values = r.n[3] if r.op == OBJECT or r.op == MUTATED else VALUES[-r.op]
    if not 0 <= r.values <= c.end - c.at:
        raise Malformed("a record runs past the end of its chunk")
    return 0


@cython.final
cdef class Table:
    """Rows of 64-bit integers. A row's pointer is good until the next row is added."""

    cdef int64_t *cells
    cdef Py_ssize_t width, rows, room

    def __cinit__(self, Py_ssize_t width):
        self.width = width

    def __dealloc__(self):
        PyMem_Free(self.cells)

    cdef inline int64_t *add(self) except NULL:
        cdef void *grown
        if self.rows == self.room:
            grown = PyMem_Realloc(self.cells, (2 * self.room + 8) * self.width * 8)
            if grown == NULL:
                raise MemoryError
            self.cells, self.room = <int64_t *>grown, 2 * self.room + 8
        self.rows += 1
        return <int64_t *>memset(self.row(self.rows - 1), 0, self.width * 8)

    cdef inline int64_t *row(self, Py_ssize_t index) noexcept:
        return self.cells + index * self.width

    cdef bytes dump(self):
        return PyBytes_FromStringAndSize(<const char *>self.cells, self.rows * self.width * 8)
