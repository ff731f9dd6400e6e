#include "mirror/offer.h"

#include "base/clock.h"
#include "base/str.h"

/* A file that stays open for this long is no part of a save. */
#define BYSTANDER_MS (10 * MINUTE_MS)

static bool is_running(const struct mirror_state *mirror, enum settle_phase phase)
{
    return phase == SETTLE_RUNNING && !mirror->halted_ms;
}

/* One file of each kind in each save stands for the rest. */
static void list_busy(const struct file_tree *folder, const struct map *offered, struct strv *busy)
{
    SCOPED(map_done) struct map kinds = {0};
    int64_t long_ago_ms = clock_now_ms() - BYSTANDER_MS;
    for (size_t i = folder->pending.len; i-- > 0 && busy->len < PENDING_PARTS_MAX_BUSY;) {
        const struct node *node = folder->pending.items[i];
        if (!node_is_member(node) || map_has(offered, node->path) ||
            ((node->writing || node->temporary) && node->since_ms < long_ago_ms &&
             node->grew_ms < long_ago_ms)) {
            continue;
        }
        SCOPED(save_name_done) struct save_name place = save_name_of(node->path, false);
        SCOPED(freep) char *kind = xasprintf("%s//%s", place.save, place.shape);
        if (!map_has(&kinds, kind)) {
            map_put(&kinds, kind, NULL);
            strv_add(busy, node->path);
        }
    }
}

void offer_pace(struct mirror_state *mirror)
{
    struct file_tree *folder = &mirror->folder;
    int64_t offered_ms = TAKE_AND_SET(mirror->offered_ms, 0);
    VEC_EACH(node, &folder->pending) {
        folder->is_paced |=
            offered_ms > 0 && node_is_member(*node) && (*node)->since_ms < offered_ms;
    }
    folder->is_paced = folder->is_paced && member_is_ahead(mirror->member);
}

bool offer_announce(struct mirror_state *mirror, enum settle_phase phase, struct progress *progress,
                    struct error *err)
{
    SCOPED(offer_done)
    struct offer offer = {.alive_ms = is_running(mirror, phase) ? clock_wall_ms() : 0};
    list_busy(&mirror->folder, &(struct map){0}, &offer.busy);
    VEC_EACH(node, &mirror->folder.pending) {
        if (node_is_member(*node) && (*node)->verdict == VERDICT_COMMIT) {
            offer.sending_ms = clock_wall_ms();
        }
    }
    bool is_urgent = phase != SETTLE_RUNNING || offer.sending_ms > 0;
    return member_offer(mirror->member, &offer, is_urgent, progress, err);
}

/* A file that another host wrote goes only in the version that was here. */
static void describe_removal(const struct file_tree *folder, const struct node *node,
                             struct piece *piece)
{
    bool is_folder = node->stored->type == ENTRY_DIR;
    /* One that only the sync state knows of has no time. The time is rounded up, past the error of
     * its conversion, since files have finer times and what came just before must count as
     * older. */
    int64_t removed_ns =
        (clock_to_wall_ms(node->changed_ms ?: clock_now_ms()) + 2) * MILLISECOND_NS;
    int64_t held_ns = node->stored->mtime_ns;
    piece->entry.mtime_ns = node->foreign && !is_folder ? held_ns : MAX(removed_ns, held_ns);
    SCOPED(save_name_done) struct save_name place = save_name_of(node->path, is_folder);
    SCOPED(freep) char *root_path = xstrndup(node->path, place.save_len);
    const struct node *root = file_tree_find(folder, root_path);
    if (node->counted && root && root->seen.type == ENTRY_NONE) {
        piece->swept_ns = MAX(removed_ns, held_ns);
    }
}

bool offer_make(struct mirror_state *mirror, const struct changes *changes, enum settle_phase phase,
                struct progress *progress, struct error *err)
{
    SCOPED(offer_done)
    struct offer offer = {.alive_ms = is_running(mirror, phase) ? clock_wall_ms() : 0};
    SCOPED(map_done) struct map offered = {0};
    int64_t since_ms = NEVER_MS;
    VEC_EACH(change, changes) {
        const struct node *node = change->node;
        if (!change->is_aside && change->state != CHANGE_SKIPPED) {
            map_put(&offered, node->path, NULL);
            mirror->offered_ms = node_is_member(node) ? clock_now_ms() : mirror->offered_ms;
        }
        if (!change_needs_record(change) || change->state == CHANGE_SAME) {
            continue;
        }
        struct piece piece = {
            .path = xstrdup(node->path), .entry = change->entry, .gap_ns = node->gap_ns};
        piece.entry.target = xstrdup(change->entry.target);
        piece.entry.side = xstrdup(change->entry.side);
        strv_extend(&piece.needs, change->needs.items);
        if (node_is_removal(node)) {
            describe_removal(&mirror->folder, node, &piece);
        } else if (node_is_late(node)) {
            since_ms = MIN(since_ms, node->since_ms);
        }
        VEC_PUSH(&offer.pieces, piece);
    }
    offer.since_ms = since_ms == NEVER_MS ? 0 : clock_to_wall_ms(since_ms);
    list_busy(&mirror->folder, &offered, &offer.busy);
    return member_offer(mirror->member, &offer, true, progress, err);
}
