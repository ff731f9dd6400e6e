/* container: runs an attempt's script in the job's own image. docs/reference/containers.md has the
 * behaviour.
 *
 *   agent ── proxy ┄┄ socket ┄┄ [container] init ── the image's command, or our `train`'s script
 *
 * The agent supervises the proxy as it would `train`. Init is the container's first process.
 * SIGTERM to the proxy is passed on; at the proxy's death, init kills all and reports. */
#pragma once

#include "host/attempt/attempt.h"
#include "host/handoff/handoff.h"

/* Finds the engine, pulls the image if need be, and makes all that the proxy needs. Blocks. */
bool container_prepare(const struct attempt *attempt, struct progress *progress, struct error *err);

/* As sandbox_finish and sandbox_container_pid. */
bool container_finish(const struct attempt *attempt, struct error *err);
pid_t container_pid(const struct attempt *attempt);

/* The whole lives of the two processes. They return the exit code. */
int container_proxy_main(const struct attempt *attempt);
int container_init_main(void);
