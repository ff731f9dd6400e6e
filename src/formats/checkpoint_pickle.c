/* A pickle, of protocols 2 to 5, is a run of opcodes that ends in STOP. Nothing is executed here:
 * the opcodes are only stepped over. */
#include <string.h>

#include "formats/checkpoint_formats.h"

enum {
    OP_PROTO = 0x80,
    OP_FRAME = 0x95,
    OP_STOP = '.',
    CONVINCING_OPCODES = 8, /* that other data is unlikely to start with */
    MAX_WORK = 64 << 20,    /* in bytes read */
};

enum argument { ARGUMENT_FIXED, ARGUMENT_COUNTED, ARGUMENT_LINES };

static const struct known_message {
    const char *opcodes;
    enum argument argument;
    int size; /* bytes, bytes of the count, or lines */
} shapes[] = {
    {"\x94(012NQRabd}el]ost)u\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x93\x97\x98", ARGUMENT_FIXED,
     0},
    {"Khq\x82", ARGUMENT_FIXED, 1},
    {"M\x83", ARGUMENT_FIXED, 2},
    {"Jjr\x84", ARGUMENT_FIXED, 4},
    {"G\x95", ARGUMENT_FIXED, 8},
    {"UC\x8a\x8c", ARGUMENT_COUNTED, 1},
    {"TXB\x8b", ARGUMENT_COUNTED, 4},
    {"\x8d\x8e\x96", ARGUMENT_COUNTED, 8},
    {"ILP", ARGUMENT_LINES, 1},
    {"c", ARGUMENT_LINES, 2},
};

static const struct known_message *shape_of(int opcode)
{
    for (size_t i = 0; opcode > 0 && i < sizeof(shapes) / sizeof(shapes[0]); i++) {
        if (strchr(shapes[i].opcodes, opcode)) {
            return &shapes[i];
        }
    }
    return NULL;
}

/* False if the file ends first. */
static bool skip_argument(struct cursor *file, const struct known_message *shape, int64_t *work)
{
    uint64_t len = (uint64_t)shape->size;
    if (shape->argument == ARGUMENT_LINES) {
        for (int c = 0; len > 0 && c >= 0 && ++*work < MAX_WORK;) {
            c = cursor_next(file);
            len -= c == '\n';
        }
        return len == 0;
    }
    if (shape->argument == ARGUMENT_COUNTED && !cursor_number(file, shape->size, &len)) {
        return false;
    }
    *work += 1 + (int64_t)(len < sizeof(file->buffer) ? len : sizeof(file->buffer));
    return cursor_skip(file, len);
}

/* The first opcodes of a pickle that has frames, or that starts a container or an object. */
static bool starts_as_pickle(struct cursor *file, bool *ret_framed)
{
    if (cursor_next(file) != OP_PROTO) {
        return false;
    }
    int protocol = cursor_next(file);
    int first = cursor_peek(file);
    if (protocol < 2 || protocol > 5 || first <= 0) {
        return false;
    }
    *ret_framed = protocol >= 4 && first == OP_FRAME;
    return *ret_framed || strchr("}](c", first);
}

/* The old format of torch.save starts with a pickled number, and is not taken for a pickle. */
enum checkpoint_verdict checkpoint_check_pickle(struct cursor *file)
{
    bool framed;
    if (!starts_as_pickle(file, &framed)) {
        return CHECKPOINT_UNKNOWN;
    }
    int64_t work = 0;
    int64_t count = 0;
    for (int opcode; (opcode = cursor_next(file)) >= 0; count++) {
        if (opcode == OP_STOP) {
            return file->at == file->size ? CHECKPOINT_WHOLE : CHECKPOINT_UNKNOWN;
        }
        const struct known_message *shape = shape_of(opcode);
        bool complete = shape && skip_argument(file, shape, &work);
        if (!shape || work >= MAX_WORK) {
            return CHECKPOINT_UNKNOWN;
        }
        if (!complete) {
            break;
        }
    }
    /* joblib puts raw arrays among the opcodes, which may mislead us, but it does end in STOP. */
    file->at = file->size - 1;
    bool sure = count >= (framed ? 1 : CONVINCING_OPCODES) && cursor_peek(file) != OP_STOP;
    return sure ? CHECKPOINT_TORN : CHECKPOINT_UNKNOWN;
}
