# Turns records into changes of variables. A variable changes when it is assigned, and when an object that it
# leads to does. So whenever a value is written out, each object in it gets a Watch that points back at the variable.

cdef enum:
    BASELINE = -1  # Learn the value, but report nothing.
    ARGUMENT = 0
    ASSIGNED = 1
    CHANGED_INSIDE = 2
    DELETED = 3
    RETURNED = 4

cdef enum:
    MAX_CARRIED_OBJECTS = 20000
    MAX_CARRIED_HOLDERS = 1000
    CHUNKS_BETWEEN_SWEEPS = 8

# `number` holds an integer (if the site's `numeric` is 1) or the bits of a float (2). A row's text is None if the number
# tells it.
cdef enum:
    ROW_STEP, ROW_CALL, ROW_SITE, ROW_NUMBER, ROW_OBJECT, ROW_HOLDER, ROW_WIDTH


@cython.final
cdef class Tracker(Machine):
    """Reports the changes of every variable and attribute, or of one `root` name and a `path` below it.

    With a `result_name`, what a call returns is reported too, as a variable of that name. With `own_only`, a change
    to an object is not reported for the variables of other frames, of which there may be thousands.
    """

    cdef str root, result_name
    cdef tuple path
    cdef Py_ssize_t text_limit, object_limit, written, loaded
    cdef list queue, texts, notes
    cdef list spare  # The emptied list of a Watch that has ended, for the next one.
    cdef dict holders, routes
    cdef Table rows
    cdef Sites places
    cdef Writer writer
    cdef int64_t int_label, type_label
    cdef str last_type  # The one that `type_label` stands for.
    cdef object number_of
    cdef bint skipping, own_only

    def __init__(self, definitions, Py_ssize_t text_limit, Py_ssize_t object_limit, number_of, str root=None,
                 tuple path not None=(), str result_name=None, bint own_only=False):
        self.own_only = own_only
        self.queue, self.holders, self.routes, self.places, self.writer = [], {}, {}, Sites(), Writer()
        self.int_label = self.places.label("int")
        self.text_limit, self.object_limit, self.number_of = text_limit, object_limit, number_of
        self.root, self.path, self.result_name, self.lazy = root, path, result_name, root is not None
        Machine.__init__(self, definitions)

    cdef int begin(self, bytes data, int64_t first) except -1:
        """Keep the globals of the chunk before, so that a change to their objects is still laid to them."""
        cdef Scope scope
        cdef Variable variable
        cdef Node node
        cdef list carried = []
        self.catch_up()
        for stack in (self.stacks or {}).values():
            for scope in stack:
                scope.active = False
        self.holders = dict(list(self.holders.items())[-MAX_CARRIED_HOLDERS:])
        self.namespaces = {id: scope for id, scope in self.namespaces.items() if scope.code is None}
        for scope in self.namespaces.values():
            carried += [variable for variable in scope.variables.values() if variable.followed]
        carried += self.holders.values()
        kept = reachable([variable.value for variable in carried], MAX_CARRIED_OBJECTS)
        self.objects = {node.id: node for node in kept if node.form == MUTABLE}
        for node in kept:
            for item in node.items:
                if type(item) is Node and (<Node>item).form == MUTABLE and (<Node>item).id not in self.objects:
                    (<Node>item).style, (<Node>item).items = None, []
                    self.objects[(<Node>item).id] = item
        Machine.begin(self, data, first)
        # An object that never changes would otherwise keep every variable that ever led to it.
        self.loaded += 1
        if self.loaded % CHUNKS_BETWEEN_SWEEPS == 0:
            for node in kept + list(self.objects.values()):
                node.watches = node.watch = None
            for variable in carried:
                self.enqueue(variable, BASELINE, 0)
            self.settle()
        return 0

    def narrow(self, frozenset names not None, bint with_objects):
        """Before the first chunk: follow only these variables. Without objects, they must hold plain values."""
        self.only, self.without_objects = names, not with_objects
        if self.result_name not in names:
            self.result_name = None

    def skip_to(self, int64_t step):
        """Run to that step without writing any value out, and take the values there as known."""
        cdef Scope scope
        cdef Variable variable
        self.skipping = True
        self.run_to(step)
        self.skipping = False
        for scope in sum(self.stacks.values(), list(self.namespaces.values())):
            for variable in scope.variables.values():
                if variable.followed:
                    self.enqueue(variable, BASELINE, 0)
        self.settle()

    def advance(self, int64_t stop):
        """The next batch as rows, texts and notes; None once the chunk is done or `stop` has begun."""
        cdef Record r
        if self.cursor.at == self.cursor.end or self.step >= stop:
            return None
        self.rows, self.texts, self.notes, self.written = Table(ROW_WIDTH), [], [], 0
        while self.cursor.at < self.cursor.end and self.step < stop and self.written < 8 << 20:
            read_record(&self.cursor, &r)
            self.apply(&r)
        if self.cursor.at == self.cursor.end:
            self.settle()
        return self.rows.dump(), self.texts, self.notes

    @property
    def sites(self):
        """The list that rows refer to by position. It only grows."""
        return self.places.known

    cdef int declared(self, Variable variable, Scope scope, key) except -1:
        variable.scope = scope
        if type(key) is str:
            variable.name = key
        elif 0 <= key < len(scope.facts.slots):
            variable.name = scope.facts.slots[key]
        else:
            raise Malformed("a variable has no slot")
        if self.root is None:
            variable.followed = not variable.name or variable.name[0] not in ".@"
        else:
            variable.followed = variable.name == self.root
        return 0

    cdef int assigning(self, Variable variable, Record *r) except -1:
        cdef int kind = ASSIGNED
        cdef bint local = r.op == LOCAL or r.op == LOCAL_DELTA
        if not variable.followed or self.skipping:
            return 0
        if variable.queued and variable.kind != CHANGED_INSIDE:
            self.report(variable)
        if self.restating or (self.entering and not local):
            kind = BASELINE
        elif self.entering and self.opened == CALL:
            # The other slots that are bound on entry are a closure's, and belong to an outer call.
            kind = ARGUMENT if r.n[0] < variable.scope.facts.argument_count else BASELINE
            variable.borrowed = kind == BASELINE
        self.enqueue(variable, kind, self.store_line(r.n[0]) if local else r.n[2])
        return 0

    cdef int entered(self, Scope frame, int op) except -1:
        # What changed while it slept was reported then, for the variables that were awake.
        return self.refresh(frame) if op == RESUME and not self.skipping else 0

    cdef int refresh(self, Scope frame) except -1:
        cdef Variable variable
        frame.is_behind = False
        for variable in frame.variables.values():
            if variable.followed and not variable.queued and (
                variable.seen is UNSET
                or (variable.watch is not None and not variable.watch.valid)
                or (variable.route is not None and not variable.route.valid)
            ):
                self.enqueue(variable, BASELINE, frame.line)
        return 0

    cdef int left(self, Scope frame, int op, result) except -1:
        cdef Variable variable
        if op == RETURN and self.result_name is not None and not self.skipping and frame.block >= 0:
            variable = Variable.__new__(Variable)
            variable.name, variable.value, variable.scope = self.result_name, result, frame
            self.enqueue(variable, RETURNED, self.block(frame.block).last_line)
        if op != YIELD:
            # A frame and its variables point at one another, and would wait for the garbage collector.
            frame.variables.clear()
        return 0

    cdef int described(self, Node node, list before, int64_t length, bint mutated) except -1:
        cdef Py_ssize_t i
        if self.skipping:
            return 0
        cdef bint same = before is not None and length == node.length and same_items(before, node.items)
        if mutated:
            node.beyond = None
        if same and not (mutated and (node.shown() < node.length or node.style.layout == OTHER)):
            return 0
        # With a length but no items, a description says only that the recorder has lost track of the object.
        cdef bint unknown = before is None or (length and not before) or (node.length and not node.items)
        if not self.stack or (not mutated and (unknown or self.restating)):
            return self.disturb(node, BASELINE, False, None, False)
        self.disturb(node, CHANGED_INSIDE, mutated, None, same and not self.restyled)
        if self.root is None and mutated and node.style.layout != ATTRIBUTES:
            self.report_expression(None)
        elif self.root is None and mutated and before is not None:
            old = dict(zip(before[::2], before[1::2]))
            for i in range(0, len(node.items), 2):
                if not same_value(old.pop(node.items[i], UNSET), node.items[i + 1]):
                    self.report_attribute(node, node.items[i], node.items[i + 1])
            if node.shown() == node.length:
                for name in old:
                    self.report_attribute(node, name, UNSET)
        return 0

    cdef int stored(self, Node node, key, value, bint attribute, bint shown) except -1:
        cdef str note = None
        if self.skipping:
            return 0
        if not shown:
            if node.beyond is None:
                node.beyond = {}
            if type(key) is not Node:
                if key in node.beyond and same_value(node.beyond[key], value):
                    return 0
                node.beyond[key] = value
            if node.watches or self.root is None:
                self.catch_up()
                note = self.note_of(key, value, attribute)
        self.disturb(node, CHANGED_INSIDE, True, note, not shown and not self.resized)
        if self.root is None and attribute:
            self.report_attribute(node, key, value)
        elif self.root is None:
            self.report_expression(note)
        return 0

    cdef str note_of(self, key, value, bint attribute):
        if attribute:
            self.writer.put_bytes(".", 1, 1)
            self.writer.put(key)
        else:
            self.writer.put_bytes("[", 1, 1)
            self.writer.begin(80)
            self.writer.write(key)
            self.writer.put_bytes("]", 1, 1)
        self.writer.put_bytes(" = ", 3, 3)
        self.writer.begin(200)
        self.writer.write(value)
        return self.writer.take()

    cdef int disturb(self, Node node, int kind, bint certain, str note, bint looks_the_same) except -1:
        cdef Watch watch
        cdef Variable variable
        if not node.watches:
            return 0
        cdef int64_t line = 0 if kind == BASELINE else self.line_changing(node)
        for watch in node.watches:
            if not watch.valid:
                continue
            watch.valid = False
            for variable in watch.variables:
                if self.own_only and variable.scope.is_frame and variable.scope is not self.frame and not variable.queued:
                    variable.scope.is_behind = True
                elif variable.scope.active and (variable.watch is watch or variable.route is watch):
                    if not variable.queued or (variable.kind == BASELINE and variable.watch is not None):
                        self.enqueue(variable, kind, line)
                    if variable.watch is watch and certain:
                        variable.touched, variable.note = True, note
            empty(watch.variables)
            self.spare, watch.variables = watch.variables, None
            if looks_the_same:
                watch.text_holds_at = self.edits
            else:
                watch.text = None
        empty(node.watches)
        return 0

    cdef inline Watch new_watch(self):
        cdef Watch watch = Watch.__new__(Watch)
        watch.valid, watch.variables = True, [] if self.spare is None else self.spare
        self.spare = None
        return watch

    cdef int64_t line_changing(self, Node node) except? -1:
        """`items += more` is a store and not one of the block's mutations, yet it changes the object."""
        cdef Scope frame = self.top()
        cdef Variable variable
        cdef Py_ssize_t i
        expression, line = self.mutation()
        if frame.block < 0:
            return line
        cdef Table stores = self.block(frame.block).stores
        for i in range(stores.rows):
            variable = frame.variables.get(stores.row(i)[0])
            if variable is not None and variable.value is node and self.look_up(expression) is not node:
                return stores.row(i)[1]
        return line

    cdef int enqueue(self, Variable variable, int kind, int64_t line) except -1:
        cdef Scope frame = self.frame if self.frame is not None else variable.scope
        variable.kind, variable.line, variable.code = kind, line, frame.code_id
        variable.step = self.step + self.entering
        variable.call = variable.scope.call if variable.scope.code is not None else frame.call
        if not variable.queued:
            variable.queued = True
            self.queue.append(variable)
        return 0

    cdef object look_up(self, str expression):
        """The value of a name or dotted name in the top frame, or UNSET."""
        cdef Scope frame = self.top()
        cdef Variable variable = None
        cdef list route = self.routes.get(expression)
        cdef Py_ssize_t i
        if route is None:
            route = self.routes[expression] = expression.split(".")
        name = route[0]
        slot = frame.facts.slot_of.get(name)
        if slot is not None:
            variable = frame.variables.get(slot)
        else:
            variable = self.namespace(frame.namespace).variables.get(name)
            variable = variable or self.namespace(frame.globals).variables.get(name)
        value = UNSET if variable is None else variable.value
        for i in range(1, len(route)):
            value = child(self.current(<Node>value), True, route[i]) if type(value) is Node else UNSET
        return value

    cdef int report_expression(self, str note) except -1:
        """`self.items.append(x)` is a change of `self.items` as well as of `self`."""
        cdef str expression = self.mutation()[0]
        if PyUnicode_FindChar(expression, ".", 0, len(expression), 1) >= 0:
            value = self.look_up(expression)
            if value is not UNSET:
                self.report_once(expression, value, CHANGED_INSIDE, note)
        return 0

    cdef int report_attribute(self, Node node, str name, value) except -1:
        cdef str owner = self.mutation()[0]
        cdef Variable variable
        if self.look_up(owner) is not node:
            for variable in self.top().variables.values():
                if variable.value is node:
                    owner = variable.name
                    break
            else:
                owner = owner if "[" in owner else type_name(node) or owner
        return self.report_once(f"{owner}.{name}", value, ASSIGNED, None)

    cdef int report_once(self, str name, value, int kind, str note) except -1:
        cdef Variable variable
        cdef Py_ssize_t i
        for i in range(max(len(self.queue) - 8, 0), len(self.queue)):
            variable = <Variable>self.queue[i]
            if variable.value is value and variable.queued and variable.name == name:
                return 0
        variable = Variable.__new__(Variable)
        variable.name, variable.value, variable.scope, variable.note = name, value, self.top(), note
        variable.seen = None if value is UNSET else UNSET
        return self.enqueue(variable, kind, self.mutation()[1])

    cdef int settle(self) except -1:
        cdef Py_ssize_t i = 0
        if self.frame is not None and self.frame.is_behind:
            self.refresh(self.frame)
        while i < len(self.queue):
            if (<Variable>self.queue[i]).queued:
                self.report(<Variable>self.queue[i])
            i += 1
        empty(self.queue)
        return 0

    cdef object follow(self, Variable variable):
        """The value at the end of the path, watching each object on the way."""
        value = variable.value
        variable.route, variable.holder = self.new_watch(), None
        variable.route.variables.append(variable)
        for attribute, key in self.path:
            if type(value) is not Node or value is UNSET:
                return UNSET
            variable.holder = <Node>value
            variable.route.attach(variable.holder)
            value = child(variable.holder, attribute, key)
        return value

    cdef int hand_over(self, Variable variable) except -1:
        """`self.x` belongs to the object and not to a call, so it stays watched between calls."""
        cdef Node node = <Node>variable.value
        if node.id in self.holders:
            return 0
        cdef Variable lasting = Variable.__new__(Variable)
        lasting.name, lasting.value, lasting.followed = variable.name, node, True
        lasting.scope = Scope.__new__(Scope)
        lasting.scope.code_id = variable.scope.code_id
        lasting.step, lasting.call, lasting.line = variable.step, variable.call, variable.line
        lasting.code, lasting.kind = variable.code, variable.kind
        self.holders[node.id] = lasting
        return self.report(lasting)

    cdef int uncover(self, Variable variable) except -1:
        """A comprehension in a module or class body has ended, and the body's own variable of that name shows again."""
        cdef Variable hidden = self.namespace(variable.scope.namespace).variables.get(variable.name)
        if hidden is None or hidden.value is UNSET or variable.kind == BASELINE:
            return 0
        if not hidden.queued:
            self.enqueue(hidden, ASSIGNED, variable.line)
            hidden.step, hidden.code, hidden.call = variable.step, variable.code, variable.call
            hidden.seen, hidden.text = UNSET, None
        variable.kind = BASELINE
        return 0

    cdef int report(self, Variable variable) except -1:
        cdef Watch watch = None
        cdef bint touched = variable.touched, differs
        cdef str note = variable.note
        variable.queued, variable.touched, variable.note = False, False, None
        value = variable.value
        if value is UNSET and variable.scope.namespace >= 0:
            self.uncover(variable)
        if type(value) is Node:
            self.catch_up()
        if self.path:
            if self.root == "self" and variable.scope.code is not None and type(value) is Node:
                if (<Node>value).form == MUTABLE:
                    return self.hand_over(variable)
            value = self.follow(variable)
        if type(value) is Node and value is not UNSET:
            watch = self.watch_for(<Node>value)
            if variable.followed and variable.watch is not watch:
                watch.variables.append(variable)
            differs = (watch.cut and (touched or value is not variable.seen)) or watch.text != variable.text
            variable.text = watch.text
        else:
            differs = not same_value(value, variable.seen)
            variable.text = None
        if self.path and variable.kind == CHANGED_INSIDE and value is not variable.seen:
            variable.kind = ASSIGNED
        variable.watch, variable.seen = watch, value
        if differs and variable.kind != BASELINE:
            self.add_row(variable, value, watch, note)
        return 0

    cdef Watch watch_for(self, Node node):
        cdef Node inner
        cdef Watch old = node.watch
        if old is None or not old.valid:
            node.watch = self.new_watch()
            if old is not None and old.text is not None and old.text_holds_at == self.edits:
                node.watch.text, node.watch.cut = old.text, old.cut
            else:
                self.writer.begin(self.text_limit)
                self.writer.write_node(node)
                node.watch.text, node.watch.cut = self.writer.take(), self.writer.cut
            if holds_nodes(node):
                for inner in reachable([node], self.object_limit):
                    if inner.form == MUTABLE:
                        node.watch.attach(inner)
            elif node.form == MUTABLE:
                node.watch.attach(node)
        return node.watch

    cdef int add_row(self, Variable variable, value, Watch watch, str note) except -1:
        cdef int numeric = 0
        cdef bint overflow = False
        cdef int64_t bits = 0
        cdef double real = 0
        cdef str text
        cdef Site site
        cdef bint is_node = type(value) is Node
        number = value
        if is_node and (<Node>value).form == FROZEN and (<Node>value).style.layout == OTHER:
            number = self.number_of(value)
        if as_int64(<PyObject *>number, &bits):
            numeric = 1
        elif type(number) is int:
            overflow = True
            if number.bit_length() < 1024:
                number = float(number)
        if type(number) is float:
            real, numeric = number, 2
            memcpy(&bits, &real, 8)
        if watch is not None:
            text = watch.text
        elif numeric == 1 or (numeric == 2 and not overflow and isfinite(real)):
            text = None
        else:
            text = render(value, 0)[0] if is_node else repr(value)
        self.notes.append(note)
        self.texts.append(text)
        self.written += 100 + (len(text) if text is not None else 0)
        if variable.label < 0:
            variable.label = self.places.label(variable.name)
        site.scope, site.name, site.code, site.line = variable.scope.code_id, variable.label, variable.code, variable.line
        site.kind = DELETED if value is UNSET else variable.kind
        if type(value) is int:
            site.type = self.int_label
        else:
            name = type_name(value)
            if name is not self.last_type:
                self.last_type, self.type_label = name, self.places.label(name)
            site.type = self.type_label
        site.cut, site.numeric, site.borrowed = watch is not None and watch.cut, numeric, variable.borrowed
        cdef int64_t place = self.places.number(&site)
        cdef int64_t *row = self.rows.add()
        row[ROW_STEP], row[ROW_CALL], row[ROW_SITE], row[ROW_NUMBER] = variable.step, variable.call, place, bits
        row[ROW_OBJECT] = (<Node>value).id if is_node else -1
        row[ROW_HOLDER] = variable.holder.id if variable.holder is not None else -1
        return 0
