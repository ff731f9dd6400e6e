/* audit: checks what mirrors have left in a bucket. */
#pragma once

#include "mirror/remote/head.h"
#include "party.h"

/* A line for each thing below `dir`, with its mode, and for a file its time and content. */
char *audit_describe(const char *dir);

/* The description of what a restore into a new folder gives. A `save` of 0 is the default one. */
char *audit_restore(struct bucket *bucket, int64_t save);

struct head audit_head(struct bucket *bucket);

/* Outside .spotter/, the bucket must be a plain copy of the newest whole save. Inside, it must have
 * only what the kept saves need, and each version of a file once. */
void audit_assert_tidy(struct bucket *bucket);
