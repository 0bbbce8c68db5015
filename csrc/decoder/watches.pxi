# Tells the Tracker when a value's text is out of date, and follows a path into a value.

@cython.final
@cython.trashcan(True)
@cython.freelist(8)
cdef class Watch:
    """A value's text, good until one of the objects in it changes."""

    cdef str text
    cdef bint cut, valid
    cdef int64_t text_holds_at  # Once it is not valid: the count of edits at which its text is known to be right.
    cdef list variables

    cdef int attach(self, Node node) except -1:
        if node.watches is None:
            node.watches = []
        elif len(node.watches) >= 16 and len(node.watches) & (len(node.watches) - 1) == 0:
            live = [watch for watch in node.watches if (<Watch>watch).valid]
            if 2 * len(live) <= len(node.watches):
                node.watches = live
        node.watches.append(self)
        return 0


cdef inline void empty(list items) noexcept:
    """Unlike `clear` and `pop`, this keeps the list's memory for its next items."""
    cdef Py_ssize_t size
    while size := len(items):
        Py_SET_SIZE(<PyVarObject *>items, size - 1)
        Py_XDECREF((<PyListObject *>items).ob_item[size - 1])


cdef inline bint holds_nodes(Node node) noexcept:
    cdef list items = node.items
    cdef Py_ssize_t i
    for i in range(len(items)):
        if type(<object>PyList_GET_ITEM(items, i)) is Node:
            return True
    return False


cdef object child(Node node, bint attribute, key):
    """An attribute or item, or UNSET if the log does not hold it."""
    cdef Py_ssize_t index = -1
    cdef Layout layout = node.style.layout if node.style is not None else OTHER
    if layout == (ATTRIBUTES if attribute else PAIRS):
        index = node.find(key)
    elif layout == ITEMS and attribute and key in node.style.fields:
        index = node.style.fields.index(key)
    elif layout == ITEMS and not attribute and type(key) is int and -node.length <= key < node.length:
        index = key = key % node.length
    if 0 <= index < len(node.items):
        return node.items[index]
    return node.beyond.get(key, UNSET) if node.beyond is not None else UNSET
