/* agent: does one host's part in one attempt: fetch, restore, run, mirror, pack and upload. It
 * takes the job's spec and commands, and gives events (spec/events.h) and a log. */
#pragma once

#include "base/error.h"

/* What a back end passes down. The end of the commands counts as a stop. */
enum { AGENT_COMMAND_FD = 3, AGENT_LOCK_FD = 4 };

enum agent_mode {
    AGENT_RUN,
    AGENT_SALVAGE, /* only store what an agent that died, or whose store did, left behind */
};

/* Fails only if it cannot tell its outcome as an event. */
bool agent_main(const char *job_dir, const char *host, int attempt, enum agent_mode mode,
                struct error *err);
