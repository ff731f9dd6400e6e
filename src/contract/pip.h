/* pip: finds out what a requirements file depends on. Pure. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"

/* Whether the text names only packages of an index, so that it alone decides what is installed: no
 * path, direct URL or variable. Adds the files that it includes with -r or -c to `nested`. */
bool pip_names_only_packages(const char *text, struct strv *nested);

/* If a line installs the file's own folder, as "-e ." and ".[gpu]" do, returns what it names, such
 * as ".[gpu]", and adds the other lines to `rest`. Otherwise returns NULL. */
char *pip_take_project(const char *text, struct buf *rest, bool *ret_editable);
