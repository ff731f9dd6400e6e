#include "mirror/remote/adopt.h"

#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "mirror/naming/frameworks.h"
#include "mirror/remote/records.h"

/* The records of that many files stay well within RECORDS_MAX_BYTES. */
#define ADOPTED_MAX_BYTES (512 * MIB)

enum { BYTES_BESIDE_PATH = 128 };

struct listing {
    const struct store *store;
    struct adoption *adoption;
    struct strv nested; /* the folders of other mirrors */
    size_t bytes;
};

void adoption_done(struct adoption *adoption)
{
    manifest_done(&adoption->manifest);
    free(adoption->refused_key);
    *adoption = (struct adoption){0};
}

static void add_entry(struct listing *listing, const char *path, struct entry *entry)
{
    struct manifest *manifest = &listing->adoption->manifest;
    size_t before = manifest->entries.len;
    manifest_apply(manifest, path, entry);
    listing->bytes += (manifest->entries.len - before) * (strlen(path) + BYTES_BESIDE_PATH);
}

/* A folder gets the time of its newest file, because frameworks rotate folders by their times. */
static void add_folders(struct listing *listing, const char *key, int64_t mtime_ns)
{
    SCOPED(freep) char *path = xstrdup(key);
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        const struct entry *known = manifest_get(&listing->adoption->manifest, path);
        if (!known || (known->type == ENTRY_DIR && known->mtime_ns < mtime_ns)) {
            add_entry(listing, path,
                      &(struct entry){.type = ENTRY_DIR, .mode = 0755, .mtime_ns = mtime_ns});
        }
    }
}

static bool add_object(const char *key, const struct store_object *object, void *arg,
                       struct error *err)
{
    struct listing *listing = arg;
    struct adoption *adoption = listing->adoption;
    bool is_folder = object->size == 0 && (!*key || str_ends(key, "/"));
    SCOPED(freep) char *path = xstrndup(key, strlen(key) - (is_folder && *key));
    adoption->has_records |= !is_folder && str_starts(key, RECORDS_JOURNAL) &&
                             !str_starts(key, RECORDS_JOURNAL RECORDS_ADOPTED);
    if (str_ends(key, "/" RECORDS_HEAD)) {
        strv_add_owned(&listing->nested, xstrndup(key, strlen(key) - strlen("/" RECORDS_HEAD)));
    }
    if (!*path || frameworks_is_ignored(path)) {
        return true;
    }
    if (!path_is_confined(path)) {
        str_assign(&adoption->refused_key, key);
        return true;
    }
    struct entry entry = {.type = ENTRY_FILE, .mode = 0644, .size = object->size};
    if (__builtin_mul_overflow(object->modified_ms, MILLISECOND_NS, &entry.mtime_ns)) {
        entry.mtime_ns = 0;
    }
    add_folders(listing, key, entry.mtime_ns);
    if (!is_folder) {
        add_entry(listing, path, &entry);
    }
    if (listing->bytes <= ADOPTED_MAX_BYTES) {
        return true;
    }
    SCOPED(freep) char *location = store_locate(listing->store, "");
    return error_set(
        err, ERROR_INVALID,
        "%s holds too much to be taken for checkpoints: the list of its first %zu files "
        "and folders has reached the limit of %s; name a prefix that holds nothing else",
        location, adoption->manifest.entries.len, units_size(ADOPTED_MAX_BYTES).text);
}

/* A folder above another mirror's comes back with its next own file, if it has one. */
static void leave_out_nested(struct listing *listing)
{
    struct manifest *manifest = &listing->adoption->manifest;
    SCOPED(manifest_done) struct manifest all = TAKE_AND_SET(*manifest, (struct manifest){0});
    MAP_EACH(item, &all.entries) {
        struct entry *entry = item->value;
        bool is_ours = true;
        VEC_EACH(folder, &listing->nested) {
            is_ours &= !path_below(item->key, *folder) && !path_below(*folder, item->key);
        }
        if (is_ours) {
            add_folders(listing, item->key, entry->mtime_ns);
            add_entry(listing, item->key, entry);
        }
    }
}

bool adoption_load(struct adoption *adoption, struct store *store, struct progress *progress,
                   struct error *err)
{
    struct listing listing = {.store = store, .adoption = adoption};
    bool ok = store_list(store, "", add_object, &listing, progress, err);
    if (ok && listing.nested.len > 0) {
        leave_out_nested(&listing);
    }
    strv_done(&listing.nested);
    return ok;
}
