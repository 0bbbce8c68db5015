# Writes decoded values as `repr` would. Containers and instances are done here, the rest by `log/reprs.py`.

cdef enum:
    MAX_WRITTEN_NESTING = 48


@cython.final
cdef class Writer:
    cdef list parts, active
    cdef Py_ssize_t room
    cdef public bint cut

    def __cinit__(self, Py_ssize_t limit):
        self.parts, self.active, self.room = [], [], limit

    cpdef int put(self, str text) except -1:
        self.parts.append(text)
        self.room -= len(text)
        return 0

    cpdef int omit(self, str mark="…") except -1:
        self.cut = True
        return self.put(mark)

    cpdef int write(self, value) except -1:
        if type(value) is not Node:
            return self.put(repr(value))
        cdef Node node = <Node>value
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
                self.write_items(node)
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
        while done < len(items) // stride and self.room > 0:
            if done:
                self.put(", ")
            if layout == PAIRS:
                self.write(items[2 * done])
                self.put(": ")
            elif layout == ATTRIBUTES or done < len(fields):
                self.put(items[2 * done] if layout == ATTRIBUTES else fields[done])
                self.put("=")
            self.write(items[stride * done + stride - 1])
            done += 1
        left = <object>max(node.length - node.shown(), 0) + (len(items) // stride - done)
        if left:
            self.omit(f", … {left:,} more" if done else "…")
        return 0


cpdef tuple render(value, Py_ssize_t limit):
    """The text and whether it is cut. No further item is begun after `limit` characters."""
    if type(value) is not Node:
        return repr(value), False
    cdef Writer writer = Writer.__new__(Writer, limit)
    writer.write(value)
    return "".join(writer.parts), writer.cut


cpdef str type_name(value):
    if type(value) is not Node:
        return type(value).__name__
    cdef Node node = <Node>value
    if node.style is not None:
        return node.style.name
    if node.form == CUT_TEXT:
        return type(node.items[0]).__name__
    return "int" if node.form == HUGE_INTEGER else ""
