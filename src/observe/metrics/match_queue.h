/* backlog: output that waits to be matched against metric definitions, in bounded memory. Pure. */
#pragma once

#include "observe/metrics/metric_regex.h"
#include "observe/text/lines.h"

enum { BACKLOG_MAX_BYTES = 32 * 1024 * 1024 };

/* All zeros is an empty one. */
struct backlog {
    struct buf chunks;
    bool after_gap;
};

/* Gives up all that it held if there is no room, since the newest lines matter most, and then
 * returns false. */
bool backlog_add(struct backlog *backlog, bool is_stderr, const char *data, size_t len,
                 int64_t wall_ms);
void backlog_done(struct backlog *backlog);

/* Works through one backlog after another. Set the first member, which it owns. */
struct backlog_reader {
    struct patterns *patterns;
    struct backlog backlog;
    size_t at;
    bool has_all; /* nothing waited elsewhere when it was last fed */
    struct {
        struct lines lines;
        bool torn; /* by a gap */
    } streams[2];
};

/* Takes over what `backlog` holds, unless it has some of the last one left. */
void backlog_reader_feed(struct backlog_reader *reader, struct backlog *backlog);

/* Adds a batch of points, and returns whether more output waits. If none does and this is the end
 * of it, a line that has no ending counts too. */
bool backlog_reader_match(struct backlog_reader *reader, bool is_end, struct points *out);
void backlog_reader_done(struct backlog_reader *reader);
