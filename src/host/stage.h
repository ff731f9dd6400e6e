/* stage: fills /opt/ml as SageMaker does before a container starts. These calls block. */
#pragma once

#include "host/attempt.h"

/* The folders, input/config and the code. */
bool stage_layout(const struct attempt *attempt, struct error *err);

/* The channels that are downloaded or copied. The sandbox provides the mounted ones. */
bool stage_inputs(const struct attempt *attempt, struct progress *progress, struct error *err);

bool stage_channel_is_mounted(const struct spec_channel *channel);

/* As the script sees it. */
char *stage_channel_path(const struct spec_channel *channel);
