/* Reads a code object once, to learn where its blocks end and which variables and objects each instruction changes. */
#include "native.h"

#include "../cpython/opcodes.h"

#define STACK_MOST 64
#define NODE_DEPTH_MOST 12
#define SPLIT_LINES_MOST 2000 /* before 3.14, line events take quadratic time to set up */

/* Builtins and methods of builtin types that change neither their arguments nor, for queries, their object. */
static const char HARMLESS_FUNCTIONS[] =
    " abs all any bin bool bytes callable chr complex dict divmod enumerate float format frozenset getattr hasattr"
    " hash hex id int isinstance issubclass iter len list max min next object ord pow print range repr reversed round"
    " set slice sorted str sum super tuple type zip " NEW_HARMLESS_FUNCTIONS;
static const char QUERIES[] =
    " copy count decode encode endswith find format get index isdigit items join keys lower replace split startswith"
    " strip upper values ";
static const char UPDATES[] =
    " add append appendleft clear discard extend insert pop popitem popleft remove reverse setdefault sort update ";

/* Variables as bit sets. Two may share a bit, which at worst splits a block that could have stayed whole. */
typedef struct {
    uint64_t stored_slots, used_slots, used_names;
} Run;

typedef struct {
    int depth;
    Node *nodes[STACK_MOST]; /* a ring: only the top matters */
    Run run;
} State;

typedef struct {
    Code *code;
    State state;  /* its run ends before the current line */
    Run line;     /* the current line so far */
    int line_start, in_place, may_split, met_unknown;
    Instruction *at;
} Reader;

static int listed(const char *list, PyObject *name)
{
    char word[24];
    if (!PyUnicode_IS_ASCII(name) || PyUnicode_GET_LENGTH(name) > 20) return 0;
    size_t length = (size_t)PyUnicode_GET_LENGTH(name);
    word[0] = ' ';
    memcpy(word + 1, PyUnicode_DATA(name), length);
    memcpy(word + 1 + length, " ", 2);
    return strstr(list, word) != NULL;
}

static uint64_t slot_bit(int slot) { return (uint64_t)1 << (slot & 63); }

/* From the text, not the hash seed: two recordings of one program must agree on its blocks. */
static uint64_t name_bit(PyObject *name)
{
    return (uint64_t)1 << (checksum(PyUnicode_DATA(name), (size_t)PyUnicode_GET_LENGTH(name)) & 63);
}

static Node *node(NodeKind kind, Node *owner, Node *key, PyObject *object, int number)
{
    int needs_owner = kind >= NODE_ATTRIBUTE;
    if (needs_owner && (!owner || (owner->kind == NODE_INSIDE && kind == NODE_INSIDE))) return owner;
    if (needs_owner && kind != NODE_ARITHMETIC && owner->kind == NODE_ARITHMETIC) return NULL;
    int depth = 1 + (owner ? owner->depth : 0) + (key ? key->depth : 0);
    if (depth > NODE_DEPTH_MOST && key) return kind == NODE_ARITHMETIC ? NULL : node(kind, owner, NULL, NULL, 0);
    if (depth > NODE_DEPTH_MOST && kind != NODE_INSIDE) return node(NODE_INSIDE, owner, NULL, NULL, 0);
    Node *made = allocate(sizeof *made);
    *made = (Node){.kind = kind, .number = number, .depth = depth, .object = object, .owner = owner, .key = key};
    return made;
}

static Node *inside(Node *owner) { return node(NODE_INSIDE, owner, NULL, NULL, 0); }
static Node *item(Node *owner, Node *key) { return node(NODE_ITEM, owner, key, NULL, 0); }
static Node *local(int slot) { return node(NODE_LOCAL, NULL, NULL, NULL, slot); }

static Node *unsure(Node *known, Node *instead)
{
    if (instead && (!known || known->kind == NODE_CONST || known->kind == NODE_ARITHMETIC)) known = instead, instead = known->instead;
    if (!known) return NULL;
    Node *copy = memcpy(allocate(sizeof *copy), known, sizeof *copy);
    copy->is_unsure = 1;
    copy->instead = instead;
    return copy;
}

