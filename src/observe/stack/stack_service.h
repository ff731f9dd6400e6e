/* stack_service: lets an agent see the stacks of a container whose processes it may not trace,
 * since they are another user's. The container's first process reads them, and answers on a socket.
 *
 * A call carries a pid as the container counts it, and the answer is a process as in stacks.h. The
 * job can take over the first process, so the answer is not trusted. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

typedef json_t *stack_service_describer(pid_t pid);

/* From inside. Answers calls on a thread of its own, for as long as this process lives. */
void stack_service_start(int listener, stack_service_describer *describe);

/* Says in which folder the socket of this agent's one container will be. Call it before the
 * watchdog starts. */
void stack_service_locate(const char *folder);
#define STACK_SERVICE_SOCKET "stacks"

/* From outside. Returns the answer, or NULL if none comes in time. */
json_t *stack_service_ask(pid_t own_pid, int64_t deadline_ms);

/* Copies what is well-formed in `answer` into `process`. Pure. */
void stack_service_adopt(const json_t *answer, json_t *process);
