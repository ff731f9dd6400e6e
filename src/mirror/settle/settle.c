#include "mirror/settle/settle.h"

#include "base/clock.h"
#include "base/units.h"
#include "mirror/settle/deletions.h"
#include "mirror/settle/save_complete.h"
#include "mirror/settle/saved_together.h"

/* The rest that a rewritten file needs shrinks from the first of these to nothing at the second,
 * so that the first pause to satisfy it is the longest in the writer's cycle. */
#define HURRY_FROM_MS (2 * SECOND_MS)
#define HURRY_UNTIL_MS (5 * SECOND_MS)

/* For a file that may or may not be of the same save. */
#define NEIGHBOUR_WAIT_MS (10 * SECOND_MS)

#define SUSPECT_WAIT_MS (5 * MINUTE_MS)
#define LONGEST_WAIT_MS (10 * MINUTE_MS)
#define GROWING_MIN_MS (2 * SECOND_MS)
#define GROWING_MAX_MS (20 * SECOND_MS)

enum { MAX_BLOCKERS = 64, MAX_GROWING_A_COMMIT = 1000 };

/* Facts about a folder, for the length of one judgement. */
enum {
    IS_JUDGED = 1 << 0,
    IS_SAVE = 1 << 1,    /* what is below goes in one commit */
    IS_OUTER = 1 << 2,   /* and that holds even for the saves inside it */
    IS_HELD_UP = 1 << 3, /* a save that is not ready */
    HAS_WAITING = 1 << 4,
    HAS_COMMITTED = 1 << 5,
};

struct judge {
    struct file_tree *folder;
    int64_t now_ms;
    enum settle_phase phase;
    bool hopeful;
    struct nodes blockers; /* files outside any save that are not ready */
};

static uint8_t *marks(const struct judge *judge, struct node *dir)
{
    if (dir->judged != judge->folder->judgement) {
        dir->judged = judge->folder->judgement;
        dir->marks = 0;
    }
    return &dir->marks;
}

static bool is_running(const struct judge *judge)
{
    return judge->phase == SETTLE_RUNNING;
}

bool settle_is_after_death(const struct file_tree *folder, int64_t changed_ms)
{
    return changed_ms - SETTLE_QUIET_MS > folder->died_ms;
}

/* Until when the author of a change has had time to go on. A dead one's silence says nothing. */
static int64_t writers_time_ms(const struct judge *judge, int64_t changed_ms)
{
    bool is_dead =
        judge->phase == SETTLE_END_ABNORMAL && !settle_is_after_death(judge->folder, changed_ms);
    return is_dead ? MIN(judge->now_ms, judge->folder->died_ms) : judge->now_ms;
}

/* It keeps changing, but far too slowly to be a save. */
static bool is_trickling(const struct node *node)
{
    return node->changed_ms - node->grew_ms > NEIGHBOUR_WAIT_MS;
}

static int64_t quiet_needed_ms(const struct node *node, int64_t now_ms)
{
    if (node->rewrites < 2) {
        return is_trickling(node) ? 0 : SETTLE_QUIET_MS;
    }
    int64_t left_ms = HURRY_UNTIL_MS - (now_ms - node->since_ms);
    return MIN(SETTLE_QUIET_MS * MAX(left_ms, 0) / (HURRY_UNTIL_MS - HURRY_FROM_MS),
               SETTLE_QUIET_MS);
}

bool settle_is_restless(const struct node *node, int64_t now_ms)
{
    return quiet_needed_ms(node, now_ms) == 0 && now_ms - node->changed_ms < SETTLE_QUIET_MS;
}

static bool has_rested(const struct node *node, int64_t now_ms)
{
    return MAX(now_ms - node->changed_ms, 0) >= quiet_needed_ms(node, now_ms);
}

bool settle_wants_probe(const struct node *node, const struct settle_moment *moment)
{
    if (!node_is_data(node) || (node->probed && !node->writing && !node->problem)) {
        return false;
    }
    return moment->phase != SETTLE_RUNNING ||
           (!node->temporary && !settle_is_restless(node, moment->now_ms) &&
            moment->now_ms - node->changed_ms >= quiet_needed_ms(node, moment->now_ms) / 2);
}

