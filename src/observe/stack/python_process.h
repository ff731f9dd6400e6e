/* python_process: reads the Python stacks of a live process, which is neither paused nor written
 * to.
 *
 * That takes the right to trace the process. Yama's usual setting gives it only to ancestors, so
 * this must run in one, and never in a helper program. Not for the loop's thread. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

/* Sets the Threads of `process` (stacks.h), without Code, and adds to its Variables. `maps` is the
 * text of /proc/PID/maps. Fails with ERROR_NOT_FOUND if the process holds no CPython. */
bool python_process_read(pid_t pid, const char *maps, json_t *process, struct error *err);

/* Whether this process has that right over `pid`. */
bool python_process_may_read(pid_t pid, struct error *err);

/* Turns the Ids of the Threads of `process` from the numbers of its own PID namespace into ours.
 * python_process_read has done so already. */
void python_process_translate_ids(pid_t pid, json_t *process);
