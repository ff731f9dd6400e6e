/* save_policy: holds what a user may choose about a job's saves. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { SAVE_POLICY_MAX_KEEP = 1000 };

/* All zeros is the default. */
struct save_policy {
    int64_t keep;     /* how many whole saves */
    int64_t gap_ms;   /* a rest this long ends a save */
    int64_t save;     /* the number of the one to start from, in place of the newest */
    const char *from; /* the URI of another prefix that has it, or NULL */
};

bool save_policy_parse_keep(const char *text, int64_t *ret_keep, struct error *err);

/* Splits "PLACE@N", or takes a text without a number whole and gives 0. The caller frees the
 * place. */
char *save_policy_split(const char *text, int64_t *ret_save);