static const char still_changing[] = "is still changing";

/* Why this version of the file is not fit to be committed, whatever its neighbours do. */
static const char *flaw_of(const struct judge *judge, const struct node *node)
{
    bool clean = judge->phase == SETTLE_END_CLEAN;
    if (node->problem) {
        return node->problem;
    }
    if (node->temporary && !clean) {
        return "has a temporary name";
    }
    if (node->seen.type != ENTRY_FILE ||
        (judge->hopeful && settle_is_restless(node, judge->now_ms))) {
        return NULL;
    }
    if (node->doubted && node->format != CHECKPOINT_WHOLE) {
        return "may have been cut short when its writer died";
    }
    if (clean) {
        return NULL;
    }
    if (node->writing || !node->probed) {
        return node->writing ? "is still open for writing" : still_changing;
    }
    return node_is_torn(node) && judge->folder->manifest ? "is cut short" : NULL;
}

static const char *own_reason(const struct judge *judge, const struct node *node)
{
    const char *flaw = flaw_of(judge, node);
    if (flaw || judge->phase == SETTLE_END_CLEAN) {
        return flaw;
    }
    if (is_running(judge) && !has_rested(node, judge->now_ms)) {
        return still_changing;
    }
    if (is_running(judge) && judge->folder->is_paced) {
        return "is waiting for the other hosts to store the save before it";
    }
    if (is_running(judge) && node_has_shrunk(node) && node->rewrites < 2 &&
        judge->now_ms - node->changed_ms < SETTLE_SHRUNK_QUIET_MS) {
        return "is smaller than it was";
    }
    return judge->folder->manifest && save_complete_lacks_index(judge->folder, node)
               ? "is waiting for its index"
               : NULL;
}

static int64_t newest_change_ms(const struct node *dir)
{
    int64_t newest_ms = dir->changed_ms;
    for (const struct node *node = dir->first; node && !node->growth; node = node->next) {
        int64_t changed_ms = newest_change_ms(node);
        newest_ms = MAX(newest_ms, changed_ms);
    }
    return newest_ms;
}

/* Whether the script has shown that it is done with a save that looks unfinished. */
static bool is_given_up_on(const struct judge *judge, const struct node *dir,
                           const struct node *previous)
{
    int64_t changed_ms = newest_change_ms(dir);
    bool rotated = previous && previous->seen.type == ENTRY_NONE && dir->first &&
                   previous->changed_ms > changed_ms + SETTLE_QUIET_MS / 10 && is_running(judge);
    return rotated || writers_time_ms(judge, changed_ms) - changed_ms >= SUSPECT_WAIT_MS ||
           save_complete_has_next(dir);
}

static bool lags_previous(const struct judge *judge, const struct node *dir,
                          const struct node *previous)
{
    return previous && save_complete_is_part_of(dir, previous) &&
           !is_given_up_on(judge, dir, previous);
}

static void judge_folder(const struct judge *judge, struct node *dir)
{
    uint8_t *facts = marks(judge, dir);
    if (*facts & IS_JUDGED) {
        return;
    }
    *facts |= IS_JUDGED;
    dir->reason = NULL;
    enum save_state state = save_complete_by_layout(judge->folder, dir);
    if (state != SAVE_UNKNOWN && dir->parent) {
        *facts |= IS_SAVE | IS_OUTER;
    }
    if (state == SAVE_INCOMPLETE || (state == SAVE_SUSPECT && !is_given_up_on(judge, dir, NULL))) {
        dir->reason = "belongs to a save whose last file has not been written";
    }
    bool is_new = dir->serial && dir->held_files == 0;
    if (is_new && (!is_running(judge) || judge->now_ms - dir->since_ms < LONGEST_WAIT_MS)) {
        const struct node *committed = save_complete_previous(dir, true);
        /* To a single look, folders that merely differ must not seem unfinished. */
        const struct node *local =
            judge->phase == SETTLE_END_UNKNOWN ? NULL : save_complete_previous(dir, false);
        *facts |= IS_SAVE | (committed || local ? IS_OUTER : 0);
        if (!dir->reason && state != SAVE_COMPLETE &&
            (lags_previous(judge, dir, committed) || lags_previous(judge, dir, local))) {
            dir->reason = "belongs to a save that lacks files of the one before it";
        }
    }
}

