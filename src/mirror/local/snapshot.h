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

enum snapshot_hold {
    SNAPSHOT_LEASED,
    SNAPSHOT_BUSY,     /* someone has it open for writing */
    SNAPSHOT_UNLEASED, /* this file or file system gives us no lease */
};

struct snapshot;

struct snapshot_request {
    int root; /* these three are as for scan_open_parent */
    const char *path;
    const char *source;
    int64_t chase_ms; /* how long to try to catch a busy file between two writers */
    bool is_gate;     /* its next writer waits until snapshot_open_gate, or until it is freed */
};

/* A file that is gone, or is no longer a regular one, is ERROR_NOT_FOUND. */
bool snapshot_open(struct guard *guard, const struct snapshot_request *request,
                   struct snapshot **ret_snapshot, struct error *err);
void snapshot_open_gate(struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);
DEFINE_FREEP(struct snapshot, snapshot_free)

enum snapshot_hold snapshot_hold(const struct snapshot *snapshot);
const struct file_status *snapshot_file_status(const struct snapshot *snapshot);
uint64_t snapshot_device(const struct snapshot *snapshot);

/* Whether a writer is waiting for the lease. */
bool snapshot_is_wanted(const struct snapshot *snapshot);

/* Gives the descriptor that has the bytes, and where they start in it. It is good until
 * snapshot_end_read. A writer may be waiting meanwhile. Parts that are marked as sent may be
 * missing. */
int snapshot_begin_read(struct snapshot *snapshot, int64_t *ret_offset);
void snapshot_end_read(struct snapshot *snapshot);

/* A nameless file with copies of others. It lasts as long as one of their snapshots. */
struct spool;

void spool_release(struct spool *spool);

/* Copies the whole file to the end of `*spool`, which is made if it is NULL, and closes the file.
 * Returns whether it could. */
bool snapshot_set_down(struct snapshot *snapshot, struct spool **spool);

/* Makes the first `size` bytes safe to send. Without a lease, that takes a copy and a comparison,
 * unless the spool has no room. `may_grow` lets a writer append meanwhile. */
bool snapshot_secure(struct snapshot *snapshot, int64_t size, bool may_grow, struct error *err);

/* Copies the first `size` bytes of a file that has no lease, and reads that copy from then on.
 * `ret_is_exact` says whether the file stayed as it was meanwhile. */
bool snapshot_copy(struct snapshot *snapshot, int64_t size, bool *ret_is_exact, struct error *err);

/* Reads fail once the version is lost. */
struct store_source snapshot_source(struct snapshot *snapshot);
bool snapshot_crc32c(struct snapshot *snapshot, int64_t size, uint32_t *ret_crc32c,
                     struct error *err);
bool snapshot_is_lost(const struct snapshot *snapshot);

/* The part of store_part_size at `offset` will not be read again. */
void snapshot_mark_sent(struct snapshot *snapshot, int64_t offset);

/* The upload has failed, so all will be read again. What has not been kept is then lost. */
void snapshot_forget_sent(struct snapshot *snapshot);
