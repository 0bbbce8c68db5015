/* Declares what the recorder keeps for each code object, block and frame. A part of native.h. */

/* bytecode.c and blocks.c: what each block can do */

typedef enum { NODE_LOCAL, NODE_NAME, NODE_CONST, NODE_ATTRIBUTE, NODE_ITEM, NODE_ARITHMETIC, NODE_INSIDE } NodeKind;

/* An expression that can be evaluated again, after the block, without running anything. */
typedef struct Node {
    NodeKind kind;
    int number; /* a slot, an operator, or the position plus 1 of the call that gave it */
    int depth, hint;
    PyObject *object; /* a name or a constant */
    struct Node *owner, *key;
    int is_unsure;        /* it stands for `super().name`, or for one arm of a choice */
    struct Node *instead; /* another arm */
} Node;

typedef enum {
    EFFECT_ATTRIBUTE, EFFECT_ITEM, EFFECT_APPEND, EFFECT_CHANGE, EFFECT_METHOD, EFFECT_QUERY, EFFECT_ARGUMENT,
    EFFECT_CALLEE, EFFECT_IN_PLACE,
} EffectKind;

typedef struct Effect {
    EffectKind kind;
    int in_place, line;
    uint32_t name; /* the id of the attribute, plus 1, once it is needed */
    /* Where a store into a local's attribute found it last: in a member at `offset`, or else inline at `index`. */
    uint64_t type_version; /* plus 1 */
    int slot, offset, index;
    Node *target;
    Node *callee; /* of the call that has this effect only if it runs code which is not recorded */
    struct Effect *arguments; /* of a call that is harmless by its name, unless it is a module's: `numpy.add` */
    struct Effect *next;
} Effect;

enum { FLOW_NEXT, FLOW_JUMP, FLOW_SEND, FLOW_BRANCH, FLOW_LOOP, FLOW_LOUD_JUMP, FLOW_YIELD, FLOW_EXIT };
enum { MARK_SAFEPOINT = 1, MARK_SPLIT = 2, MARK_BRANCH = 4, MARK_CALL = 8, MARK_IN_PLACE = 16, MARK_TARGET = 32,
       MARK_SAFEPOINT_HERE = 64, MARK_RESUME = 128, MARK_RESULT_USED = 256 };

typedef struct Block Block;

/* One for each code unit. Caches and argument prefixes belong to the instruction that `first` names. */
typedef struct {
    int first, next, target, line, stores[2];
    uint8_t opcode, flow;
    uint16_t marks;
    int arg;
    Effect *effects;
    Block *open[3]; /* the open blocks that start here, by entry */
    Block *after;   /* the one that follows, if this is the RESUME after a yield */
} Instruction;

enum { ENTRY_CONTINUES = 1, ENTRY_NEW_LINE = 2 };
enum { END_NATURAL, END_AFTER, END_DURING, END_BEFORE, END_OPEN };
#define BLOCK_KEY(end, how, entry) ((uint32_t)(end) << 5 | (how) << 2 | (entry))

/* A branch that has been taken from an open block before: how the block ends, and which begins. */
typedef struct {
    int from, to, safepoints;
    Block *closed, *next;
} Edge;

/* How an open block ended the last time, so that doing so again needs no search. */
typedef struct {
    Edge edges[2];
    const void *cut_address; /* of the instruction in which other recorded code began */
    Block *cut, *left;
    int cut_position, left_position; /* the second is that of the return or yield */
} Exits;

/* The first is a call's effects, which recorded code reports for itself. So `work & ~frame->called` is what is left. */
enum { WORK_CALL_EFFECTS = 1, WORK_EFFECTS = 2, WORK_SLOTS = 4, WORK_CELLS = 8, WORK_FOLLOWED = 16, WORK_MANY_SLOTS = 32 };

#define FEW_SLOTS 100 /* whose numbers take one byte, and whose common values all fit in `room` */

/* Whether the key of an item store, or the place of an append, is the same when the block ends. */
typedef enum { KEY_UNKNOWN, KEY_UNSURE, KEY_KNOWN } Key;

