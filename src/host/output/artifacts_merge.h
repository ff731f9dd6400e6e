/* artifacts_merge: finds and merges the results that hosts other than the first have stored. Calls
 * block.
 *
 * A part is an archive, or the objects below a prefix. Where two hosts use one name for different
 * things, the earlier host has it. */
#pragma once

#include "base/vec.h"
#include "store/store.h"

struct artifacts_object {
    char *key;
    struct store_object object;
};

struct artifacts_part {
    const char *host;
    char *key; /* the archive's, or the prefix with its final slash */
    VEC(struct artifacts_object) objects;
    struct strv clashes; /* its names that the merge has left out */
};

struct artifacts_parts {
    VEC(struct artifacts_part) all;
};

/* Finds the parts of `hosts`: HOST/`name`.tar.gz, or else HOST/`name`/. One that is not there has
 * no objects. `hosts` is NULL-terminated or NULL, and must outlive `parts`, which starts as zeros.
 */
bool artifacts_merge_find(struct artifacts_parts *parts, struct store *store, char *const *hosts,
                          const char *name, bool packed, struct progress *progress,
                          struct error *err);
void artifacts_parts_done(struct artifacts_parts *parts);

/* Copies unpacked parts to `prefix`, where artifacts_copy has put the files of `dir`. */
bool artifacts_merge_copy(struct artifacts_parts *parts, const char *dir, struct store *store,
                          const char *prefix, struct progress *progress, struct error *err);

/* Deletes those without clashes. */
bool artifacts_merge_remove(const struct artifacts_parts *parts, struct store *store,
                            struct progress *progress, struct error *err);
