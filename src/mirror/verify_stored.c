#include "mirror/verify_stored.h"

#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"

struct audit {
    struct store *store;
    struct progress *progress;
    const struct manifest *manifest;
    const struct map *expected;
    struct commit_log
        shared; /* the hosts' commit, of which a mirror state knows only its own part */
    struct map keys;
};

static void audit_done(struct audit *audit)
{
    map_done(&audit->keys);
    commit_log_done(&audit->shared);
}

static bool note_object(const char *key, const struct store_object *object, void *arg,
                        struct error *err)
{
    (void)err;
    struct audit *audit = arg;
    const struct entry *entry = manifest_get(audit->manifest, key);
    if (entry ? entry->size == object->size
              : str_starts(key, COMMIT_LOG_HOME) || map_has(audit->expected, key)) {
        map_put(&audit->keys, key, NULL);
    }
    return true;
}

static bool is_listed(const struct audit *audit, const char *path, const struct entry *entry)
{
    SCOPED(freep) char *side = xasprintf(COMMIT_LOG_SIDE "%s", entry->side ?: "");
    return map_has(&audit->keys, path) || map_has(&audit->keys, side);
}

static bool is_gone(const struct audit *audit, const char *key, const struct entry *entry)
{
    struct store_object object;
    struct error err;
    return !store_head(audit->store, key, audit->progress, &object, &err) ||
           object.size != entry->size;
}

/* Only if the hosts' commit has this version, and this host answers for it. Another may have moved
 * the side copy past the listing. */
static bool is_missing_part(const struct audit *audit, const struct file_tree *folder,
                            const struct node *node)
{
    const struct entry *entry = manifest_get(&audit->shared.manifest, node->path);
    if (!entry || entry->host % folder->hosts != folder->host ||
        entry->mtime_ns != node->stored->mtime_ns || is_listed(audit, node->path, entry)) {
        return false;
    }
    SCOPED(freep) char *side = xasprintf(COMMIT_LOG_SIDE "%s", entry->side ?: "");
    return (!entry->side || is_gone(audit, side, entry)) && is_gone(audit, node->path, entry);
}

static bool is_missing(const struct audit *audit, const struct file_tree *folder,
                       const struct node *node)
{
    if (!node->held || node->slot || node->stored->type != ENTRY_FILE) {
        return false;
    }
    return folder->hosts > 0 ? is_missing_part(audit, folder, node)
                             : !is_listed(audit, node->path, node->stored);
}

static bool check_journal(const struct mirror_state *mirror, const struct audit *audit,
                          struct error *err)
{
    VEC_EACH(segment, &mirror->records.head.segments) {
        SCOPED(freep) char *key = xasprintf(COMMIT_LOG_JOURNAL "%s", segment->name);
        if (!map_has(&audit->keys, key)) {
            SCOPED(freep) char *location = store_locate(mirror->store, key);
            return error_set(err, ERROR_CORRUPT,
                             "something has deleted %s; delete the rest of " STORE_PRIVATE "/ too",
                             location);
        }
    }
    return true;
}

bool verify_stored(struct mirror_state *mirror, struct progress *progress, bool *ret_any,
                   struct error *err)
{
    struct manifest *manifest = &mirror->records.manifest;
    SCOPED(audit_done)
    struct audit audit = {mirror->store, progress, .manifest = manifest,
                          .expected = &mirror->publish.expected};
    /* What a successor has removed is not lost. */
    if (manifest->entries.len > 0 &&
        !(store_list(mirror->store, "", note_object, &audit, progress, err) &&
          (mirror->member ? commit_log_load(mirror->store, progress, &audit.shared, err)
                          : writer_lock_confirm(mirror->lock, progress, err) &&
                                check_journal(mirror, &audit, err)))) {
        return false;
    }
    if (!mirror->member) {
        struct publish_site site = mirror_state_site(mirror, progress);
        publish_find_latecomers(&mirror->publish, &site, &audit.keys);
    }
    size_t count = 0;
    SCOPED(freep) char *example = NULL;
    MAP_EACH(item, &mirror->folder.nodes) {
        struct node *node = item->value;
        if (is_missing(&audit, &mirror->folder, node)) {
            example = example ?: utf8_printable(node->path);
            count++;
            manifest_get(manifest, node->path)->has_crc = false; /* or it would count as sent */
            file_tree_hold(&mirror->folder, node, &(struct file_version){0}, node->changed_ms);
        }
    }
    if (count > 0) {
        log_warning("%s: something has deleted or changed %zu of the stored files, such as %s; "
                    "sending them again",
                    mirror->label, count, example);
    }
    *ret_any = count > 0;
    return true;
}