struct Block {
    uint32_t key;
    uint8_t token[8]; /* five count */
    uint8_t stores_cell, work;
    uint8_t relays; /* it only passes a value through a `yield from` or an `await`, which takes no time */
    int start, entry;
    int last, slot_count, effect_count, call_effects; /* the first `call_effects` are those of the call it continues */
    Block *next, *closed; /* an open block lists the ways in which it has ended */
    int *slots; /* each is slot * 2, plus 1 after an operator that may work in place; then -1 */
    Effect **effects;
    uint8_t *keys; /* a Key for each effect */
    uint64_t lost_keys, unsure_keys; /* a bit for each item store whose key is, or may be, another when the block ends */
    Exits exits[]; /* one, if it is open */
};

typedef struct Frame Frame;

typedef struct {
    uint32_t id, chunk;
    PyObject *dict;
} Namespace;

typedef struct {
    PyCodeObject *object;
    uint32_t id;
    int size, slot_count, has_cells, has_splits, is_initializer;
    Instruction *instructions;
    Block *first;
    Frame *spare;
    Namespace *globals;
    uint8_t operands[16], operands_size; /* its id and theirs, ready to write; only for a function */
    PyObject *watcher;
} Code;

void code_analyse(Code *code);
int opcode_is_classified(int opcode);
void blocks_follow(Code *code);
const char *operator_text(int operator);
Block *block_make(Block **list, Code *code, int start, uint32_t key);

HOT Block *open_block(Code *code, int start, int entry)
{
    Block **known = &code->instructions[start].open[entry];
    return likely(*known) ? *known : block_make(known, code, start, BLOCK_KEY(0, END_OPEN, entry));
}

HOT Block *closed_block(Code *code, Block *open, int end, int how)
{
    uint32_t key = BLOCK_KEY(end, how, open->entry);
    for (Block *block = open->closed; block; block = block->next)
        if (likely(block->key == key)) return block;
    return block_make(&open->closed, code, open->start, key);
}

/* variables.c and effects.c: locals, globals and mutations */

typedef struct {
    uint64_t bits;
    enum { SHADOW_UNBOUND, SHADOW_INT, SHADOW_FLOAT, SHADOW_CONSTANT, SHADOW_OBJECT, SHADOW_OTHER } kind;
} Shadow;

struct Frame {
    Code *code;
    PyFrame *frame;
    Frame *parent;
    int start, entry;
    int pinned; /* where it stands while a callback runs other code, or -1: the frame itself may not say */
    int called; /* 1 if the call that it waits in went straight to recorded code */
    uint32_t chunk;
    uint64_t cells_seen; /* `cell_stores` when its cells were last compared */
    PyObject *result; /* what that call returned, which may be dead by now: see result_of */
    uintptr_t result_block;
    uint32_t result_id;
    int64_t call;
    Entry *generator; /* from its first yield on */
    int is_suspended;
    Shadow shadows[];
};

HOT void frame_free(Frame *frame)
{
    if (unlikely(frame->generator)) frame->generator->role = ROLE_NONE, frame->generator = NULL, frame->is_suspended = 0;
    frame->parent = frame->code->spare;
    frame->code->spare = frame;
}

static inline PyObject *local_value(Frame *frame, int slot)
{
    PyObject *value = frame_slot(frame->frame, slot);
    if (value && unlikely(PyCell_Check(value)) && slot_is_cell(frame->code->object, slot))
        return PyCell_GET(value);
    return value;
}

extern uint64_t cell_stores;
void record_variables(Frame *frame, Block *block);
void record_few_stored(Frame *frame, Block *block);
void record_effects(Frame *frame, Block *block);
PyObject *global_value(Frame *frame, Node *name);
void record_locals(Frame *frame);
uint8_t *record_new_local(uint8_t *p, Frame *frame, int slot, PyObject *value);
void record_afresh(Frame *frame);
void record_cells(Frame *frame);
void record_assigned(PyObject *name, PyObject *owner);
void restate_locals(Frame *frame);
void rescan_variables(Frame *frame);
Namespace *namespace_of(PyObject *dict);
PyObject *own_namespace(Frame *frame);
void variables_start(void);