/* A variable, or a method of one. What more is on the way could change before the block ends. */
static int names_its_callee(Node *callee)
{
    Node *root = callee && callee->kind == NODE_ATTRIBUTE ? callee->owner : callee;
    return root && root->kind <= NODE_NAME && !root->is_unsure && !callee->is_unsure;
}

static Node **peek(Reader *r, int n) { return &r->state.nodes[(r->state.depth - n) & (STACK_MOST - 1)]; }

static void push(Reader *r, Node *value)
{
    r->state.depth++;
    *peek(r, 1) = value;
}

static Node *pop(Reader *r)
{
    r->state.depth--;
    return *peek(r, 0);
}

static void note_uses(Run *run, Node *used)
{
    if (!used) return;
    if (used->kind == NODE_LOCAL) run->used_slots |= slot_bit(used->number);
    if (used->kind == NODE_NAME || used->kind == NODE_ATTRIBUTE) run->used_names |= name_bit(used->object);
    note_uses(run, used->owner);
    note_uses(run, used->key);
}

static void add_effect(Reader *r, EffectKind kind, Node *target)
{
    if (!target ? kind != EFFECT_CALLEE : target->kind == NODE_CONST || target->kind == NODE_ARITHMETIC) return;
    Effect *effect = allocate(sizeof *effect), **last = &r->at->effects;
    *effect = (Effect){.kind = kind, .target = target, .line = r->at->line, .in_place = r->in_place};
    while (*last) last = &(*last)->next;
    *last = effect;
    for (Node *part = target; part; part = part->owner)
        if (part->kind == NODE_INSIDE && part->number) r->code->instructions[part->number - 1].marks |= MARK_RESULT_USED;
    if (kind <= EFFECT_METHOD) note_uses(&r->line, kind == EFFECT_ATTRIBUTE ? target->owner : target);
    for (Node *part = target; part; part = part->owner)
        if (part->instead) add_effect(r, kind == EFFECT_CALLEE ? kind : EFFECT_ARGUMENT, part->instead);
}

/* A block's changes are read when it ends, so it must end before a store that would hide one of them. */
static void split_if(Reader *r, uint64_t conflict)
{
    if (!conflict || !r->may_split) return;
    r->code->instructions[r->line_start].marks |= MARK_SPLIT;
    r->code->has_splits = 1;
    r->state.run = (Run){0};
}

static void store_slot(Reader *r, int slot)
{
    split_if(r, (r->state.run.stored_slots | r->state.run.used_slots) & slot_bit(slot));
    r->line.stored_slots |= slot_bit(slot);
    r->at->stores[r->at->stores[0] >= 0] = slot;
    if (r->in_place) r->at->marks |= MARK_IN_PLACE;
}

/* What was stored is known by its new name from here on: `a = b = []`, or `(rows := []).append(1)`. */
static void store_top(Reader *r, int slot)
{
    pop(r);
    store_slot(r, slot);
    if (r->at[-1].opcode == COPY && r->at[-1].arg == 1) *peek(r, 1) = local(slot);
}

static void store_into(Reader *r, EffectKind kind, Node *target)
{
    add_effect(r, target && target->kind == NODE_INSIDE ? EFFECT_CHANGE : kind, target);
}

/* Give the method call that was just added its arguments, in case its object turns out to be a module. */
static void keep_arguments(Reader *r, int operands, int arguments)
{
    for (int i = 0; r->at->effects && !recorder.format_1 && i < arguments && i < 8; i++) {
        Node *given = *peek(r, operands - 2 - i);
        if (!given || given->kind == NODE_CONST || given->kind == NODE_ARITHMETIC) continue;
        Effect *effect = allocate(sizeof *effect);
        *effect = (Effect){.kind = EFFECT_ARGUMENT, .target = given, .next = r->at->effects->arguments};
        r->at->effects->arguments = effect;
    }
}

