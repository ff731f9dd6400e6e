/* missing_module: finds the file that a failed import was looking for. Pure. */
#pragma once

#include "base/strv.h"

/* Returns the one of `paths`, which are files and folders, that would have provided the module
 * named in `cause`. Returns NULL if there is none, or if `cause` is about something else. */
const char *missing_module_among(const char *cause, const struct strv *paths);
