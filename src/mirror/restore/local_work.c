#include "mirror/restore/local_work.h"

#include "base/str.h"

void local_work_done(struct local_work *work)
{
    map_done(&work->unwanted);
    map_done(&work->stored);
}

static bool is_pending_member(const struct node *node)
{
    return node->slot && node_is_member(node);
}

static bool find_stored(struct local_work *work, const struct watched *folder,
                        const struct local_work_query *query, const struct save *save,
                        struct progress *progress, struct error *err)
{
    SCOPED(view_done) struct view view = {0};
    if (!view_add(&view, query->segments, &save->journal, progress, err)) {
        return false;
    }
    bool is_later = save->state != SAVE_STATE_UNFINISHED &&
                    (!query->save || save->number > query->save->number);
    VEC_EACH(item, &folder->tree.pending) {
        const struct node *node = *item;
        const struct held_file *file = map_get(&folder->state.files, node->path);
        const struct entry *entry = view_get(&view, node->path);
        if (file && entry && is_pending_member(node) &&
            file_version_equal(&file->status.version, &node->seen.version) &&
            entry->mtime_ns == node->seen.version.mtime_ns &&
            (entry->type == ENTRY_LINK || entry->size == node->seen.version.size)) {
            map_put(&work->stored, node->path, NULL);
            if (is_later) {
                map_put(&work->unwanted, node->path, NULL);
            }
        }
    }
    return true;
}

/* A folder that no mirror has known may hold anything, so only the files of known saves are
 * judged. */
static void find_unfinished(struct local_work *work, struct watched *folder)
{
    struct settle *settle = &folder->settle;
    bool is_known = folder->state.is_known || folder->state.record.is_in_doubt;
    enum save_ending ending = is_known ? recall_ending(folder) : SAVE_ENDING_DETACHED;
    struct nodes vouched = {0};
    recall_vouched(folder, &vouched);
    VEC_EACH(item, &folder->tree.pending) {
        struct node *node = *item;
        if (recall_was_committed(folder, node) ||
            (!is_known && !save_tracker_knows(settle_tracker_of(settle, node->path), node->path))) {
            node->noted = node->seen.version;
        }
    }
    free(vouched.items);
    int64_t now_ms = clock_now_ms();
    folder->settle.has_ended = true;
    watched_look(folder, now_ms);
    if (ending == SAVE_ENDING_CRASHED) {
        settle_doubt(&folder->settle);
    }
    bool is_whole = save_tracker_end(&settle->tracker, ending, now_ms).evidence;
    bool is_best_whole = save_tracker_end(&settle->occasional, ending, now_ms).evidence;
    VEC_EACH(item, &folder->tree.pending) {
        const struct node *node = *item;
        bool is_in_save = settle_tracks(settle, node->path) &&
                          !(frameworks_is_occasional(node->path) ? is_best_whole : is_whole);
        if (is_pending_member(node) && !node->habit.is_open &&
            (is_in_save ||
             (ending == SAVE_ENDING_REBOOTED && !recall_was_committed(folder, node)))) {
            map_put(&work->unwanted, node->path, NULL);
        }
    }
}

bool local_work_judge(struct local_work *work, struct watched *folder,
                      const struct local_work_query *query, struct progress *progress,
                      struct error *err)
{
    const struct sync_state *state = &folder->state;
    if (folder->tree.pending.len == 0) {
        return true;
    }
    VEC_EACH(save, &query->head->saves) {
        if (state->is_known && save != query->save &&
            !find_stored(work, folder, query, save, progress, err)) {
            return false;
        }
    }
    /* What one host has beyond the save may be a part, and the others must not go on from
     * another. */
    if (state->is_known && (query->is_exact || state->record.hosts > 1)) {
        VEC_EACH(node, &folder->tree.pending) {
            if (is_pending_member(*node)) {
                map_put(&work->unwanted, (*node)->path, NULL);
            }
        }
    } else if (state->is_known || state->record.is_in_doubt || query->is_for_script) {
        if (!recall_saves(folder, query->segments, query->head, query->save, NULL, progress, err)) {
            return false;
        }
        find_unfinished(work, folder);
    }
    return true;
}