static void read_call(Reader *r, int arguments, int extra)
{
    r->at->marks |= MARK_CALL;
    int operands = arguments + extra + 2;
    if (operands >= STACK_MOST) {
        r->state.depth -= operands;
        return push(r, NULL);
    }
    Node *callee = *peek(r, operands) ? *peek(r, operands) : *peek(r, operands - 1), *result = NULL;
    Node *first = arguments ? *peek(r, operands - 2) : NULL;
    int harmless = 0;
    if (callee && callee->kind == NODE_ATTRIBUTE) {
        int query = listed(QUERIES, callee->object), update = listed(UPDATES, callee->object);
        EffectKind kind = listed(" append ", callee->object) ? EFFECT_APPEND : query ? EFFECT_QUERY : EFFECT_METHOD;
        add_effect(r, kind, callee->owner);
        int is_unbound = callee->owner->kind == NODE_NAME && listed(HARMLESS_FUNCTIONS, callee->owner->object);
        harmless = query || (update && !is_unbound); /* `list.sort(xs)` */
        if (harmless) keep_arguments(r, operands, arguments);
        result = listed(" get setdefault ", callee->object) && first ? item(callee->owner, first) : inside(callee->owner);
    } else if (callee && callee->kind == NODE_NAME && listed(" setattr delattr ", callee->object) && arguments > 1 && first) {
        store_into(r, EFFECT_ATTRIBUTE, node(NODE_ATTRIBUTE, first, *peek(r, operands - 3), NULL, 0));
        harmless = 1;
    } else if (!(harmless = callee && callee->kind == NODE_NAME && !callee->is_unsure && listed(HARMLESS_FUNCTIONS, callee->object))) {
        add_effect(r, EFFECT_CALLEE, callee);
        result = inside(first);
    }
    if (!harmless) {
        Node *owner = result ? result->owner : NULL;
        *(result = allocate(sizeof *result)) = (Node){NODE_INSIDE, r->at->first + 1, 1 + (owner ? owner->depth : 0), .owner = owner};
        if (result->depth > NODE_DEPTH_MOST) result->owner = NULL, result->depth = 1;
    }
    for (int i = 0; !harmless && i < arguments && i < 8; i++) add_effect(r, EFFECT_ARGUMENT, *peek(r, operands - 2 - i));
    if (!harmless && names_its_callee(callee)) {
        for (Effect *effect = r->at->effects; effect; effect = effect->next) effect->callee = callee;
        note_uses(&r->line, callee);
    }
    r->state.depth -= operands;
    push(r, result);
}

/* NULL for an operator that the recorder does not work out. */
const char *operator_text(int operator)
{
    switch (operator) {
    case NB_ADD: return "+";
    case NB_SUBTRACT: return "-";
    case NB_MULTIPLY: return "*";
    case NB_FLOOR_DIVIDE: return "//";
    case NB_REMAINDER: return "%";
    case NB_AND: return "&";
    default: return NULL;
    }
}

static void read_binary(Reader *r, int operator)
{
    Node *right = pop(r), *left = pop(r);
    if (operator == NB_SUBSCR) push(r, item(left, right));
    else push(r, left && right && operator_text(operator) ? node(NODE_ARITHMETIC, left, right, NULL, operator) : NULL);
}

/* An instruction that stores nothing. The values that it leaves are not known by any expression. */
static void read_other(Reader *r, int opcode, int arg)
{
    int effect = PyCompile_OpcodeStackEffectWithJump(opcode, arg, 0);
    if (effect == PY_INVALID_STACK_EFFECT) effect = 0;
    int results = opcode_results(opcode, effect);
    if (results < 0) r->met_unknown = 1, results = STACK_MOST;
    if (recorder.format_1) { /* which took an instruction that leaves more to have replaced the top as well */
        int only_pushes = opcode == PUSH_NULL || opcode == BUILD_LIST || opcode == BUILD_MAP || opcode == BUILD_TUPLE;
        results = effect > 0 ? effect + !only_pushes : 1;
    }
    r->state.depth += effect;
    for (int i = 1; i <= results && i <= STACK_MOST; i++) *peek(r, i) = NULL;
}

