/* folder_driver: declares what the files of the folder store share. */
#pragma once

#include "store/driver.h"
#include "store/folder.h"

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

__typeof__(store_list) folder_list;
