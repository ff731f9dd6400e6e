/* stall_policy: says when a quiet job counts as stalled, and what happens then. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum on_stall { ON_STALL_WARN, ON_STALL_RESTART, ON_STALL_FAIL };

struct stall_policy {
    int64_t after_ms; /* 0: learn it from the job */
    enum on_stall action;
    int64_t warn_ms; /* for a rule: a stall is also reported after this long, but no more; or 0 */
};

bool on_stall_parse(const char *text, enum on_stall *ret_action, struct error *err);
