#include "mirror/settle/save_files.h"
#include "base/path.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

void save_files_done(struct save_files *files)
{
    map_done_with(&files->by_path, free);
    *files = (struct save_files){0};
}

struct save_file *save_files_find(const struct save_files *files, const char *path)
{
    return map_get(&files->by_path, path);
}

struct save_file *save_files_add(struct save_files *files, const char *path, bool is_first_host)
{
    struct save_file *file = save_files_find(files, path);
    if (!file) {
        file = xmalloc(sizeof(*file));
        *file = (struct save_file){.name = save_name_of(path),
                                   .signs = frameworks_signs(path, is_first_host),
                                   .path_hash = XXH3_64bits(path, strlen(path)),
                                   .order = files->next_order++};
        map_put(&files->by_path, path, file);
    }
    return file;
}

struct save_file *save_files_put(struct save_files *files, const char *path,
                                 const struct save_file *other)
{
    struct save_file *file = save_files_add(files, path, false);
    uint32_t order = file->order;
    save_files_resize(files, file, other->size);
    *file = *other;
    file->order = order;
    return file;
}

void save_files_resize(struct save_files *files, struct save_file *file, int64_t size)
{
    files->bytes += size - TAKE_AND_SET(file->size, size);
}

void save_files_remove(struct save_files *files, const char *path)
{
    SCOPED(freep) struct save_file *file = map_remove(&files->by_path, path);
    files->bytes -= file ? file->size : 0;
}

static int compare_orders(const void *first, const void *second)
{
    const struct save_file *a = ((const struct map_entry *)first)->value;
    const struct save_file *b = ((const struct map_entry *)second)->value;
    return (a->order > b->order) - (a->order < b->order);
}

void save_files_move(struct save_files *files, uint32_t first_order, struct save_files *to)
{
    VEC(struct map_entry) moved = {0};
    MAP_EACH(item, &files->by_path) {
        if (((const struct save_file *)item->value)->order >= first_order) {
            VEC_PUSH(&moved, *item);
        }
    }
    VEC_SORT(&moved, compare_orders);
    VEC_EACH(item, &moved) {
        save_files_put(to, item->key, item->value);
        save_files_remove(files, item->key);
    }
    free(moved.items);
}

bool save_files_have_news(const struct save_files *files)
{
    MAP_EACH(item, &files->by_path) {
        const struct save_file *file = item->value;
        if (!file->is_captured) {
            return true;
        }
    }
    return false;
}

void shape_done(struct shape *shape)
{
    free(shape->families.items);
    *shape = (struct shape){0};
}

static int compare_families(const void *first, const void *second)
{
    const struct family *a = first;
    const struct family *b = second;
    return (a->id > b->id) - (a->id < b->id);
}

static void merge_families(struct shape *shape)
{
    VEC_SORT(&shape->families, compare_families);
    size_t kept = 0;
    VEC_EACH(family, &shape->families) {
        struct family *last = kept > 0 ? &shape->families.items[kept - 1] : NULL;
        if (last && last->id == family->id) {
            last->count++;
            last->order = MIN(last->order, family->order);
            last->bytes += family->bytes;
            last->is_proven &= family->is_proven;
            last->is_closed &= family->is_closed;
        } else {
            shape->families.items[kept++] = *family;
        }
    }
    shape->families.len = kept;
    shape->families.capacity = kept + 1;
    shape->families.items = xreallocarray(shape->families.items, kept + 1, sizeof(struct family));
}

struct shape shape_of(const struct save_files *files, uint32_t first_order)
{
    struct shape shape = {0};
    const struct save_file *last = NULL;
    MAP_EACH(item, &files->by_path) {
        const struct save_file *file = item->value;
        if (file->order < first_order) {
            continue;
        }
        struct family family = {file->name.family,
                                1,
                                file->order,
                                file->size,
                                file->proof == PROOF_WHOLE,
                                file->proof == PROOF_WHOLE || file->proof == PROOF_CLOSED,
                                ""};
        const char *name = path_base(item->key);
        memcpy(family.name, name, strnlen(name, sizeof(family.name) - 1));
        VEC_PUSH(&shape.families, family);
        if (file->rewrites > 0) {
            /* No real family has an even id. */
            VEC_PUSH(&shape.families,
                     (struct family){family.id - 1, 1, files->next_order, 0, true, true, ""});
        }
        shape.bytes += file->size;
        last = !last || file->order > last->order ? file : last;
    }
    shape.last_path_hash = last ? last->path_hash : 0;
    shape.last_family = last ? last->name.family : 0;
    merge_families(&shape);
    return shape;
}

struct family *shape_find(const struct shape *shape, uint64_t family)
{
    return shape->families.len == 0
               ? NULL
               : bsearch(&(struct family){.id = family}, shape->families.items, shape->families.len,
                         sizeof(struct family), compare_families);
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    if (a->families.len != b->families.len) {
        return false;
    }
    for (size_t i = 0; i < a->families.len; i++) {
        if (a->families.items[i].id != b->families.items[i].id ||
            a->families.items[i].count != b->families.items[i].count) {
            return false;
        }
    }
    return true;
}

const struct family *shape_find_missing(const struct shape *part, const struct shape *whole)
{
    uint32_t first_order = UINT32_MAX;
    VEC_EACH(family, &part->families) {
        const struct family *known = shape_find(whole, family->id);
        first_order = known ? MIN(first_order, known->order) : first_order;
    }
    VEC_EACH(known, &whole->families) {
        const struct family *family = shape_find(part, known->id);
        bool is_short = (family ? family->count : 0) < known->count;
        if (is_short && known->order >= first_order) {
            return known;
        }
    }
    return NULL;
}

void shape_drop(struct shape *shape, uint64_t family)
{
    size_t kept = 0;
    VEC_EACH(item, &shape->families) {
        shape->bytes -= item->id == family && item->count == 1 ? item->bytes : 0;
        item->count -= item->id == family || item->id == family - 1;
        if (item->count > 0) {
            shape->families.items[kept++] = *item;
        }
    }
    shape->families.len = kept;
}
