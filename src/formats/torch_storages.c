/* A storage appears in the pickle as the persistent id ("storage", torch.FloatStorage, KEY, device,
 * length). Newer types, such as float8, have no class of storage. For those the id names
 * UntypedStorage, and the dtype is the seventh argument of the call that rebuilds the tensor.
 *
 * Any part of an id may come from the pickle's memo. So we keep a stack and a memo as an unpickler
 * does, but of each value we note only what it could mean to an id. */
#include "formats/torch_storages.h"

#include <string.h>

#include "base/str.h"
#include "formats/pickle.h"

enum { MAX_STORAGES = 1 << 20, MAX_STACK = 1 << 20, MAX_MEMO = 1 << 21, TEXT_SIZE = 32 };

enum opcode {
    OP_MARK = '(',
    OP_DUP = '2',
    OP_BINPERSID = 'Q',
    OP_BINSTRING = 'T',
    OP_SHORT_BINSTRING = 'U',
    OP_BINUNICODE = 'X',
    OP_GLOBAL = 'c',
    OP_BINGET = 'h',
    OP_LONG_BINGET = 'j',
    OP_BINPUT = 'q',
    OP_LONG_BINPUT = 'r',
    OP_TUPLE = 't',
    OP_SHORT_BINUNICODE = 0x8c,
    OP_STACK_GLOBAL = 0x93,
    OP_MEMOIZE = 0x94,
};

enum meaning {
    MEANS_NOTHING,
    MEANS_MARK,
    MEANS_TORCH,     /* the text "torch" */
    MEANS_TYPE_NAME, /* a text that names a `kind` */
    MEANS_KEY,       /* a text that is the number `key` */
    MEANS_TYPE,      /* torch's storage class or dtype for `kind` */
    MEANS_ID,        /* the persistent id of storage `key`, with its `kind` if it has one */
    MEANS_STORAGE,   /* what that id stands for */
};

struct value {
    enum meaning meaning;
    enum float_kind kind;
    uint64_t key;
};

struct machine {
    struct cursor *pickle;
    struct torch_storages *storages;
    VEC(struct value) stack;
    VEC(struct value) memo;
};

static const struct {
    const char *name;
    enum float_kind kind;
} types[] = {
    {"FloatStorage", FLOAT_32},        {"BFloat16Storage", FLOAT_BF16},
    {"HalfStorage", FLOAT_16},         {"DoubleStorage", FLOAT_64},
    {"ComplexFloatStorage", FLOAT_32}, {"ComplexDoubleStorage", FLOAT_64},
    {"complex32", FLOAT_16},           {"float8_e5m2", FLOAT_8_E5M2},
    {"float8_e4m3fn", FLOAT_8_E4M3},   {"float8_e5m2fnuz", FLOAT_8_FNUZ},
    {"float8_e4m3fnuz", FLOAT_8_FNUZ}, {"float8_e8m0fnu", FLOAT_8_E8M0},
};

enum { TO_MARK = -1 };

/* This is what the opcodes that mean nothing to us do to the stack. Any other pushes one value. */
static const struct effect {
    const char *opcodes;
    int pops;
    bool pushes;
} effects[] = {
    {"\x95\x98", 0, false},      /* FRAME, READONLY_BUFFER */
    {"0ab", 1, false},           /* POP, APPEND, BUILD */
    {"s", 2, false},             /* SETITEM */
    {"1eu\x90", TO_MARK, false}, /* POP_MARK, APPENDS, SETITEMS, ADDITEMS */
    {"\x85", 1, true},           /* TUPLE1 */
    {"R\x81\x86", 2, true},      /* REDUCE, NEWOBJ, TUPLE2 */
    {"\x87\x92", 3, true},       /* TUPLE3, NEWOBJ_EX */
    {"dlo\x91", TO_MARK, true},  /* DICT, LIST, OBJ, FROZENSET */
};

static const struct value nothing = {.meaning = MEANS_NOTHING};

