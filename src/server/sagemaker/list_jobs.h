/* sagemaker_list: ListTrainingJobs, with its filters, orders and pages. */
#pragma once

#include "server/core/json_protocol.h"

bool sagemaker_list(const struct call *call, struct error *err);
