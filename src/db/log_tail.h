/* log_tail: drops a number of lines from the start of a job's log, and passes on the rest. Each
 * writer's stream has lines of its own, and one that is open at the cut stays whole. Pure. */
#pragma once

#include "base/map.h"
#include "db/logs.h"

/* All zeros drops nothing. */
struct log_tail {
    int64_t lines_to_drop;
    struct map open_lines; /* by writer and stream */
};

void log_tail_done(struct log_tail *tail);

/* `writer` must outlive `tail`. */
void log_tail_pass(struct log_tail *tail, const char *writer, const struct logfile_record *record,
                   logs_visitor *visit, void *arg);
