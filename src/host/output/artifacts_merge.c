#include "host/output/artifacts_merge.h"

#include <string.h>

#include "base/fs.h"
#include "base/map.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "store/transfer.h"

struct search {
    struct artifacts_parts *parts;
    struct store *store;
    struct progress *progress;
};

static bool add_object(const char *key, const struct store_object *object, void *arg,
                       struct error *err)
{
    (void)err;
    struct artifacts_part *part = arg;
    if (str_ends(part->key, "/") ? !str_ends(key, "/") : str_eq(key, part->key)) {
        VEC_PUSH(&part->objects, (struct artifacts_object){xstrdup(key), *object});
    }
    return true;
}

static bool list_part(size_t index, void *arg, struct error *err)
{
    const struct search *search = arg;
    struct artifacts_part *part = &search->parts->all.items[index];
    return store_list(search->store, part->key, add_object, part, search->progress, err);
}

bool artifacts_merge_find(struct artifacts_parts *parts, struct store *store, char *const *hosts,
                          const char *name, bool packed, struct progress *progress,
                          struct error *err)
{
    for (; hosts && *hosts; hosts++) {
        char *key = xasprintf("%s/%s%s", *hosts, name, packed ? ".tar.gz" : "/");
        VEC_PUSH(&parts->all, (struct artifacts_part){.host = *hosts, .key = key});
    }
    struct search search = {parts, store, progress};
    return transfer_each(&(struct transfer_batch){store, parts->all.len, list_part, .arg = &search},
                         err);
}

void artifacts_parts_done(struct artifacts_parts *parts)
{
    VEC_EACH(part, &parts->all) {
        VEC_EACH(object, &part->objects) {
            free(object->key);
        }
        free(part->objects.items);
        free(part->key);
        strv_done(&part->clashes);
    }
    free(parts->all.items);
}

/* What has a name in the merged folder. A file's checksum is read when first needed. */
struct writer_lock {
    bool folder;
    bool summed;
    uint64_t crc;
};

struct merge_offers {
    struct store *store;
    const char *prefix;
    struct progress *progress;
    struct map claims; /* no name is added while a part is being copied */
    const struct artifacts_part *part;
    bool *clashed; /* for each of its objects */
};

static void claim(struct map *claims, const char *name, bool folder)
{
    if (str_eq(name, ".") || map_has(claims, name)) {
        return;
    }
    struct writer_lock *claimed = xcalloc(1, sizeof(*claimed));
    claimed->folder = folder;
    map_put(claims, name, claimed);
    SCOPED(freep) char *parent = path_dir(name);
    claim(claims, parent, true);
}

static bool claim_entry(struct tree_entry *entry, void *claims, struct error *err)
{
    (void)err;
    if (S_ISREG(entry->st.st_mode) || S_ISLNK(entry->st.st_mode)) {
        claim(claims, entry->path, false);
    }
    return true;
}

static bool is_below_a_file(const struct map *claims, const char *name)
{
    SCOPED(freep) char *parent = path_dir(name);
    const struct writer_lock *claimed = map_get(claims, parent);
    return claimed ? !claimed->folder : strchr(parent, '/') && is_below_a_file(claims, parent);
}

static bool add_to_sum(void *crc, const void *data, size_t len, int64_t offset, struct error *err)
{
    (void)offset;
    (void)err;
    *(uint64_t *)crc = crc_add(CRC_64NVME, *(uint64_t *)crc, data, len);
    return true;
}

static bool read_sum(const struct merge_offers *merge, const char *key, int64_t size, uint64_t *crc,
                     struct error *err)
{
    merge->progress->total_bytes += size;
    return store_get(merge->store, key, NULL, &(struct store_sink){add_to_sum, crc},
                     merge->progress, NULL, err);
}

static bool compare(const struct merge_offers *merge, const struct artifacts_object *theirs,
                    const char *key, struct writer_lock *claimed, bool *ret_same, struct error *err)
{
    struct store_object ours = {.size = -1}; /* a link may not have been stored */
    if (!store_head(merge->store, key, merge->progress, &ours, err) &&
        err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    *ret_same = ours.size == theirs->object.size;
    if (!*ret_same || str_eq(ours.etag, theirs->object.etag)) {
        return true;
    }
    uint64_t crc = 0;
    if (!(claimed->summed || read_sum(merge, key, ours.size, &claimed->crc, err)) ||
        !read_sum(merge, theirs->key, ours.size, &crc, err)) {
        return false;
    }
    claimed->summed = true;
    *ret_same = crc == claimed->crc;
    return true;
}

static bool merge_object(size_t index, void *arg, struct error *err)
{
    const struct merge_offers *merge = arg;
    const struct artifacts_object *object = &merge->part->objects.items[index];
    const char *name = object->key + strlen(merge->part->key);
    SCOPED(freep) char *key = path_join(merge->prefix, name);
    struct writer_lock *claimed = map_get(&merge->claims, name);
    if (!claimed && !is_below_a_file(&merge->claims, name)) {
        return store_copy(merge->store, object->key, &object->object, key, merge->progress, NULL,
                          err);
    }
    bool same = false;
    bool ok = !claimed || claimed->folder || compare(merge, object, key, claimed, &same, err);
    merge->clashed[index] = !same;
    return ok;
}

static int64_t size_of_object(size_t index, void *arg)
{
    const struct merge_offers *merge = arg;
    return merge->part->objects.items[index].object.size;
}

static bool merge_part(struct merge_offers *merge, struct artifacts_part *part, struct error *err)
{
    SCOPED(freep) bool *clashed = xcalloc(part->objects.len + 1, sizeof(*clashed));
    merge->part = part;
    merge->clashed = clashed;
    struct transfer_batch objects = {merge->store, part->objects.len, merge_object, merge,
                                     .size_of = size_of_object};
    if (!transfer_each(&objects, err)) {
        return false;
    }
    for (size_t i = 0; i < part->objects.len; i++) {
        const char *name = part->objects.items[i].key + strlen(part->key);
        if (clashed[i]) {
            strv_add(&part->clashes, name);
        } else {
            claim(&merge->claims, name, false);
        }
    }
    strv_sort(&part->clashes);
    return true;
}

bool artifacts_merge_copy(struct artifacts_parts *parts, const char *dir, struct store *store,
                          const char *prefix, struct progress *progress, struct error *err)
{
    struct merge_offers merge = {store, prefix, .progress = progress};
    bool ok = parts->all.len == 0 || !fs_is_dir(dir) ||
              tree_walk(dir, claim_entry, NULL, &merge.claims, err);
    for (size_t i = 0; ok && i < parts->all.len; i++) {
        ok = merge_part(&merge, &parts->all.items[i], err);
    }
    map_done_with(&merge.claims, free);
    return ok;
}

bool artifacts_merge_remove(const struct artifacts_parts *parts, struct store *store,
                            struct progress *progress, struct error *err)
{
    SCOPED(strv_done) struct strv keys = {0};
    VEC_EACH(part, &parts->all) {
        for (size_t i = 0; part->clashes.len == 0 && i < part->objects.len; i++) {
            strv_add(&keys, part->objects.items[i].key);
        }
    }
    return store_delete(store, &keys, progress, err);
}
