/* input_folder: passes the folder of a downloaded channel from one attempt to the next, of the same
 * job or another, so that its files need not even be copied again.
 *
 * A record holds a stamp for each file that was put there: a hash of its path and of what stat said
 * of it, including the ctime, which no script can set back. With the stamp goes the version of the
 * data that the file came from. A file is kept only if both are still the same. These calls block.
 */
#pragma once

#include "host/input/input_mode.h"

struct input_folder;

/* Creates the input's source, from a folder that the cache has if it can. */
bool input_folder_open(const struct input *input, struct input_folder **ret_folder,
                       struct error *err);

/* Whether the file `path` is untouched and of that version. It then outlasts input_folder_clear. */
bool input_folder_keep(struct input_folder *folder, const char *path, uint64_t version);

/* Removes whatever was not kept. Call it before anything is added. */
bool input_folder_clear(struct input_folder *folder, struct progress *progress, struct error *err);

/* Records a new file, once it is whole. Any thread may call it. */
void input_folder_add(struct input_folder *folder, const char *path, int fd, uint64_t version);

/* The same two for a folder that is filled as a whole, with its links and empty folders. */
bool input_folder_keep_all(struct input_folder *folder, uint64_t version);
bool input_folder_add_all(struct input_folder *folder, uint64_t version, struct error *err);

/* Writes the record, and frees the folder. Call it also if the folder could not be filled. */
bool input_folder_close(struct input_folder *folder, struct error *err);

/* Once the script is gone, gives the untouched files to the cache, or else removes them. What the
 * script wrote or changed stays. It does nothing for an input that has no record, or a second time.
 * `is_awaited` is as for cache_keep_folder. */
bool input_folder_release(const struct input *input, bool is_awaited, struct error *err);
