/* parting: the end of a job's output, for a failure that has no shape we know. Pure. */
#pragma once

#include "base/strv.h"
#include "observe/failure/fault.h"

/* The arrays are by stream: 0 for stdout, 1 for stderr. All zeros is no output. */
struct parting {
    struct buf tails[2];
    size_t bytes_since[2]; /* on the other stream, since this one's last byte */
};

void parting_add(struct parting *parting, int stream, const char *data, size_t len);
void parting_done(struct parting *parting);

/* A stream's last whole lines, without colours, redraws and prefixes. */
void parting_lines(const struct parting *parting, int stream, struct strv *out);

/* The line that most likely says why the program exited with `code`, or NULL. Lines of `faults`
 * have had their trial, and are not chosen. */
char *parting_words(const struct parting *parting, const struct faults *faults, int code);
