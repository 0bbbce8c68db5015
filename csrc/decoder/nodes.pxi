# Decoded values. A plain value is itself; everything else is a Node.

cdef enum:
    MAX_VALUE_NESTING = 128
    MAX_INTEGER_BYTES = 1024
    MAX_ITEMS = 4096
    PREVIEW_ITEMS = 16
    PREVIEW_ATTRIBUTES = 32


cpdef enum Form:
    MUTABLE = 0
    MISSING = 1
    CUT_TEXT = 2
    HUGE_INTEGER = 3
    FROZEN = 4


cpdef enum Layout:
    OTHER = 0
    ITEMS = 1
    PAIRS = 2
    ATTRIBUTES = 3


@cython.final
cdef class Style:
    """How the values of one type are laid out and written. `log/reprs.py` chooses."""

    cdef readonly object type, special
    cdef readonly Layout layout
    cdef readonly str name, opening, closing, empty, cycle
    cdef readonly tuple fields
    cdef readonly bint has_extra
    cdef bint by_fields  # A dataclass shows its fields, in their order, and no other attribute.

    def __init__(self, type, Layout layout, str opening not None, str closing not None, str empty not None,
                 str cycle not None, special=None, bint has_extra=False):
        self.type, self.layout, self.special, self.has_extra = type, layout, special, has_extra
        self.opening, self.closing, self.empty, self.cycle = opening, closing, empty, cycle
        self.name, self.fields = type.name.rpartition(".")[2], tuple(type.fields)
        self.by_fields = layout == ATTRIBUTES and type.shape == "dataclass"


@cython.final
@cython.trashcan(True)  # A recorded linked list can be far longer than the C stack is deep.
cdef class Node:
    cdef readonly Form form
    cdef readonly int64_t id, length, changed
    cdef readonly Style style  # None if the log has not described the object.
    cdef readonly list items
    cdef readonly object extra  # A default factory or a maximum length.
    cdef uint64_t visit
    cdef dict beyond  # Items that were set past the preview.
    cdef list watches
    cdef Watch watch
    cdef int64_t unread, unread_count  # Where in the chunk its items wait to be decoded, or 0, and how many.
    cdef bint listed

    def __cinit__(self):
        self.id = self.changed = -1
        self.items = []

    cpdef int64_t shown(self):
        """How many of its `length` items or attributes the log holds."""
        if self.style is not None and (self.style.layout == PAIRS or self.style.layout == ATTRIBUTES):
            return len(self.items) // 2
        return len(self.items)

    cdef Py_ssize_t find(self, key) except -2:
        """Where the value for a key or attribute is in `items`, or -1."""
        cdef Py_ssize_t i
        for i in range(0, len(self.items) - 1, 2):
            if same_key(self.items[i], key):
                return i + 1
        return -1


cdef Node new_node(Form form, int64_t length):
    cdef Node node = Node.__new__(Node)
    node.form, node.length = form, length
    return node


cdef Node UNSET = new_node(MISSING, 0)
UNBOUND = UNSET


cdef inline bint as_int64(PyObject *value, int64_t *number) noexcept:
    """Whether it is an `int` that fits."""
    cdef int overflow = 0
    if type(<object>value) is not int:
        return False
    if PyUnstable_Long_IsCompact(<PyLongObject *>value):
        number[0] = PyUnstable_Long_CompactValue(<PyLongObject *>value)
    else:
        number[0] = PyLong_AsLongLongAndOverflow(<object>value, &overflow)
    return not overflow


cdef bint same_value(a, b) except -1:
    """Whether they are certainly the same: 0, False, 0.0 and -0.0 all differ, and so may two cut strings."""
    cdef double x, y
    cdef int64_t m, n
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if as_int64(<PyObject *>a, &m) and as_int64(<PyObject *>b, &n):
        return m == n
    if type(a) is float:
        x, y = a, b
        return (x != x and y != y) or (x == y and (x != 0 or repr(a) == repr(b)))
    if type(a) is not Node:
        return a == b
    cdef Node p = <Node>a, q = <Node>b
    return (p.form == FROZEN and q.form == FROZEN and p.style is q.style
            and p.length == q.length == len(p.items) and same_items(p.items, q.items))


cdef bint same_items(list a, list b) except -1:
    if len(a) != len(b):
        return False
    cdef Py_ssize_t i
    for i in range(len(a)):
        if PyList_GET_ITEM(a, i) != PyList_GET_ITEM(b, i) and not same_value(a[i], b[i]):
            return False
    return True


cdef bint same_key(a, b) except -1:
    """Whether a dict would take them for one key, as far as the log can tell."""
    if type(a) is str and type(b) is str:
        return a is b or <str>a == <str>b
    if type(a) is not Node or type(b) is not Node:
        return a == b
    cdef Node p = <Node>a, q = <Node>b
    if p.form == MUTABLE or p.form != q.form or p.length != q.length or len(p.items) != len(q.items):
        return p is q
    for i in range(len(p.items)):
        if not same_key(p.items[i], q.items[i]):
            return False
    return True


cdef uint64_t last_visit = 0


cdef list reachable(list roots, Py_ssize_t limit):
    """The nodes that these values lead to, nearest first; the search stops once it has `limit`."""
    global last_visit
    cdef list found = []
    cdef Py_ssize_t searched = 0, i
    cdef PyObject *value
    last_visit += 1
    cdef uint64_t visit = last_visit
    while True:
        for i in range(len(roots)):
            value = PyList_GET_ITEM(roots, i)
            if type(<object>value) is Node and (<Node>value).visit != visit:
                (<Node>value).visit = visit
                found.append(<Node>value)
        if searched == len(found) or len(found) >= limit:
            return found
        roots = (<Node>found[searched]).items
        searched += 1


