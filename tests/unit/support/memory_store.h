/* memory_store: a bucket in memory, and stores on it that can be made to fail at any request. */
#pragma once

#include "base/map.h"
#include "store/store.h"

/* All zeros is an empty one. Only reads may run at the same time. */
struct bucket {
    struct map objects; /* of struct memory_object */
    struct map uploads; /* the unfinished ones, by number */
    int64_t versions;
};

struct memory_object {
    struct buf bytes;
    int64_t version;
    int64_t modified_ms;
};

void bucket_done(struct bucket *bucket);

enum fault_kind {
    FAULT_NONE,
    FAULT_KILL,       /* neither this request nor any later one arrives */
    FAULT_REFUSE,     /* this one does not arrive */
    FAULT_LOSE_REPLY, /* it arrives, but fails */
    FAULT_REPEAT,     /* it arrives twice, as after a retry, and the second answer counts */
    FAULT_PAUSE,      /* `during` runs before it arrives */
};

struct fault {
    enum fault_kind kind;
    int at; /* counted from 1 */
    void (*during)(void *arg);
    void *arg;
    _Atomic int requests; /* so far */
    _Atomic int64_t bytes_written;
    _Atomic int64_t bytes_copied; /* as parts */
};

/* Both must outlive the store. */
struct store *memory_store_open(struct bucket *bucket, struct fault *fault);
