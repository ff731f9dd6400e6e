/* jobs: answers the calls that concern one job, of the call's kind. */
#pragma once

#include "server/core/json_protocol.h"

bool jobs_create(const struct call *call, struct error *err);
bool jobs_describe(const struct call *call, struct error *err);
bool jobs_stop(const struct call *call, struct error *err);
bool jobs_delete(const struct call *call, struct error *err);
