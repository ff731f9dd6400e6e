/* tagger: merges the output of several writers into one stream, with a writer's tag in front of
 * each of its lines and of each redraw of a progress bar. Pure. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

enum { TAGGER_HOLD_BYTES = 64 * 1024 };

/* These are all zeros to begin with, but for the tag. Free `held` when done. */
struct tagger_writer {
    const char *tag;
    struct buf held;  /* the start of a line: print() writes the line's end separately */
    bool overdue;     /* what is held was there at the last tagger_tick too */
    bool interrupted; /* its line was ended for another's sake */
};

struct tagger {
    struct tagger_writer *open; /* whose line is unfinished */
    bool tagged;                /* that line has had its tag since the last carriage return */
};

/* Adds whole lines to `out`, and holds the rest. */
void tagger_add(struct tagger *tagger, struct tagger_writer *writer, const char *data, size_t len,
                struct buf *out);

/* Call it at intervals. Adds what has been held for a whole one: in a flood of output, some line is
 * always unfinished. */
void tagger_tick(struct tagger *tagger, struct tagger_writer *writer, struct buf *out);

/* Adds what is held. */
void tagger_flush(struct tagger *tagger, struct tagger_writer *writer, struct buf *out);
