# Plays a chunk's records forward, keeping the stacks, variables and objects that they describe.

cdef class Machine(Heap):
    """While `lazy`, the items of an object that nothing watches are decoded only when `catch_up` asks for them.

    Most are described again before anyone looks.
    """

    cdef list codes, blocks, code_facts, block_facts, stack, behind
    cdef Scope frame
    cdef bytes data
    cdef Cursor cursor
    cdef dict suspended
    cdef readonly dict stacks, namespaces
    cdef readonly int64_t step, thread
    cdef readonly object exception
    cdef int64_t at, edits
    cdef bint entering, restating, lazy, arguments_only, restyled, resized, without_objects
    cdef frozenset only  # The names of the variables to read, or None for all.
    cdef int opened
    cdef object lines

    def __init__(self, definitions):
        Heap.__init__(self, definitions)
        self.codes, self.blocks, self.namespaces = definitions.codes, definitions.blocks, {}
        self.code_facts, self.block_facts, self.behind = [None] * len(self.codes), [None] * len(self.blocks), []
        self.begin(b"", 0)

    def load(self, bytes data not None, int64_t first):
        if not 0 <= first < 1 << 62:
            raise Malformed("a step has no valid number")
        self.begin(data, first)

    cdef int begin(self, bytes data, int64_t first) except -1:
        self.catch_up()
        self.data, self.step, self.thread, self.at = data, first - 1, 0, -1
        open_cursor(&self.cursor, data, 0)
        self.stack, self.suspended, self.exception = [], {}, UNSET
        self.stacks, self.frame = {0: self.stack}, None
        self.entering = self.restating = False
        return 0

    def run_to(self, int64_t step):
        """Stop as that step begins, or at the end of the chunk."""
        cdef bint lazy = self.lazy
        self.lazy = True
        self.play(step)
        self.catch_up()
        self.lazy = lazy

    @cython.final
    cdef int play(self, int64_t step) except -1:
        cdef Record r
        while self.step < step and self.cursor.at < self.cursor.end:
            read_record(&self.cursor, &r)
            self.apply(&r)
        return 0

    @cython.final
    cdef int catch_up(self) except -1:
        cdef Node node
        while self.behind:
            node = self.behind.pop()
            node.listed = False
            self.current(node)
        return 0

    @cython.final
    cdef Node current(self, Node node):
        cdef Cursor c
        if node.unread:
            open_cursor(&c, self.data, node.unread)
            node.unread = 0
            self.fill(node, node.style, &c, node.unread_count, 0)
        return node

    def finish_step(self, lines=None):
        """Apply what the current step did, or only what it did on `lines`, but leave its frame on top."""
        cdef Record r
        cdef bint left = False
        self.lines, self.exception = lines, UNSET
        while self.cursor.at < self.cursor.end:
            read_record(&self.cursor, &r)
            if r.op == TOKEN:
                break
            left |= r.op in (CALL, RESUME, FRAME, RETURN, YIELD, UNWIND, THREAD)
            # An object may be described after the frame has left, and any time before the next token.
            if r.op == OBJECT:
                wanted = not (left or lines is not None) or self.node(r.n[0]).style is None
            else:
                wanted = not left and (lines is None or r.op == AT or self.line_of(&r) in lines)
            if wanted:
                self.apply(&r)
            else:
                skip(&self.cursor, r.values)
        self.cursor.at = self.cursor.end

    cdef int64_t line_of(self, Record *r) except? -1:
        if r.op == LOCAL or r.op == LOCAL_DELTA:
            return self.store_line(r.n[0])
        if r.op == NAME or r.op == NAME_DELTA:
            return r.n[2]
        return -1 if r.op == RAISE else self.mutation()[1]

    @cython.final
    cdef inline BlockFacts block(self, int64_t id):
        facts = self.block_facts[id]
        if facts is None:
            facts = self.block_facts[id] = BlockFacts(self.blocks[id])
        return <BlockFacts>facts

    @cython.final
    cdef int64_t store_line(self, int64_t slot) except? -1:
        cdef Scope frame = self.top()
        cdef Py_ssize_t i
        if self.entering or frame.block < 0:
            return frame.line
        cdef BlockFacts block = self.block(frame.block)
        for i in range(block.stores.rows):
            if block.stores.row(i)[0] == slot:
                return block.stores.row(i)[1]
        return block.line

    @cython.final
    cdef tuple mutation(self):
        """The expression and line that the current changes of objects come from."""
        cdef Scope frame = self.top()
        if self.entering or frame.block < 0:
            return "", frame.line
        cdef BlockFacts block = self.block(frame.block)
        return block.mutations[self.at] if 0 <= self.at < len(block.mutations) else block.no_mutation

    @cython.final
    cdef inline Scope top(self):
        if self.frame is None:
            raise Malformed("a record has no frame")
        return self.frame

    @cython.final
    cdef inline int find_top(self) except -1:
        self.frame = <Scope>self.stack[len(self.stack) - 1] if self.stack else None
        return 0

    cdef Scope namespace(self, int64_t id):
        cdef Scope scope = self.namespaces.get(id)
        if scope is None:
            scope = self.namespaces[id] = Scope.__new__(Scope)
        return scope

    @cython.final
    cdef int apply(self, Record *r) except -1:
        cdef Scope frame, body
        if r.op == TOKEN:
            if r.n[0] >= len(self.blocks):
                raise Malformed("a step has no definition")
            self.settle()
            self.top().block = r.n[0]
            self.step += 1
            self.at, self.entering = -1, False
        elif r.op == LOCAL or r.op == LOCAL_DELTA:
            frame = self.top()
            if self.arguments_only and frame.call <= self.step:
                return skip(&self.cursor, r.values)
            if self.only is not None and 0 <= r.n[0] < len(frame.facts.wanted) and not frame.facts.wanted[r.n[0]]:
                return skip(&self.cursor, r.values)
            self.assign(frame, r.n[0], r, r.n[1])
        elif r.op == NAME or r.op == NAME_DELTA:
            if self.arguments_only or (self.only is not None and self.name(r.n[1]) not in self.only):
                return skip(&self.cursor, r.values)
            self.assign(self.namespace(r.n[0]), self.name(r.n[1]), r, r.n[3])
        elif self.without_objects and ITEM <= r.op <= OBJECT:
            skip(&self.cursor, r.values)
        elif r.op == OBJECT or r.op == MUTATED:
            self.describe(r)
        elif r.op == ATTRIBUTE:
            self.edits += 1
            self.set_attribute(self.current(self.node(r.n[0])), self.name(r.n[1]), self.value(&self.cursor, 0))
        elif r.op == ITEM:
            self.edits += 1
            key = self.value(&self.cursor, 0)
            self.set_item(self.current(self.node(r.n[0])), max(r.n[1], 0), key, self.value(&self.cursor, 0))
        elif r.op == AT:
            self.at = r.n[0]
        elif r.op == CALL or r.op == RESUME or r.op == FRAME:
            self.push(r)
        elif r.op == RETURN or r.op == YIELD or r.op == UNWIND:
            frame = self.top()
            self.left(frame, r.op, frame.exception if r.op == UNWIND else self.value(&self.cursor, 0))
            self.stack.pop()
            self.find_top()
            frame.active = self.entering = False
            self.at = -1
            if r.op == YIELD:
                self.suspended[frame.call] = frame
        elif r.op == RAISE:
            frame = self.top()
            frame.exception = self.exception = self.value(&self.cursor, 0)
            frame.line = r.n[1]
            self.raised(frame, r.n[0])
        elif r.op == SCOPE:
            frame = self.top()
            frame.namespace = r.n[0]
            if frame.namespace != frame.globals:
                body = self.namespace(frame.namespace)
                body.code, body.facts, body.code_id, body.call = frame.code, frame.facts, frame.code_id, frame.call
        elif r.op == THREAD:
            self.thread, self.at = r.n[0], -1
            self.stack = self.stacks.setdefault(self.thread, [])
            self.find_top()
        else:
            self.restating = r.n[0] != 0
        return 0

    cdef int push(self, Record *r) except -1:
        cdef Scope frame = self.suspended.pop(r.n[2], None) if r.op == RESUME else None
        if not 0 <= r.n[0] < len(self.codes):
            raise Malformed("a call has no definition")
        if frame is None:
            frame = Scope.__new__(Scope)
            if self.code_facts[r.n[0]] is None:
                self.code_facts[r.n[0]] = CodeFacts(self.codes[r.n[0]], self.only)
            frame.facts = <CodeFacts>self.code_facts[r.n[0]]
            frame.code, frame.code_id, frame.globals = frame.facts.code, r.n[0], r.n[1]
            frame.call = self.step + 1 if r.op == CALL else r.n[2]
            frame.line = r.n[3] if r.op == FRAME else frame.facts.first_line
        frame.active = frame.is_frame = True
        self.stack.append(frame)
        self.frame = frame
        self.entering, self.opened, self.at = r.op != FRAME, r.op, -1
        return self.entered(frame, r.op)

    @cython.final
    cdef int assign(self, Scope scope, key, Record *r, int64_t delta) except -1:
        cdef Variable variable = scope.variables.get(key)
        cdef int64_t last
        if variable is None:
            variable = scope.variables[key] = Variable.__new__(Variable)
            self.declared(variable, scope, key)
        if r.values:
            value = self.value(&self.cursor, 0)
        elif as_int64(<PyObject *>variable.value, &last):
            value = <int64_t>(<uint64_t>last + <uint64_t>delta)
        elif type(variable.value) is int:
            value = variable.value + delta
        else:
            raise Malformed("a difference has no integer to add to")
        self.assigning(variable, r)
        variable.value = value
        if not self.restating:
            variable.changed = self.step + self.entering
        return 0

    cdef int describe(self, Record *r) except -1:
        cdef Node node = self.node(r.n[0])
        cdef Style style = self.style(r.n[1])
        self.edits += 1
        if r.op == MUTATED:
            node.changed = self.step
        if self.lazy and not node.watches and not style.has_extra:
            node.style, node.length = style, max(r.n[2], 0)
            node.unread, node.unread_count = self.cursor.at - self.cursor.start, r.values
            if r.op == MUTATED:
                node.beyond = None
            if not node.listed:
                node.listed = True
                self.behind.append(node)
            return skip(&self.cursor, r.values)
        cdef list before = self.current(node).items if node.style is not None else None
        cdef int64_t length = node.length
        self.restyled = style is not node.style or style.has_extra
        self.fill(node, style, &self.cursor, r.values, 0)
        node.length = max(r.n[2], 0)
        return self.described(node, before, length, r.op == MUTATED)

    cdef int set_attribute(self, Node node, str name, value) except -1:
        cdef Py_ssize_t index = -1
        cdef bint shown = False
        self.resized = True
        if node.style is not None and node.style.layout == ATTRIBUTES:
            index = node.find(name)
            shown = index >= 0 or node.shown() == node.length
            if index >= 0 and same_value(node.items[index], value):
                return 0
            if index >= 0 and value is UNSET:
                del node.items[index - 1 : index + 1]
                node.length = max(node.length - 1, 0)
            elif index >= 0:
                node.items[index] = value
            elif shown and value is not UNSET:
                shown = node.length < PREVIEW_ATTRIBUTES
                node.length += 1
                if shown:
                    node.items += [name, value]
        node.changed = self.step
        return self.stored(node, name, value, True, shown)

    cdef int set_item(self, Node node, int64_t length, key, value) except -1:
        cdef Py_ssize_t index = -1
        cdef Layout layout = node.style.layout if node.style is not None else OTHER
        cdef bint shown = True, appends = node.shown() == node.length < min(length, PREVIEW_ITEMS)
        if layout == PAIRS:
            index = node.find(key)
        elif layout == ITEMS and type(key) is int and 0 <= key < len(node.items):
            index = key
        if index >= 0:
            if length == node.length and same_value(node.items[index], value):
                return 0
            node.items[index] = value
        elif appends and layout == PAIRS:
            node.items += [key, value]
        elif appends and layout == ITEMS and key == node.length:
            node.items.append(value)
        else:
            shown = False
        self.resized = node.length != length
        node.length, node.changed = length, self.step
        return self.stored(node, key, value, False, shown)

    # Subclasses listen through these.

    cdef int settle(self) except -1:
        """A step is about to begin, so every object mentioned so far has been described."""
        return 0

    cdef int entered(self, Scope frame, int op) except -1:
        return 0

    cdef int left(self, Scope frame, int op, result) except -1:
        return 0

    cdef int raised(self, Scope frame, int64_t origin) except -1:
        return 0

    cdef int declared(self, Variable variable, Scope scope, key) except -1:
        return 0

    cdef int assigning(self, Variable variable, Record *r) except -1:
        return 0

    cdef int described(self, Node node, list before, int64_t length, bint mutated) except -1:
        return 0

    cdef int stored(self, Node node, key, value, bint attribute, bint shown) except -1:
        return 0
