/* journal: keeps a set of files as a list of segments, each of which records what has changed since
 * the one before. A segment is an object that never changes, so saves share most of theirs. */
#pragma once

#include <pthread.h>

#include "base/vec.h"
#include "mirror/remote/manifest.h"
#include "mirror/remote/records.h"

struct segment_ref {
    char name[48];
    uint32_t crc32c;
};

/* All zeros is an empty one. */
struct journal {
    struct segment_ref *items;
    size_t len;
    size_t capacity;
};

void journal_done(struct journal *journal);
void journal_extend(struct journal *journal, const struct journal *more);
void journal_assign(struct journal *journal, const struct journal *other);
bool journal_has(const struct journal *journal, const char *name);
bool journal_equal(const struct journal *a, const struct journal *b);
json_t *journal_format(const struct journal *journal);
bool journal_parse(struct journal *journal, const json_t *array);

struct segment;

/* The segments of one prefix that have been read or written. Any thread may use it. */
struct segments {
    struct store *store;
    pthread_mutex_t lock;
    struct map by_name;
};

void segments_init(struct segments *segments, struct store *store);
void segments_done(struct segments *segments);

/* Frees the memory of a segment, once no view has it. */
void segments_forget(struct segments *segments, const char *name);

/* Takes over `records` as a segment that the store lacks, and adds it to `journal`. */
void segments_hold(struct segments *segments, const char *name, struct manifest *records,
                   struct journal *journal);

/* The same, but stores it first. After a failure, `records` is still the caller's. */
bool segments_write(struct segments *segments, const char *name, struct manifest *records,
                    struct journal *journal, struct progress *progress, struct error *err);

/* The files of a journal. All zeros is an empty one. */
struct view {
    VEC(struct segment *) segments;
};

void view_done(struct view *view);

/* Lays the journal's segments over those that the view has. */
bool view_add(struct view *view, struct segments *segments, const struct journal *journal,
              struct progress *progress, struct error *err);

/* NULL if the path is not there. An entry lasts as long as its view. */
const struct entry *view_get(const struct view *view, const char *path);

/* The last record of each path, removals included. Starts as all zeros. */
struct view_item {
    const char *path;
    const struct entry *entry;
    size_t segment;
    struct map_entry *slot;
};

bool view_next(const struct view *view, struct view_item *item);

#define VIEW_EACH(item, view) for (struct view_item item = {0}; view_next(view, &(item));)

/* Merges segments, if the journal has many or much of them is outdated. Removals are dropped
 * unless the journal `is_delta`, to be laid over another. */
bool journal_compact(struct journal *journal, struct segments *segments, struct record_name origin,
                     bool is_delta, struct progress *progress, struct error *err);
