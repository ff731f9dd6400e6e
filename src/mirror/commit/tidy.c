#include "mirror/commit/tidy.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/naming/frameworks.h"
#include "mirror/remote/history.h"
#include "mirror/remote/intent.h"
#include "mirror/remote/inventory.h"
#include "store/transfer.h"

#define DELETE_TIMEOUT_MS (10 * SECOND_MS)

enum { DELETE_BATCH = 250 };

/* One version of a file. */
struct version {
    const char *path;
    const struct entry *entry;
    bool is_plain; /* its path is known to have it */
};

struct versions {
    struct version *items;
    size_t len;
    size_t capacity;
};

struct tidy {
    const struct tidy_job *job;
    struct store *store;
    struct progress *progress;
    struct inventory inventory;
    struct file_set want;
    struct file_set have;
    VEC(struct view) kept; /* all that has to stay */
    struct map needed;     /* the keys of their segments and side copies */
    struct map intent;

    struct versions retired; /* from their paths to side copies */
    struct versions copies;  /* the other way */
    struct map strays;       /* plain keys to delete */
    struct map pinned;       /* paths that hold the only copy of an earlier version */
    bool keeps_copies;       /* a late copy may yet replace a plain object */
    bool doubts_plain;       /* one may have done so */
    enum save_role role;     /* of the files that are being copied */
    atomic_bool is_quiet;    /* about a copy that is refused */
};

static void tidy_done(struct tidy *tidy)
{
    inventory_done(&tidy->inventory);
    file_set_done(&tidy->want);
    file_set_done(&tidy->have);
    VEC_EACH(view, &tidy->kept) {
        view_done(view);
    }
    free(tidy->kept.items);
    map_done(&tidy->needed);
    map_done(&tidy->intent);
    free(tidy->retired.items);
    free(tidy->copies.items);
    map_done(&tidy->strays);
    map_done(&tidy->pinned);
}

static bool keep(struct tidy *tidy, const struct journal *journal, struct error *err)
{
    VEC_EACH(ref, journal) {
        SCOPED(freep) char *key = xasprintf(RECORDS_JOURNAL "%s", ref->name);
        map_put(&tidy->needed, key, NULL);
    }
    VEC_PUSH(&tidy->kept, (struct view){0});
    return view_add(&tidy->kept.items[tidy->kept.len - 1], &tidy->job->prefix->segments, journal,
                    tidy->progress, err);
}

static bool load_records(struct tidy *tidy, const struct save *safe, struct error *err)
{
    const struct head *head = &tidy->job->head;
    struct segments *segments = &tidy->job->prefix->segments;
    bool ok = keep(tidy, &head->loose, err);
    bool has_base = false;
    VEC_EACH(save, &head->saves) {
        ok = ok && keep(tidy, &save->journal, err);
        has_base |= journal_equal(&save->journal, &head->run.base);
    }
    ok = ok && (has_base || keep(tidy, &head->run.base, err));
    VEC_EACH(seat, &head->run.seats) {
        VEC_EACH(part, &seat->parts) {
            ok = ok && keep(tidy, &part->records, err);
        }
    }
    if (!ok || !file_set_open(&tidy->want, segments, safe ? &safe->journal : NULL,
                              head_loose_files(head, safe), tidy->progress, err)) {
        return false;
    }
    if (file_set_open(&tidy->have, segments, &head->plain[0], &head->plain[1], tidy->progress,
                      err)) {
        return true;
    }
    /* A pass has deleted those segments, and its writer has died before it could say so. */
    file_set_done(&tidy->have);
    return err->kind == ERROR_NOT_FOUND;
}

static bool is_version(const struct entry *entry, const struct entry *other)
{
    return other && other->type == ENTRY_FILE && str_eq(entry->side, other->side);
}

static void consider_stray(struct tidy *tidy, const char *key)
{
    const struct entry *wanted = file_set_get(&tidy->want, key);
    struct error ignored;
    bool is_there = tidy->inventory.is_complete ? inventory_find(&tidy->inventory, key) != NULL
                                                : store_key_valid(tidy->store, key, &ignored);
    if (is_there && !(wanted && wanted->type == ENTRY_FILE)) {
        map_put(&tidy->strays, key, NULL);
    }
}

