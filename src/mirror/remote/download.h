/* download: downloads one version of a file, and verifies it against its record. */
#pragma once

#include "mirror/remote/manifest.h"
#include "store/store.h"

/* `is_aside` says that its side copy was there when the prefix was listed. `fd` is open to read and
 * write. */
bool download_file(struct store *store, const char *path, const struct entry *entry, bool is_aside,
                   int fd, struct progress *progress, struct error *err);
