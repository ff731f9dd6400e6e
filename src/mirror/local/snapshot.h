/* capture: one version of a file, readable for as long as its upload takes.
 *
 * A read lease proves that nobody has the file open for writing, and makes the next writer wait.
 * The guard's thread then copies what is unsent to a nameless spool file, and lets the writer go.
 * Any thread may use a capture. */
#pragma once

#include "mirror/local/file_tree.h"
#include "store/store.h"

struct guard;

/* With `use_leases` false, as for a file system on which they prove nothing, none is tried. */
struct guard *guard_new(const char *spool_dir, bool use_leases);

/* After its captures. */
void guard_free(struct guard *guard);

/* While paused, writers wait. That stops them at one point while a set of files is captured. */
void guard_pause(struct guard *guard, bool paused);

enum capture_hold {
    CAPTURE_LEASED,
    CAPTURE_BUSY,     /* someone has it open for writing */
    CAPTURE_UNLEASED, /* this file or file system gives us no lease */
};

struct capture;

/* Tries for `patience_ms` to catch a busy file between two writers. A file that is gone, or is no
 * longer a regular one, is ERROR_NOT_FOUND. */
bool capture_open(struct guard *guard, int root, const char *path, int64_t patience_ms,
                  struct capture **ret_capture, struct error *err);
void capture_free(struct capture *capture);
DEFINE_FREEP(struct capture, capture_free)

enum capture_hold capture_hold(const struct capture *capture);
const struct sighting *capture_sighting(const struct capture *capture);
uint64_t capture_device(const struct capture *capture);

/* Whether a writer is waiting for the lease. */
bool capture_is_wanted(const struct capture *capture);

enum checkpoint_verdict capture_check(struct capture *capture);

/* As checkpoint_list_shards. */
bool capture_list_shards(struct capture *capture, struct strv *names);

/* The length up to the end of the last whole record. */
int64_t capture_valid_prefix(struct capture *capture, enum layout_growth growth);

/* Makes the first `size` bytes safe to send. Without a lease, that takes a copy and a comparison,
 * unless the spool has no room. `may_grow` lets a writer append meanwhile. */
bool capture_secure(struct capture *capture, int64_t size, bool may_grow, struct error *err);

/* Reads fail once the version is lost. */
struct store_source capture_source(struct capture *capture);
bool capture_crc32c(struct capture *capture, int64_t size, uint32_t *ret_crc32c, struct error *err);
bool capture_is_lost(const struct capture *capture);

/* The part of store_part_size at `offset` will not be read again. */
void capture_mark_sent(struct capture *capture, int64_t offset);
