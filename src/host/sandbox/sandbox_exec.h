/* sandbox_exec: runs a command inside the sandbox of an attempt that is running on this machine. */
#pragma once

#include "host/attempt/attempt.h"

/* Replaces this process, and fails as script_context_enter does. */
bool sandbox_exec(const struct attempt *attempt, char *const *command, struct error *err);
