/* spawn_detached: starts a job's keeper, relay, controller or late notifier, which outlive this
 * process. */
#pragma once

#include "base/error.h"
#include "spec/keeper_pulse.h"
#include "spec/spec.h"

/* A keeper inherits this descriptor, and KEEPER_LOCK_FD. */
enum { KEEPER_CONTROL_FD = 4 };

/* Makes the FIFO if need be. It takes commands from now on, for as long as it is open. */
bool spawn_detached_open_control(const char *job_dir, int *ret_fd, struct error *err);

/* `lock` is the job's keeper lock. `env` may be NULL for ours. */
bool spawn_detached_keeper(const struct spec *spec, const char *job_dir, int lock, int control,
                           char *const *env, struct error *err);

bool spawn_detached_late_notifier(const char *job_dir, struct error *err);
