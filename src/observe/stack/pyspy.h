/* pyspy: reads Python's stacks from outside, through py-spy. The process is never paused. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

/* Looks beside this binary, then beside the Python of `pid` and on its PATH, then on ours. What a
 * container holds is not to be run outside it, so for such a process pass 0. NULL if not found. */
char *pyspy_find(pid_t pid);

/* Sets the Threads of `process` (stacks.h), and adds what their arguments say of its rank. */
bool pyspy_dump(const char *program, json_t *process, int64_t deadline_ms, struct error *err);

/* The same from py-spy's JSON. Pure. */
void pyspy_convert(const json_t *dump, json_t *process);