static void plan_kept_file(struct tidy *tidy, const char *path, const struct entry *entry)
{
    SCOPED(freep) char *key = records_side_key(entry->side);
    if (map_has(&tidy->needed, key)) {
        return;
    }
    map_put(&tidy->needed, key, NULL);
    const struct inventory *inventory = &tidy->inventory;
    if (!inventory_find(inventory, key) && !is_version(entry, file_set_get(&tidy->want, path)) &&
        (!inventory->is_complete || inventory_has_plain(inventory, path, entry))) {
        VEC_PUSH(&tidy->retired, (struct version){path, entry, true});
        consider_stray(tidy, path);
    }
    /* The head may not have heard of the pass that put it there. */
    if ((tidy->job->follows_death || tidy->doubts_plain) &&
        inventory_has_plain(inventory, path, entry)) {
        consider_stray(tidy, path);
    }
}

static void plan_wanted_file(struct tidy *tidy, const char *path, const struct entry *entry)
{
    const struct inventory *inventory = &tidy->inventory;
    struct error ignored;
    bool is_plain = !tidy->doubts_plain && is_version(entry, file_set_get(&tidy->have, path)) &&
                    !map_has(&tidy->intent, path) &&
                    (!inventory->is_complete || inventory_has_plain(inventory, path, entry));
    if (inventory_find_side(inventory, entry) && store_key_valid(tidy->store, path, &ignored) &&
        !inventory_is_nested(inventory, path) && (inventory->is_complete || !is_plain)) {
        VEC_PUSH(&tidy->copies, (struct version){path, entry, is_plain});
        /* The next save will most likely replace a new file, which then needs its side copy. */
        if (!tidy->keeps_copies && (is_plain || tidy->job->is_last || entry->habit != HABIT_SAVE)) {
            SCOPED(freep) char *key = records_side_key(entry->side);
            map_put(&tidy->needed, key, tidy);
        }
    }
}

static void plan(struct tidy *tidy)
{
    VEC_EACH(view, &tidy->kept) {
        VIEW_EACH(item, view) {
            if (item.entry->type == ENTRY_FILE) {
                plan_kept_file(tidy, item.path, item.entry);
            }
        }
    }
    for (struct file_set_item item = {0}; file_set_next(&tidy->want, &item);) {
        if (item.at.entry->type == ENTRY_FILE) {
            plan_wanted_file(tidy, item.at.path, item.at.entry);
        }
    }
    for (struct file_set_item item = {0}; file_set_next(&tidy->have, &item);) {
        if (item.at.entry->type == ENTRY_FILE) {
            consider_stray(tidy, item.at.path);
        }
    }
    MAP_EACH(item, &tidy->intent) {
        consider_stray(tidy, item->key);
    }
}

static bool is_trusted(const struct tidy *tidy, struct error *err)
{
    return clock_boot_ms() < *tidy->job->trusted_until_ms ||
           error_set(err, ERROR_TRANSIENT, "the claim on the prefix could not be renewed");
}

static bool announce(struct tidy *tidy, struct error *err)
{
    size_t before = tidy->intent.len;
    VEC_EACH(copy, &tidy->copies) {
        if (!copy->is_plain &&
            (copy->entry->habit == HABIT_SAVE || !file_set_get(&tidy->have, copy->path))) {
            map_put(&tidy->intent, copy->path, NULL);
        }
    }
    return tidy->intent.len == before ||
           (is_trusted(tidy, err) && intent_write(tidy->store, &tidy->intent, tidy->progress, err));
}

static bool copy_object(const struct tidy *tidy, const char *from, const char *to, int64_t size,
                        struct error *err)
{
    const struct inventory_item *item = inventory_find(&tidy->inventory, from);
    struct store_object object = {.size = item ? item->size : 0};
    snprintf(object.etag, sizeof(object.etag), "%s", item ? item->etag : "");
    if (!is_trusted(tidy, err) || ((!item || transfer_class_of(size) == TRANSFER_LARGE) &&
                                   !store_head(tidy->store, from, tidy->progress, &object, err))) {
        return false;
    }
    return object.size == size
               ? store_copy(tidy->store, from, &object, to, tidy->progress, NULL, err)
               : error_set(err, ERROR_NOT_FOUND, "it has been changed");
}

