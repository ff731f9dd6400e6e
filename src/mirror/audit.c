#include "mirror/audit.h"

#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"

struct audit {
    const struct manifest *manifest;
    struct map keys;
};

static void audit_done(struct audit *audit)
{
    map_done(&audit->keys);
}

static bool note_object(const char *key, const struct store_object *object, void *arg,
                        struct error *err)
{
    (void)err;
    struct audit *audit = arg;
    const struct entry *entry = manifest_get(audit->manifest, key);
    if (entry ? entry->size == object->size : str_starts(key, RECORDS_HOME)) {
        map_put(&audit->keys, key, NULL);
    }
    return true;
}

static bool is_missing(const struct audit *audit, const struct node *node)
{
    if (!node->held || node->slot || node->stored->type != ENTRY_FILE) {
        return false;
    }
    SCOPED(freep) char *side = xasprintf(RECORDS_SIDE "%s", node->stored->side ?: "");
    return !map_has(&audit->keys, node->path) && !map_has(&audit->keys, side);
}

static bool check_journal(const struct replica *replica, const struct audit *audit,
                          struct error *err)
{
    VEC_EACH(segment, &replica->records.head.segments) {
        SCOPED(freep) char *key = xasprintf(RECORDS_JOURNAL "%s", segment->name);
        if (!map_has(&audit->keys, key)) {
            SCOPED(freep) char *location = store_locate(replica->store, key);
            return error_set(err, ERROR_CORRUPT,
                             "something has deleted %s; delete the rest of " STORE_PRIVATE "/ too",
                             location);
        }
    }
    return true;
}

bool audit_run(struct replica *replica, struct progress *progress, bool *ret_any, struct error *err)
{
    struct manifest *manifest = &replica->records.manifest;
    SCOPED(audit_done) struct audit audit = {.manifest = manifest};
    /* What a successor has removed is not lost. */
    if (manifest->entries.len > 0 &&
        !(store_list(replica->store, "", note_object, &audit, progress, err) &&
          claim_confirm(replica->claim, progress, err) && check_journal(replica, &audit, err))) {
        return false;
    }
    size_t count = 0;
    SCOPED(freep) char *example = NULL;
    MAP_EACH(item, &replica->folder.nodes) {
        struct node *node = item->value;
        if (is_missing(&audit, node)) {
            example = example ?: utf8_printable(node->path);
            count++;
            manifest_get(manifest, node->path)->has_crc = false; /* or it would count as sent */
            inventory_hold(&replica->folder, node, &(struct stamp){0}, node->changed_ms);
        }
    }
    if (count > 0) {
        log_warning("%s: something has deleted or changed %zu of the stored files, such as %s; "
                    "sending them again",
                    replica->label, count, example);
    }
    *ret_any = count > 0;
    return true;
}
