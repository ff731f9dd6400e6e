/* executions: starts, shows and stops the runs of pipelines.
 *
 * The server drives them, and all that it knows is in their records. While no server runs, their
 * jobs go on and no further step starts. */
#pragma once

#include "server/core/json_protocol.h"

bool executions_start(const struct call *call, struct error *err);
bool executions_stop(const struct call *call, struct error *err);
bool executions_list_steps(const struct call *call, struct error *err);
bool executions_list_parameters(const struct call *call, struct error *err);
bool executions_describe_definition(const struct call *call, struct error *err);

/* Takes each that has not ended as far as it can go now. */
void executions_tend(const struct server_config *config, struct db *db);