static bool retire_one(size_t index, void *arg, struct error *err)
{
    const struct tidy *tidy = arg;
    struct version *version = &tidy->retired.items[index];
    SCOPED(freep) char *side = records_side_key(version->entry->side);
    version->is_plain = store_key_valid(tidy->store, version->path, err) &&
                        !copy_object(tidy, version->path, side, version->entry->size, err) &&
                        err->kind != ERROR_NOT_FOUND;
    return !version->is_plain || err->kind == ERROR_INVALID;
}

/* A name that the store refuses stays in its side copy, where a restore finds it. */
static bool copy_one(size_t index, void *arg, struct error *err)
{
    struct tidy *tidy = arg;
    struct version *version = &tidy->copies.items[index];
    if (version->is_plain || frameworks_role(version->path) != tidy->role) {
        return true;
    }
    SCOPED(freep) char *side = records_side_key(version->entry->side);
    version->is_plain =
        map_has(&tidy->pinned, version->path)
            ? error_set(err, ERROR_INVALID, "the store does not copy the version before it")
            : copy_object(tidy, side, version->path, version->entry->size, err);
    bool is_refused = !version->is_plain && err->kind == ERROR_INVALID;
    if (is_refused && !atomic_exchange(&tidy->is_quiet, true)) {
        SCOPED(freep) char *name = utf8_printable(version->path);
        log_warning("%s is committed, but only a restore will find it: %s", name, err->text);
    }
    return version->is_plain || is_refused || err->kind == ERROR_NOT_FOUND;
}

static bool for_each(struct tidy *tidy, const struct versions *versions, thread_item *work,
                     struct error *err)
{
    return transfer_each(&(struct transfer_batch){tidy->store, versions->len, work, .arg = tidy},
                         err);
}

static bool retire_all(struct tidy *tidy, struct error *err)
{
    bool ok = for_each(tidy, &tidy->retired, retire_one, err);
    VEC_EACH(version, &tidy->retired) {
        if (version->is_plain) {
            map_put(&tidy->pinned, version->path, NULL);
            map_remove(&tidy->strays, version->path);
        }
    }
    return ok;
}

static bool copy_all(struct tidy *tidy, bool is_quiet, struct error *err)
{
    tidy->is_quiet = is_quiet;
    size_t left[ROLE_COUNT] = {0};
    VEC_EACH(copy, &tidy->copies) {
        left[frameworks_role(copy->path)] += !copy->is_plain;
    }
    bool ok = true;
    for (tidy->role = ROLE_DATA; ok && tidy->role < ROLE_COUNT; tidy->role++) {
        ok = left[tidy->role] == 0 || for_each(tidy, &tidy->copies, copy_one, err);
    }
    return ok;
}

static bool delete_keys(const struct tidy *tidy, const struct strv *keys, struct error *err)
{
    bool ok = true;
    for (size_t first = 0; ok && first < keys->len; first += DELETE_BATCH) {
        SCOPED(strv_done) struct strv batch = {0};
        for (size_t i = first; i < MIN(keys->len, first + DELETE_BATCH); i++) {
            strv_add(&batch, keys->items[i]);
        }
        int64_t idle_timeout_ms = tidy->progress->idle_timeout_ms;
        progress_set_idle_timeout(tidy->progress, MIN(idle_timeout_ms, DELETE_TIMEOUT_MS));
        ok = is_trusted(tidy, err) && store_delete(tidy->store, &batch, tidy->progress, err);
        tidy->progress->idle_timeout_ms = idle_timeout_ms;
    }
    return ok;
}

/* Markers and pointers go first, so that no tool takes what is left for a whole save. */
static bool delete_strays(const struct tidy *tidy, struct error *err)
{
    SCOPED(strv_done) struct strv first = {0};
    SCOPED(strv_done) struct strv rest = {0};
    MAP_EACH(stray, &tidy->strays) {
        strv_add(frameworks_role(stray->key) == ROLE_DATA ? &rest : &first, stray->key);
    }
    return delete_keys(tidy, &first, err) && delete_keys(tidy, &rest, err);
}

