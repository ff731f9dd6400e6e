/* cache: keeps copies of objects on this machine's disk, for all of a user's jobs.
 *
 * An entry is one version of one object. Its key comes from what the store has just said about the
 * object, so a job finds only what its own credentials have listed, and never an old version.
 *
 * The cache is never needed. Whatever goes wrong with it reads as "not there" or "no room", and the
 * caller then does without. Any number of threads and processes may use it at once. Calls block on
 * the disk, but only those that download wait for another process. */
#pragma once

#include "base/clock.h"
#include "store/store.h"

#define CACHE_SIZE_VARIABLE "SPOTTER_INPUT_CACHE"

/* A claim that is not written to or touched for this long may be taken over. */
#define CACHE_CLAIM_IDLE_MS (10 * SECOND_MS)

struct cache;

/* Reads CACHE_SIZE_VARIABLE. Gives -1 if it is not set. */
bool cache_size_setting(int64_t *ret_bytes, struct error *err);

/* Touches no disk until the first use. `limit_bytes` is as cache_size_setting gives it. */
struct cache *cache_new(const char *dir, int64_t limit_bytes);

/* Close the entries first. It may wait some seconds for copies that are under way. */
void cache_free(struct cache *cache);
DEFINE_FREEP(struct cache, cache_free)

/* Whether its limit is 0. */
bool cache_is_off(const struct cache *cache);

struct cache_key {
    unsigned char hash[16];
    int64_t size; /* of the content */
};

/* `object` is from a listing or a store_head. */
struct cache_key cache_key_of(struct store *store, const char *key,
                              const struct store_object *object);

/* An entry that is open is pinned: nothing evicts it. It costs one descriptor. */
struct cache_entry {
    int fd; /* The content is at offsets 0 to key.size. What follows it is the cache's own. */
    struct cache *cache;
    struct cache_key key;
    uint32_t crc32c;        /* of the content, once it is whole */
    bool is_claim;          /* it is ours to fill, and is not yet published */
    struct cache_sum *sums; /* of a claim's blocks */
};

#define CACHE_ENTRY_NONE ((struct cache_entry){.fd = -1})

enum cache_answer {
    CACHE_FOUND,   /* the entry is whole, and open */
    CACHE_CLAIMED, /* the entry is open, to be filled and published */
    CACHE_BUSY,    /* somebody else is filling it; ask again soon */
    CACHE_MISSING, /* it is not there, and cache_claim has no room for it */
};

/* Opens a whole entry into `entry`, which is CACHE_ENTRY_NONE. Never gives CACHE_CLAIMED. The
 * content may be damaged, so take it only by cache_read or cache_copy. */
enum cache_answer cache_find(struct cache *cache, const struct cache_key *key,
                             struct cache_entry *entry);

/* The same, but claims an entry that is missing, or whose claim is dead or idle. To make room it
 * evicts only what has not been used since cache_new or cache_new_round, so data that is larger
 * than the cache keeps its first part there.
 *
 * Fill a claim with pwrite, in any order and from any threads, and read back what is written. */
enum cache_answer cache_claim(struct cache *cache, const struct cache_key *key,
                              struct cache_entry *entry);

/* Tells a claim of bytes that are written to it, so that cache_publish need not read them back. */
void cache_note_bytes(const struct cache_entry *entry, const void *data, size_t len,
                      int64_t offset);

/* Counts a whole entry as used now, unless it has been in the last `within_ms`. Do so for all that
 * is wanted before claiming any, or a claim may evict an entry whose turn has not come. */
void cache_note_use(struct cache *cache, const struct cache_key *key, int64_t within_ms);

/* Tells others that a claim is still being worked on. A write does that too. */
void cache_touch(const struct cache_entry *entry);

/* Makes a claim a whole entry, once all its bytes are written and verified. It stays open. If this
 * fails, the content can still be read, but is not kept. */
bool cache_publish(struct cache_entry *entry, uint32_t crc32c);

/* Reads a part of a whole entry's content, and checks it. An entry that turns out to be damaged is
 * removed, and gives ERROR_CORRUPT. */
bool cache_read(const struct cache_entry *entry, void *data, size_t len, int64_t offset,
                struct error *err);

/* Writes a whole entry's content to the empty file `to`, sharing the blocks where the file system
 * can. An entry that turns out to be damaged is removed, and gives ERROR_CORRUPT. */
bool cache_copy(const struct cache_entry *entry, int to, struct progress *progress,
                struct error *err);

/* Unpins the entry. A claim that was not published is removed. */
void cache_entry_done(struct cache_entry *entry);

/* Evicts what it takes to leave `bytes` free for other files on the cache's file system, and keeps
 * new entries from using that space. Call it again, with 0, once they are written. */
void cache_make_room(struct cache *cache, int64_t bytes);

/* From now on, cache_claim may also evict what this process has used so far and not pinned. */
void cache_new_round(struct cache *cache);

/* As store_list, and always from the store. The cache only remembers where the pages of the last
 * listing began, so that all can be asked for at once. */
bool cache_list(struct cache *cache, struct store *store, const char *prefix, store_visitor *visit,
                void *arg, struct progress *progress, struct error *err);

/* As transfer_fetch into an empty file, but it copies an object that the cache has, and adds one
 * that it has not. It waits while another process is adding that object. The objects of a folder
 * store are not cached, since they are on a disk already. */
bool cache_fetch(struct cache *cache, struct store *store, const char *key,
                 const struct store_object *object, int fd, struct progress *progress,
                 bool *ret_was_cached, struct error *err);

/* The cache may still be copying the last large downloads of cache_fetch. Call this once their
 * descriptors are closed, and before anybody may change the files: a writer then has to wait. */
void cache_guard_downloads(struct cache *cache);

/* As cache_fetch, with no file but the entry, which stays CACHE_ENTRY_NONE if it cannot be cached.
 */
bool cache_obtain(struct cache *cache, struct store *store, const char *key,
                  const struct store_object *object, struct progress *progress,
                  struct cache_entry *entry, bool *ret_was_cached, struct error *err);

#define CACHE_AWAIT_MS HOUR_MS

/* Moves the folder `dir`, of `bytes`, into the cache, for the first who asks for `name`. Folders
 * are evicted before entries. One that `is_awaited` by a job's next attempt is exempt from the
 * limit for CACHE_AWAIT_MS, even if the cache is off. Returns whether it was moved. */
bool cache_keep_folder(struct cache *cache, const char *name, const char *dir, int64_t bytes,
                       bool is_awaited);

/* Moves such a folder to `dir`, which is empty or does not exist. Returns whether there was one. */
bool cache_take_folder(struct cache *cache, const char *name, const char *dir);

struct cache_pruning {
    int64_t freed_bytes;
    int64_t new_bytes;
    int64_t pinned_bytes;
};

/* Evicts all that was last used by the wall time `until_ms`, or if `is_dry` only counts it. */
struct cache_pruning cache_prune(struct cache *cache, int64_t until_ms, bool is_dry);
