/* tfevents: parses TensorBoard's event files: their framing, and the scalars in them. */
#pragma once

#include <stdint.h>

#include "formats/bytes.h"
#include "formats/cursor.h"

/* The end of the last whole record within the first `size` bytes of `fd`, or 0. Reads with pread
 * only.
 *
 * A record is whole if its length has the right checksum and that many bytes follow. The checksum
 * of its data is not looked at, because SageMaker's debugger writes a constant there. */
int64_t tfevents_valid_prefix(int fd, int64_t size);

enum { TFEVENTS_RECORD_MAX_BYTES = 16 * 1024 * 1024 };

/* Replaces the content of `event` with that of the cursor's next record, and moves on. One that is
 * damaged or above the limit reads as empty. Returns false, and stays, if no whole record follows
 * or the last is damaged: its writer may not be done. */
bool tfevents_next(struct cursor *cursor, struct buf *event);

/* What makes a value with one number in it a scalar. */
enum tfevents_kind {
    TFEVENTS_SCALAR,
    TFEVENTS_UNMARKED, /* it is one if an earlier value of its tag was */
    TFEVENTS_DEBUGGER, /* a tensor that smdebug saved */
};

struct tfevents_scalar {
    enum tfevents_kind kind;
    struct bytes tag;
    const char *mode; /* smdebug's "train" or "eval", else "" */
    int64_t wall_ms;  /* 0 if it has none that makes sense */
    int64_t step;
    double value;
};

typedef void tfevents_visitor(const struct tfevents_scalar *scalar, void *arg);

/* Visits the scalars of an Event message, up to any fault in it. Pure. */
void tfevents_scalars(struct bytes event, tfevents_visitor *visit, void *arg);
