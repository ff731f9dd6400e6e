/* upload: sends the files of one capture, several at a time. */
#pragma once

#include "mirror/commit/committer.h"
#include "mirror/upload/capture.h"
#include "mirror/upload/stored_files.h"

struct upload_site {
    struct store *store;
    struct guard *guard;
    const char *spool_dir;
    struct committer *committer; /* NULL if files go straight to their paths, with no record */
    struct record_name origin;   /* of side copies */
    const struct map *reserved;  /* the paths that need none, or NULL */
    struct stored_files *stored; /* NULL without a committer */
};

/* Each file ends as sent or lost, and a second call takes up where a failed one stopped. A file is
 * lost if it has changed, or if it cannot be read or stored; `problems` then gets the reason, by
 * path, to be freed. */
bool upload_capture(const struct upload_site *site, struct capture *capture, struct map *problems,
                    struct progress *progress, struct error *err);
