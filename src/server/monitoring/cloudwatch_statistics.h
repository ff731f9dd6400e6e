/* cloudwatch_statistics: answers CloudWatch's GetMetricStatistics from a job's metric files. */
#pragma once

#include "server/core/json_protocol.h"

bool cloudwatch_statistics_get(const struct call *call, struct error *err);
