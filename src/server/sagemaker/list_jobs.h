/* list_jobs: answers ListTrainingJobs, with its filters, orders and pages. */
#pragma once

#include "server/core/json_protocol.h"

bool list_jobs(const struct call *call, struct error *err);
