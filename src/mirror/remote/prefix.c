#include "mirror/remote/prefix.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/str.h"
#include "mirror/naming/save_name.h"
#include "mirror/remote/adopt.h"
#include "mirror/remote/history.h"

/* These segments are only in memory: an adopted listing, or an old head's own records. */
static const char *const unstored_names[HEAD_OLD_SAVES] = {"0", "1"};

enum { MISSING_TRIES = 5, MISSING_PAUSE_MS = 100, NAME_BYTES = 8 };

void prefix_init(struct prefix *prefix, struct store *store)
{
    *prefix = (struct prefix){.store = store};
    segments_init(&prefix->segments, store);
}

void prefix_done(struct prefix *prefix)
{
    segments_done(&prefix->segments);
    head_done(&prefix->head);
    buf_done(&prefix->text);
    free(prefix->refused_key);
    store_free(prefix->store);
}

bool prefix_check_save(const struct prefix *prefix, int64_t number, struct error *err)
{
    if (history_choose(&prefix->head, NULL, number)) {
        return true;
    }
    SCOPED(freep) char *location = store_locate(prefix->store, "");
    SCOPED(freep) char *which = number ? xasprintf("save %" PRId64, number) : xstrdup("whole save");
    SCOPED(buf_done) struct buf word = {0};
    str_add_shell_word(&word, location);
    return error_set(err, ERROR_INVALID,
                     "%s has no %s; 'spotter checkpoints %s' lists what it keeps", location, which,
                     word.data);
}

bool prefix_measure(struct prefix *prefix, struct save *save, struct progress *progress,
                    struct error *err)
{
    SCOPED(view_done) struct view view = {0};
    if (!view_add(&view, &prefix->segments, &save->journal, progress, err)) {
        return false;
    }
    save->files = save->bytes = 0;
    int64_t newest_ns = 0;
    VIEW_EACH(item, &view) {
        save->files += item.entry->type == ENTRY_FILE || item.entry->type == ENTRY_LINK;
        save->bytes += MIN(item.entry->size, INT64_MAX / 4 - save->bytes);
        newest_ns = MAX(newest_ns, item.entry->mtime_ns);
    }
    save->time_ms = save->time_ms ?: newest_ns / MILLISECOND_NS;
    return true;
}

/* Completes the saves of a head that was made from what was there before. */
static bool complete_saves(struct prefix *prefix, struct manifest *records,
                           struct progress *progress, struct error *err)
{
    struct head *head = &prefix->head;
    SCOPED(journal_done) struct journal unstored = {0};
    for (size_t i = 0; i < MIN(head->saves.len, HEAD_OLD_SAVES); i++) {
        segments_hold(&prefix->segments, unstored_names[i], &records[i], &unstored);
        journal_extend(&head->saves.items[i].journal, &unstored);
        if (!prefix_measure(prefix, &head->saves.items[i], progress, err)) {
            return false;
        }
    }
    journal_assign(&head->run.base, &head->saves.items->journal);
    if (head->saves.items->files == 0) {
        history_remove(head, 1);
        head->run.base.len = 0;
        head->last_number = head->saves.len > 0 ? head->last_number : 0;
    }
    return true;
}

static void old_records_done(struct manifest (*records)[HEAD_OLD_SAVES])
{
    for (size_t i = 0; i < HEAD_OLD_SAVES; i++) {
        manifest_done(&(*records)[i]);
    }
}

static bool read_head(struct prefix *prefix, struct progress *progress, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(head_done) struct head head = {0};
    SCOPED(old_records_done) struct manifest old_records[HEAD_OLD_SAVES] = {0};
    struct store_object object;
    if (!records_read(prefix->store, RECORDS_HEAD, &text, progress, &object, err)) {
        return false;
    }
    if (!head_parse(&head, buf_str(&text), text.len, old_records, err)) {
        return records_name_error(prefix->store, RECORDS_HEAD, err);
    }
    head = TAKE_AND_SET(prefix->head, head);
    text = TAKE_AND_SET(prefix->text, text);
    prefix->object = object;
    prefix->exists = true;
    return !prefix->head.is_old || complete_saves(prefix, old_records, progress, err);
}

/* On NFS, a file that is being replaced is missing for a moment. */
bool prefix_reload(struct prefix *prefix, struct progress *progress, struct error *err)
{
    for (int tries = 1; !read_head(prefix, progress, err); tries++) {
        if (err->kind != ERROR_NOT_FOUND || tries == MISSING_TRIES) {
            return false;
        }
        clock_sleep_ms(MISSING_PAUSE_MS);
    }
    return true;
}

bool prefix_load(struct prefix *prefix, struct progress *progress, struct error *err)
{
    prefix->exists = false;
    if (read_head(prefix, progress, err)) {
        return true;
    }
    SCOPED(adoption_done) struct adoption adoption = {0};
    bool is_damaged = err->kind == ERROR_NOT_FOUND || err->kind == ERROR_CORRUPT;
    bool has_no_head = err->kind == ERROR_NOT_FOUND && !prefix->exists;
    if (has_no_head && !adoption_load(&adoption, prefix->store, progress, err)) {
        return false;
    }
    if (!has_no_head || adoption.has_records) {
        return is_damaged &&
               (prefix_reload(prefix, progress, err) || error_hint(err, RECORDS_HINT));
    }
    head_done(&prefix->head);
    buf_done(&prefix->text);
    str_assign(&prefix->refused_key, adoption.refused_key);
    struct save *save = history_add(&prefix->head, 0);
    save->hosts = 1;
    save->note = xstrdup("it was there before the first mirror");
    if (!complete_saves(prefix, &adoption.manifest, progress, err)) {
        return false;
    }
    if (prefix->head.saves.len > 0) {
        journal_assign(&prefix->head.plain[0], &prefix->head.saves.items->journal);
    }
    return true;
}