static void read_instruction(Reader *r)
{
    PyCodeObject *object = r->code->object;
    int opcode = r->at->opcode, arg = r->at->arg;
    Node *a, *b;
#define NAME(index) PyTuple_GET_ITEM(object->co_names, index)
    switch (opcode) {
    case LOAD_FAST: case LOAD_FAST_CHECK: case LOAD_FAST_BORROW: case LOAD_DEREF:
        return push(r, local(arg));
    case LOAD_FAST_LOAD_FAST: case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
        push(r, local(arg >> 4));
        return push(r, local(arg & 15));
    case LOAD_FAST_AND_CLEAR:
        r->at->stores[0] = arg;
        return push(r, NULL);
    case LOAD_CONST:
        return push(r, node(NODE_CONST, NULL, NULL, PyTuple_GET_ITEM(object->co_consts, arg), 0));
    case LOAD_SMALL_INT:
        return push(r, node(NODE_CONST, NULL, NULL, PyLong_FromLong(arg), 0));
    case LOAD_COMMON_CONSTANT:
        return common_literal(arg) ? push(r, node(NODE_CONST, NULL, NULL, common_literal(arg), 0)) : read_other(r, opcode, arg);
    case LOAD_NAME:
        return push(r, node(NODE_NAME, NULL, NULL, NAME(arg), 0));
    case LOAD_GLOBAL: /* a call finds its function in either of two slots, so their order does not matter */
        push(r, node(NODE_NAME, NULL, NULL, NAME(arg >> 1), 0));
        return arg & 1 ? push(r, NULL) : (void)0;
    case LOAD_ATTR:
        a = pop(r);
        push(r, node(NODE_ATTRIBUTE, a, NULL, NAME(arg >> 1), 0));
        return arg & 1 ? push(r, NULL) : (void)0;
    case LOAD_SUPER_ATTR:
        a = pop(r);
        r->state.depth -= 2;
        push(r, unsure(node(NODE_ATTRIBUTE, a, NULL, NAME(arg >> 2), 0), NULL));
        return arg & 1 ? push(r, NULL) : (void)0;
    case BINARY_SUBSCR:
        return read_binary(r, NB_SUBSCR);
    case BINARY_OP:
        return read_binary(r, arg);
    case COPY:
        return push(r, *peek(r, arg));
    case SWAP:
        a = *peek(r, 1), *peek(r, 1) = *peek(r, arg), *peek(r, arg) = a;
        return;
    case STORE_FAST: case STORE_DEREF:
        return store_top(r, arg);
    case DELETE_FAST: case DELETE_DEREF:
        return store_slot(r, arg);
    case STORE_FAST_STORE_FAST:
        store_top(r, arg >> 4);
        return store_top(r, arg & 15);
    case STORE_FAST_LOAD_FAST:
        store_top(r, arg >> 4);
        return push(r, local(arg & 15));
    case STORE_NAME: case STORE_GLOBAL:
        pop(r);
        split_if(r, r->state.run.used_names & name_bit(NAME(arg)));
        r->line.used_names |= name_bit(NAME(arg));
        return r->in_place ? add_effect(r, EFFECT_IN_PLACE, node(NODE_NAME, NULL, NULL, NAME(arg), 0)) : (void)0;
    case STORE_ATTR: case DELETE_ATTR:
        a = pop(r);
        r->state.depth -= opcode == STORE_ATTR;
        split_if(r, r->state.run.used_names & name_bit(NAME(arg)));
        return store_into(r, EFFECT_ATTRIBUTE, node(NODE_ATTRIBUTE, a, NULL, NAME(arg), 0));
    case STORE_SUBSCR:
        b = pop(r), a = pop(r), pop(r);
        return store_into(r, EFFECT_ITEM, item(a, b));
    case DELETE_SUBSCR:
        pop(r);
        return add_effect(r, EFFECT_CHANGE, pop(r));
    case STORE_SLICE:
        r->state.depth -= 4;
        return add_effect(r, EFFECT_CHANGE, *peek(r, -1));
    case CALL: case CALL_KW:
        return read_call(r, arg, opcode == CALL_KW);
    case CALL_FUNCTION_EX:
        return read_call(r, 0, CALL_EX_OPERANDS(arg));
    case POP_TOP: case POP_JUMP_IF_FALSE: case POP_JUMP_IF_TRUE: case POP_JUMP_IF_NONE: case POP_JUMP_IF_NOT_NONE:
        pop(r);
        return;
    case NOP: case NOT_TAKEN: case KW_NAMES: case RESUME: case JUMP_FORWARD: case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT:
        return;
    default:
        return read_other(r, opcode, arg);
    }
}

