/* file_digest: sums the blocks of a file and counts its NaNs while an upload reads it, so that its
 * bytes come from memory only once. */
#pragma once

#include "mirror/local/snapshot.h"
#include "mirror/upload/block_sums.h"

struct file_digest;

/* For the first `size` bytes of the snapshot, which must outlive it. */
struct file_digest *file_digest_new(struct snapshot *snapshot, int64_t size, bool counts_tensors);
void file_digest_free(struct file_digest *digest);
DEFINE_FREEP(struct file_digest, file_digest_free)

/* One thread may read each part of store_part_size, from its start, any number of times. */
struct store_source file_digest_source(struct file_digest *digest);

/* Reads all of the file now, in place of an upload. Its source is then not to be used. */
bool file_digest_read(struct file_digest *digest, struct progress *progress,
                      const struct block_sums **ret_blocks, struct error *err);

/* Sets the entry's `blocks`, `marks` and `counts`, once all has been read. */
void file_digest_finish(const struct file_digest *digest, struct entry *entry);
