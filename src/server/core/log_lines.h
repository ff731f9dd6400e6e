/* log_lines: reads a host's log as numbered lines of valid UTF-8, whose times never decrease. The
 * first host's has the keeper's words too.
 *
 * It is a cache in a file without a name. The same log always gives the same lines, so a line's
 * number stays valid after the server has restarted. */
#pragma once

#include "base/buf.h"
#include "formats/logfile.h"
#include "job/record/job.h"

/* As a host: all of them in one. Their lines may come in another order when it is made anew. */
#define LOG_LINES_ALL_HOSTS SIZE_MAX

struct log_lines;

/* Brings it up to date, and keeps other threads from it until log_lines_close. */
bool log_lines_open(const struct job *job, size_t host, struct log_lines **ret_transcript,
                    struct error *err);
void log_lines_close(struct log_lines *transcript);
DEFINE_FREEP(struct log_lines, log_lines_close)

int64_t log_lines_count(const struct log_lines *transcript);

/* The number of the first line at or after that time; the count if there is none. */
bool log_lines_find(struct log_lines *transcript, int64_t time_ms, int64_t *ret_number,
                    struct error *err);

/* Replaces the content of `text`. */
bool log_lines_read(struct log_lines *transcript, int64_t number, struct buf *text,
                    int64_t *ret_time_ms, struct error *err);

struct log_lines_line {
    int64_t number;
    int64_t time_ms;
    size_t host;
    enum logfile_stream stream;
    const char *text; /* not terminated */
    size_t len;
};

/* Returns whether to go on. */
typedef bool log_lines_visitor(const struct log_lines_line *line, void *arg);

/* Visits the lines from `number` to the last, or those before `number` back to the first. */
bool log_lines_scan(struct log_lines *transcript, int64_t number, bool backwards,
                    log_lines_visitor *visit, void *arg, struct error *err);