/* For the tests: reads one made-up instruction, and tells whether the analysis knew its opcode. */
int opcode_is_classified(int opcode)
{
    PyCodeObject *object = (PyCodeObject *)Py_CompileString("name", "<opcode>", Py_eval_input);
    if (!object) return -1;
    Py_SETREF(object->co_consts, PyTuple_Pack(1, Py_None));
    Instruction instructions[2] = {{0}, {.opcode = (uint8_t)opcode, .stores = {-1, -1}}};
    Reader r = {.code = &(Code){.object = object, .instructions = instructions}, .at = &instructions[1]};
    read_instruction(&r);
    Py_DECREF(object);
    return !r.met_unknown;
}

static void merge(Run *into, Run other)
{
    into->stored_slots |= other.stored_slots;
    into->used_slots |= other.used_slots;
    into->used_names |= other.used_names;
}

/* Two ways meet. After `a or b` and `a if c else b` they differ in the top of the stack. */
static void join(State *into, State *other)
{
    Node **top = &into->nodes[(into->depth - 1) & (STACK_MOST - 1)], *theirs = other->nodes[(other->depth - 1) & (STACK_MOST - 1)];
    if (into->depth > 0 && *top != theirs) *top = unsure(*top, theirs);
    merge(&into->run, other->run);
}

static int is_in_place(Instruction *at)
{
    return at->opcode == BINARY_OP && at->arg >= NB_INPLACE_ADD && at->arg <= NB_INPLACE_XOR;
}

static void read_effects(Code *code, int may_split)
{
    Reader r = {.code = code, .may_split = may_split};
    State **arrivals = allocate(code->size * sizeof *arrivals);
    int falls_through = 1;
    for (int i = 0, line = -1; i < code->size; i = code->instructions[i].next) {
        r.at = &code->instructions[i];
        if (r.at->line != line || arrivals[i]) {
            merge(&r.state.run, r.line);
            r.line = (Run){0};
            r.line_start = i;
            line = r.at->line;
        }
        if (!falls_through) r.state = arrivals[i] ? *arrivals[i] : (State){0};
        else if (arrivals[i]) join(&r.state, arrivals[i]);
        read_instruction(&r);
        if (r.at->opcode != SWAP) r.in_place = is_in_place(r.at);
        int flow = r.at->flow;
        if (flow >= FLOW_BRANCH) r.state.run = r.line = (Run){0};
        if (r.at->target > i && r.at->target < code->size) {
            State **arrival = &arrivals[r.at->target];
            if (!*arrival) *(*arrival = allocate(sizeof(State))) = r.state;
            join(*arrival, &r.state);
            merge(&(*arrival)->run, r.line);
        }
        falls_through = flow != FLOW_JUMP && flow != FLOW_LOUD_JUMP && flow != FLOW_EXIT;
    }
    for (int i = 0; i < code->size; i++) free(arrivals[i]);
    free(arrivals);
}

static int flow_of(int opcode)
{
    switch (opcode) {
    case JUMP_FORWARD: case JUMP_BACKWARD_NO_INTERRUPT: return FLOW_JUMP;
    case JUMP_BACKWARD: return FLOW_LOUD_JUMP;
    case SEND: return FLOW_SEND;
    case POP_JUMP_IF_FALSE: case POP_JUMP_IF_TRUE: case POP_JUMP_IF_NONE: case POP_JUMP_IF_NOT_NONE: return FLOW_BRANCH;
    case FOR_ITER: return FLOW_LOOP;
    case YIELD_VALUE: return FLOW_YIELD;
    case RETURN_VALUE: case RETURN_CONST: case RAISE_VARARGS: case RERAISE: return FLOW_EXIT;
    default: return FLOW_NEXT;
    }
}

