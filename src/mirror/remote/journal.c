#include "mirror/remote/journal.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/str.h"
#include "formats/crc.h"

enum { MAX_SEGMENTS = 8, SPARE_RECORDS = 64, SMALL_SHARE = 4 };

struct segment {
    atomic_int users;
    struct manifest records;
};

void journal_done(struct journal *journal)
{
    free(journal->items);
    *journal = (struct journal){0};
}

void journal_extend(struct journal *journal, const struct journal *more)
{
    VEC_EACH(ref, more) {
        VEC_PUSH(journal, *ref);
    }
}

void journal_assign(struct journal *journal, const struct journal *other)
{
    journal->len = 0;
    journal_extend(journal, other);
}

bool journal_has(const struct journal *journal, const char *name)
{
    VEC_EACH(ref, journal) {
        if (str_eq(ref->name, name)) {
            return true;
        }
    }
    return false;
}

bool journal_equal(const struct journal *a, const struct journal *b)
{
    for (size_t i = 0; a->len == b->len && i < a->len; i++) {
        if (!str_eq(a->items[i].name, b->items[i].name)) {
            return false;
        }
    }
    return a->len == b->len;
}

json_t *journal_format(const struct journal *journal)
{
    json_t *array = json_array();
    VEC_EACH(ref, journal) {
        json_array_append_new(
            array, json_pack("{ss sI}", "name", ref->name, "crc32c", (json_int_t)ref->crc32c));
    }
    return array;
}

static void add_ref(struct journal *journal, const char *name, uint32_t crc32c)
{
    struct segment_ref ref = {.crc32c = crc32c};
    snprintf(ref.name, sizeof(ref.name), "%s", name);
    VEC_PUSH(journal, ref);
}

bool journal_parse(struct journal *journal, const json_t *array)
{
    size_t i;
    const json_t *item;
    json_array_foreach(array, i, item) {
        const char *name = json_get_str(item, "name");
        if (!manifest_is_record_name(name)) {
            return false;
        }
        add_ref(journal, name, (uint32_t)json_get_int(item, "crc32c", 0));
    }
    return json_is_array(array);
}

static void release(void *arg)
{
    struct segment *segment = arg;
    if (segment && --segment->users == 0) {
        manifest_done(&segment->records);
        free(segment);
    }
}

