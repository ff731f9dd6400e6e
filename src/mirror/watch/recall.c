#include "mirror/watch/recall.h"

#include <string.h>

#include "base/str.h"

enum { SAVES_TO_LEARN = 3, MAX_LOOKS = 1000 };

static bool is_current(const struct node *node, const struct held_file *file)
{
    return node && file && node->seen.type == file->status.type &&
           file_version_equal(&node->seen.version, &file->status.version);
}

static bool describes(const struct entry *entry, const struct file_status *status)
{
    return entry && entry->type == status->type &&
           (entry->type == ENTRY_DIR ||
            (entry->mtime_ns == status->version.mtime_ns &&
             (entry->type == ENTRY_LINK || entry->size == status->version.size)));
}

static void hold(struct watched *folder, struct node *node, const struct file_status *status,
                 enum habit habit, bool is_noted)
{
    file_tree_hold(&folder->tree, node, status, 0);
    node->noted = is_noted ? status->version : node->noted;
    node->batch = -1;
    node->habit.kind = habit;
    node->habit.is_sure = habit != HABIT_SAVE;
}

static int64_t last_whole_serial(const struct seat *seat)
{
    int64_t serial = seat->last.serial;
    VEC_EACH(part, &seat->parts) {
        serial = part->is_whole ? part->serial : serial;
    }
    return serial;
}

static void replay(struct watched *folder, const struct stored *stored, const char *path,
                   const struct held_file *file)
{
    const struct seat *seat = stored->seat;
    bool is_loose = file->habit != HABIT_SAVE;
    const struct entry *entry =
        view_get(is_loose ? &stored->files.loose : &stored->files.save, path);
    struct node *node = file_tree_find(&folder->tree, path);
    if (!node && !file->removed && folder->state.has_given_up_files) {
        return;
    }
    bool was_sent = file->serial <= (seat ? seat->heard : folder->state.record.stored)[is_loose];
    /* Another host may have replaced or deleted it since, and it must not be sent again. */
    bool is_ours_alone = folder->has_saves && !(seat && folder->hosts > 1);
    if (was_sent && (is_ours_alone ? describes(entry, &file->status) : entry || node)) {
        struct file_status status = file->status;
        status.mode = status.mode ?: entry ? entry->mode : 0;
        hold(folder, node ?: file_tree_ensure(&folder->tree, path), &status, file->habit,
             !seat || is_loose || file->serial <= last_whole_serial(seat));
    } else if (seat && entry) {
        hold(folder, node ?: file_tree_ensure(&folder->tree, path),
             &(struct file_status){.type = entry->type}, file->habit, false);
    } else if (node && is_loose && folder->has_saves) {
        node->habit = (struct file_habit){.kind = file->habit, .is_sure = true};
    }
}

void recall_held(struct watched *folder, const struct stored *stored, struct progress *progress)
{
    struct file_tree *tree = &folder->tree;
    MAP_EACH(item, &folder->state.files) {
        replay(folder, stored, item->key, item->value);
    }
    MAP_EACH(item, &tree->nodes) {
        struct node *node = item->value;
        const struct entry *entry = node->slot ? file_set_get(&stored->files, node->path) : NULL;
        if (describes(entry, &node->seen) && entry->mode == node->seen.mode &&
            entry->mtime_ns == node->seen.version.mtime_ns &&
            !(stored->seat && node->held.type != ENTRY_NONE) &&
            watched_has_content(folder, node, entry)) {
            hold(folder, node, &node->seen, entry->habit, true);
            sync_state_note(&folder->state, node->path,
                            &(struct held_file){node->seen, entry->habit, .serial = 0});
            progress_touch(progress);
        }
        node->is_held_loose =
            node->held.type != ENTRY_NONE && view_get(&stored->files.loose, node->path);
    }
}

