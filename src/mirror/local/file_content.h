/* file_content: looks at a few bytes of a file, to tell what kind it is and how it has changed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a file's content says about whether it was written to its end. */
enum proof {
    PROOF_NONE,
    PROOF_CLOSED, /* a zip: it is not cut, but writers close theirs while an exception unwinds */
    PROOF_WHOLE,
    PROOF_CUT,
    PROOF_CUT_TEXT, /* JSON that stops short, as some logs do by design */
};

enum content_kind {
    CONTENT_EMPTY,
    CONTENT_TEXT,
    CONTENT_EVENTS, /* TensorBoard's */
    CONTENT_SQLITE,
    CONTENT_WEIGHTS, /* one of the binary formats that saves are made of */
    CONTENT_OTHER,
};

struct file_content {
    enum content_kind kind;
    enum proof proof;
    int64_t size;
    uint64_t sample; /* a hash of its first and last bytes */
    bool is_append;  /* it is longer than the earlier content, and still has that one's sample */
};

/* `earlier` is what this returned for an earlier version, or all zeros. The text of a file that
 * `is_open` is not checked. */
struct file_content file_content_read(int fd, int64_t size, bool is_open,
                                      const struct file_content *earlier);

/* The length up to the end of the last whole line or record. */
int64_t file_content_valid_prefix(int fd, int64_t size, enum content_kind kind);
