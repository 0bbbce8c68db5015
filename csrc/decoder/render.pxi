# Writes decoded values as `repr` would. Containers and instances are done here, the rest by `log/reprs.py`.

cdef enum:
    MAX_WRITTEN_NESTING = 48


@cython.final
cdef class Writer:
    """Gathers UTF-8. `room` counts characters."""

    cdef char *data
    cdef list active
    cdef Py_ssize_t size, capacity, room
    cdef public bint cut

    def __cinit__(self):
        self.active = []

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef int grow(self, Py_ssize_t more) except -1:
        cdef Py_ssize_t capacity = 2 * (self.size + more) + 256
        cdef void *grown = PyMem_Realloc(self.data, capacity)
        if grown == NULL:
            raise MemoryError
        self.data, self.capacity = <char *>grown, capacity
        return 0

    cdef inline int put_bytes(self, const char *data, Py_ssize_t size, Py_ssize_t characters) except -1:
        if self.size + size >= self.capacity:
            self.grow(size)
        memcpy(self.data + self.size, data, size)
        self.size += size
        self.room -= characters
        return 0

    @cython.cdivision(True)
    cdef inline int put_integer(self, int64_t number, bint grouped) except -1:
        cdef char[64] digits
        cdef int at = 32
        cdef uint64_t left = -<uint64_t>number if number < 0 else <uint64_t>number
        while at == 32 or left:
            at -= 1
            if grouped and at % 4 == 0:
                digits[at] = c","
                at -= 1
            digits[at] = <char>(c"0" + left % 10)
            left //= 10
        if number < 0:
            at -= 1
            digits[at] = c"-"
        if self.size + 32 >= self.capacity:
            self.grow(32)
        memcpy(self.data + self.size, &digits[at], 32)  # A fixed size is quicker; what follows overwrites the excess.
        self.size += 32 - at
        self.room -= 32 - at
        return 0

    cdef str take(self):
        """What has been written, which is then forgotten."""
        cdef Py_ssize_t size = self.size
        self.size = 0
        return PyUnicode_DecodeUTF8(self.data, size, "surrogatepass") if size else ""

    cdef int begin(self, Py_ssize_t limit) except -1:
        """Before each value."""
        self.room, self.cut = limit, False
        return 0

    cpdef int put(self, str text) except -1:
        cdef Py_ssize_t length = len(text)
        if PyUnicode_IS_ASCII(text):
            return self.put_bytes(<const char *>PyUnicode_DATA(text), length, length)
        cdef bytes encoded = text.encode("utf-8", "surrogatepass")
        return self.put_bytes(encoded, len(encoded), length)

    cpdef int omit(self, str mark="…") except -1:
        self.cut = True
        return self.put(mark)

    cpdef int write(self, value) except -1:
        cdef int64_t number
        if as_int64(<PyObject *>value, &number):
            return self.put_integer(number, False)
        return self.write_node(<Node>value) if type(value) is Node else self.put(repr(value))

    cdef int write_node(self, Node node) except -1:
        cdef Style style = node.style
        if node.form == MISSING:
            return self.put("<unbound>")
        if node.form == CUT_TEXT:
            unit = "characters" if type(node.items[0]) is str else "bytes"
            return self.omit(f"{node.items[0]!r}… ({node.length:,} {unit})")
        if node.form == HUGE_INTEGER:
            return self.omit(f"{'-' if node.items[0] else ''}… (an integer of {node.length:,} bits)")
        if style is None or len(self.active) >= MAX_WRITTEN_NESTING or self.room < -1000:
            return self.omit()
        for outer in self.active:
            # A tuple has no identity in the log, but only through a cycle can it hold its equal.
            if same_value(outer, node):
                return self.put(style.cycle)
        self.active.append(node)
        if style.special is None or not style.special(self, node):
            if node.length == 0 and not node.items:
                self.put(style.empty)
            else:
                self.put(style.opening)
                self.write_items(node, fields_of(node) if style.by_fields else None)
                if node.length == 1 and style.opening == "(":
                    self.put(",")
                self.put(style.closing)
        self.active.pop()
        return 0

    cpdef int write_items(self, Node node, list items=None) except -1:
        """What stands between the brackets. `items` may give another order or a selection."""
        cdef Layout layout = node.style.layout
        cdef tuple fields = node.style.fields
        cdef Py_ssize_t stride = 2 if layout == PAIRS or layout == ATTRIBUTES else 1, done = 0
        if items is None:
            items = node.items
        cdef Py_ssize_t count = len(items) // stride
        cdef int64_t number
        while stride * (done + 1) <= len(items) and self.room > 0:
            if done:
                self.put_bytes(", ", 2, 2)
            if layout == PAIRS:
                self.write(items[2 * done])
                self.put_bytes(": ", 2, 2)
            elif layout == ATTRIBUTES or done < len(fields):
                self.put(items[2 * done] if layout == ATTRIBUTES else fields[done])
                self.put_bytes("=", 1, 1)
            if as_int64(PyList_GET_ITEM(items, stride * done + stride - 1), &number):
                self.put_integer(number, False)
            else:
                self.write(items[stride * done + stride - 1])
            done += 1
        cdef int64_t left = min(max(node.length - node.shown(), 0), INT64_MAX - count) + count - done
        if left and not done:
            self.omit()
        elif left:
            self.cut = True
            self.put_bytes(b", \xe2\x80\xa6 ", 6, 4)
            self.put_integer(left, True)
            self.put_bytes(" more", 5, 5)
        return 0


cdef list fields_of(Node node):
    cdef list items = []
    cdef Py_ssize_t index
    for name in node.style.fields:
        index = node.find(name)
        if index >= 0:
            items.append(name)
            items.append(node.items[index])
    return items


cpdef tuple render(value, Py_ssize_t limit):
    """The text and whether it is cut. No further item is begun after `limit` characters."""
    if type(value) is not Node:
        return repr(value), False
    cdef Writer writer = Writer.__new__(Writer)
    writer.begin(limit)
    writer.write(value)
    return writer.take(), writer.cut


cdef dict PLAIN_NAMES = {kind: kind.__name__ for kind in (int, float, str, bytes, bool, type(None))}


cpdef str type_name(value):
    if type(value) is not Node:
        return PLAIN_NAMES.get(type(value)) or type(value).__name__
    cdef Node node = <Node>value
    if node.style is not None:
        return node.style.name
    if node.form == CUT_TEXT:
        return type(node.items[0]).__name__
    return "int" if node.form == HUGE_INTEGER else ""
