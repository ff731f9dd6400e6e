/* match_queue: queues output until it is matched against metric definitions and searched for
 * losses, in bounded memory. Pure. */
#pragma once

#include "observe/metrics/metric_regex.h"
#include "observe/metrics/printed_losses.h"
#include "observe/text/lines.h"

enum { MATCH_QUEUE_MAX_BYTES = 32 * 1024 * 1024, MATCH_QUEUE_LOSSES_MAX_BYTES = 8 * 1024 * 1024 };

/* All zeros is an empty one. */
struct match_queue {
    struct buf chunks;
    bool after_gap;
    bool only_losses; /* there is no definition, so lines without a loss need not be kept */
};

/* Gives up all that it held if there is no room, since the newest lines matter most, and then
 * returns false. */
bool match_queue_add(struct match_queue *backlog, bool is_stderr, const char *data, size_t len,
                     int64_t wall_ms);
void match_queue_done(struct match_queue *backlog);

/* Works through one backlog after another. Set the first member, which it owns. */
struct match_queue_reader {
    struct metric_regex *patterns; /* may be NULL */
    struct printed_losses losses;
    struct match_queue backlog;
    size_t at;
    bool has_all; /* nothing waited elsewhere when it was last fed */
    struct {
        struct lines lines;
        bool torn; /* by a gap */
    } streams[2];
};

/* Takes over what `backlog` holds, unless it has some of the last one left. */
void match_queue_reader_feed(struct match_queue_reader *reader, struct match_queue *backlog);

/* Adds a batch of points, and returns whether more output waits. If none does and this is the end
 * of it, a line that has no ending counts too. */
bool match_queue_reader_match(struct match_queue_reader *reader, bool is_end, struct points *out);
void match_queue_reader_done(struct match_queue_reader *reader);
