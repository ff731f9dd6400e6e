/* placement: puts restored files in their places in a folder, and moves others out of their way. It
 * follows no link, but for one that leads to another of the job's own folders. */
#pragma once

#include "mirror/watch/watched.h"

struct placement {
    struct watched *folder;
    struct map links; /* by path: the real path that stands behind it */
    char *shelter;    /* where files go that are in the way; NULL until one has */
};

void placement_init(struct placement *placement, struct watched *folder);
void placement_done(struct placement *placement);

/* Takes a node out of the folder: for good if it `is_stored`, else to the shelter. */
bool placement_displace(struct placement *placement, struct node *node, bool is_stored,
                        struct error *err);

/* Makes a folder, or moves the file or link `staged` to its path. Parents come first. */
bool placement_install(struct placement *placement, const char *path, const struct entry *entry,
                       const char *staged, struct error *err);

/* Gives a folder its time, and with `is_new` its mode, once its content is in. */
void placement_seal(const struct placement *placement, const char *path, const struct entry *entry,
                    bool is_new);

/* Removes a folder if it is empty. */
void placement_remove_dir(const struct placement *placement, const char *path);