static void machine_done(struct machine *machine)
{
    free(machine->stack.items);
    free(machine->memo.items);
}

static void push(struct machine *machine, struct value value)
{
    VEC_PUSH(&machine->stack, value);
}

static struct value top(const struct machine *machine)
{
    return machine->stack.len > 0 ? machine->stack.items[machine->stack.len - 1] : nothing;
}

static struct value pop(struct machine *machine)
{
    struct value value = top(machine);
    machine->stack.len -= machine->stack.len > 0;
    return value;
}

/* Returns how many values lay above the mark. They stay readable until the next push. */
static size_t pop_to_mark(struct machine *machine, const struct value **ret_values)
{
    for (size_t count = 0; machine->stack.len > 0; count++) {
        if (pop(machine).meaning == MEANS_MARK) {
            *ret_values = machine->stack.items + machine->stack.len + 1;
            return count;
        }
    }
    return 0;
}

static void apply_effect(struct machine *machine, int opcode)
{
    struct effect effect = {.pushes = true};
    for (size_t i = 0; i < ARRAY_LEN(effects) && !effect.opcodes; i++) {
        if (strchr(effects[i].opcodes, opcode)) {
            effect = effects[i];
        }
    }
    if (effect.pops == TO_MARK) {
        const struct value *ignored;
        pop_to_mark(machine, &ignored);
    }
    for (int i = 0; i < effect.pops; i++) {
        pop(machine);
    }
    if (effect.pushes) {
        push(machine, nothing);
    }
}

/* Picklers number their memo from zero without gaps. An entry that we do not keep means nothing. */
static void remember(struct machine *machine, uint64_t index)
{
    if (index < machine->memo.len) {
        machine->memo.items[index] = top(machine);
    } else if (index == machine->memo.len && index < MAX_MEMO) {
        VEC_PUSH(&machine->memo, top(machine));
    }
}

static struct value recall(const struct machine *machine, uint64_t index)
{
    return index < machine->memo.len ? machine->memo.items[index] : nothing;
}

static uint64_t number_argument(struct machine *machine, const struct pickle_op *op)
{
    return cursor_number_at(machine->pickle, op->argument_at, (int)op->argument_len);
}

/* A text that does not fit comes out empty, since none that matters is so long. */
static void text_argument(struct machine *machine, const struct pickle_op *op,
                          char ret_text[TEXT_SIZE])
{
    size_t len = op->argument_len < TEXT_SIZE ? (size_t)op->argument_len : 0;
    machine->pickle->at = op->argument_at;
    ret_text[cursor_read(machine->pickle, ret_text, len) ? len : 0] = '\0';
}

static struct value value_of_text(const char *text)
{
    int64_t key;
    if (str_eq(text, "torch")) {
        return (struct value){.meaning = MEANS_TORCH};
    }
    if (str_to_int(text, 0, INT64_MAX, &key)) {
        return (struct value){MEANS_KEY, .key = (uint64_t)key};
    }
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (str_eq(text, types[i].name)) {
            return (struct value){MEANS_TYPE_NAME, .kind = types[i].kind};
        }
    }
    return nothing;
}

static struct value value_of_global(struct value module, struct value name)
{
    bool is_type = module.meaning == MEANS_TORCH && name.meaning == MEANS_TYPE_NAME;
    return is_type ? (struct value){MEANS_TYPE, .kind = name.kind} : nothing;
}

/* The argument of GLOBAL is a module and a name, on a line each. */
static struct value value_of_lines(char *lines)
{
    const char *module = strsep(&lines, "\n");
    const char *name = strsep(&lines, "\n");
    return name ? value_of_global(value_of_text(module), value_of_text(name)) : nothing;
}

static void add_storage(struct machine *machine, uint64_t key, enum float_kind kind)
{
    if (kind != FLOAT_NONE) {
        VEC_PUSH(&machine->storages->by_key, (struct torch_storage){key, kind});
    }
}

