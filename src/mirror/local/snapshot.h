/* snapshot: holds one version of a file readable for as long as its upload takes.
 *
 * A read lease proves that nobody has the file open for writing, and makes the next writer wait.
 * The guard's thread then copies what is unsent to a nameless spool file, and lets the writer go.
 * Any thread may use a snapshot. */
#pragma once

#include "mirror/local/file_tree.h"
#include "store/store.h"

struct guard;

/* With `use_leases` false, as for a file system on which they prove nothing, none is tried. */
struct guard *guard_new(const char *spool_dir, bool use_leases);

/* After its snapshots. */
void guard_free(struct guard *guard);

/* While paused, writers wait. That stops them at one point while a set of files is captured. */
void guard_pause(struct guard *guard, bool paused);

enum snapshot_hold {
    SNAPSHOT_LEASED,
    SNAPSHOT_BUSY,     /* someone has it open for writing */
    SNAPSHOT_UNLEASED, /* this file or file system gives us no lease */
};

struct snapshot;

/* Tries for `idle_timeout_ms` to catch a busy file between two writers. A file that is gone, or is
 * no longer a regular one, is ERROR_NOT_FOUND. */
bool snapshot_open(struct guard *guard, int root, const char *path, int64_t idle_timeout_ms,
                   struct snapshot **ret_snapshot, struct error *err);
void snapshot_free(struct snapshot *snapshot);
DEFINE_FREEP(struct snapshot, snapshot_free)

enum snapshot_hold snapshot_hold(const struct snapshot *snapshot);
const struct file_status *snapshot_file_status(const struct snapshot *snapshot);
uint64_t snapshot_device(const struct snapshot *snapshot);

/* Whether a writer is waiting for the lease. */
bool snapshot_is_wanted(const struct snapshot *snapshot);

enum checkpoint_verdict snapshot_check(struct snapshot *snapshot);

/* As checkpoint_list_shards. */
bool snapshot_list_shards(struct snapshot *snapshot, struct strv *names);

/* The length up to the end of the last whole record. */
int64_t snapshot_valid_prefix(struct snapshot *snapshot, enum growth growth);

/* Makes the first `size` bytes safe to send. Without a lease, that takes a copy and a comparison,
 * unless the spool has no room. `may_grow` lets a writer append meanwhile. */
bool snapshot_secure(struct snapshot *snapshot, int64_t size, bool may_grow, struct error *err);

/* Reads fail once the version is lost. */
struct store_source snapshot_source(struct snapshot *snapshot);
bool snapshot_crc32c(struct snapshot *snapshot, int64_t size, uint32_t *ret_crc32c,
                     struct error *err);
bool snapshot_is_lost(const struct snapshot *snapshot);

/* The part of store_part_size at `offset` will not be read again. */
void snapshot_mark_sent(struct snapshot *snapshot, int64_t offset);
