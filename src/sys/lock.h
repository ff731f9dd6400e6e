/* lock: uses a file lock as a sign of life. It belongs to the open file, so a child can inherit it
 * without a gap, and the kernel lets go of it however its holders end. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Creates the file if need be. ERROR_CONFLICT if it is held. Closing the descriptor releases it. */
bool lock_take(const char *path, int *ret_fd, struct error *err);

/* The same, but waits that long for a holder to let go. */
bool lock_await(const char *path, int64_t idle_timeout_ms, int *ret_fd, struct error *err);

/* Looks without taking, so it never gets in a taker's way. True if that cannot be told. */
bool lock_is_held(const char *path);

/* A lock that every user of the machine's network namespace sees. It needs no file, so nobody can
 * remove it or be refused access. ERROR_CONFLICT if it is held. */
bool lock_take_name(const char *name, int *ret_fd, struct error *err);
