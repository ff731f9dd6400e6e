/* own_files: follows a script's links as the script sees them, and tells whether they lead to a
 * file of the job's own. Such a file goes when the job does, so a link to it must store its
 * data. */
#pragma once

#include <stdint.h>

#include "base/strv.h"

struct own_files {
    /* Pairs of a folder as the script names it, and its real path. The first that fits counts. */
    struct strv folders;
    char *inputs; /* the real path of a folder among those that is not the job's work, or NULL */
    /* What was made anywhere else from this time on is the job's too. 0 in a container, whose
     * other paths are not this machine's. */
    int64_t since_ns;
};

void own_files_done(struct own_files *own);
void own_files_copy(struct own_files *own, const struct own_files *other);
void own_files_add(struct own_files *own, const char *script_path, const char *host_path);

/* The path, without links, to which the host's absolute `path` leads for the script. It need not
 * exist. NULL if it cannot be followed. */
char *own_files_resolve(const struct own_files *own, const char *path);

/* Whether a resolved path is the job's own. */
bool own_files_has(const struct own_files *own, const char *real);
