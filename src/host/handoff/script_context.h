/* script_context: lets `spotter exec` run a command where a job's script runs.
 *
 * The Spotter process that starts the script keeps the script's variables and working folder in a
 * file in memory, since the variables hold secrets, and the script may overwrite its own copy.
 * Others of the same user find that file through /proc. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Both last until this process ends, and a failure only makes `exec` fail. `cwd` NULL is ours. The
 * second holds a lock on the file at `path`, from which script_context_find learns our pid. */
void script_context_publish(char *const *env, const char *cwd);
void script_context_announce(const char *path);

/* The process that has announced itself at `path`, or 0. */
pid_t script_context_find(const char *path);

/* Joins the namespaces of `pid`, and replaces this process, which must have one thread, by the
 * command. With none it is a shell. Returns only on failure: ERROR_TRANSIENT if that process has
 * published nothing yet, and ERROR_NOT_FOUND if there is no such command. */
bool script_context_enter(pid_t pid, char *const *command, struct error *err);
