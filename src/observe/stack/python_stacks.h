/* python_stacks: reads the stacks of a CPython that goes on running. Pure. */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "observe/stack/python_object.h"

enum { PYTHON_STACKS_THREADS_MAX = 16, PYTHON_STACKS_FRAMES_MAX = 100 };

/* Sets the Threads of `process` (stacks.h), without Running and Code, and adds what their
 * functions' arguments say of its rank to its Variables. `pid` and the threads' Ids are as the
 * process itself counts them. Fails if no thread has a frame that can be read. */
bool python_stacks_read(const struct python *python, pid_t pid, json_t *process, struct error *err);
