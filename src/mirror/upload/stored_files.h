/* stored_files: remembers the large files that this host has in the store, as bases for new ones.
 * It is only a hint, since any of them may have gone. Any thread may call these functions, but for
 * stored_files_age, during which no other may run. */
#pragma once

#include "mirror/upload/block_match.h"

/* One version of a file. It lasts until the next stored_files_age. */
struct stored_file {
    struct block_sums blocks;
    char *path;
    char *side;
    int64_t mtime_ns;
    int age; /* 0 while the folder has it; then it counts the captures since */
};

struct stored_files;

struct stored_files *stored_files_new(void);
void stored_files_free(struct stored_files *files);

/* Records what the path is from now on. `entry` is stored, and may be a removal. */
void stored_files_note(struct stored_files *files, const char *path, const struct entry *entry);

/* Call before each capture that has large files. It forgets what the folder lost a few ago. */
void stored_files_age(struct stored_files *files);

/* As block_match_guess, for a new version of `path`. */
bool stored_files_guess(struct stored_files *files, const char *path, const struct new_file *file,
                        const struct stored_file **ret_base, struct error *err);

/* The newest file with exactly these blocks, or NULL. */
const struct stored_file *stored_files_find_equal(struct stored_files *files,
                                                  const struct block_sums *blocks);
