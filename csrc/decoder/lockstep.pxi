# Reads two runs side by side where they ran the same steps, to find which variables may differ. It keeps digests and
# makes no Python objects, so it is many times quicker than the Tracker, which then follows only those variables.
# The two runs' chunks begin at different steps and restate different things, so states are compared, and not records.

cdef enum:
    ENDED = 1  # Beside the operations.
    OF_OBJECTS = 0  # The label of every object. Those of variables count on from it.
    DIFFERS = 1
    HOLDS_NODES = 2
    RESUMABLE = 0x20 | 0x80 | 0x200  # The flags of a generator or a coroutine.

cdef enum:
    STACK_CALL, STACK_CODE, STACK_KEY, STACK_WIDTH

cdef enum:
    AN_INTEGER = 1, A_GLOBAL, A_RESULT, AN_OBJECT, A_CALL, A_THREAD, A_TYPE


cdef inline uint64_t digest_of(uint64_t kind, int64_t number) noexcept:
    return mix(kind * 0xD6E8FEB86659FD93ULL, number)


cdef struct Cell:
    # A variable, an object, or the latest result.
    uint64_t key
    uint64_t digest  # Of a variable's value; of an object's type.
    uint64_t edits  # A digest of what this step did to it. 0 if it was at most described or restated.
    int64_t label, touched
    int64_t number  # A variable's integer; an object's length.
    int64_t owner  # A local's call.
    int64_t is_integer, is_node
    int64_t layout, first, count, room  # An object's items have their digests in `Digests.items`.


class Unreadable(Exception):
    """The digests cannot follow this record."""


