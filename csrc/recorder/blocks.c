/* Analyses a block (a run of instructions that makes one step) the first time it runs, and defines it in the log. */
#include "native.h"

#define TEXT_MOST 200

enum { BLOCK_CONTINUES = 1, BLOCK_BRANCH = 2, BLOCK_LOOP = 4, BLOCK_JUMPS_BACK = 8, BLOCK_OPEN = 16 };

static uint32_t block_count;

/* A flat msgpack list that is being built. */
typedef struct {
    Buffer bytes;
    size_t count;
} List;

static void add_pair(List *list, int first, int second)
{
    list->bytes.size = put_int(put_int(buffer_room(&list->bytes, 18), first), second) - list->bytes.data;
    list->count += 2;
}

static uint8_t *put_list(uint8_t *p, List *list)
{
    p = put_array(p, list->count);
    if (list->count) memcpy(p, list->bytes.data, list->bytes.size);
    free(list->bytes.data);
    return p + list->bytes.size;
}

static PyObject *node_text(Code *code, Node *node);

static PyObject *operand_text(Code *code, Node *node)
{
    PyObject *text = node_text(code, node);
    if (text && node && node->kind == NODE_ARITHMETIC) Py_SETREF(text, PyUnicode_FromFormat("(%U)", text));
    return text;
}

static PyObject *node_text(Code *code, Node *node)
{
    if (!node) return PyUnicode_FromString("...");
    if (node->kind == NODE_LOCAL) return Py_NewRef(PyTuple_GET_ITEM(code->object->co_localsplusnames, node->number));
    if (node->kind == NODE_NAME) return Py_NewRef(node->object);
    if (node->kind == NODE_CONST)
        return is_small_int(node->object) || PyUnicode_CheckExact(node->object) ? PyObject_Repr(node->object)
                                                                                : node_text(code, NULL);
    PyObject *owner = operand_text(code, node->owner), *key = (node->kind == NODE_ITEM ? node_text : operand_text)(code, node->key);
    PyObject *text = !owner || !key                  ? NULL
                     : node->kind == NODE_ATTRIBUTE  ? PyUnicode_FromFormat("%U.%U", owner, node->object)
                     : node->kind == NODE_ITEM       ? PyUnicode_FromFormat("%U[%U]", owner, key)
                     : node->kind == NODE_ARITHMETIC ? PyUnicode_FromFormat("%U %s %U", owner, operator_text(node->number), key)
                                                     : Py_NewRef(owner);
    Py_XDECREF(owner);
    Py_XDECREF(key);
    return text;
}

static void add_mutation(List *list, Code *code, Effect *effect)
{
    int stores_into = effect->kind == EFFECT_ATTRIBUTE || effect->kind == EFFECT_ITEM;
    PyObject *text = node_text(code, stores_into ? effect->target->owner : effect->target);
    if (!text) Py_FatalError("replaytrace ran out of memory");
    uint8_t *p = put_text(buffer_room(&list->bytes, 4 * TEXT_MOST + 16), text, Py_MIN(PyUnicode_GET_LENGTH(text), TEXT_MOST));
    list->bytes.size = put_int(p, effect->line) - list->bytes.data;
    list->count += 2;
    Py_DECREF(text);
}

static void add_slot(Block *block, int slot, int in_place)
{
    for (int i = 0; i < block->slot_count; i++) {
        if (block->slots[i] >> 1 != slot) continue;
        block->slots[i] |= in_place;
        return;
    }
    block->slots = realloc(block->slots, (block->slot_count + 2) * sizeof *block->slots);
    block->slots[block->slot_count++] = slot << 1 | in_place;
    block->slots[block->slot_count] = -1;
}

static int is_same(Node *a, Node *b)
{
    if (!a || !b) return a == b;
    return a->kind == b->kind && a->number == b->number && a->object == b->object && is_same(a->owner, b->owner) && is_same(a->key, b->key);
}

static int reads(Node *node, Node *part) { return node && (is_same(node, part) || reads(node->owner, part) || reads(node->key, part)); }

static int is_unsure(Node *node) { return node && (node->is_unsure || is_unsure(node->owner) || is_unsure(node->key)); }