/* The folder whose content goes in one commit with `node`, or NULL. */
static struct node *save_of(const struct judge *judge, struct node *node)
{
    struct node *save = NULL;
    const char *reason = NULL;
    for (struct node *dir = node->seen.type == ENTRY_DIR ? node : node->parent; dir && dir->parent;
         dir = dir->parent) {
        judge_folder(judge, dir);
        if (dir->marks & (save ? IS_OUTER : IS_SAVE)) {
            save = dir;
            reason = dir->reason ?: reason;
        }
    }
    if (save) {
        save->reason = reason;
    }
    return save;
}

/* Whether `other`, which is not ready, may be part of the same save as `node`, which is. */
static bool holds_up(const struct judge *judge, const struct node *other, const struct node *node)
{
    int64_t rested_ms = judge->now_ms - node->changed_ms;
    bool is_growing = judge->now_ms - other->grew_ms < NEIGHBOUR_WAIT_MS && other->grown_size > 0;
    if (is_running(judge) && settle_is_restless(other, judge->now_ms)) {
        return saved_together_last_time(node, other) &&
               judge->now_ms - node->since_ms < SAVED_TOGETHER_WINDOW_MS;
    }
    /* It stalled before this save, or it is something that the script keeps open throughout. */
    if (node->changed_ms > other->changed_ms + NEIGHBOUR_WAIT_MS ||
        (other->writing && !is_growing &&
         node->changed_ms > other->since_ms + SAVED_TOGETHER_WINDOW_MS)) {
        return false;
    }
    if (node->serial && other->serial && !(node->counted && other->counted)) {
        return node->serial == other->serial;
    }
    if (saved_together_last_time(node, other)) {
        return true;
    }
    return is_running(judge) && !other->problem &&
           judge->now_ms - node->since_ms < LONGEST_WAIT_MS &&
           (rested_ms < NEIGHBOUR_WAIT_MS || is_growing) &&
           (node->rewrites < 2 || other->rewrites >= 2 || is_growing);
}

static bool awaits_mate(const struct judge *judge, const struct node *node)
{
    bool is_expected =
        is_running(judge) || (judge->phase == SETTLE_END_ABNORMAL &&
                              !settle_is_after_death(judge->folder, node->changed_ms));
    return is_expected && saved_together_is_awaited(node, writers_time_ms(judge, node->changed_ms));
}

static const char *loose_reason(const struct judge *judge, struct node *node)
{
    struct node *root = judge->folder->root;
    judge_folder(judge, root);
    if (root->reason &&
        (node->frameworks || frameworks_rank(node_name(node)) == RANK_MARKER ||
         writers_time_ms(judge, node->changed_ms) - node->changed_ms < NEIGHBOUR_WAIT_MS)) {
        return root->reason;
    }
    VEC_EACH(other, &judge->blockers) {
        if (holds_up(judge, *other, node) ||
            ((*other)->frameworks && node->parent == (*other)->parent &&
             (node->frameworks || frameworks_rank(node_name(node)) == RANK_MARKER))) {
            return "belongs to a save with an unfinished file";
        }
    }
    return NULL;
}

static bool keeps_saves_whole(const struct judge *judge)
{
    return judge->folder->manifest != NULL;
}

static void decide(const struct judge *judge, struct node *node, const char *reason)
{
    bool stays =
        is_running(judge) || node->problem || (judge->phase == SETTLE_END_UNKNOWN && node->writing);
    node->reason = reason;
    node->verdict = !reason ? VERDICT_COMMIT : stays ? VERDICT_WAIT : VERDICT_ASIDE;
}

