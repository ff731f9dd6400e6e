/* editable: makes the job import the user's project from the job's copy of it.
 *
 * An editable install leads to the files that the user goes on editing, by an entry of sys.path or
 * by a finder module that holds their paths. The job's environment replaces such entries, and has
 * its own version of such modules. A path whose target was not copied stays as it is. */
#pragma once

#include "host/train/venv.h"

/* A folder of the user's, by its real path, and its copy. Either may be NULL. */
struct editable_copy {
    const char *original;
    const char *copy;
};

/* Changes the environment at `dir`. Of the `count` copies, the first that holds a path wins. */
bool editable_redirect(const struct venv_base *base, const char *dir,
                       const struct editable_copy *copies, size_t count, struct error *err);
