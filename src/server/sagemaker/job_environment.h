/* job_environment: decides which of the server's variables a job that comes through the API
 * gets. */
#pragma once

#include "server/core/server_config.h"

/* Takes the secrets that the operator has not passed on out of `env`. They stay at hand for the
 * programs of --notify. */
void job_environment_withhold(const struct server_config *config, struct strv *env);

/* Names them in the server's log, so that nobody has to guess why a job lacks one. */
void job_environment_log(const struct server_config *config);
