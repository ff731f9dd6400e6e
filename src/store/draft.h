/* draft: writes a file that is to become an object of a folder store.
 *
 * A draft has no name until the instant it is published, so a killed writer leaves nothing. Where
 * the file system cannot do that (NFS), it has a reserved name in the root, which draft_sweep
 * removes. Errors leave naming the object to the caller. */
#pragma once

#include <sys/stat.h>

#include "store/store.h"

#define DRAFT_PREFIX ".spotter-draft-"

struct draft {
    int root;
    int fd;                               /* holds the content; negative for a link */
    char name[sizeof(DRAFT_PREFIX) + 16]; /* in the root, or empty */
    uint32_t mode; /* as in store_source; to be set before the file is created */
    char *label;   /* to be kept with the file (label.h), or NULL; draft_done frees it */
};

#define DRAFT_NONE ((struct draft){.root = -1, .fd = -1})

/* Opens `root` for a draft that is DRAFT_NONE, creating it if need be. One of the next three
 * functions follows. */
bool draft_init(struct draft *draft, const char *root, struct error *err);

/* An empty file. False if the file system cannot have one without a name. */
bool draft_create_nameless(struct draft *draft);
bool draft_create_named(struct draft *draft, struct error *err);

/* Another name for the open file `fd`. False if the file system will not give one. */
bool draft_link(struct draft *draft, int fd);

/* Writes bytes that follow the `done` bytes already written from `start` on. */
bool draft_write(const struct draft *draft, const void *data, size_t len, int64_t start,
                 int64_t done, struct error *err);

/* Adds a range of the file `from` at the end. The kernel shares the blocks where it can. */
bool draft_append(const struct draft *draft, int from, int64_t offset, int64_t len,
                  struct progress *progress, struct error *err);

/* Whether the draft and the file `other` can be read, and start with the same `len` bytes. */
bool draft_starts_like(const struct draft *draft, int other, int64_t len,
                       struct progress *progress);

/* Puts the content and any label on disk, with another ETag than that of `old`, which may be NULL.
 */
bool draft_seal(const struct draft *draft, const struct stat *old, struct stat *ret_st,
                struct error *err);

/* Opens the folder of `key`, following no link, and making on disk what is missing. */
bool draft_make_parent(int root, const char *key, int *ret_fd, struct error *err);

/* Makes the draft the object `key`, whole and on disk. */
bool draft_publish(struct draft *draft, const char *key, const struct store_condition *condition,
                   struct progress *progress, struct store_object *ret_object, struct error *err);

/* Whether a step that has failed `tries` times is worth another try, after a pause that this makes.
 * NFS gives ESTALE for a file that another machine has replaced, until its name is looked up
 * again. */
bool draft_try_again(int tries, const struct error *err);

void draft_done(struct draft *draft);

/* Removes the named drafts that were last changed at least `age_ms` ago, or all for 0, and the
 * lock files of dead writers in the root. */
bool draft_sweep(int root, int64_t age_ms, struct error *err);

/* The object that a published file is. */
struct store_object draft_describe(const struct stat *st);
