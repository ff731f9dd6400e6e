/* tidy: brings the plain copy of a prefix up to date with its head, and deletes what no save needs.
 *
 * A version of a file is in its side copy, or else at its path. So before a plain object is
 * replaced, a version that is still needed and has no side copy gets one. A pass needs to know
 * nothing of the one before, and may be cut off anywhere. */
#pragma once

#include <stdatomic.h>

#include "mirror/remote/prefix.h"

struct tidy_job {
    struct prefix *prefix; /* for its store and segments */
    struct head head;
    bool follows_death; /* of a writer, who may have left anything half done */
    bool is_last;       /* nothing is on its way, so every spare copy can go */
    /* By clock_boot_ms. No condition guards a copy or a delete, so none begins after this. */
    const _Atomic int64_t *trusted_until_ms;
};

/* On success, sets `plain` and `late_copy_ms` in the job's head to what now holds. */
bool tidy_run(struct tidy_job *job, struct progress *progress, struct error *err);
