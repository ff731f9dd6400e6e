/* prefix: reads and replaces the head of a prefix. One thread at a time uses it. */
#pragma once

#include "mirror/remote/head.h"

struct prefix {
    struct store *store;
    struct segments segments; /* any thread may use these */
    struct head head;
    bool exists;                /* it has a head. If not, `head` has what another tool left. */
    struct store_object object; /* the head's */
    struct buf text;            /* likewise */
    char *refused_key;          /* one of another tool's that no folder can hold */
};

/* Takes over `store`. */
void prefix_init(struct prefix *prefix, struct store *store);
void prefix_done(struct prefix *prefix);

/* Reads the head, or lists a prefix that has none. */
bool prefix_load(struct prefix *prefix, struct progress *progress, struct error *err);

/* Reads a head that should be there. ERROR_NOT_FOUND if it stays missing. */
bool prefix_reload(struct prefix *prefix, struct progress *progress, struct error *err);

/* Makes `next` the head, with the next turn, and takes it over. ERROR_CONFLICT if somebody else has
 * replaced the head meanwhile; `prefix->head` is then theirs. After any other failure the write may
 * yet have arrived, which the next one finds out by a conflict. */
bool prefix_replace(struct prefix *prefix, struct head *next, struct progress *progress,
                    struct error *err);

/* Fails unless the head has that save, or for 0 a safe one. */
bool prefix_check_save(const struct prefix *prefix, int64_t number, struct error *err);

/* Sets the save's `files` and `bytes`. */
bool prefix_measure(struct prefix *prefix, struct save *save, struct progress *progress,
                    struct error *err);

/* The files that a restore of one save gives: its own, and the loose ones. */
struct file_set {
    struct view save;
    struct view loose;
};

void file_set_done(struct file_set *files);
bool file_set_open(struct file_set *files, struct segments *segments, const struct journal *save,
                   const struct journal *loose, struct progress *progress, struct error *err);
const struct entry *file_set_get(const struct file_set *files, const char *path);

/* Visits each file, folder and link once. `item` starts as all zeros. */
struct file_set_item {
    struct view_item at;
    bool is_loose;
};

bool file_set_next(const struct file_set *files, struct file_set_item *item);
