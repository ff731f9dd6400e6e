/* folder: the store whose objects are ordinary files below one folder, on one file system.
 *
 * Links and special files are not objects, and no link below the root is followed. A key is a
 * confined path (path.h), and cannot be both a file and a folder. An ETag is a file's size and
 * mtime. No checksum is kept. */
#pragma once

#include "store/store.h"

/* `root` is absolute. */
struct store *folder_open(const char *root);