void recall_displaced(struct watched *folder, const struct stored *stored)
{
    VIEW_EACH(item, &stored->files.save) {
        SCOPED(freep)
        char *above = file_tree_find(&folder->tree, item.path) ? NULL : xstrdup(item.path);
        for (char *slash;
             above && item.entry->type != ENTRY_NONE && (slash = strrchr(above, '/'));) {
            *slash = '\0';
            const struct node *node = file_tree_find(&folder->tree, above);
            if (node && node_is_member(node)) {
                hold(folder, file_tree_ensure(&folder->tree, item.path),
                     &(struct file_status){.type = item.entry->type}, HABIT_SAVE, false);
            }
        }
    }
}

void recall_renumber(struct watched *folder)
{
    struct sync_record *record = &folder->state.record;
    const struct sync_record before = *record;
    sync_state_reset(&folder->state);
    record->script = before.script;
    record->died_ns = before.died_ns;
    record->is_in_doubt = before.is_in_doubt;
    MAP_EACH(item, &folder->tree.nodes) {
        const struct node *node = item->value;
        if (node->parent && node->held.type != ENTRY_NONE) {
            sync_state_note(&folder->state, node->path,
                            &(struct held_file){node->held, node->habit.kind, .serial = 0});
        }
    }
}

void recall_contents(struct watched *folder)
{
    int left = MAX_LOOKS;
    MAP_EACH(item, &folder->tree.nodes) {
        struct node *node = item->value;
        SCOPED(snapshot_freep) struct snapshot *snapshot = NULL;
        struct error ignored;
        int64_t offset;
        if (!node->slot && node->seen.type == ENTRY_FILE && left-- > 0 &&
            watched_open(folder, node, &snapshot, &ignored)) {
            node->content = file_content_read(snapshot_begin_read(snapshot, &offset),
                                              node->seen.version.size, true, &node->content);
            snapshot_end_read(snapshot);
        }
    }
}

bool recall_was_committed(const struct watched *folder, const struct node *node)
{
    const struct held_file *file = map_get(&folder->state.files, node->path);
    return is_current(node, file) &&
           file->serial <= folder->state.record.stored[file->habit != HABIT_SAVE];
}

struct written {
    const char *path;
    int64_t mtime_ns;
    int64_t size;
    bool is_checked;
};

struct writtens {
    struct written *items;
    size_t len;
    size_t capacity;
};

static int compare_written(const void *first, const void *second)
{
    const struct written *a = first;
    const struct written *b = second;
    return (a->mtime_ns > b->mtime_ns) - (a->mtime_ns < b->mtime_ns);
}

/* What a save once had whole may be a log that the script will keep open. */
static void learn(struct watched *folder, struct writtens *writtens)
{
    struct save_tracker *const trackers[] = {&folder->settle.tracker, &folder->settle.occasional};
    VEC_SORT(writtens, compare_written);
    for (size_t i = 0; i < ARRAY_LEN(trackers); i++) {
        SCOPED(save_files_done) struct save_files files = {0};
        VEC_EACH(written, writtens) {
            if (settle_tracker_of(&folder->settle, written->path) == trackers[i] &&
                (writtens->len == 1 || !frameworks_stays_open(written->path))) {
                struct save_file *file = save_files_add(&files, written->path, folder->host == 0);
                save_files_resize(&files, file, written->size);
                file->proof = written->is_checked ? PROOF_WHOLE : PROOF_NONE;
            }
        }
        SCOPED(shape_done) struct shape shape = shape_of(&files, 0);
        if (shape.families.len > 0) {
            save_tracker_learn(trackers[i], &shape);
        }
    }
    free(TAKE_AND_SET(*writtens, (struct writtens){0}).items);
}

/* Orders the writes of a save. Where no batch is on record, the step in the path stands in. */
static int64_t age_of(const char *path, const struct entry *entry)
{
    return entry->batch ?: MIN(save_name_of(path).step, INT32_MAX);
}

static bool is_save_file(const struct entry *entry)
{
    return entry->type == ENTRY_FILE || entry->type == ENTRY_LINK;
}

static size_t slot_of(const char *path, const struct entry *entry)
{
    return 2 * (size_t)(entry->host % HEAD_MAX_HOSTS) + frameworks_is_occasional(path);
}

