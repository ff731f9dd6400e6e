#include "mirror/multihost/save_index.h"

#include <string.h>

#include "base/str.h"

static struct save *ensure_save(struct save_index *index, const struct save_name *place)
{
    struct save *save = map_get(&index->saves, place->save);
    if (!save) {
        save = xcalloc(1, sizeof(*save));
        save->name = xstrdup(place->save);
        save->series = xstrdup(place->series);
        save->is_numbered = place->save_len > 0;
        map_put(&index->saves, place->save, save);
    }
    return save;
}

static int compare_saves(const void *first, const void *second)
{
    const struct save *a = *(struct save *const *)first;
    const struct save *b = *(struct save *const *)second;
    return strcmp(a->series, b->series) ?: strverscmp(a->name, b->name);
}

static void link_series(struct save_index *index)
{
    VEC(struct save *) all = {0};
    MAP_EACH(item, &index->saves) {
        VEC_PUSH(&all, item->value);
    }
    VEC_SORT(&all, compare_saves);
    for (size_t i = 1; i < all.len; i++) {
        if (str_eq(all.items[i - 1]->series, all.items[i]->series)) {
            all.items[i - 1]->younger = all.items[i];
            all.items[i]->previous = all.items[i - 1];
        }
    }
    free(all.items);
}

void save_index_init(struct save_index *index, struct pending_parts *pool,
                     const struct manifest *manifest)
{
    *index =
        (struct save_index){.pool = pool, .all_ended_well = pending_parts_all_left(pool, true)};
    MAP_EACH(item, &manifest->entries) {
        const struct entry *entry = item->value;
        struct save_name place = save_name_of(item->key, entry->type == ENTRY_DIR);
        struct save *save = ensure_save(index, &place);
        save->has_entries = true;
        if (entry_is_data(entry, item->key)) {
            VEC_PUSH(&save->committed, (struct trace){item->key, entry, entry->host, place});
        } else {
            save_name_done(&place);
        }
    }
    for (size_t host = 0; host < pool->seats.len; host++) {
        VEC_EACH(path, &pool->seats.items[host].busy) {
            struct save_name place = save_name_of(*path, false);
            struct save *save = ensure_save(index, &place);
            VEC_PUSH(&save->busy, (struct trace){*path, NULL, host, place});
        }
    }
    VEC_EACH(part, &pool->parts) {
        const struct piece *first = part->pieces.items;
        if (first->entry.type != ENTRY_NONE) {
            struct save *save = ensure_save(index, &first->place);
            VEC_PUSH(&save->parts, part);
        }
    }
    link_series(index);
}

static void traces_done(struct traces *traces)
{
    VEC_EACH(trace, traces) {
        save_name_done(&trace->place);
    }
    free(traces->items);
}

static void save_free(void *arg)
{
    struct save *save = arg;
    free(save->name);
    free(save->series);
    traces_done(&save->committed);
    traces_done(&save->busy);
    free(save->parts.items);
    free(save);
}

void save_index_done(struct save_index *index)
{
    map_done_with(&index->saves, save_free);
}

const struct save *save_overtaker(const struct save *save)
{
    const struct save *last = NULL;
    while ((save = save->younger)) {
        last = save->committed.len > 0 ? save : last;
    }
    return last;
}

bool save_is_overtaken(const struct save *save)
{
    return save_overtaker(save) != NULL;
}

bool save_is_skipped(const struct save *save)
{
    const struct save *later = save->committed.len == 0 ? save_overtaker(save) : NULL;
    SCOPED(map_done) struct map shapes = {0};
    VEC_EACH(trace, later ? &later->committed : &(struct traces){0}) {
        map_put(&shapes, trace->place.shape, NULL);
    }
    VEC_EACH(part, &save->parts) {
        VEC_EACH(piece, &(*part)->pieces) {
            if (map_has(&shapes, piece->place.shape)) {
                return true;
            }
        }
    }
    return false;
}

int64_t part_written_ns(const struct part *part)
{
    int64_t newest_ns = INT64_MIN;
    VEC_EACH(piece, &part->pieces) {
        newest_ns = piece_is_data(piece) ? MAX(newest_ns, piece->entry.mtime_ns) : newest_ns;
    }
    return newest_ns;
}

bool part_has_data(const struct part *part)
{
    return part_written_ns(part) != INT64_MIN;
}
