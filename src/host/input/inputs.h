/* inputs: fills /opt/ml as SageMaker does before a container starts. These calls block. */
#pragma once

#include "host/input/input_mode.h"

/* The folders, input/config and the code. */
bool inputs_lay_out(const struct attempt *attempt, struct error *err);

struct inputs;

/* Makes this host's channels ready, each in its mode (input_mode.h). Follows inputs_lay_out. */
bool inputs_start(const struct attempt *attempt, input_fuse_probe *probe_fuse,
                  struct progress *progress, struct inputs **ret_inputs, struct error *err);

/* Whether a channel can still fail, so that inputs_check must be called regularly. */
bool inputs_need_checks(const struct inputs *inputs);

/* Fails, from then on, once a channel has. The caller must end the script. Never blocks. */
bool inputs_check(struct inputs *inputs, struct error *err);

/* As of the last check: when data last arrived for a read that was waiting, or 0, and a description
 * of a read for which none arrives, or NULL. */
int64_t inputs_fed_ms(const struct inputs *inputs);
const char *inputs_wait(const struct inputs *inputs);

/* From the next check on, no read waits for the store. */
void inputs_give_up(struct inputs *inputs);

/* As the `conclude` of input_mode.h, for all channels. Call inputs_check after it. */
bool inputs_conclude(struct inputs *inputs, bool has_completed, struct progress *progress);

/* Only once the script is gone. */
void inputs_free(struct inputs *inputs);
DEFINE_FREEP(struct inputs, inputs_free)

/* Takes the downloads out of an attempt whose script is gone; see input_folder_release. */
bool inputs_release(const struct attempt *attempt, bool is_awaited, struct error *err);

/* The same, but the cache gets none of them. */
bool inputs_discard(const struct attempt *attempt, struct error *err);

/* Call before inputs_bind if the view will really be mounted; see input_links.h. */
bool inputs_prepare_mounts(const struct attempt *attempt, struct progress *progress,
                           struct error *err);

/* Adds the mounts of the channels that need them. */
void inputs_bind(const struct attempt *attempt, struct namespace_view *view);

struct spec_share inputs_channel_share(const struct attempt *attempt,
                                       const struct spec_channel *channel);

/* Where its data is on the host, after inputs_start: a folder, or one local file. */
char *inputs_channel_source(const struct attempt *attempt, const struct spec_channel *channel);

/* As the script sees it. */
char *inputs_channel_path(const struct spec_channel *channel);

/* Whether a path of the script's is in a channel that has a path of its own. */
bool inputs_hold_path(const struct attempt *attempt, const char *path);
