/* statistics: CloudWatch's GetMetricStatistics, over a job's metric files. */
#pragma once

#include "server/core/json_protocol.h"

bool cloudwatch_statistics_get(const struct call *call, struct error *err);
