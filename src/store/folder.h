/* folder: implements the store whose objects are ordinary files below one folder, on one file
 * system.
 *
 * Links and special files are not objects, and no link below the root is followed. A key is a
 * confined path (path.h), and cannot be both a file and a folder. An ETag is a file's size and
 * mtime. No checksum is kept. */
#pragma once

#include "store/draft.h"
#include "store/store.h"

/* `root` is absolute. */
struct store *folder_open(const char *root);

/* The steps of its operations, for a caller that is handed its bytes or hands them on by itself.
 * Errors leave naming the object to the caller, and with a NULL `etag` any version will do. */

/* The folder that holds `key`. ERROR_NOT_FOUND also if a file or a link is in a folder's place. */
bool folder_open_parent(const struct store *store, const char *key, int *ret_fd, struct error *err);

/* The caller closes *fd in any case. */
bool folder_open_object(const struct store *store, const char *key, const char *etag, int *fd,
                        struct store_object *ret_object, struct error *err);
bool folder_describe(int fd, const char *etag, struct store_object *ret_object, struct error *err);

/* Makes `draft`, which is DRAFT_NONE, an empty file. */
bool folder_draft(struct store *store, struct draft *draft, struct error *err);

/* Names the object in `err`, and says so if the disk is full. Call it before draft_done. */
bool folder_write_failed(const struct store *store, const char *key, struct error *err);

/* Removes the folders above `key` that are empty, short of the root. */
void folder_prune(const struct store *store, const char *key);
