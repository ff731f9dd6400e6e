/* artifacts: stores what a job leaves in model/ and output/data/.
 *
 * Both calls block, add the size of the files to the total in `progress`, and count those bytes as
 * they go. A missing folder is taken as empty. Files that vanish meanwhile, sockets, FIFOs and
 * devices are passed over; a file that cannot be read is an error. Nothing in `dir` is changed. */
#pragma once

#include "host/output/artifacts_merge.h"

/* Stores the content of `dir` as the .tar.gz `key`, streamed, with names relative to `dir`.
 * `parts`, which may be NULL, are merged into it. */
bool artifacts_pack(const char *dir, struct artifacts_parts *parts, struct store *store,
                    const char *key, struct progress *progress, struct error *err);

/* Stores each file below `dir` as the object `prefix`/PATH. Objects cannot be links: a link to a
 * file inside `dir` is stored as that file, and any other is left out with a warning. */
bool artifacts_copy(const char *dir, struct store *store, const char *prefix,
                    struct progress *progress, struct error *err);
