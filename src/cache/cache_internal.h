/* cache_internal: declares what the files of the cache share. docs/internals/formats.md describes
 * its folder. */
#pragma once

#include <sys/stat.h>

#include "cache/cache.h"

#define CACHE_ENTRIES "objects-1"
#define CACHE_FOLDERS "folders-1"

enum { CACHE_CLONE_MIN_BYTES = 64 << 10 }; /* less is copied faster */

/* Follows an entry's content. */
struct cache_seal {
    unsigned char hash[16];
    uint32_t crc32c; /* in this machine's byte order */
};

struct cache {
    char *dir;
    int64_t limit_bytes; /* -1 for the default */

    struct progress behind_progress;

    pthread_mutex_t lock; /* guards all below */
    bool is_opened;
    int root;               /* negative if the cache cannot be used */
    int64_t round_began_ns; /* what was used after this is not evicted for a claim */
    int64_t coming_bytes;   /* of cache_make_room */
    int64_t credit_bytes;   /* how much may be claimed before the folder is measured again */
    int64_t refused_bytes;  /* what the last measurement had no room for, or INT64_MAX */
    bool has_grown;
    struct late_copy *behind; /* a list */
    int64_t behind_bytes;     /* of those copies, and of the downloads that will become such */
};

/* The cache's folder, which is created by the first call; or -1. */
int cache_root(struct cache *cache);

/* Opens the file of an entry to read and write, with `flags` as well; or gives -1. */
int cache_open_entry(struct cache *cache, const struct cache_key *key, int flags);

/* Checks the content against its CRC, and writes it to `to` unless that is negative. */
bool cache_read_through(const struct cache_entry *entry, int to, struct progress *progress,
                        struct error *err);

/* Removes a damaged entry, and fails with ERROR_CORRUPT. */
bool cache_reject(const struct cache_entry *entry, struct error *err);

/* For content of `size`: what its sums take on disk, and a claim's `sums`, which may be NULL. */
int64_t cache_sums_bytes(int64_t size);
struct cache_sum *cache_sums_new(int64_t size);

bool cache_sums_write(const struct cache_entry *entry);

/* Takes a shared (F_RDLCK) or sole (F_WRLCK) lock on an entry, without waiting. */
bool cache_lock(int fd, short type);

/* Removes `name`, unless it has become another file than `fd`. */
void cache_unlink(int dir, const char *name, int fd);

/* Whether an entry of that size may be added. Evicts others if need be. */
bool cache_space_take(struct cache *cache, int64_t size);

/* Brings the cache within its limit. */
void cache_space_trim(struct cache *cache);

/* The size that a kept folder's name gives. */
int64_t cache_folder_bytes(const char *name);

/* `path` is below the root. Returns whether the folder has gone from the cache. */
bool cache_remove_folder(const struct cache *cache, const char *path);

/* Whether a download of that size is to be copied into the cache afterwards, by a thread of its
 * own. If so, one of the next two functions must follow. The second takes the claim over. */
bool cache_behind_reserve(struct cache *cache, int64_t size);
void cache_behind_give_up(struct cache *cache, int64_t size);
void cache_behind_start(struct cache_entry *claim, int fd, uint32_t crc32c);

/* Waits for those copies, and cancels them if they take too long. */
void cache_behind_finish(struct cache *cache);
