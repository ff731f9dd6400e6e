/* list_jobs: answers the List call of a kind of job, with its filters, orders and pages. */
#pragma once

#include "server/core/json_protocol.h"

bool list_jobs(const struct call *call, struct error *err);