/* Whether a side copy or a segment may still be on its way to the head. */
static bool is_expected(const struct tidy_job *job, const char *name)
{
    const struct run *run = &job->head.run;
    struct record_name origin;
    if (!record_name_parse(name, &origin) || origin.run != run->id) {
        return false;
    }
    if (origin.host >= run->seats.len) {
        return origin.serial > job->head.turn;
    }
    return origin.serial > run->seats.items[origin.host].heard[part_is_loose(origin.serial)] &&
           !(job->is_last && run->seats.len == 1);
}

static bool is_garbage(const struct tidy *tidy, const char *key)
{
    const char *name = str_after(key, RECORDS_SIDE) ?: str_after(key, RECORDS_JOURNAL);
    const char *offer = str_after(key, RECORDS_OFFERS);
    if (str_starts(key, STORE_PROBE)) {
        return tidy->job->is_last;
    }
    if (offer) {
        return strtoul(offer, NULL, 16) != tidy->job->head.run.id || tidy->job->is_last;
    }
    return manifest_is_record_name(name) && !map_has(&tidy->needed, key) &&
           !is_expected(tidy->job, name);
}

static bool delete_garbage(const struct tidy *tidy, struct error *err)
{
    SCOPED(strv_done) struct strv keys = {0};
    MAP_EACH(item, &tidy->inventory.objects) {
        if (is_garbage(tidy, item->key)) {
            strv_add(&keys, item->key);
            segments_forget(&tidy->job->prefix->segments,
                            str_after(item->key, RECORDS_JOURNAL) ?: "");
        }
    }
    VEC_EACH(copy, &tidy->copies) {
        SCOPED(freep) char *key = records_side_key(copy->entry->side);
        if (copy->is_plain && map_get(&tidy->needed, key)) {
            strv_add(&keys, key);
        }
    }
    if (tidy->intent.len > 0 || inventory_find(&tidy->inventory, RECORDS_INTENT)) {
        strv_add(&keys, RECORDS_INTENT);
    }
    return delete_keys(tidy, &keys, err);
}

bool tidy_run(struct tidy_job *job, struct progress *progress, struct error *err)
{
    struct head *head = &job->head;
    const struct save *safe = history_safe(head);
    const struct journal *wanted = safe ? &safe->journal : &(struct journal){0};
    SCOPED(tidy_done)
    struct tidy tidy = {.job = job, .store = job->prefix->store, .progress = progress};
    tidy.keeps_copies = clock_wall_ms() < head->late_copy_ms;
    tidy.doubts_plain = head->late_copy_ms && !tidy.keeps_copies;
    bool lists_all = tidy.doubts_plain || job->is_last || job->follows_death ||
                     !journal_equal(wanted, &head->plain[0]);
    if (!load_records(&tidy, safe, err) ||
        !inventory_load(&tidy.inventory, tidy.store, lists_all, progress, err) ||
        (inventory_find(&tidy.inventory, RECORDS_INTENT) &&
         !intent_read(tidy.store, &tidy.intent, progress, err))) {
        return false;
    }
    plan(&tidy);
    /* An old file may have the name of a new one's folder, so what is refused gets a second try. */
    if (!retire_all(&tidy, err) || !announce(&tidy, err) || !copy_all(&tidy, true, err) ||
        !delete_strays(&tidy, err) || !copy_all(&tidy, false, err) || !delete_garbage(&tidy, err)) {
        return false;
    }
    head->late_copy_ms = tidy.doubts_plain ? 0 : head->late_copy_ms;
    /* The next pass must not take what was there before a refused copy for the new version. */
    VEC_EACH(copy, &tidy.copies) {
        head->late_copy_ms = MAX(head->late_copy_ms, !copy->is_plain);
    }
    journal_assign(&head->plain[0], wanted);
    journal_assign(&head->plain[1], head_loose_files(head, safe));
    return true;
}
