/* line_prefix: takes off what terminals and launchers put on a line, and says whose it is. Pure. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

enum { NO_RANK = -1 };

struct origin {
    int rank;
    int lane;      /* a launcher's number for the process where that is not its rank, or NO_RANK */
    bool relayed;  /* it came through mpirun, so perhaps from another host */
    bool hooked;   /* it has the mark that PyTorch puts on an uncaught exception */
    char host[64]; /* empty if the line does not say */
};

#define ORIGIN_UNKNOWN ((struct origin){.rank = NO_RANK, .lane = NO_RANK})

/* Adds `text` without escape sequences, NULs and white space at its end. */
void line_prefix_add_plain(struct buf *out, const char *text, size_t len);

/* mpirun puts a tag such as "[1,3]<stderr>:" before each piece that it reads, which need not be a
 * whole line. Finds the first tag. */
struct line_prefix_tag {
    const char *start;
    const char *end;
    bool is_stderr;
    struct origin origin;
};

bool line_prefix_find_tag(const char *text, struct line_prefix_tag *ret_tag);

/* The text without its prefixes and redraws. What the prefixes say goes into `origin`. */
const char *line_prefix_strip(const char *text, struct origin *origin);

/* What follows the first `mark` in `text`, or NULL. */
const char *line_prefix_after(const char *text, const char *mark);