static void rename_segment(struct journal *journal, const char *name,
                           const struct segment_ref *stored)
{
    VEC_EACH(ref, journal) {
        *ref = str_eq(ref->name, name) ? *stored : *ref;
    }
}

static bool store_unstored(struct prefix *prefix, struct head *next, const char *unstored_name,
                           struct progress *progress, struct error *err)
{
    SCOPED(journal_done) struct journal unstored = {0};
    VEC_EACH(save, &next->saves) {
        VEC_EACH(ref, &save->journal) {
            if (unstored.len == 0 && str_eq(ref->name, unstored_name)) {
                VEC_PUSH(&unstored, *ref);
            }
        }
    }
    SCOPED(view_done) struct view view = {0};
    if (unstored.len == 0 || !view_add(&view, &prefix->segments, &unstored, progress, err)) {
        return unstored.len == 0;
    }
    SCOPED(manifest_done) struct manifest records = {0};
    VIEW_EACH(item, &view) {
        struct entry copy = entry_copy(item.entry);
        manifest_apply(&records, item.path, &copy);
    }
    SCOPED(journal_done) struct journal stored = {0};
    SCOPED(freep) char *random = random_hex(NAME_BYTES);
    SCOPED(freep) char *name = xasprintf(RECORDS_ADOPTED "%s", random);
    if (!segments_write(&prefix->segments, name, &records, &stored, progress, err)) {
        return false;
    }
    VEC_EACH(save, &next->saves) {
        rename_segment(&save->journal, unstored_name, stored.items);
    }
    rename_segment(&next->plain[0], unstored_name, stored.items);
    rename_segment(&next->run.base, unstored_name, stored.items);
    return true;
}

bool prefix_replace(struct prefix *prefix, struct head *next, struct progress *progress,
                    struct error *err)
{
    for (size_t i = 0; i < HEAD_OLD_SAVES; i++) {
        if (!store_unstored(prefix, next, unstored_names[i], progress, err)) {
            return false;
        }
    }
    next->turn = prefix->head.turn + 1;
    SCOPED(buf_done) struct buf text = {0};
    head_format(next, &text);
    const struct store_condition unchanged = {!prefix->exists,
                                              prefix->exists ? prefix->object.etag : NULL};
    struct store_object object;
    if (records_write(prefix->store, RECORDS_HEAD, &text, &unchanged, progress, &object, err)) {
        head_done(&prefix->head);
        prefix->head = TAKE_AND_SET(*next, (struct head){0});
        text = TAKE_AND_SET(prefix->text, text);
        prefix->object = object;
        prefix->exists = true;
        for (size_t i = 0; i < HEAD_OLD_SAVES; i++) {
            segments_forget(&prefix->segments, unstored_names[i]);
        }
        return true;
    }
    if ((err->kind != ERROR_CONFLICT && err->kind != ERROR_NOT_FOUND) ||
        !prefix_reload(prefix, progress, err)) {
        return false;
    }
    /* A refusal may follow a first try that did arrive. */
    return str_eq(buf_str(&prefix->text), text.data) ||
           error_set(err, ERROR_CONFLICT, "the store refuses the commit");
}

void file_set_done(struct file_set *files)
{
    view_done(&files->save);
    view_done(&files->loose);
}

bool file_set_open(struct file_set *files, struct segments *segments, const struct journal *save,
                   const struct journal *loose, struct progress *progress, struct error *err)
{
    return (!save || view_add(&files->save, segments, save, progress, err)) &&
           view_add(&files->loose, segments, loose, progress, err);
}

/* A log must not bring back the folder of a save that is not there, since a framework would take it
 * for its latest. Nor may it need a folder where the save has a file. */
static bool has_place(const struct file_set *files, const char *path)
{
    const struct save_name name = save_name_of(path);
    SCOPED(freep) char *folder = xstrdup(path);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        const struct entry *entry = view_get(&files->save, folder);
        bool is_of_step = name.step_names_folder && strlen(folder) >= name.stem_len;
        if (entry ? entry->type != ENTRY_DIR : is_of_step && !strchr(folder + name.stem_len, '/')) {
            return false;
        }
    }
    return true;
}

const struct entry *file_set_get(const struct file_set *files, const char *path)
{
    const struct entry *saved = view_get(&files->save, path);
    const struct entry *loose = view_get(&files->loose, path);
    bool is_later =
        loose && (!saved || (saved->type == ENTRY_FILE && loose->mtime_ns >= saved->mtime_ns));
    return is_later && has_place(files, path) ? loose : saved;
}

bool file_set_next(const struct file_set *files, struct file_set_item *item)
{
    for (;;) {
        if (view_next(item->is_loose ? &files->loose : &files->save, &item->at)) {
            if (file_set_get(files, item->at.path) == item->at.entry) {
                return true;
            }
        } else if (TAKE_AND_SET(item->is_loose, true)) {
            return false;
        } else {
            item->at = (struct view_item){0};
        }
    }
}
