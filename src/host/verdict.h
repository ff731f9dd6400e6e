/* verdict: what the end of an attempt's `train` means. */
#pragma once

#include "host/attempt.h"
#include "host/supervisor.h"
#include "spec/events.h"

struct verdict {
    struct outcome outcome;
    struct mirror_ending ending;
    struct file_ids cut;
};

/* `verdict` starts as all zeros. */
void verdict_reach(struct verdict *verdict, const struct attempt *attempt,
                   const struct supervisor_result *result);
void verdict_done(struct verdict *verdict);
