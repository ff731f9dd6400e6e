/* portable_binary: makes a copy of this program that runs in any image. A dynamically linked build
 * takes its loader and libraries along, and /proc/self/exe is then the loader. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* Where a container sees the copy. */
#define PORTABLE_BINARY_DIR "/.spotter/kit"

/* Fills `dir`. Adds to `command` the words that run the copy once `dir` is mounted at `place`. */
bool portable_binary_make(const char *dir, const char *place, struct strv *command,
                          struct error *err);

/* Adds the words that run this same program again, in a container or outside. Unlike PROC_SELF they
 * hold in any process, and on another host that has the program in the same place. */
void portable_binary_add_self(struct strv *command);