def survey(value, Py_ssize_t limit):
    """Whether a value holds a mutable object, and the latest step that changed one (or -1)."""
    cdef Node node
    cdef bint mutable = False
    cdef int64_t changed = -1
    for node in reachable([value], limit):
        mutable |= node.form == MUTABLE
        changed = max(changed, node.changed)
    return mutable, changed


cdef object snapshot(value, Py_ssize_t limit):
    """A copy that later records leave alone. What lies past `limit` nodes is cut."""
    cdef Node node, copy
    cdef dict copies = {}
    if type(value) is not Node or value is UNSET:
        return value
    for node in reachable([value], limit):
        copy = copies[node] = new_node(node.form, node.length)
        copy.id, copy.style, copy.extra, copy.changed = node.id, node.style, node.extra, node.changed
    for node, copy in copies.items():
        for item in node.items:
            if type(item) is Node and item is not UNSET:
                item = copies.get(item) or new_node(MUTABLE, 0)
            copy.items.append(item)
    return copies[value]


cdef class Heap:
    """The objects that a chunk has described so far."""

    cdef list styles, names
    cdef readonly dict objects

    def __init__(self, definitions):
        self.styles, self.names, self.objects = definitions.styles, definitions.names, {}

    @cython.final
    cdef Node node(self, int64_t id):
        cdef Node node = self.objects.get(id)
        if node is None:
            node = self.objects[id] = new_node(MUTABLE, 0)
            node.id = id
        return node

    cdef Style style(self, int64_t id):
        if not 0 <= id < len(self.styles):
            raise Malformed("a type has no definition")
        return self.styles[id]

    cdef str name(self, int64_t id):
        if not 0 <= id < len(self.names):
            raise Malformed("a name has no definition")
        return self.names[id]

    @cython.final
    cdef inline object value(self, Cursor *c, int depth):
        cdef int64_t number
        if read_short_int(c, &number):
            return number
        return self.any_value(c, depth)

    @cython.final
    cdef object any_value(self, Cursor *c, int depth):
        cdef Head h
        cdef Node node
        read_head(c, &h)
        if h.tag != T_ARRAY:
            return scalar(&h)
        if depth >= MAX_VALUE_NESTING:
            raise Malformed(f"values nest more than {MAX_VALUE_NESTING} deep")
        cdef int64_t size = h.number, form = read_size(c)
        if form == MUTABLE and size == 2:
            return self.node(read_size(c))
        if form == MISSING and size == 1:
            return UNSET
        if form == CUT_TEXT and size == 3:
            node = new_node(CUT_TEXT, read_size(c))
            read_head(c, &h)
            if h.tag != T_STR and h.tag != T_BYTES:
                raise Malformed("a cut string has no prefix")
            node.items.append(scalar(&h))
            return node
        if form == HUGE_INTEGER and size == 4:
            return read_big_integer(c)
        if form == FROZEN and size == 4:
            style = self.style(read_size(c))
            node = new_node(FROZEN, read_size(c))
            self.fill(node, style, c, read_array(c), depth + 1)
            return node
        raise Malformed("a value has an unknown form")

    cdef int fill(self, Node node, Style style, Cursor *c, int64_t count, int depth) except -1:
        cdef Py_ssize_t i
        if count > MAX_ITEMS:
            raise Malformed(f"a value shows more than {MAX_ITEMS} items")
        if style.has_extra and count:
            node.extra = self.value(c, depth)
            count -= 1
        if count % 2 and (style.layout == PAIRS or style.layout == ATTRIBUTES):
            raise Malformed("a key has no value")
        cdef list items = PyList_New(count), before = node.items
        cdef int64_t number, old
        for i in range(count):
            if style.layout == ATTRIBUTES and i % 2 == 0:
                item = self.name(read_size(c))
            elif not read_short_int(c, &number):
                item = self.any_value(c, depth)
            elif i < len(before) and as_int64(PyList_GET_ITEM(before, i), &old) and old == number:
                item = <object>PyList_GET_ITEM(before, i)  # Few items differ from one description to the next.
            else:
                item = number
            Py_INCREF(item)
            PyList_SET_ITEM(items, i, item)
        node.style, node.items = style, items
        return 0

    def record_at(self, bytes data not None, Py_ssize_t offset):
        """One record alone: its operation, integers and values. Objects in it have nothing but their ids."""
        cdef Cursor c
        cdef Record r
        cdef Node node
        open_cursor(&c, data, offset)
        read_record(&c, &r)
        numbers = [r.n[i] for i in range(NUMBERS[-r.op] if r.op else 1)]
        if r.op == OBJECT or r.op == MUTATED:
            node = new_node(MUTABLE, max(r.n[2], 0))
            node.id = r.n[0]
            self.fill(node, self.style(r.n[1]), &c, r.values, 0)
            return r.op, numbers, [node]
        return r.op, numbers, [self.value(&c, 0) for _ in range(r.values)]


cdef object read_big_integer(Cursor *c):
    cdef Head h
    cdef Node node
    read_head(c, &h)
    cdef bint negative = bool(scalar(&h))
    cdef int64_t bits = read_size(c)
    read_head(c, &h)
    if h.tag != T_BYTES or h.number > MAX_INTEGER_BYTES:
        raise Malformed("a big integer has no valid magnitude")
    if h.number:
        number = int.from_bytes(scalar(&h), "little")
        return -number if negative else number
    node = new_node(HUGE_INTEGER, bits)
    node.items.append(negative)
    return node