void segments_init(struct segments *segments, struct store *store)
{
    *segments = (struct segments){.store = store, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void segments_done(struct segments *segments)
{
    map_done_with(&segments->by_name, release);
}

void segments_forget(struct segments *segments, const char *name)
{
    pthread_mutex_lock(&segments->lock);
    release(map_remove(&segments->by_name, name));
    pthread_mutex_unlock(&segments->lock);
}

/* Returns the segment, with one use for the caller. */
static struct segment *remember(struct segments *segments, const char *name,
                                struct manifest *records)
{
    struct segment *segment = xmalloc(sizeof(*segment));
    *segment = (struct segment){.users = 2, .records = *records};
    *records = (struct manifest){0};
    pthread_mutex_lock(&segments->lock);
    release(map_put(&segments->by_name, name, segment));
    pthread_mutex_unlock(&segments->lock);
    return segment;
}

void segments_hold(struct segments *segments, const char *name, struct manifest *records,
                   struct journal *journal)
{
    release(remember(segments, name, records));
    add_ref(journal, name, 0);
}

bool segments_write(struct segments *segments, const char *name, struct manifest *records,
                    struct journal *journal, struct progress *progress, struct error *err)
{
    SCOPED(freep) char *key = xasprintf(RECORDS_JOURNAL "%s", name);
    SCOPED(buf_done) struct buf text = {0};
    manifest_format(records, &text);
    if (!records_write(segments->store, key, &text, NULL, progress, NULL, err)) {
        return false;
    }
    release(remember(segments, name, records));
    add_ref(journal, name, crc32c_add(0, buf_str(&text), text.len));
    return true;
}

static bool acquire(struct segments *segments, const struct segment_ref *ref,
                    struct progress *progress, struct segment **ret_segment, struct error *err)
{
    pthread_mutex_lock(&segments->lock);
    struct segment *known = map_get(&segments->by_name, ref->name);
    if (known) {
        known->users++;
    }
    pthread_mutex_unlock(&segments->lock);
    if (known) {
        *ret_segment = known;
        return true;
    }
    SCOPED(freep) char *key = xasprintf(RECORDS_JOURNAL "%s", ref->name);
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(manifest_done) struct manifest records = {0};
    if (!records_read(segments->store, key, &text, progress, NULL, err)) {
        return false;
    }
    bool is_intact = crc32c_add(0, buf_str(&text), text.len) == ref->crc32c ||
                     error_set(err, ERROR_CORRUPT, "it is damaged: its checksum is wrong");
    if (!is_intact || !manifest_parse(&records, buf_str(&text), text.len, err)) {
        records_name_error(segments->store, key, err);
        return false;
    }
    *ret_segment = remember(segments, ref->name, &records);
    return true;
}

void view_done(struct view *view)
{
    VEC_EACH(segment, &view->segments) {
        release(*segment);
    }
    free(view->segments.items);
    *view = (struct view){0};
}

bool view_add(struct view *view, struct segments *segments, const struct journal *journal,
              struct progress *progress, struct error *err)
{
    VEC_EACH(ref, journal) {
        struct segment *segment = NULL;
        if (!acquire(segments, ref, progress, &segment, err)) {
            return false;
        }
        VEC_PUSH(&view->segments, segment);
    }
    return true;
}

static const struct entry *find_from(const struct view *view, size_t first, const char *path)
{
    for (size_t i = view->segments.len; i-- > first;) {
        const struct entry *entry = manifest_get(&view->segments.items[i]->records, path);
        if (entry) {
            return entry;
        }
    }
    return NULL;
}

const struct entry *view_get(const struct view *view, const char *path)
{
    const struct entry *entry = find_from(view, 0, path);
    return entry && entry->type != ENTRY_NONE ? entry : NULL;
}

bool view_next(const struct view *view, struct view_item *item)
{
    while (item->segment < view->segments.len) {
        item->slot = map_next(&view->segments.items[item->segment]->records.entries, item->slot);
        if (!item->slot) {
            item->segment++;
        } else if (!find_from(view, item->segment + 1, item->slot->key)) {
            item->path = item->slot->key;
            item->entry = item->slot->value;
            return true;
        }
    }
    return false;
}

bool journal_compact(struct journal *journal, struct segments *segments, struct record_name origin,
                     bool is_delta, struct progress *progress, struct error *err)
{
    SCOPED(view_done) struct view view = {0};
    if (journal->len < 2 || !view_add(&view, segments, journal, progress, err)) {
        return journal->len < 2;
    }
    size_t first_records = 0;
    size_t records = 0;
    VEC_EACH(segment, &view.segments) {
        first_records = first_records ?: (*segment)->records.entries.len;
        records += (*segment)->records.entries.len;
    }
    if (journal->len <= MAX_SEGMENTS && records <= 2 * first_records + SPARE_RECORDS) {
        return true;
    }
    /* A large first segment stays, so that a small save costs little beside many old files. */
    size_t kept = (records - first_records) * SMALL_SHARE < first_records;
    SCOPED(manifest_done) struct manifest merged = {0};
    for (struct view_item item = {.segment = kept}; view_next(&view, &item);) {
        bool hides_kept = kept && manifest_get(&view.segments.items[0]->records, item.path);
        if (item.entry->type != ENTRY_NONE || is_delta || hides_kept) {
            struct entry copy = entry_copy(item.entry);
            manifest_apply(&merged, item.path, &copy);
        }
    }
    SCOPED(journal_done) struct journal shorter = {0};
    if (kept) {
        VEC_PUSH(&shorter, journal->items[0]);
    }
    SCOPED(freep) char *name = record_name_new(origin);
    if (!segments_write(segments, name, &merged, &shorter, progress, err)) {
        return false;
    }
    journal_assign(journal, &shorter);
    return true;
}
