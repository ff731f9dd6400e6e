#include "mirror/settle/crash_doubt.h"

#include "base/clock.h"
#include "base/str.h"
#include "mirror/settle/save_complete.h"
#include "mirror/settle/settle.h"

void crash_doubt_cast_doubt(struct file_tree *folder, int64_t ended_ms)
{
    /* Of files that nobody watched, only the last to change can have been in progress. */
    int64_t newest_ms = INT64_MIN;
    VEC_EACH(node, &folder->pending) {
        if (node_is_data(*node) && (*node)->changed_ms <= ended_ms) {
            newest_ms = MAX(newest_ms, (*node)->changed_ms);
        }
    }
    const struct node *dir = NULL;
    bool is_complete = false;
    VEC_EACH(item, &folder->pending) {
        struct node *node = *item;
        if (!node_is_data(node) || node->renamed ||
            (!node->writing && node->changed_ms > newest_ms)) {
            continue;
        }
        if (node->parent != dir) {
            dir = node->parent;
            is_complete = save_complete_by_layout(folder, dir) == SAVE_COMPLETE;
        }
        bool is_recent = (node->probed ? ended_ms : newest_ms) - node->changed_ms <
                         (node_has_shrunk(node) ? SETTLE_SHRUNK_QUIET_MS : SETTLE_QUIET_MS);
        /* On a shared prefix a shard waits for its list, which follows the last shard's end. */
        bool is_vouched_for = (is_complete && frameworks_rank(node_name(node)) == RANK_DATA) ||
                              (folder->hosts > 1 && frameworks_list_of(node_name(node)));
        node->doubted |= node->writing || (is_recent && !is_vouched_for);
    }
}

static bool had_whole_forerunner(const struct file_tree *folder, const struct node *node)
{
    SCOPED(freep) char *shape = frameworks_shape(node->path);
    MAP_EACH(item, &folder->manifest->entries) {
        SCOPED(freep)
        char *other =
            ((const struct entry *)item->value)->checked ? frameworks_shape(item->key) : NULL;
        if (str_eq(other, shape)) {
            return true;
        }
    }
    return false;
}

bool crash_doubt_is_evident(const struct file_tree *folder)
{
    VEC_EACH(item, &folder->pending) {
        const struct node *node = *item;
        if (node->temporary) {
            continue;
        }
        if (node_is_data(node) && node_is_torn(node) && had_whole_forerunner(folder, node)) {
            return true;
        }
        if (node->seen.type == ENTRY_DIR && node->serial && node->held_files == 0 &&
            save_complete_by_layout(folder, node) == SAVE_INCOMPLETE &&
            save_complete_previous(node, true)) {
            return true;
        }
    }
    return false;
}

bool crash_doubt_is_last_news(const struct file_tree *folder)
{
    VEC_EACH(node, &folder->pending) {
        if (node_is_data(*node) && settle_is_after_death(folder, (*node)->changed_ms)) {
            return false;
        }
    }
    return folder->died_ms != NEVER_MS;
}
