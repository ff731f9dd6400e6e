#include "formats/pickle.h"

#include <string.h>

#include "base/macro.h"

enum { MAX_WORK = 64 << 20 };

enum argument { ARGUMENT_FIXED, ARGUMENT_COUNTED, ARGUMENT_LINES };

static const struct shape {
    const char *opcodes;
    enum argument argument;
    int size; /* bytes, bytes of the count, or lines */
} shapes[] = {
    {"\x94.(012NQRabd}el]ost)u\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x93\x97\x98", ARGUMENT_FIXED,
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

static const struct shape *shape_of(int opcode)
{
    for (size_t i = 0; opcode > 0 && i < ARRAY_LEN(shapes); i++) {
        if (strchr(shapes[i].opcodes, opcode)) {
            return &shapes[i];
        }
    }
    return NULL;
}

/* False if the file ends first. */
static bool skip_argument(struct cursor *file, const struct shape *shape, int64_t *work,
                          struct pickle_op *op)
{
    uint64_t len = (uint64_t)shape->size;
    if (shape->argument == ARGUMENT_COUNTED && !cursor_number(file, shape->size, &len)) {
        return false;
    }
    op->argument_at = file->at;
    if (shape->argument == ARGUMENT_LINES) {
        for (int c = 0; len > 0 && c >= 0 && ++*work < MAX_WORK;) {
            c = cursor_next(file);
            len -= c == '\n';
        }
        return len == 0;
    }
    *work += 1 + (int64_t)MIN(len, sizeof(file->buffer));
    return cursor_skip(file, len);
}

enum pickle_result pickle_next(struct cursor *file, int64_t *work, struct pickle_op *ret_op)
{
    struct pickle_op op = {.code = cursor_next(file)};
    if (op.code < 0) {
        return PICKLE_CUT;
    }
    const struct shape *shape = shape_of(op.code);
    bool complete = shape && skip_argument(file, shape, work, &op);
    if (!shape || *work >= MAX_WORK) {
        return PICKLE_UNKNOWN;
    }
    if (!complete) {
        return PICKLE_CUT;
    }
    op.argument_len = file->at - op.argument_at;
    *ret_op = op;
    return PICKLE_READ;
}
