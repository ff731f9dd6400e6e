/* twins: holds a file back while one that looks the same is being uploaded, so that it can be
 * copied from that one. Any thread may call these functions. */
#pragma once

#include "mirror/upload/block_match.h"

struct twins {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct map busy; /* by a file's look; the value is NULL once its upload has ended */
};

#define TWINS_NONE ((struct twins){PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER})

void twins_done(struct twins *twins);

/* The first file of its look, until twins_leave. All zeros is none. */
struct twins_turn {
    struct twins *twins;
    char *look;
};

/* Reads a few bytes of the file, which has at least one block. If it is the first that looks so,
 * this fills an empty `turn`. If not, this waits for the upload of the first to end in any way. */
void twins_enter(struct twins *twins, const struct new_file *file, struct twins_turn *turn);
void twins_leave(struct twins_turn *turn);