/* First each file by itself. One that is not ready holds up its save or its neighbours. */
static void judge_alone(struct judge *judge, struct node *node)
{
    const char *reason = own_reason(judge, node);
    if (!reason && awaits_mate(judge, node)) {
        reason = "is waiting for the files that were last saved with it";
    }
    bool is_last_upload = !keeps_saves_whole(judge) && !is_running(judge) && !node->problem;
    decide(judge, node, is_last_upload ? NULL : reason);
    if (!reason || !keeps_saves_whole(judge) || judge->phase == SETTLE_END_CLEAN) {
        return;
    }
    struct node *save = save_of(judge, node);
    bool is_litter = node->temporary && is_running(judge) &&
                     judge->now_ms - node->changed_ms > NEIGHBOUR_WAIT_MS;
    bool is_bystander = save && is_running(judge) && (node->writing || is_trickling(node)) &&
                        (judge->now_ms - node->since_ms > LONGEST_WAIT_MS ||
                         (is_trickling(node) && !(save->marks & IS_OUTER)));
    if (is_litter || is_bystander) {
        return;
    }
    if (save) {
        save->marks |= IS_HELD_UP;
    } else if (judge->blockers.len < (reason == still_changing ? MAX_BLOCKERS : 2 * MAX_BLOCKERS)) {
        VEC_PUSH(&judge->blockers, node);
    }
}

static const char *save_reason(const struct node *save)
{
    return save->reason
               ?: (save->marks & IS_HELD_UP ? "belongs to a save with an unfinished file" : NULL);
}

static void judge_together(const struct judge *judge, struct node *node)
{
    const struct node *save = save_of(judge, node);
    if (!save) {
        decide(judge, node, loose_reason(judge, node));
    } else {
        decide(judge, node, save_reason(save));
    }
}

static void judge_pointer(const struct judge *judge, struct node *pointer)
{
    struct node *target = file_tree_resolve(judge->folder, pointer);
    if (!target || target == judge->folder->root) {
        return;
    }
    const struct node *save = target->seen.type == ENTRY_DIR ? save_of(judge, target) : NULL;
    bool is_ready =
        save ? !save_reason(save)
             : !node_is_member(target) || !target->slot || target->verdict == VERDICT_COMMIT;
    if (!is_ready) {
        decide(judge, pointer, "points to a save that is not complete");
    }
}

static void judge_growing(const struct judge *judge, struct node *node, size_t *count)
{
    /* The whole file goes each time: about once a second for each megabyte. */
    int64_t every_ms = MIN(GROWING_MIN_MS + node->seen.stamp.size / KIB, GROWING_MAX_MS);
    const struct node *save =
        keeps_saves_whole(judge) && judge->phase != SETTLE_END_CLEAN ? save_of(judge, node) : NULL;
    /* It would bring the folder of an unfinished save into the commit. */
    bool would_mislead = save && save->frameworks && save->held_files == 0 && save_reason(save);
    if (node->problem && is_running(judge) && judge->now_ms - node->since_ms < every_ms) {
        decide(judge, node, node->problem);
    } else if (would_mislead) {
        decide(judge, node, save_reason(save));
    } else if (node->temporary && keeps_saves_whole(judge) && judge->phase != SETTLE_END_CLEAN) {
        decide(judge, node, "has a temporary name");
    } else if (is_running(judge) &&
               (judge->now_ms - node->since_ms < every_ms || ++*count > MAX_GROWING_A_COMMIT)) {
        decide(judge, node, "is due for its next upload");
    } else {
        decide(judge, node, NULL);
    }
}

static void judge_removal(const struct judge *judge, struct node *node, bool allowed)
{
    struct node *above = node->parent;
    while (above->seen.type == ENTRY_NONE) {
        above = above->parent;
    }
    if (above->seen.type != ENTRY_DIR) {
        allowed = above->verdict == VERDICT_COMMIT; /* a file has taken its folder's name */
    } else if (judge->phase == SETTLE_END_ABNORMAL && above->serial && node->counted &&
               !(*marks(judge, above) & HAS_COMMITTED)) {
        allowed = false; /* the writer may have died half-way through removing a save */
    }
    node->reason = NULL;
    node->verdict = allowed && node_is_removal(node) ? VERDICT_COMMIT : VERDICT_WAIT;
}