@cython.final
cdef class Digests(Heap):
    """One run's variables and objects, as digests."""

    cdef Table cells, slots, items, stack, variables, described, marks
    cdef dict stacks, labels
    cdef list codes, chunks, resumable
    cdef bytes data
    cdef Cursor cursor
    cdef int64_t step, origin, thread, result_label
    cdef bint restating

    def __init__(self, definitions, list chunks not None, int64_t origin):
        """`chunks` has pairs of a payload and its first step. The comparison begins at the step `origin`."""
        Heap.__init__(self, definitions)
        self.codes, self.chunks, self.origin, self.step = definitions.codes, chunks[::-1], origin, -1
        self.resumable = [bool(code.flags & RESUMABLE) for code in self.codes]
        self.cells, self.items, self.variables, self.described = Table(sizeof(Cell) // 8), Table(1), Table(1), Table(1)
        self.spread(1024)

    cdef int spread(self, Py_ssize_t size) except -1:
        cdef Py_ssize_t i
        self.slots = Table(1)
        for i in range(size):
            self.slots.add()
        for i in range(self.cells.rows):
            self.slot(self.cell(i).key)[0] = i + 1
        return 0

    cdef inline Cell *cell(self, Py_ssize_t row) noexcept:
        return <Cell *>self.cells.row(row)

    cdef inline int64_t *slot(self, uint64_t key) noexcept:
        cdef uint64_t at = key >> 20
        cdef int64_t *slot
        while True:
            slot = self.slots.cells + (at & (self.slots.rows - 1))
            if slot[0] == 0 or self.cell(slot[0] - 1).key == key:
                return slot
            at += 1

    cdef inline Cell *find(self, uint64_t key) noexcept:
        cdef int64_t row = self.slot(key)[0]
        return self.cell(row - 1) if row else NULL

    cdef inline Cell *touch(self, uint64_t key, Table touched) except NULL:
        """The cell with this key, which is new if its label is -1."""
        cdef int64_t row = self.slot(key)[0] - 1
        if row < 0:
            row = self.cells.rows
            self.cells.add()
            self.cell(row).key, self.cell(row).label, self.slot(key)[0] = key, -1, row + 1
            if 2 * self.cells.rows > self.slots.rows:
                self.spread(4 * self.slots.rows)
        cdef Cell *cell = self.cell(row)
        if not cell.touched:
            cell.touched, touched.add()[0] = True, row
        return cell

    cdef int64_t label(self, str name) except -1:
        if name not in self.labels:
            self.labels[name] = self.marks.rows
            self.marks.add()
        return self.labels[name]

    cdef inline int read_value(self, Cell *into) except -1:
        cdef Head h
        cdef const uint8_t *start = self.cursor.at
        into.is_integer, into.is_node = True, False
        if not read_short_int(&self.cursor, &into.number):
            read_head(&self.cursor, &h)
            into.number, into.is_integer, into.is_node = h.number, h.tag == T_INT, h.tag == T_ARRAY
            skip(&self.cursor, h.number if into.is_node else 0)
        into.digest = digest_of(AN_INTEGER, into.number) if into.is_integer else raw_checksum(start, self.cursor.at - start)
        return 0

    cdef int advance(self) except -100:
        """Read up to the next token, CALL or RESUME, and return which it was."""
        cdef Record r
        cdef int64_t *top
        cdef Cell *cell
        while True:
            while self.cursor.at == self.cursor.end:
                if not self.chunks:
                    return ENDED
                self.data, first = self.chunks.pop()
                open_cursor(&self.cursor, self.data, 0)
                self.step, self.thread, self.restating, self.stack = first - 1, 0, False, Table(STACK_WIDTH)
                self.stacks = {0: self.stack}
            read_record(&self.cursor, &r)
            if r.op == TOKEN:
                self.step += 1
                return TOKEN
            if r.op == LOCAL or r.op == LOCAL_DELTA:
                if self.stack.rows == 0:
                    raise Unreadable
                top = self.stack.row(self.stack.rows - 1)
                cell = self.touch(mix(top[STACK_KEY], r.n[0]), self.variables)
                if cell.label < 0:
                    if not 0 <= r.n[0] < len(self.codes[top[STACK_CODE]].slots):
                        raise Unreadable
                    cell.label = self.label(self.codes[top[STACK_CODE]].slots[r.n[0]])
                self.assign(cell, top[STACK_CALL], &r, r.n[1])
            elif r.op == NAME or r.op == NAME_DELTA:
                cell = self.touch(mix(digest_of(A_GLOBAL, r.n[0]), r.n[1]), self.variables)
                if cell.label < 0:
                    cell.label = self.label(self.name(r.n[1]))
                self.assign(cell, -1, &r, r.n[3])
            elif r.op == CALL or r.op == RESUME or r.op == FRAME:
                self.push(r.n[0], self.step + 1 if r.op == CALL else r.n[2])
                if r.op != FRAME:
                    return r.op
            elif r.op == RETURN or r.op == YIELD or r.op == UNWIND:
                if self.stack.rows == 0:
                    raise Unreadable
                self.stack.rows -= 1
                if r.op == RETURN:
                    cell = self.touch(digest_of(A_RESULT, 0), self.variables)
                    cell.label = self.result_label
                    self.assign(cell, self.step, &r, 0)
                else:
                    skip(&self.cursor, r.values)
            elif r.op == OBJECT or r.op == MUTATED:
                self.describe(self.touch(digest_of(AN_OBJECT, r.n[0]), self.described), &r)
            elif r.op == ATTRIBUTE or r.op == ITEM:
                self.store(self.touch(digest_of(AN_OBJECT, r.n[0]), self.described), &r)
            elif r.op == THREAD:
                self.thread, self.stack = r.n[0], self.stacks.setdefault(r.n[0], Table(STACK_WIDTH))
            elif r.op == RESTATE:
                self.restating = r.n[0] != 0
            else:
                skip(&self.cursor, r.values)

    cdef inline int push(self, int64_t code, int64_t call) except -1:
        """The calls at one depth share their cells, so that the table stays small. One that can resume has its own."""
        if not 0 <= code < len(self.codes):
            raise Unreadable
        cdef int64_t *row = self.stack.add()
        cdef uint64_t place = mix(digest_of(A_THREAD, self.thread), self.stack.rows)
        if self.resumable[code] is True:
            place = digest_of(A_CALL, call - self.origin)
        row[STACK_CALL], row[STACK_CODE], row[STACK_KEY] = call, code, mix(place, code)
        return 0

    cdef inline int assign(self, Cell *cell, int64_t owner, Record *r, int64_t delta) except -1:
        if r.values:
            self.read_value(cell)
        elif cell.is_integer and cell.owner == owner:
            cell.number = <int64_t>(<uint64_t>cell.number + <uint64_t>delta)
            cell.digest = digest_of(AN_INTEGER, cell.number)
        else:
            raise Unreadable
        cell.owner = owner
        if not self.restating:
            cell.edits = mix(cell.edits, cell.digest) | 1
        if cell.is_node:
            self.marks.cells[cell.label] |= HOLDS_NODES
        return 0

    cdef int reserve(self, Cell *cell, int64_t count) except -1:
        cdef int64_t first = self.items.rows
        if count > cell.room:
            cell.room = count + cell.count
            while self.items.rows < first + cell.room:
                self.items.add()
            memcpy(self.items.cells + first, self.items.cells + cell.first, 8 * cell.count)
            cell.first = first
        return 0

    cdef int describe(self, Cell *cell, Record *r) except -1:
        cdef Style style = self.style(r.n[1])
        cdef Cell value
        cdef Py_ssize_t i
        cell.label, cell.layout, cell.digest, cell.number = OF_OBJECTS, style.layout, digest_of(A_TYPE, r.n[1]), r.n[2]
        if style.has_extra and r.values:
            self.read_value(&value)
            cell.digest, r.values = mix(cell.digest, value.digest), r.values - 1
        self.reserve(cell, r.values)
        for i in range(r.values):
            self.read_value(&value)
            self.items.cells[cell.first + i] = value.digest
        cell.count = r.values
        cell.edits |= r.op == MUTATED
        return 0

    cdef int store(self, Cell *cell, Record *r) except -1:
        """Both runs must make the same stores. Where the items then miss a description's, the objects seem to differ."""
        cdef Cell key, value
        cdef Py_ssize_t i, at = -1, stride = 1 if cell.layout == ITEMS else 2
        key.digest = digest_of(AN_INTEGER, r.n[1])
        if r.op == ITEM:
            self.read_value(&key)
        self.read_value(&value)
        cell.label, cell.edits = OF_OBJECTS, mix(mix(cell.edits, key.digest), value.digest) | 2
        if cell.layout == ITEMS and r.op == ITEM and key.is_integer and 0 <= key.number < cell.count:
            at = key.number
        elif cell.layout == (PAIRS if r.op == ITEM else ATTRIBUTES):
            for i in range(1, cell.count, 2):
                if <uint64_t>self.items.cells[cell.first + i - 1] == key.digest:
                    at = i
                    break
        cdef int64_t length = r.n[1] if r.op == ITEM else cell.number + (at < 0 and cell.count == 2 * cell.number)
        cdef int64_t preview = PREVIEW_ITEMS if r.op == ITEM else PREVIEW_ATTRIBUTES
        if at < 0 and 0 <= cell.number < min(length, preview) and cell.count == stride * cell.number:
            self.reserve(cell, cell.count + stride)
            self.items.cells[cell.first + cell.count] = key.digest
            cell.count += stride
            at = cell.count - 1
        if at >= 0:
            self.items.cells[cell.first + at] = value.digest
        cell.number = length
        return 0

    cdef inline bint agrees(self, Cell *cell, Digests other) noexcept:
        cdef Cell *twin = other.find(cell.key)
        if twin == NULL:
            return cell.edits == 0
        if cell.label == OF_OBJECTS:
            # MUTATED with nothing new to show says no more than OBJECT.
            return (cell.edits >> 1 == twin.edits >> 1 and cell.digest == twin.digest and cell.number == twin.number
                    and cell.count == twin.count and (cell.count == 0 or not memcmp(
                        self.items.cells + cell.first, other.items.cells + twin.first, 8 * cell.count)))
        if max(cell.owner - self.origin, -1) != max(twin.owner - other.origin, -1) or cell.label != twin.label:
            return cell.edits == 0
        # A plain value that is only restated gives no change, whatever it is.
        return cell.edits == twin.edits and (cell.digest == twin.digest or not (cell.is_node or twin.is_node))

    cdef inline void mark_differences(self, Table touched, Digests other) noexcept:
        cdef Py_ssize_t i
        for i in range(touched.rows):
            if not self.agrees(self.cell(touched.cells[i]), other):
                self.marks.cells[self.cell(touched.cells[i]).label] |= DIFFERS

    cdef inline void forget(self, Table touched) noexcept:
        while touched.rows:
            touched.rows -= 1
            self.cell(touched.cells[touched.rows]).touched = self.cell(touched.cells[touched.rows]).edits = 0

    cdef int begin(self, dict labels, Table marks, str result_name) except -1:
        """Read up to the first step. All that is known by then is to be compared, and so are its arguments."""
        cdef Py_ssize_t i
        self.labels, self.marks = labels, marks
        self.result_label = self.label(result_name)
        while self.step < self.origin:
            self.forget(self.variables)
            if self.advance() == ENDED:
                raise Unreadable
            self.forget(self.described)
        for i in range(self.cells.rows):
            self.touch(self.cell(i).key, self.variables)
        return 0


cdef inline void compare_touched(Digests a, Table ours, Digests b, Table theirs) noexcept:
    if ours.rows or theirs.rows:
        a.mark_differences(ours, b)
        b.mark_differences(theirs, a)
        a.forget(ours)
        b.forget(theirs)


def compare_in_step(Digests a not None, Digests b not None, int64_t count, str result_name not None):
    """Compare `count` steps. Gives the names that may differ, those that hold more than plain values, and whether any
    object may differ; or None if it cannot tell.
    """
    cdef dict labels = {}
    cdef Table marks = Table(1)
    cdef int ours, theirs
    marks.add()
    try:
        a.begin(labels, marks, result_name)
        b.begin(labels, marks, result_name)
        while a.step < a.origin + count - 1:
            compare_touched(a, a.variables, b, b.variables)
            ours, theirs = a.advance(), b.advance()
            if ours != theirs or ours == ENDED:
                return None
            if ours == TOKEN:  # Until then an object may await its description.
                compare_touched(a, a.described, b, b.described)
        compare_touched(a, a.variables, b, b.variables)
        # After the last step the runs may part.
        while a.advance() < TOKEN:
            pass
        while b.advance() < TOKEN:
            pass
    except (Unreadable, Malformed):
        return None
    compare_touched(a, a.variables, b, b.variables)
    compare_touched(a, a.described, b, b.described)
    return ({name for name, label in labels.items() if marks.cells[<Py_ssize_t>label] & DIFFERS},
            {name for name, label in labels.items() if marks.cells[<Py_ssize_t>label] & HOLDS_NODES},
            marks.cells[OF_OBJECTS] & DIFFERS != 0)
