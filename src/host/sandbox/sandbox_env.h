/* sandbox_env: provides the variables that a job gets alike on the host and in a container. */
#pragma once

#include "host/attempt/attempt.h"
#include "host/handoff/handoff.h"

/* Adds what the job inherits from our own environment, its Environment, and Spotter's variables.
 * `own_view` says whether it will see a literal /opt/ml. */
void sandbox_env_variables(struct strv *env, const struct attempt *attempt, bool own_view);

/* With its command and arguments. */
struct handoff sandbox_env_handoff(const struct attempt *attempt);
