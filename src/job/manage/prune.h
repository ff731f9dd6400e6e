/* prune: frees the disk of what no job needs to be read, resumed or fetched. Each kind of thing has
 * a file of its own, prune_KIND.c. */
#pragma once

#include "job/manage/place_users.h"
#include "job/record/job.h"

enum prune_kind { PRUNE_CACHES, PRUNE_WORKING_FILES, PRUNE_SAVES, PRUNE_KINDS };

struct prune_item {
    enum prune_kind kind;
    const char *job; /* NULL if it is of none */
    const char *path;
    int64_t bytes;
    enum prune_fate { PRUNE_FREED, PRUNE_TOO_NEW, PRUNE_IN_USE } fate;
};

/* Set the members down to `arg`, and leave the rest zero. */
struct prune {
    struct db *db;
    int64_t unused_since_ms[PRUNE_KINDS]; /* what was in use after this wall time stays */
    bool is_dry;                          /* it only reports */
    bool takes_changed_inputs;
    void (*report)(const struct prune_item *item, void *arg);
    void *arg;

    struct place_users users;
    int64_t changed_input_bytes; /* that stay, for want of `takes_changed_inputs` */
    bool has_failed;
};

/* A failure is logged, and keeps nothing else from being freed. Returns whether there was none. */
bool prune_all(struct prune *prune);

/* The disk space of all below `path`. A file with several names is shared out among them. */
int64_t prune_measure(const char *path);

/* The steps of prune_all. */
bool prune_caches(struct prune *prune, struct error *err);
bool prune_inputs(struct prune *prune, const struct strv *names, struct error *err);
bool prune_working_files(struct prune *prune, const struct job *job, struct error *err);
bool prune_saves(struct prune *prune, const struct job *job, struct error *err);