/* Whether other code could change its value: through an object, or with `variables`, a global or a cell too. */
static int is_shared(Code *code, Node *node, int variables)
{
    if (!node || node->kind == NODE_CONST) return 0;
    if (node->kind == NODE_ARITHMETIC) return is_shared(code, node->owner, variables) || is_shared(code, node->key, variables);
    if (node->kind == NODE_LOCAL) return variables && slot_is_cell(code->object, node->number);
    return variables || node->kind != NODE_NAME;
}

/* A variable or attribute is stored after the item stores so far, as in `xs[i] = v; i += 1`. */
static void lose_keys(Block *block, Node *stored)
{
    for (int i = 0; i < block->effect_count && i < 64; i++)
        if (block->effects[i]->kind == EFFECT_ITEM && reads(block->effects[i]->target->key, stored)) block->lost_keys |= 1ULL << i;
}

/* The effect just added may change the key of an item store, even its own: `up[up[x]] = y`, `ring[c.n] += c.bump()`. */
static void doubt_keys(Block *block, Code *code)
{
    Effect *last = block->effects[block->effect_count - 1];
    if (last->kind == EFFECT_ATTRIBUTE) return lose_keys(block, last->target);
    for (int i = 0; last->kind != EFFECT_QUERY && i < block->effect_count && i < 64; i++) {
        if (block->effects[i]->kind != EFFECT_ITEM) continue;
        Node *key = block->effects[i]->target->key;
        int was_read_early = last->in_place && (i || block->entry & ENTRY_CONTINUES);
        if (is_unsure(key)) block->lost_keys |= 1ULL << i;
        if (block->effects[i] != last ? is_shared(code, key, 0) : reads(key, last->target->owner) || (was_read_early && is_shared(code, key, 1)))
            block->unsure_keys |= 1ULL << i;
    }
}

/* An append stands for the list's last item only if nothing else in the block can have moved the items. */
static int appends_alone(Block *block, Effect *append)
{
    for (int i = 0; i < block->effect_count; i++) {
        Effect *other = block->effects[i];
        if (other != append && other->kind >= EFFECT_APPEND && other->kind != EFFECT_QUERY) return 0;
    }
    return 1;
}

static Key key_of(Block *block, int number)
{
    Effect *effect = block->effects[number];
    if (effect->kind == EFFECT_ITEM)
        return number >= 64 ? KEY_UNSURE : block->lost_keys >> number & 1 ? KEY_UNKNOWN : block->unsure_keys >> number & 1 ? KEY_UNSURE : KEY_KNOWN;
    return effect->kind == EFFECT_APPEND && block->effect_count < 16 && appends_alone(block, effect) ? KEY_KNOWN : KEY_UNKNOWN;
}

static void add_changes(Block *block, Code *code, Instruction *at, List *stores, List *mutations)
{
    if (at->opcode == STORE_NAME || at->opcode == STORE_GLOBAL)
        lose_keys(block, &(Node){NODE_NAME, .object = PyTuple_GET_ITEM(code->object->co_names, at->arg)});
    for (int k = 0; k < 2 && at->stores[k] >= 0; k++) {
        lose_keys(block, &(Node){NODE_LOCAL, at->stores[k]});
        add_slot(block, at->stores[k], (at->marks & MARK_IN_PLACE) != 0);
        block->stores_cell |= slot_is_cell(code->object, at->stores[k]);
        add_pair(stores, at->stores[k], at->line);
    }
    for (Effect *effect = at->effects; effect; effect = effect->next) {
        block->effects = realloc(block->effects, (block->effect_count + 1) * sizeof *block->effects);
        block->effects[block->effect_count++] = effect;
        add_mutation(mutations, code, effect);
        doubt_keys(block, code);
    }
}

/* Where control goes without an event, or -1. An `await` yields or goes on, and only the block's end tells which. */
static int successor(Code *code, Instruction *at, int end)
{
    int next = at->flow == FLOW_NEXT ? at->next : at->flow == FLOW_JUMP ? at->target : -1;
    if (at->flow == FLOW_SEND) next = end == at->next ? at->next : at->target;
    return next < code->size ? next : -1;
}

