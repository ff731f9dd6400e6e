/* pickle: steps over the opcodes of a pickle, of protocols 2 to 5. Nothing is executed. */
#pragma once

#include "formats/cursor.h"

enum { PICKLE_PROTO = 0x80, PICKLE_FRAME = 0x95, PICKLE_STOP = '.' };

struct pickle_op {
    int code;
    int64_t argument_at; /* after the argument's length, if that is written down */
    int64_t argument_len;
};

enum pickle_result {
    PICKLE_READ,
    PICKLE_CUT,     /* The file ends first. */
    PICKLE_UNKNOWN, /* There is no such opcode, or too much has been read. */
};

/* Moves past one opcode and its argument. The caller takes the opening PROTO and its version.
 * `work` starts at zero and counts the bytes that were read, not skipped; the limit is 64 MiB. */
enum pickle_result pickle_next(struct cursor *file, int64_t *work, struct pickle_op *ret_op);