static void decode(Code *code, const uint8_t *bytes)
{
    for (int i = 0; i < code->size;) {
        int first = i, arg = 0;
        for (; bytes[2 * i] == EXTENDED_ARG && i + 1 < code->size; i++) arg = (arg | bytes[2 * i + 1]) << 8;
        int opcode = bytes[2 * i];
        arg |= bytes[2 * i + 1];
        for (i++; i < code->size && bytes[2 * i] == CACHE;) i++;
        Instruction made = {.first = first, .next = i, .target = -1, .stores = {-1, -1}, .opcode = (uint8_t)opcode,
                            .flow = (uint8_t)flow_of(opcode), .arg = arg, .line = -1};
        if (made.flow >= FLOW_JUMP && made.flow <= FLOW_LOUD_JUMP)
            made.target = opcode == JUMP_BACKWARD || opcode == JUMP_BACKWARD_NO_INTERRUPT ? i - arg : i + arg;
        if (made.target >= code->size || (made.target < 0 && made.flow <= FLOW_LOUD_JUMP && made.flow)) {
            made.target = -1;
            made.flow = FLOW_EXIT;
        }
        /* 3.14 reports some branches from the instruction that follows them. */
        int follows_branch = first && code->instructions[first - 1].marks & MARK_BRANCH && opcode == NOT_TAKEN;
        if (made.flow == FLOW_BRANCH || made.flow == FLOW_LOOP || follows_branch || opcode == END_FOR || opcode == POP_ITER)
            made.marks = MARK_BRANCH;
        if (opcode == RESUME) made.marks = MARK_RESUME;
        for (int unit = first; unit < i; unit++) code->instructions[unit] = made;
    }
    for (int i = 0; i < code->size; i = code->instructions[i].next)
        if (code->instructions[i].target >= 0) code->instructions[code->instructions[i].target].marks |= MARK_TARGET;
}

/* Returns how many runs of lines there are. */
static int read_lines(Code *code)
{
    PyObject *ranges = PyObject_CallMethod((PyObject *)code->object, "co_lines", NULL), *range;
    int count = 0;
    for (; ranges && (range = PyIter_Next(ranges)); count++) {
        PyObject *line = PyTuple_GET_ITEM(range, 2);
        long end = Py_MIN(PyLong_AsLong(PyTuple_GET_ITEM(range, 1)) / 2, code->size);
        for (long i = PyLong_AsLong(PyTuple_GET_ITEM(range, 0)) / 2; line != Py_None && i < end; i++)
            code->instructions[i].line = (int)PyLong_AsLong(line);
        Py_DECREF(range);
    }
    Py_XDECREF(ranges);
    PyErr_Clear();
    return count;
}

/* While instructions are watched, 3.14 reports a branch from one of those that follow it. */
static void mark_safepoint(Code *code, Instruction *test)
{
    test->marks |= MARK_SAFEPOINT;
    Instruction *after = &code->instructions[test->flow == FLOW_LOOP ? test->target : test->next];
    for (; after->marks & MARK_BRANCH && after->flow == FLOW_NEXT; after = &code->instructions[after->next])
        after->marks |= MARK_SAFEPOINT;
}

/* A loop needs one event in each round. Where a test comes right after its jump, or right before it, the test's
 * event will do, and is the loop's safepoint. */
static void quieten_jumps(Code *code)
{
    for (int i = 0; i < code->size; i = code->instructions[i].next) {
        Instruction *jump = &code->instructions[i];
        if (jump->flow != FLOW_LOUD_JUMP) continue;
        Instruction *test = &code->instructions[jump->target];
        while (test->flow == FLOW_NEXT && test->stores[0] < 0 && !test->effects && test->next < i
               && test->opcode != STORE_NAME && test->opcode != STORE_GLOBAL)
            test = &code->instructions[test->next];
        if (test->flow == FLOW_BRANCH || test->flow == FLOW_LOOP) {
            mark_safepoint(code, test);
            jump->flow = FLOW_JUMP;
        } else if (i && jump[-1].marks & MARK_BRANCH && jump[-1].flow == FLOW_BRANCH && !(jump->marks & MARK_TARGET)) {
            jump->marks |= MARK_SAFEPOINT_HERE;
            jump->flow = FLOW_JUMP;
        }
    }
}

void code_analyse(Code *code)
{
    PyObject *bytes = PyCode_GetCode(code->object);
    if (!bytes) Py_FatalError("replaytrace ran out of memory");
    code->size = (int)(PyBytes_GET_SIZE(bytes) / 2);
    code->instructions = (Instruction *)allocate((code->size + 2) * sizeof(Instruction)) + 1; /* [-1] is blank */
    decode(code, (const uint8_t *)PyBytes_AS_STRING(bytes));
    Py_DECREF(bytes);
    read_effects(code, read_lines(code) <= SPLIT_LINES_MOST);
    quieten_jumps(code);
    for (Instruction *unit = code->instructions; unit < code->instructions + code->size; unit++) {
        unit->flow = code->instructions[unit->first].flow; /* events name the opcode's unit, past any prefix */
        unit->marks = code->instructions[unit->first].marks;
    }
}
