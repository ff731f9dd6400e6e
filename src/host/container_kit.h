/* container_kit: a copy of this program that runs in any image. A dynamically linked build takes
 * its loader and libraries along, and /proc/self/exe is then the loader. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* Fills `dir`. Adds to `command` the words that run the copy once `dir` is mounted at `place`. */
bool container_kit_make(const char *dir, const char *place, struct strv *command,
                        struct error *err);
