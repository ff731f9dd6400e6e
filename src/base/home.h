/* home: finds the folder in which Spotter keeps its state: $SPOTTER_HOME, by default
 * $XDG_DATA_HOME/spotter. */
#pragma once

#include "base/error.h"

/* The absolute path of `name` there; "" is the home itself, which is created if need be. */
bool home_path(const char *name, char **ret_path, struct error *err);
