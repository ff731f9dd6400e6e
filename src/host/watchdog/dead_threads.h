/* dead_threads: remembers the last exception that ended a thread, to name it in a stall. Pure. */
#pragma once

#include <sys/types.h>

#include "observe/failure/traceback.h"
#include "observe/text/lines.h"

/* All zeros to begin with, but for `code_dirs`, which is as in frame.h and is borrowed. */
struct dead_threads {
    char *const *code_dirs;
    struct lines lines;
    struct traceback traceback;
    int alert_lines; /* how many more lines to read, since a traceback has begun */
    int64_t signs;
    char *of_main; /* "ValueError: bad batch (train.py:14)", or NULL */
    char *of_other;
    int64_t other_signs; /* the job's count of signs when that one came */
    pid_t replaced;      /* as in workers.h; the caller sets it */
};

void dead_threads_done(struct dead_threads *dead);

/* Takes the job's output. `signs` is its count of signs of progress so far. */
void dead_threads_add(struct dead_threads *dead, int fd, const char *data, size_t len,
                      int64_t signs);

/* Whether an exception has been printed that reached the top of a main thread. */
bool dead_threads_has_crash(const struct dead_threads *dead);

/* What a stall's summary should add, or NULL. `processes` is as in stacks.h. */
char *dead_threads_explain(const struct dead_threads *dead, const json_t *processes, int64_t signs);
