/* hosts: names the hosts that share a prefix, each with a folder and a mirror of its own. */
#pragma once

#include <stdint.h>

#include "base/strv.h"

struct mirror_hosts {
    const char *job;
    int64_t attempt;          /* a later one ends an earlier at once; 0 if not known */
    const struct strv *hosts; /* in the same order on all; NULL or one for a single writer */
    size_t self;
};