static struct value make_tuple(struct machine *machine)
{
    enum { ID_TYPE = 1, ID_KEY = 2, ID_ITEMS = 5, REBUILD_STORAGE = 0, REBUILD_DTYPE = 6 };
    const struct value *items = NULL;
    size_t count = pop_to_mark(machine, &items);
    if (count == ID_ITEMS && items[ID_KEY].meaning == MEANS_KEY) {
        bool typed = items[ID_TYPE].meaning == MEANS_TYPE;
        return (struct value){MEANS_ID, typed ? items[ID_TYPE].kind : FLOAT_NONE,
                              items[ID_KEY].key};
    }
    if (count > REBUILD_DTYPE && items[REBUILD_STORAGE].meaning == MEANS_STORAGE &&
        items[REBUILD_STORAGE].kind == FLOAT_NONE && items[REBUILD_DTYPE].meaning == MEANS_TYPE) {
        add_storage(machine, items[REBUILD_STORAGE].key, items[REBUILD_DTYPE].kind);
    }
    return nothing;
}

static struct value load_storage(struct machine *machine)
{
    struct value id = pop(machine);
    if (id.meaning != MEANS_ID) {
        return nothing;
    }
    add_storage(machine, id.key, id.kind);
    return (struct value){MEANS_STORAGE, id.kind, id.key};
}

static void step(struct machine *machine, const struct pickle_op *op)
{
    char text[TEXT_SIZE];
    switch (op->code) {
    case OP_MARK:
        push(machine, (struct value){.meaning = MEANS_MARK});
        break;
    case OP_DUP:
        push(machine, top(machine));
        break;
    case OP_BINPUT:
    case OP_LONG_BINPUT:
        remember(machine, number_argument(machine, op));
        break;
    case OP_MEMOIZE:
        remember(machine, machine->memo.len);
        break;
    case OP_BINGET:
    case OP_LONG_BINGET:
        push(machine, recall(machine, number_argument(machine, op)));
        break;
    case OP_BINSTRING:
    case OP_SHORT_BINSTRING:
    case OP_BINUNICODE:
    case OP_SHORT_BINUNICODE:
        text_argument(machine, op, text);
        push(machine, value_of_text(text));
        break;
    case OP_GLOBAL:
        text_argument(machine, op, text);
        push(machine, value_of_lines(text));
        break;
    case OP_STACK_GLOBAL: {
        struct value name = pop(machine);
        push(machine, value_of_global(pop(machine), name));
        break;
    }
    case OP_TUPLE:
        push(machine, make_tuple(machine));
        break;
    case OP_BINPERSID:
        push(machine, load_storage(machine));
        break;
    default:
        apply_effect(machine, op->code);
    }
}

static int compare_keys(const void *a, const void *b)
{
    const struct torch_storage *left = a;
    const struct torch_storage *right = b;
    return (left->key > right->key) - (left->key < right->key);
}

void torch_storages_read(struct torch_storages *storages, struct cursor *pickle, int64_t *work)
{
    SCOPED(machine_done) struct machine machine = {.pickle = pickle, .storages = storages};
    if (cursor_peek(pickle) == PICKLE_PROTO) {
        cursor_skip(pickle, 2);
    }
    struct pickle_op op;
    while (machine.stack.len < MAX_STACK && storages->by_key.len < MAX_STORAGES &&
           pickle_next(pickle, work, &op) == PICKLE_READ && op.code != PICKLE_STOP) {
        step(&machine, &op);
        pickle->at = op.argument_at + op.argument_len;
    }
    VEC_SORT(&storages->by_key, compare_keys);
}

enum float_kind torch_storages_kind(const struct torch_storages *storages, uint64_t key)
{
    if (storages->by_key.len == 0) {
        return FLOAT_NONE;
    }
    const struct torch_storage wanted = {.key = key};
    const struct torch_storage *found = bsearch(&wanted, storages->by_key.items,
                                                storages->by_key.len, sizeof(wanted), compare_keys);
    return found ? found->kind : FLOAT_NONE;
}

void torch_storages_done(struct torch_storages *storages)
{
    free(storages->by_key.items);
}
