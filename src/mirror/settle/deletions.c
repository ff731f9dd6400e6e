#include "mirror/settle/deletions.h"

#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "mirror/naming/save_name.h"

#define SAME_AGE_MS (30 * SECOND_MS)
#define BATCH_MS (10 * SECOND_MS) /* the longest that we wait for deletes to stop coming */
#define UNREPLACED_WAIT_MS (10 * MINUTE_MS)

static bool is_due(const struct node *node)
{
    return node->slot && node->verdict == VERDICT_COMMIT;
}

static bool will_be_committed(const struct node *node)
{
    return node_is_data(node) && (node->counted || is_due(node));
}

/* The largest of the files that are to go. */
struct vacancy {
    const struct node *gone;
    const char *shape;
    bool is_shared;     /* other hosts commit too */
    bool has_candidate; /* a save that is not ready may be what it made room for */
};

static bool is_of_later_save(const struct node *node, const struct node *gone)
{
    SCOPED(save_name_done) struct save_name ours = save_name_of(node->path, false);
    SCOPED(save_name_done) struct save_name theirs = save_name_of(gone->path, false);
    return str_eq(ours.series, theirs.series) && strverscmp(ours.save, theirs.save) > 0;
}

/* Whether `node` can stand in for the one that is gone, as something to resume from. */
static bool replaces(const struct node *node, const struct vacancy *vacancy)
{
    const struct node *gone = vacancy->gone;
    /* What is left of a save that is being removed is no replacement for it. */
    bool is_remnant = node->parent == gone->parent && node->parent->serial && !node->slot &&
                      node->serial == gone->serial;
    if (!will_be_committed(node) || is_remnant) {
        return false;
    }
    int64_t written_ns = is_due(node) ? node->seen.stamp.mtime_ns : node->stored->mtime_ns;
    if (vacancy->has_candidate && written_ns < gone->stored->mtime_ns) {
        return false;
    }
    /* Our copy of another host's file stays here when that host takes it out of the commit. */
    if (vacancy->is_shared && node->foreign && !is_due(node) && !is_of_later_save(node, gone)) {
        return false;
    }
    if (node->seen.stamp.size >= gone->stored->size / 2 &&
        node->seen.stamp.mtime_ns / 1000000 >= gone->stored->mtime_ns / 1000000 - SAME_AGE_MS) {
        return true;
    }
    SCOPED(freep)
    char *shape = node->serial || node->parent->serial ? frameworks_shape(node->path) : NULL;
    return str_eq(shape, vacancy->shape);
}

static bool is_replaced(const struct file_tree *folder, const struct node *gone, bool has_candidate)
{
    SCOPED(freep) char *shape = frameworks_shape(gone->path);
    struct vacancy vacancy = {gone, shape, folder->hosts > 1, has_candidate};
    VEC_EACH(node, &folder->pending) {
        if (replaces(*node, &vacancy)) {
            return true;
        }
    }
    MAP_EACH(item, &folder->nodes) {
        if (replaces(item->value, &vacancy)) {
            return true;
        }
    }
    return false;
}

static bool has_survivor(const struct file_tree *folder)
{
    MAP_EACH(item, &folder->nodes) {
        if (will_be_committed(item->value)) {
            return true;
        }
    }
    return false;
}

/* Whether the commit would be left with a pointer to what is being removed. */
static bool strands_pointer(const struct file_tree *folder)
{
    MAP_EACH(item, &folder->pointers) {
        const struct node *pointer = item->value;
        const struct node *target = file_tree_resolve(folder, pointer);
        if ((target && node_is_removal(target)) ||
            (pointer->slot && pointer->held && pointer->verdict != VERDICT_COMMIT)) {
            return true;
        }
    }
    return false;
}

struct removals {
    size_t count;
    const struct node *largest; /* of the data files */
    bool has_lone_link;         /* which Lightning removes before it makes the next */
    bool others_wait;
    int64_t last_waiting_ms; /* when the newest of those began to */
    int64_t oldest_ms;
    int64_t newest_ms;
};

static struct removals survey_removals(const struct file_tree *folder)
{
    struct removals all = {
        .last_waiting_ms = INT64_MIN, .oldest_ms = INT64_MAX, .newest_ms = INT64_MIN};
    VEC_EACH(item, &folder->pending) {
        const struct node *node = *item;
        if (node_is_member(node) && node->verdict != VERDICT_COMMIT) {
            all.others_wait = true;
            all.last_waiting_ms = MAX(all.last_waiting_ms, node->since_ms);
        }
        if (!node_is_removal(node)) {
            continue;
        }
        all.count++;
        all.oldest_ms = MIN(all.oldest_ms, node->changed_ms);
        all.newest_ms = MAX(all.newest_ms, node->changed_ms);
        all.has_lone_link |= node->stored->type == ENTRY_LINK &&
                             node->parent->seen.type == ENTRY_DIR &&
                             frameworks_rank(node_name(node)) == RANK_POINTER;
        if (node->counted && (!all.largest || node->stored->size > all.largest->stored->size)) {
            all.largest = node;
        }
    }
    return all;
}

bool deletions_are_due(const struct file_tree *folder, enum settle_phase phase, int64_t now_ms)
{
    struct removals all = survey_removals(folder);
    if (all.count == 0) {
        return false;
    }
    bool in_progress =
        now_ms - all.newest_ms < SETTLE_QUIET_MS && now_ms - all.oldest_ms < BATCH_MS;
    if (phase == SETTLE_RUNNING && in_progress) {
        return false;
    }
    /* A save that makes room for itself first may take long, or hang. */
    bool may_be_replaced = all.last_waiting_ms >= all.oldest_ms - SAME_AGE_MS;
    if (all.largest && !all.has_lone_link && !strands_pointer(folder) &&
        is_replaced(folder, all.largest, may_be_replaced)) {
        return true;
    }
    bool is_meant = phase == SETTLE_RUNNING
                        ? now_ms - all.oldest_ms >= UNREPLACED_WAIT_MS && !may_be_replaced
                        : phase != SETTLE_END_ABNORMAL && !all.others_wait;
    return (is_meant || (!all.largest && !all.has_lone_link)) && has_survivor(folder);
}
