/* inputs: fills /opt/ml as SageMaker does before a container starts. These calls block. */
#pragma once

#include "host/attempt/attempt.h"
#include "sys/namespace.h"

/* The folders, input/config and the code. */
bool inputs_lay_out(const struct attempt *attempt, struct error *err);

/* Downloads or copies the channels that need it. Pipe channels are left to pipe_mode.h. */
bool inputs_fetch(const struct attempt *attempt, struct progress *progress, struct error *err);

/* Call before inputs_bind if the view will really be mounted; see input_links.h. */
bool inputs_prepare_mounts(const struct attempt *attempt, struct progress *progress,
                           struct error *err);

/* Adds the read-only mounts of the channels that need them. */
void inputs_bind(const struct attempt *attempt, struct namespace_view *view);

struct spec_share inputs_channel_share(const struct attempt *attempt,
                                       const struct spec_channel *channel);

/* Whether the sandbox must mount the channel, read-only. */
bool inputs_channel_is_mounted(const struct attempt *attempt, const struct spec_channel *channel);

/* Where its data is on the host, after inputs_fetch: a folder, or one local file. */
char *inputs_channel_source(const struct attempt *attempt, const struct spec_channel *channel);

/* As the script sees it. */
char *inputs_channel_path(const struct spec_channel *channel);