static void mark_parents(const struct judge *judge, const struct node *node)
{
    uint8_t mark = node->verdict == VERDICT_COMMIT ? HAS_COMMITTED : HAS_WAITING;
    for (struct node *dir = node->parent; dir && !(*marks(judge, dir) & mark); dir = dir->parent) {
        dir->marks |= mark;
    }
}

/* A folder's own record goes with its content, and by itself only once nothing is going on. */
static void judge_idle_folder(const struct judge *judge, struct node *dir)
{
    bool waits = dir->problem || *marks(judge, dir) & HAS_WAITING;
    if (judge->phase != SETTLE_END_CLEAN && !waits) {
        const struct node *save = save_of(judge, dir);
        bool may_fill = save == dir && !dir->first && judge->phase != SETTLE_END_UNKNOWN &&
                        writers_time_ms(judge, dir->changed_ms) - dir->changed_ms < SUSPECT_WAIT_MS;
        waits = dir->temporary || may_fill || (save && save_reason(save)) ||
                (is_running(judge) && judge->now_ms - dir->changed_ms < SETTLE_QUIET_MS);
    }
    dir->verdict = waits ? VERDICT_WAIT : VERDICT_COMMIT;
}

static void judge_files(struct judge *judge)
{
    const struct nodes *pending = &judge->folder->pending;
    VEC_EACH(node, pending) {
        (*node)->verdict = VERDICT_WAIT;
        if (node_is_member(*node)) {
            judge_alone(judge, *node);
        }
    }
    bool together = keeps_saves_whole(judge) && judge->phase != SETTLE_END_CLEAN;
    size_t growing = 0;
    VEC_EACH(node, pending) {
        if (together && node_is_member(*node) && (*node)->verdict == VERDICT_COMMIT) {
            judge_together(judge, *node);
        } else if ((*node)->seen.type == ENTRY_FILE && (*node)->growth) {
            judge_growing(judge, *node, &growing);
        }
    }
    VEC_EACH(node, pending) {
        if (together && (*node)->target && (*node)->verdict == VERDICT_COMMIT) {
            judge_pointer(judge, *node);
        }
        if ((*node)->seen.type == ENTRY_FILE || (*node)->seen.type == ENTRY_LINK) {
            mark_parents(judge, *node);
        }
    }
}

static void judge_rest(const struct judge *judge)
{
    const struct nodes *pending = &judge->folder->pending;
    VEC_EACH(node, pending) {
        judge->folder->is_silent &= !node_is_member(*node) || (*node)->verdict != VERDICT_COMMIT;
    }
    bool removals_allowed =
        !judge->folder->is_silent && deletions_are_due(judge->folder, judge->phase, judge->now_ms);
    VEC_EACH(node, pending) {
        if ((*node)->seen.type == ENTRY_NONE) {
            judge_removal(judge, *node, removals_allowed);
        } else if ((*node)->seen.type == ENTRY_DIR) {
            judge_idle_folder(judge, *node);
        }
    }
    VEC_EACH(node, pending) {
        if ((*node)->verdict == VERDICT_COMMIT) {
            mark_parents(judge, *node);
        }
    }
    VEC_EACH(node, pending) {
        if ((*node)->seen.type == ENTRY_DIR && (*node)->parent &&
            *marks(judge, *node) & HAS_COMMITTED) {
            (*node)->verdict = VERDICT_COMMIT;
        }
    }
}

void settle(struct file_tree *folder, const struct settle_moment *moment)
{
    struct judge judge = {folder, moment->now_ms, moment->phase, moment->hopeful, {0}};
    folder->judgement++;
    judge_files(&judge);
    if (keeps_saves_whole(&judge)) {
        judge_rest(&judge);
    }
    free(judge.blockers.items);
}
