/* publish: brings the plain objects in line with the last commit, and removes what no commit needs.
 * Each step can be repeated, and a successor can tell from the store which are left. */
#pragma once

#include "mirror/remote/writer_lock.h"

/* All zeros is none. */
struct publish {
    struct map strays;      /* keys to delete, unless the manifest has a file there */
    struct map unpublished; /* paths whose side copy has yet to become the plain object */
    struct strv garbage;    /* keys of our own */
    struct map expected;    /* see publish_expect */
    bool intent_is_stored;
    struct progress removal; /* another thread may cancel it */
};

struct publish_site {
    struct store *store;
    struct writer_lock *lock;
    const struct manifest *manifest;
    struct progress *progress;
    int width;
    /* On a shared prefix: whether a side copy that the manifest lacks may yet be needed. */
    bool (*is_spared)(const char *side, void *arg);
    void *arg;
};

void publish_done(struct publish *publish);

/* Takes on what earlier writers left undone, and aborts their uploads if they `died`. */
bool publish_inherit(struct publish *publish, const struct publish_site *site, bool died,
                     struct error *err);

/* A store that was frozen may carry out a write that we gave up, even after the key was deleted.
 * Notes a plain key for which that may happen. */
void publish_expect(struct publish *publish, const char *key);

/* Given the `keys` that the store lists, takes on those that such a write has brought back. For a
 * lone writer, between commits. */
void publish_find_latecomers(struct publish *publish, const struct publish_site *site,
                             const struct map *keys);

/* Says in the store, before it happens, that these keys are going to be written or deleted. */
bool publish_announce(struct publish *publish, const struct publish_site *site,
                      const struct strv *keys, struct error *err);

/* What fails stays to be done. */
bool publish_run(struct publish *publish, const struct publish_site *site, struct error *err);
