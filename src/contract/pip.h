/* pip: finds out what a requirements file depends on. Pure. */
#pragma once

#include "base/strv.h"

/* Whether the text names only packages of an index, so that it alone decides what is installed: no
 * path, direct URL or variable. Adds the files that it includes with -r or -c to `nested`. */
bool pip_names_only_packages(const char *text, struct strv *nested);
