/* agent_prepare: gets an attempt's folders ready for its script. These calls block. */
#pragma once

#include "host/agent/agent_script.h"
#include "host/agent/predecessor.h"

struct agent_prepare {
    struct agent_script *script;
    struct predecessor *predecessor;
    struct progress *progress; /* two: the inputs', and the checkpoints' */
};

/* The code, the channels and the sandbox. */
bool agent_prepare_inputs(struct agent_prepare prepare, struct error *err);

/* Follows that. Restores the checkpoints, and starts the mirrors. */
bool agent_prepare_checkpoints(struct agent_prepare prepare, struct error *err);

/* The two side by side, for a restart. If one is cancelled, it does not fail. */
bool agent_prepare_can_do_both(struct agent_prepare prepare);
bool agent_prepare_both(struct agent_prepare prepare, struct error *err);
