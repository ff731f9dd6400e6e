/* folder_driver: declares what the files of the folder store share. */
#pragma once

#include "store/driver.h"
#include "store/folder.h"

enum folder_sharing { SHARING_UNKNOWN, SHARING_NONE, SHARING_BLOCKS };

struct folder {
    struct store store;
    atomic_bool swept;
    _Atomic enum folder_sharing sharing; /* what its file system can do */
};

/* Puts the object's path in front of the error, and returns false. */
bool folder_name_object(const struct store *store, const char *key, struct error *err);

/* As progress_check, but without the idle timeout: a slow disk is waited for. */
bool folder_not_cancelled(struct progress *progress, struct error *err);

/* Whether TensorBoard would read the key. Such a file never shares its inode with another key. */
bool folder_is_event_file(const char *key);

/* If the draft begins with all that the object `key` holds, appends the rest to that very file.
 * Otherwise, or if that is not safe, it changes nothing and clears *ret_extended. */
bool folder_extend(const struct draft *draft, const char *key, struct progress *progress,
                   bool *ret_extended, struct store_object *ret_object, struct error *err);

/* The steps of a write: make the file of a draft that has its root, write bytes of the source to
 * the same offsets, and make it the object `key`. */
bool folder_create_draft(struct store *store, struct draft *draft, struct error *err);
bool folder_fill(const struct draft *draft, const struct store_source *source, int64_t start,
                 int64_t len, struct progress *progress, uint32_t *ret_crc32c, struct error *err);
bool folder_publish(struct draft *draft, const char *key, const struct store_condition *condition,
                    struct progress *progress, struct store_object *ret_object, struct error *err);

__typeof__(store_list) folder_list;

__typeof__(store_upload_begin) folder_upload_begin;
__typeof__(store_upload_part) folder_upload_part;
__typeof__(store_copies_parts) folder_copies_parts;
__typeof__(store_upload_copy_part) folder_upload_copy_part;
__typeof__(store_upload_complete) folder_upload_complete;
__typeof__(store_upload_free) folder_upload_free;
