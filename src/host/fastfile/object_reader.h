/* object_reader: reads any range of the objects in a tree, each in the version that was listed.
 *
 * An object that the input cache has room for goes there. Any other passes through a window, which
 * is a nameless file of limited size. A small object is checked before any of it is read. A large
 * one is read as its blocks arrive and checked behind the reader, so the reader may fail later.
 * Any thread may call these functions. */
#pragma once

#include "cache/cache.h"
#include "host/fastfile/object_tree.h"

struct object_read {
    uint32_t node;
    int64_t offset;
    size_t len; /* not 0, and within the object */

    /* Called once, on any thread, with all the bytes, or with NULL if the read has failed. */
    void (*answer)(struct object_read *read, const void *data);

    /* Asked now and then while the read waits. It must not call the reader. */
    bool (*is_abandoned)(const struct object_read *read);

    /* The reader's own. */
    struct object_read *next;
    int64_t began_ms;
    bool is_check; /* it is made to verify the object */
};

/* What these point to must outlive the reader. */
struct object_reader_options {
    const struct object_tree *tree;
    struct store *store;
    struct cache *cache; /* may be NULL */
    int64_t idle_timeout_ms;
};

struct object_reader;

/* The window is made in `dir`. */
bool object_reader_new(const struct object_reader_options *options, const char *dir,
                       struct object_reader **ret_reader, struct error *err);

/* Fails the reads that still wait. No other call may be under way. */
void object_reader_free(struct object_reader *reader);

/* May wait for the disk, but never for the store. */
void object_reader_read(struct object_reader *reader, struct object_read *read);

/* Starts to fill the cache with the tree's objects, in the background. May be repeated. */
void object_reader_fill(struct object_reader *reader);

/* From now on, a read that would have to wait fails, and the status does not count that. */
void object_reader_give_up(struct object_reader *reader);

struct object_reader_status {
    int64_t failed_ms; /* 0, or when a read failed or bytes that were read turned out to be bad */
    struct error failure;
    int64_t fed_ms;       /* when bytes last arrived for a read that waited for them */
    int64_t silent_ms;    /* for how long nothing has come for a read that waits; 0 if none does */
    struct error silence; /* which object that is, and what is known of the cause */
};

/* Also ends the reads that are abandoned, so call it regularly. Never blocks. */
void object_reader_status(struct object_reader *reader, struct object_reader_status *ret_status);

/* Stops filling, and waits until the large objects that were read are checked. With `fetches_rest`,
 * that includes those of which no more is missing than was read. The status tells the result. Gives
 * the number that stay unchecked. Fails only if `progress` is cancelled. */
bool object_reader_settle(struct object_reader *reader, bool fetches_rest,
                          struct progress *progress, size_t *ret_unchecked, struct error *err);
