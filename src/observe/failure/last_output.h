/* last_output: keeps the end of a job's output, for a failure of no kind that we know. Pure. */
#pragma once

#include "base/strv.h"
#include "observe/failure/fault.h"

/* The arrays are by stream: 0 for stdout, 1 for stderr. All zeros is no output. */
struct last_output {
    struct buf tails[2];
    size_t bytes_since[2]; /* on the other stream, since this one's last byte */
};

void last_output_add(struct last_output *last_output, int stream, const char *data, size_t len);
void last_output_done(struct last_output *last_output);

/* A stream's last whole lines, without colours, redraws and prefixes. */
void last_output_lines(const struct last_output *last_output, int stream, struct strv *out);

/* The line that most likely says why the program exited with `code`, or NULL. Lines of `faults`
 * have had their trial, and are not chosen. */
char *last_output_words(const struct last_output *last_output, const struct faults *faults,
                        int code);