/* A frame may report a place off its way, and a block must not claim lines that may not have run. */
static int reaches(Code *code, int start, int end)
{
    for (int left = code->size; start >= 0 && start != end && left--;) start = successor(code, &code->instructions[start], end);
    return start == end;
}

/* The blocks that a child of os.fork inherits were made before any variable was followed. */
void blocks_follow(Code *code)
{
    for (int i = 0; code->instructions && i < code->size; i++)
        for (int entry = 0; entry < 3; entry++) {
            Block *open = code->instructions[i].open[entry];
            for (Block *block = open ? open->closed : NULL; block; block = block->next) block->work |= WORK_FOLLOWED;
        }
}

Block *block_make(Block **list, Code *code, int start, uint32_t key)
{
    int entry = key & 3, how = key >> 2 & 7, end = how == END_NATURAL ? -1 : (int)(key >> 5);
    if (how == END_DURING && !reaches(code, start, end)) end = start;
    int flags = (entry & ENTRY_CONTINUES ? BLOCK_CONTINUES : 0) | (how == END_OPEN ? BLOCK_OPEN : 0);
    int first_line = -1, last_line = -1, hit = entry & ENTRY_NEW_LINE;
    List hits = {0}, stores = {0}, mutations = {0};
    Block *block = allocate(sizeof *block + (how == END_OPEN ? sizeof(Exits) : 0));
    PyObject *error = PyErr_GetRaisedException();
    block->last = block->start = start;
    block->entry = entry;
    block->relays = 1;
    for (int i = start, left = code->size; left--;) {
        Instruction *at = &code->instructions[i];
        if (how == END_BEFORE && i == end) break;
        block->last = i;
        block->relays &= at->flow == FLOW_SEND || at->flow == FLOW_YIELD || at->opcode == JUMP_BACKWARD_NO_INTERRUPT;
        if (at->line > 0) {
            if (hit) add_pair(&hits, 2 * i, at->line);
            if (first_line < 0) first_line = at->line;
            last_line = at->line;
        }
        if (how == END_OPEN || (how == END_DURING && i == end)) break;
        add_changes(block, code, at, &stores, &mutations);
        if (i == start && entry & ENTRY_CONTINUES && at->marks & MARK_CALL) block->call_effects = block->effect_count;
        int next = i == end ? -1 : successor(code, at, end);
        if (next < 0) {
            flags |= at->flow == FLOW_BRANCH ? BLOCK_BRANCH : at->flow == FLOW_LOOP ? BLOCK_LOOP : 0;
            flags |= at->flow == FLOW_LOUD_JUMP ? BLOCK_JUMPS_BACK : 0;
            break;
        }
        int jumps_back = at->opcode == JUMP_BACKWARD;
        if (jumps_back) flags |= BLOCK_JUMPS_BACK;
        hit = code->instructions[next].line != at->line || jumps_back;
        i = next;
    }
    for (int i = start; first_line < 0 && i < code->size; i++)
        if (code->instructions[i].line > 0) first_line = last_line = code->instructions[i].line;
    if (first_line < 0) first_line = last_line = code->object->co_firstlineno;

    block->key = key;
    block->work = (block->slot_count ? WORK_SLOTS : 0) | (code->has_cells ? WORK_CELLS : 0);
    if (block->slot_count && code->slot_count > FEW_SLOTS) block->work |= WORK_MANY_SLOTS;
    block->work |= block->effect_count > block->call_effects ? WORK_EFFECTS : block->effect_count ? WORK_CALL_EFFECTS : 0;
    if (block->effect_count) block->keys = allocate(block->effect_count);
    for (int i = 0; i < block->effect_count; i++) block->keys[i] = key_of(block, i);
    if (recorder.followed) block->work |= WORK_FOLLOWED;
    put_32(block->token, 0xce, block_count);
    uint8_t *p = begin_definition(96 + hits.bytes.size + stores.bytes.size + mutations.bytes.size);
    p = put_uint(put_uint(put_uint(put_array(p, 11), 1), block_count++), code->id);
    p = put_int(put_int(put_uint(put_uint(put_uint(p, 2 * start), 2 * block->last), flags), first_line), last_line);
    end_definition(put_list(put_list(put_list(p, &hits), &stores), &mutations));
    PyErr_SetRaisedException(error);

    block->next = *list;
    return *list = block;
}
