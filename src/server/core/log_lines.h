/* transcript: a host's log as numbered lines of valid UTF-8, whose times never decrease. The first
 * host's has the keeper's words too.
 *
 * It is a cache in a file without a name. The same log always gives the same lines, so a line's
 * number stays valid after the server has restarted. */
#pragma once

#include "base/buf.h"
#include "formats/logfile.h"
#include "job/record/job.h"

/* As a host: all of them in one. Their lines may come in another order when it is made anew. */
#define TRANSCRIPT_ALL_HOSTS SIZE_MAX

struct transcript;

/* Brings it up to date, and keeps other threads from it until transcript_close. */
bool transcript_open(const struct job *job, size_t host, struct transcript **ret_transcript,
                     struct error *err);
void transcript_close(struct transcript *transcript);
DEFINE_FREEP(struct transcript, transcript_close)

int64_t transcript_count(const struct transcript *transcript);

/* The number of the first line at or after that time; the count if there is none. */
bool transcript_find(struct transcript *transcript, int64_t time_ms, int64_t *ret_number,
                     struct error *err);

/* Replaces the content of `text`. */
bool transcript_read(struct transcript *transcript, int64_t number, struct buf *text,
                     int64_t *ret_time_ms, struct error *err);

struct transcript_line {
    int64_t number;
    int64_t time_ms;
    size_t host;
    enum logfile_stream stream;
    const char *text; /* not terminated */
    size_t len;
};

/* Returns whether to go on. */
typedef bool transcript_visitor(const struct transcript_line *line, void *arg);

/* Visits the lines from `number` to the last, or those before `number` back to the first. */
bool transcript_scan(struct transcript *transcript, int64_t number, bool backwards,
                     transcript_visitor *visit, void *arg, struct error *err);
