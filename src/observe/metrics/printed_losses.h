/* printed_losses: finds the losses that Trainer, Lightning and Keras print, with no definition,
 * and the results of an evaluation beside them. No I/O but a warning about an unclear value. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"
#include "observe/metrics/points.h"

enum { PRINTED_LOSSES_MAX = 64 }; /* names */

struct printed_name {
    char *name;
    bool is_wanted;
    bool is_validation;
    double value; /* the last that was recorded */
    int64_t wall_ms;
    bool has_value;
    bool has_skipped;
};

/* All zeros to begin with. */
struct printed_losses {
    struct strv defined; /* the names that metric definitions have taken */
    VEC(struct printed_name) names;
    struct buf plain;
};

void printed_losses_done(struct printed_losses *losses);

/* False if no line of the text can have one. It is about as fast as copying the text. */
bool printed_losses_may_be_in(const char *text, size_t len);

/* `text` is a line as it was printed. `overdrawn` says that a progress bar has soon replaced it. */
void printed_losses_match(struct printed_losses *losses, const char *text, size_t len,
                          int64_t wall_ms, bool overdrawn, struct points *out);
