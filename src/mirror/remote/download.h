/* download: downloads one committed file, and verifies it against the manifest. */
#pragma once

#include "mirror/remote/commit_log.h"

/* Writes the file at `path` in the commit to `fd`, and gives `entry` a checksum if it has none.
 * Bytes other than the commit's are ERROR_CORRUPT. Any thread may call it. */
bool download_file(struct store *store, const char *path, struct entry *entry, int fd,
                   struct progress *progress, struct error *err);
