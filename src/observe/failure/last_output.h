/* last_output: keeps the end of a job's output, for a failure of no kind that we know. Pure. */
#pragma once

#include "base/strv.h"
#include "observe/failure/error_line.h"
#include "observe/failure/fault.h"

struct last_output_stream {
    struct buf tail;
    size_t recent_bytes; /* those since the other stream last had much to say */
    size_t bytes_since;  /* on the other stream, since this one's last byte */
    int64_t time_ms;     /* of its last byte */
};

/* All zeros is no output. */
struct last_output {
    struct last_output_stream streams[2]; /* stdout and stderr */
};

void last_output_add(struct last_output *last_output, int stream, const char *data, size_t len,
                     int64_t now_ms);
void last_output_done(struct last_output *last_output);

/* A stream's last whole lines, without colours, redraws and prefixes. */
void last_output_lines(const struct last_output *last_output, int stream, struct strv *out);

/* Whether the program announced a way around this exception, and then worked on. */
bool last_output_shows_retry(const struct last_output *last_output, const char *exception);

/* The line that most likely says why the program exited with `code`. Lines of `faults` have had
 * their trial, so only later ones are chosen. Unless `rank` is NO_RANK, other ranks' lines are
 * not. */
struct error_line last_output_words(const struct last_output *last_output,
                                    const struct faults *faults, int code, int rank);
