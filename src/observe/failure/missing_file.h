/* missing_file: finds the paths that an error says are not there. Pure. */
#pragma once

#include "base/strv.h"

/* Adds each part of `cause` that may be such a path, and nothing if it is about something else. */
void missing_file_paths(const char *cause, struct strv *paths);
