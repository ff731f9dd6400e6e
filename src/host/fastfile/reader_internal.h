/* reader_internal: declares what the parts of object_reader share. One lock guards all of it, and
 * is held in every call here unless its comment says otherwise. */
#pragma once

#include "host/fastfile/object_reader.h"
#include "host/fastfile/read_ahead.h"

struct block {
    uint32_t crc32c; /* once it is seen; a later fetch must agree. In a small object, the whole's */
    uint16_t slot;
    bool is_seen : 1;
    bool is_coming : 1; /* a fetch has it in its run */
    bool in_entry : 1;
    bool in_window : 1;
    bool was_read : 1; /* by the script */
};

/* What this process has of an object that is in use, or that is large and not yet in the cache. */
struct copy {
    uint32_t node;
    int64_t size;
    uint32_t count; /* of blocks */
    struct block *blocks;
    uint32_t seen, in_entry, in_window, read; /* how many blocks have each flag */
    int users;                                /* waiting reads, fetches and checks */

    struct cache_entry entry; /* changes only while `is_attaching`, or without users */
    bool is_attaching;
    bool has_entry;
    bool is_whole;  /* the entry has all the bytes, and they are verified */
    bool is_sealed; /* it is also published, so it has the sums that cache_read needs */

    enum { CHECK_NONE, CHECK_RUNNING, CHECK_PASSED } check;
    bool check_is_due; /* the check is to fetch what is missing, and not wait for it */
    bool was_followed; /* a check has begun before all was seen */
    char *fault;       /* why the object cannot be read */
};

enum node_flag {
    NODE_KEPT = 1,     /* it was in the cache when last seen */
    NODE_NO_FILL = 2,  /* it has failed in the background */
    NODE_NO_CACHE = 4, /* its entry could not be written, or was damaged */
};

/* A block's place in the window. */
struct slot {
    struct copy *copy; /* NULL if it is free */
    uint32_t block;
    int users;
    bool is_unread;
    int64_t keep_until_ms; /* the lowest is reused first */
};

/* One request for a run of blocks. */
struct fetch {
    struct object_reader *reader;
    struct fetch *next;
    struct copy *copy;
    uint32_t first;
    uint32_t count;
    uint32_t arrived; /* how many of them can be read */
    bool to_entry;
    struct progress progress;

    /* Only its own thread uses these. */
    uint16_t slots[READ_RUN_BLOCKS];
    int64_t received;
    uint32_t crc32c; /* of the block that is arriving, or of a small object */
    bool disk_failed;
};

struct object_reader {
    struct object_reader_options options;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int threads;
    bool has_given_up; /* nothing waits for the store any more, as after a failure */
    bool is_settling;
    atomic_bool is_stopping; /* may be read without the lock */

    struct copy **copies; /* by node */
    uint8_t *flags;       /* likewise */
    int entries;          /* that copies have open */

    int window;
    struct slot *slots;
    uint32_t slot_count;
    struct read_ahead ahead;

    struct object_read *waiting;
    struct fetch *fetches;

    bool fill_has_begun;
    bool fill_is_over;
    int fill_failures;
    bool fill_met_others; /* in this pass, another process was filling some entry */

    VEC(struct check *) checks;
    VEC(struct copy *) check_queue; /* each with a user */

    int64_t fed_ms;
    int64_t failed_ms;
    struct error failure;
};

/* A small object is fetched in one request, which the store verifies. */
static inline bool copy_is_small(const struct copy *copy)
{
    return copy->count <= READ_RUN_BLOCKS;
}

/* Whether the script has read bytes of it that nothing has verified yet. */
static inline bool copy_is_in_doubt(const struct copy *copy)
{
    return !copy_is_small(copy) && copy->read > 0 && copy->check != CHECK_PASSED;
}

static inline bool copy_has_block(const struct copy *copy, uint32_t block)
{
    return copy->is_whole || copy->blocks[block].in_entry || copy->blocks[block].in_window;
}

/* reader_copies.c */

/* Waits for `changed`, for at most that long. */
void reader_wait(struct object_reader *reader, int64_t duration_ms);

/* `run` starts without the lock, and ends by calling reader_end_thread with it, which unlocks. */
void reader_start_thread(struct object_reader *reader, void *(*run)(void *), void *arg);
void reader_end_thread(struct object_reader *reader);

/* Needs no lock. */
struct cache_key reader_cache_key(const struct object_reader *reader, uint32_t node);

/* Adds a user to the node's copy, which is made if need be. */
struct copy *copy_hold(struct object_reader *reader, uint32_t node);
void copy_release(struct object_reader *reader, struct copy *copy);
void copy_free(struct object_reader *reader, struct copy *copy);

/* Looks for the object in the cache, or claims a place there. Unlocks meanwhile. */
enum cache_answer copy_attach(struct object_reader *reader, struct copy *copy, bool is_fill);

/* Publishes the entry if all its bytes are there and verified. Unlocks meanwhile. */
void copy_publish(struct object_reader *reader, struct copy *copy);

/* Gives up a damaged entry. The object is fetched again, and this reader does not cache it. */
void copy_distrust(struct object_reader *reader, struct copy *copy);

bool window_open(struct object_reader *reader, const char *dir, struct error *err);

/* Gives each block of a run a slot, with one user, or none at all. Unless `is_needed`, it spares
 * the blocks that were fetched ahead and wait to be read. */
bool window_take(struct object_reader *reader, struct copy *copy, uint32_t first, uint32_t count,
                 bool is_needed);

/* Removes a user from the block's slot. */
void window_release(struct object_reader *reader, struct copy *copy, uint32_t block);

/* object_reader.c */

/* Answers the copy's waiting reads that can be, and fetches for the rest. Unlocks meanwhile. */
void reader_dispatch(struct object_reader *reader, struct copy *copy);

/* Makes all further reads of the copy fail, and the reader too if the script depends on it. */
void reader_condemn(struct object_reader *reader, struct copy *copy, const struct error *why);

/* Whether a read waits for one of the blocks that the fetch has yet to bring. */
bool reader_awaits(const struct object_reader *reader, const struct fetch *fetch);

/* reader_fetch.c */

/* Fetches, on threads of their own, those of the blocks that are neither here nor coming. */
void fetch_missing(struct object_reader *reader, struct block_run wanted, bool is_ahead);

/* reader_check.c */

/* Starts the check of a large copy if it is time. */
void check_consider(struct object_reader *reader, struct copy *copy);
void check_cancel_all(struct object_reader *reader);