/* Learns from the files that each host wrote last. */
static void learn_newest(struct watched *folder, const struct view *view, const struct save *save,
                         bool is_start, struct nan_judge *judge)
{
    SCOPED(freep) int64_t *newest = xcalloc(2 * (size_t)HEAD_MAX_HOSTS, sizeof(*newest));
    VIEW_EACH(item, view) {
        if (is_save_file(item.entry)) {
            newest[slot_of(item.path, item.entry)] =
                MAX(newest[slot_of(item.path, item.entry)], age_of(item.path, item.entry) + 1);
        }
    }
    struct writtens writtens = {0};
    VIEW_EACH(item, view) {
        const struct entry *entry = item.entry;
        if (!is_save_file(entry) ||
            age_of(item.path, entry) + 1 != newest[slot_of(item.path, entry)]) {
            continue;
        }
        struct node *node = file_tree_find(&folder->tree, item.path);
        if (is_start && node && node->held.type != ENTRY_NONE) {
            node->batch = 0;
        }
        if (entry->host == folder->host && save->hosts == folder->hosts) {
            VEC_PUSH(&writtens,
                     (struct written){item.path, entry->mtime_ns, entry->size, entry->checked});
        }
        if (judge && entry->host == folder->host) {
            nan_judge_add(judge, item.path, &entry->counts);
        }
    }
    learn(folder, &writtens);
    if (judge) {
        nan_judge_trust(judge);
    }
}

bool recall_saves(struct watched *folder, struct segments *segments, const struct head *head,
                  const struct save *start, struct nan_judge *judge, struct progress *progress,
                  struct error *err)
{
    VEC(const struct save *) saves = {0};
    VEC_EACH(save, &head->saves) {
        if (start && save->number <= start->number && save->state == SAVE_STATE_WHOLE &&
            str_eq(save->folder, start->folder)) {
            VEC_PUSH(&saves, save);
        }
    }
    bool ok = true;
    for (size_t i = saves.len - MIN(saves.len, SAVES_TO_LEARN); ok && i < saves.len; i++) {
        const struct save *save = saves.items[i];
        SCOPED(view_done) struct view view = {0};
        ok = view_add(&view, segments, &save->journal, progress, err);
        learn_newest(folder, &view, save, save == start, judge);
        folder->settle.tracker.longest_pause_ms = save->pause_ms;
    }
    free(saves.items);
    return ok;
}

void recall_vouched(struct watched *folder, struct nodes *vouched)
{
    const struct sync_record *record = &folder->state.record;
    struct writtens last = {0};
    MAP_EACH(item, &folder->state.files) {
        const struct held_file *file = item->value;
        struct node *node = file_tree_find(&folder->tree, item->key);
        bool is_dir = node && node->seen.type == ENTRY_DIR && file->status.type == ENTRY_DIR;
        if (node && node->seen.type == ENTRY_NONE && file->removed &&
            file->removed <= record->whole.serial) {
            VEC_PUSH(vouched, node);
        }
        if ((is_dir || is_current(node, file)) && file->habit == HABIT_SAVE &&
            file->serial <= record->whole.serial) {
            if (file->serial > record->stored[0]) {
                VEC_PUSH(vouched, node);
            }
            if (!is_dir && file->batch == record->whole.batch) {
                VEC_PUSH(&last, (struct written){node->path, node->seen.version.mtime_ns,
                                                 node->seen.version.size, false});
            }
        }
    }
    if (record->is_in_doubt || record->whole.serial <= record->stored[0] ||
        (int64_t)last.len != record->whole.files) {
        vouched->len = last.len = 0;
    }
    VEC_EACH(node, vouched) {
        (*node)->noted = (*node)->seen.version;
    }
    learn(folder, &last);
}

enum save_ending recall_ending(const struct watched *folder)
{
    const struct sync_record *record = &folder->state.record;
    bool has_died = record->died_ns != 0;
    VEC_EACH(item, &folder->tree.pending) {
        const struct node *node = *item;
        has_died &= !node_is_member(node) || node->seen.version.ctime_ns <= record->died_ns;
    }
    return !has_died             ? SAVE_ENDING_USER
           : record->is_in_doubt ? SAVE_ENDING_REBOOTED
                                 : SAVE_ENDING_CRASHED;
}
