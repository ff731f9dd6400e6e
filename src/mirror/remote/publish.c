#include "mirror/remote/publish.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/naming/frameworks.h"
#include "sys/thread.h"

/* No condition guards a delete, so one must not be retried for longer than our claim is good. */
#define REMOVAL_TIMEOUT_MS (10 * SECOND_MS)

enum { REMOVAL_BATCH = 250, MAX_EXPECTED = 10000 };

void publish_done(struct publish *publish)
{
    map_done(&publish->strays);
    map_done(&publish->unpublished);
    strv_done(&publish->garbage);
    map_done(&publish->expected);
}

static bool are_left(const struct publish *publish)
{
    return publish->strays.len > 0 || publish->unpublished.len > 0 || publish->garbage.len > 0 ||
           publish->intent_is_stored;
}

struct inheritance {
    struct publish *publish;
    const struct publish_site *site;
    struct map sides; /* the path for each side copy that the manifest names */
    struct strv announced;
};

static void find_sides(const struct manifest *manifest, struct map *sides)
{
    MAP_EACH(item, &manifest->entries) {
        const struct entry *entry = item->value;
        if (entry->side) {
            map_put(sides, entry->side, item->key);
        }
    }
}

static bool is_garbage(const struct publish_site *site, const struct map *sides, const char *key)
{
    const char *side = str_after(key, COMMIT_LOG_SIDE);
    const char *segment = str_after(key, COMMIT_LOG_JOURNAL);
    return manifest_is_record_name(side ?: segment) &&
           !(segment && writer_lock_uses_segment(site->lock, segment)) &&
           !(side &&
             (map_has(sides, side) || (site->is_spared && site->is_spared(side, site->arg))));
}

static bool inherit_object(const char *key, const struct store_object *object, void *arg,
                           struct error *err)
{
    (void)object;
    struct inheritance *inheritance = arg;
    struct publish *publish = inheritance->publish;
    const struct publish_site *site = inheritance->site;
    const char *side = str_after(key, COMMIT_LOG_SIDE);
    const char *path = side ? map_get(&inheritance->sides, side) : NULL;
    publish->intent_is_stored |= str_eq(key, COMMIT_LOG_INTENT);
    if (path && store_key_valid(site->store, path, err)) {
        map_put(&publish->unpublished, path, NULL);
    } else if (is_garbage(site, &inheritance->sides, key)) {
        strv_add(&publish->garbage, key);
    }
    return true;
}

static bool inherit_key(const json_t *line, void *arg, struct error *err)
{
    struct inheritance *inheritance = arg;
    SCOPED(freep) char *key = manifest_get_name(line, "key");
    if (key && path_is_confined(key) && store_key_valid(inheritance->site->store, key, err)) {
        strv_add(&inheritance->announced, key);
        if (!frameworks_is_ignored(key)) {
            map_put(&inheritance->publish->strays, key, NULL);
        }
    }
    return true;
}

static bool read_intent(struct inheritance *inheritance, struct error *err)
{
    const struct publish_site *site = inheritance->site;
    SCOPED(buf_done) struct buf text = {0};
    if (!commit_log_read(site->store, COMMIT_LOG_INTENT, &text, site->progress, NULL, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    if (!manifest_each_line(buf_str(&text), text.len, inherit_key, inheritance, err)) {
        log_warning(COMMIT_LOG_INTENT " is damaged, so unused objects may stay: %s", err->text);
    }
    return true;
}

bool publish_inherit(struct publish *publish, const struct publish_site *site, bool died,
                     struct error *err)
{
    struct inheritance inheritance = {.publish = publish, .site = site};
    find_sides(site->manifest, &inheritance.sides);
    bool ok = store_list(site->store, COMMIT_LOG_HOME, inherit_object, &inheritance, site->progress,
                         err) &&
              (!publish->intent_is_stored || read_intent(&inheritance, err));
    if (ok && (died || (publish->intent_is_stored && !site->is_spared)) &&
        !store_abort_uploads(site->store, &inheritance.announced, site->progress, err)) {
        log_warning("the last writer's unfinished uploads stay: %s", err->text);
    }
    map_done(&inheritance.sides);
    strv_done(&inheritance.announced);
    return ok;
}

void publish_expect(struct publish *publish, const char *key)
{
    if (publish->expected.len < MAX_EXPECTED && !frameworks_is_ignored(key)) {
        map_put(&publish->expected, key, NULL);
    }
}

void publish_find_latecomers(struct publish *publish, const struct publish_site *site,
                             const struct map *keys)
{
    struct map sides = {0};
    struct map known = {0};
    find_sides(site->manifest, &sides);
    VEC_EACH(key, &publish->garbage) {
        map_put(&known, *key, NULL);
    }
    MAP_EACH(item, keys) {
        publish->intent_is_stored |= str_eq(item->key, COMMIT_LOG_INTENT);
        if (map_has(&publish->expected, item->key) && !manifest_get(site->manifest, item->key)) {
            map_put(&publish->strays, item->key, NULL);
        } else if (is_garbage(site, &sides, item->key) && !map_has(&known, item->key)) {
            strv_add(&publish->garbage, item->key);
        }
    }
    map_done(&sides);
    map_done(&known);
}

static void add_key(struct buf *text, const char *key)
{
    SCOPED_JSON json_t *line = json_object();
    manifest_set_name(line, "key", key);
    manifest_add_line(text, line);
}

bool publish_announce(struct publish *publish, const struct publish_site *site,
                      const struct strv *keys, struct error *err)
{
    if (!writer_lock_confirm(site->lock, site->progress, err)) {
        return false;
    }
    if (keys->len == 0) {
        return true;
    }
    SCOPED(buf_done) struct buf text = {0};
    MAP_EACH(stray, &publish->strays) {
        add_key(&text, stray->key);
    }
    VEC_EACH(key, keys) {
        add_key(&text, *key);
        if (!frameworks_is_ignored(*key)) {
            map_put(&publish->strays, *key, NULL);
        }
    }
    publish->intent_is_stored = true;
    return commit_log_write(site->store, COMMIT_LOG_INTENT, text.data, text.len, NULL,
                            site->progress, NULL, err);
}

struct publication {
    const struct publish_site *site;
    struct strv paths;
    bool *done;
    atomic_bool is_quiet; /* about a copy that is refused */
};

static bool publish_one(size_t index, void *arg, struct error *err)
{
    struct publication *publication = arg;
    const struct publish_site *site = publication->site;
    const char *path = publication->paths.items[index];
    const struct entry *entry = manifest_get(site->manifest, path);
    SCOPED(freep)
    char *side = entry && entry->side ? xasprintf(COMMIT_LOG_SIDE "%s", entry->side) : NULL;
    struct store_object object;
    publication->done[index] =
        !side || (writer_lock_confirm(site->lock, site->progress, err) &&
                  store_head(site->store, side, site->progress, &object, err) &&
                  store_copy(site->store, side, &object, path, site->progress, NULL, err));
    bool is_refused = !publication->done[index] && err->kind == ERROR_INVALID;
    if (is_refused && !atomic_exchange(&publication->is_quiet, true)) {
        SCOPED(freep) char *name = utf8_printable(path);
        log_warning("%s is committed, but only a restore will find it: %s", name, err->text);
    }
    return publication->done[index] || is_refused;
}

/* A name that the store turns out to refuse stays in its side copy, where a restore finds it. */
static bool publish_entry(struct publish *publish, const struct publish_site *site,
                          enum save_role rank, bool may_be_blocked, struct error *err)
{
    struct publication publication = {.site = site, .is_quiet = may_be_blocked};
    MAP_EACH(item, &publish->unpublished) {
        if (frameworks_rank(path_base(item->key)) == rank) {
            strv_add(&publication.paths, item->key);
        }
    }
    publication.done = xcalloc(publication.paths.len + 1, sizeof(bool));
    bool ok = thread_each(publication.paths.len, site->width, publish_one, &publication, err);
    for (size_t i = 0; i < publication.paths.len; i++) {
        const char *path = publication.paths.items[i];
        struct entry *entry = manifest_get(site->manifest, path);
        if (publication.done[i] && entry && entry->side) {
            strv_addf(&publish->garbage, COMMIT_LOG_SIDE "%s", entry->side);
            free(TAKE(entry->side));
        }
        if (publication.done[i] || (ok && !may_be_blocked)) {
            map_remove(&publish->unpublished, path);
        }
    }
    free(publication.done);
    strv_done(&publication.paths);
    return ok;
}

static bool publish_all(struct publish *publish, const struct publish_site *site,
                        bool may_be_blocked, struct error *err)
{
    for (enum save_role rank = RANK_DATA; rank < RANK_COUNT; rank++) {
        if (!publish_entry(publish, site, rank, may_be_blocked, err)) {
            return false;
        }
    }
    return true;
}

static bool remove_keys(struct publish *publish, const struct publish_site *site,
                        const struct strv *keys, struct error *err)
{
    for (size_t done = 0; done < keys->len;) {
        SCOPED(strv_done) struct strv batch = {0};
        for (size_t i = done; i < keys->len && batch.len < REMOVAL_BATCH; i++) {
            strv_add(&batch, keys->items[i]);
        }
        if (!writer_lock_confirm(site->lock, site->progress, err)) {
            return false;
        }
        int64_t idle_timeout_ms = site->progress->idle_timeout_ms;
        progress_set_idle_timeout(&publish->removal, MIN(idle_timeout_ms, REMOVAL_TIMEOUT_MS));
        if (store_delete(site->store, &batch, &publish->removal, err)) {
            done += batch.len;
            progress_touch(site->progress);
            continue;
        }
        progress_set_trouble(site->progress, err);
        if (err->kind != ERROR_TRANSIENT || !progress_sleep(site->progress, SECOND_MS / 10, err)) {
            return false;
        }
    }
    return true;
}

/* Markers and pointers first, so that no tool takes what is left for a whole save. */
static bool remove_strays(struct publish *publish, const struct publish_site *site,
                          struct error *err)
{
    SCOPED(strv_done) struct strv first = {0};
    SCOPED(strv_done) struct strv rest = {0};
    MAP_EACH(stray, &publish->strays) {
        const struct entry *entry = manifest_get(site->manifest, stray->key);
        if (!entry || entry->type != ENTRY_FILE) {
            strv_add(frameworks_rank(path_base(stray->key)) == RANK_DATA ? &rest : &first,
                     stray->key);
        }
    }
    /* These are the names that a successor is most likely to use. */
    if ((first.len + rest.len > 0 && !writer_lock_renew(site->lock, site->progress, err)) ||
        !remove_keys(publish, site, &first, err) || !remove_keys(publish, site, &rest, err)) {
        return false;
    }
    map_done(&publish->strays);
    return true;
}

bool publish_run(struct publish *publish, const struct publish_site *site, struct error *err)
{
    if (!are_left(publish)) {
        return true;
    }
    /* This also undoes a commit that we were told had failed, before its objects go. */
    if (!writer_lock_confirm(site->lock, site->progress, err) ||
        !publish_all(publish, site, true, err) || !remove_strays(publish, site, err) ||
        !publish_all(publish, site, false, err)) {
        return false;
    }
    SCOPED(strv_done) struct strv unused = {0};
    strv_extend(&unused, publish->garbage.items);
    if (publish->intent_is_stored) {
        strv_add(&unused, COMMIT_LOG_INTENT);
    }
    if (!remove_keys(publish, site, &unused, err)) {
        return false;
    }
    strv_done(&publish->garbage);
    publish->intent_is_stored = false;
    return true;
}
