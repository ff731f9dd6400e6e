#include "mirror/settle/settle.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "mirror/local/database_copy.h"

#define REAL_SAVE_BYTES (64 * KIB)

enum { REMOVAL_REST_MS = 500, LONG_OPEN_MS = 1000, COMPARABLE_SHARE = 4, LOCK_BYTES = 64 };

void settle_init(struct settle *settle, struct file_tree *tree, int64_t fixed_gap_ms, size_t host,
                 size_t hosts)
{
    *settle = (struct settle){.tree = tree, .removed_ms = NEVER_MS};
    save_tracker_init(&settle->tracker, fixed_gap_ms, host, hosts);
    save_tracker_init(&settle->occasional, fixed_gap_ms, host, hosts);
}

struct save_tracker *settle_tracker_of(struct settle *settle, const char *path)
{
    return frameworks_is_occasional(path) ? &settle->occasional : &settle->tracker;
}

bool settle_tracks(struct settle *settle, const char *path)
{
    const struct save_tracker *tracker = settle_tracker_of(settle, path);
    return save_files_find(&tracker->files, path) || save_tracker_excludes(tracker, path);
}

bool settle_is_settled(const struct settle *settle)
{
    return save_tracker_is_settled(&settle->tracker) &&
           save_tracker_is_settled(&settle->occasional);
}

void settle_progress(struct settle *settle, int64_t at_ms)
{
    save_tracker_progress(&settle->tracker, at_ms);
    save_tracker_progress(&settle->occasional, at_ms);
}

void settle_trouble(struct settle *settle, int64_t at_ms)
{
    settle->tracker.trouble_ms = settle->occasional.trouble_ms = at_ms;
}

void settle_stop(struct settle *settle, int64_t at_ms, int64_t lead_ms)
{
    save_tracker_stop(&settle->tracker, at_ms, lead_ms);
    save_tracker_stop(&settle->occasional, at_ms, lead_ms);
}

void settle_doubt(struct settle *settle)
{
    save_tracker_doubt(&settle->tracker);
    save_tracker_doubt(&settle->occasional);
}

void settle_done(struct settle *settle)
{
    save_tracker_done(&settle->tracker);
    save_tracker_done(&settle->occasional);
    free(settle->open.items);
    *settle = (struct settle){0};
}

bool settle_wants_look(const struct node *node)
{
    bool has_only_grown = node->habit.kind == HABIT_APPENDED && node->habit.is_sure &&
                          node->seen.version.inode == node->noted.inode &&
                          node->seen.version.size > node->noted.size;
    return node->seen.type == ENTRY_FILE && !has_only_grown &&
           (node->had_event || node->habit.is_open || node->problem ||
            !file_version_same_content(&node->seen.version, &node->noted));
}

static struct habit_facts facts_of(struct settle *settle, const struct node *node, int64_t now_ms)
{
    const struct save_tracker *tracker = settle_tracker_of(settle, node->path);
    return (struct habit_facts){.path = node->path,
                                .content = &node->content,
                                .now_ms = now_ms,
                                .is_open = node->habit.is_open,
                                .is_known = save_tracker_knows(tracker, node->path),
                                .repeats = save_tracker_repeats(tracker, node->path),
                                .usual_bytes = MAX(save_tracker_usual_bytes(&settle->tracker),
                                                   save_tracker_usual_bytes(tracker)),
                                .odometer = settle->odometer};
}

static void set_open(struct settle *settle, struct node *node, bool was_open)
{
    if (node->habit.is_open && !was_open) {
        VEC_PUSH(&settle->open, node);
    }
    for (size_t i = settle->open.len; was_open && !node->habit.is_open && i-- > 0;) {
        if (settle->open.items[i] == node) {
            settle->open.items[i] = settle->open.items[--settle->open.len];
        }
    }
}

static void review_open_files(struct settle *settle, bool is_passed, int64_t now_ms)
{
    VEC_EACH(item, &settle->open) {
        struct node *node = *item;
        const struct habit_facts facts = facts_of(settle, node, now_ms);
        bool was_member = node_is_member(node);
        bool is_outlasted = was_member && !settle_tracks(settle, node->path);
        file_habit_review(&node->habit, &facts, is_passed, is_outlasted);
        if (was_member && !node_is_member(node)) {
            save_tracker_forget(settle_tracker_of(settle, node->path), node->path,
                                node->habit.is_sure);
        }
    }
}

/* A change of a database's journal is a change of the database. */
static bool note_companion(struct settle *settle, struct node *node, int64_t now_ms)
{
    SCOPED(freep) char *path = database_of_journal(node->path);
    struct node *database = path ? file_tree_find(settle->tree, path) : NULL;
    if (!database || database->seen.type != ENTRY_FILE ||
        (database->content.kind != CONTENT_SQLITE && database->content.kind != CONTENT_EMPTY)) {
        return node->is_companion = false;
    }
    file_tree_hold(settle->tree, node, &node->seen, now_ms);
    if (database->habit.kind != HABIT_DATABASE) {
        save_tracker_forget(settle_tracker_of(settle, database->path), database->path, true);
    }
    database->habit.kind = HABIT_DATABASE;
    database->habit.is_sure = true;
    struct file_status stale = database->held;
    stale.version.ctime_ns = 0;
    if (!database->slot) {
        file_tree_hold(settle->tree, database, &stale, database->held_ms);
        database->since_ms = now_ms;
    }
    return node->is_companion = true;
}

struct write {
    struct node *node;
    size_t index;
    bool is_last; /* of this node's */
};

/* A write that a later one has replaced is taken to have left the file as it was last closed. */
static void tell_tracker(struct settle *settle, const struct write *own, int64_t now_ms)
{
    const struct node *node = own->node;
    bool is_open = own->is_last && node->habit.is_open;
    bool is_replaced = node->habit.is_open && !is_open;
    int64_t at_ms = node->had_event || is_open ? now_ms : node->changed_ms;
    const struct save_write write = {
        .path = node->path,
        .size = MAX(node->seen.version.size, is_replaced ? MAX(node->habit.size, 1) : 0),
        .opened_ms = node->habit.was_log ? node->habit.since_ms : at_ms,
        .at_ms = at_ms,
        .proof = node->seen.type == ENTRY_LINK ? PROOF_WHOLE
                 : is_replaced                 ? PROOF_NONE
                                               : node->content.proof,
        .is_open = is_open,
        .is_append = node->content.is_append,
        .replaces = node->held.type != ENTRY_NONE,
        .is_blind = !node->had_event && node->seen.type != ENTRY_LINK,
    };
    save_tracker_wrote(settle_tracker_of(settle, node->path), &write);
    settle->odometer += is_open ? 0 : write.size;
}

/* Returns whether the look shows a write to a member of saves. */
static bool take_look(struct settle *settle, const struct file_look *look, int64_t now_ms)
{
    struct node *node = look->node;
    bool was_open = node->habit.is_open;
    bool was_member = node_is_member(node);
    bool is_unchanged = file_version_same_content(&node->seen.version, &node->noted) &&
                        (node->seen.version.ctime_ns == node->noted.ctime_ns || !node->had_event ||
                         look->content.sample == node->content.sample);
    node->content = look->content;
    node->content.proof =
        look->was_cut && look->content.proof != PROOF_CLOSED ? PROOF_CUT : look->content.proof;
    node->noted = node->seen.version;
    /* A log that is closed by its writer's end stays a log. */
    bool was_long_open =
        look->was_cut || (was_open && now_ms - node->habit.since_ms >= LONG_OPEN_MS);
    bool keeps_habit =
        settle->has_ended &&
        (was_member
             ? was_long_open && !node->habit.was_closed && frameworks_stays_open(node->path) &&
                   !save_tracker_knows(settle_tracker_of(settle, node->path), node->path)
         : node->habit.is_sure ? was_open || !node->habit.was_closed
                               : was_long_open);
    if (keeps_habit && was_member) {
        node->habit.kind = HABIT_LINGERING;
    }
    if (is_unchanged && (!was_open || look->is_open)) {
        /* The close that a kill causes may be seen before the news of that kill. */
        if (was_member && keeps_habit && !was_open) {
            save_tracker_forget(settle_tracker_of(settle, node->path), node->path, false);
        } else if (look->was_cut && node->content.proof == PROOF_CUT) {
            save_tracker_cut(settle_tracker_of(settle, node->path), node->path);
        }
        return false;
    }
    struct habit_facts facts = facts_of(settle, node, node->had_event ? now_ms : node->changed_ms);
    facts.is_open = look->is_open;
    facts.is_unchanged = is_unchanged;
    facts.is_mapped = look->is_open && !was_open && !node->had_event && !node->is_unclosed &&
                      node->held.version.inode == node->seen.version.inode &&
                      node->held.version.size == node->seen.version.size &&
                      node->seen.version.size > 0;
    if (keeps_habit) {
        node->habit.is_open = look->is_open;
    } else {
        file_habit_note(&node->habit, &facts);
    }
    set_open(settle, node, was_open);
    if (!node_is_member(node) && (was_member || node->habit.is_sure)) {
        save_tracker_forget(settle_tracker_of(settle, node->path), node->path,
                            was_member && node->habit.is_sure);
    }
    return node_is_member(node);
}

static int compare_versions(const void *first, const void *second)
{
    const struct file_version *a = first;
    const struct file_version *b = second;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static void note_removals(struct settle *settle, const struct file_looks *looks, int64_t now_ms)
{
    VEC(struct file_version) arrived = {0};
    VEC_EACH(look, looks) {
        VEC_PUSH(&arrived, look->node->seen.version);
    }
    VEC_SORT(&arrived, compare_versions);
    VEC_EACH(item, &settle->tree->touched) {
        struct node *node = *item;
        if (node->seen.type == ENTRY_FILE || node->seen.type == ENTRY_LINK) {
            continue;
        }
        const struct file_version *other = arrived.len > 0
                                               ? bsearch(&node->noted, arrived.items, arrived.len,
                                                         sizeof(*other), compare_versions)
                                               : NULL;
        if (other && file_version_same_content(other, &node->noted)) {
            save_tracker_forget(settle_tracker_of(settle, node->path), node->path, false);
        } else {
            save_tracker_removed(settle_tracker_of(settle, node->path), node->path);
        }
        set_open(settle, node, TAKE_AND_SET(node->habit.is_open, false));
        node->noted = (struct file_version){0};
        node->content = (struct file_content){0};
        if (node->is_companion) {
            note_companion(settle, node, now_ms);
            file_tree_hold(settle->tree, node, &node->seen, now_ms);
        } else if (node->seen.type == ENTRY_NONE && node->held.type != ENTRY_NONE) {
            settle->removed_ms = now_ms;
        }
    }
    free(arrived.items);
}

static int compare_writes(const void *first, const void *second)
{
    const struct write *a = first;
    const struct write *b = second;
    int64_t a_ns = a->node->seen.version.ctime_ns;
    int64_t b_ns = b->node->seen.version.ctime_ns;
    return a_ns != b_ns ? (a_ns > b_ns) - (a_ns < b_ns)
                        : (a->index > b->index) - (a->index < b->index);
}

/* A look may find a write finished before its event has come, or after the event of the write
 * before. Each write must be counted once all the same, or a writer that never rests would from
 * then on have its saves cut in the wrong place. */
static bool is_uncounted(const struct settle *settle, struct node *node, const struct map *written)
{
    if (TAKE_AND_SET(node->foreseen_look, 0) == settle->looks) {
        return false;
    }
    return map_has(written, node->path) || node_is_member(node);
}

/* Events give the order of writes, and the files' times that of writes without one. */
static void note_writes(struct settle *settle, struct map *written, const struct nodes *finished,
                        int64_t now_ms)
{
    VEC(struct write) writes = {0};
    struct map announced = {0}; /* the paths that have an event */
    settle->looks++;
    VEC_EACH(node, finished) {
        if (is_uncounted(settle, *node, written)) {
            VEC_PUSH(&writes, (struct write){*node, writes.len, false});
            map_put(&announced, (*node)->path, *node);
            map_put(written, (*node)->path, *node);
        }
    }
    size_t in_order = writes.len;
    bool has_laps = writes.len > announced.len;
    MAP_EACH(item, written) {
        struct node *node = item->value;
        if (!map_has(&announced, node->path) || node->habit.is_open) {
            VEC_PUSH(&writes, (struct write){node, writes.len, false});
            node->foreseen_look = node->habit.is_open ? 0 : settle->looks + 1;
            in_order = has_laps || node->had_event || node->is_unclosed ? in_order : 0;
        }
    }
    if (writes.len > in_order) {
        qsort(writes.items + in_order, writes.len - in_order, sizeof(struct write), compare_writes);
    }
    for (size_t i = writes.len; i-- > 0;) {
        writes.items[i].is_last = map_remove(written, writes.items[i].node->path) != NULL;
    }
    VEC_EACH(write, &writes) {
        tell_tracker(settle, write, now_ms);
    }
    map_done(&announced);
    free(writes.items);
}

void settle_note(struct settle *settle, struct file_looks *looks, const struct nodes *finished,
                 int64_t now_ms)
{
    note_removals(settle, looks, now_ms);
    struct map written = {0};
    bool any_closed = false;
    VEC_EACH(look, looks) {
        SCOPED(freep) char *database = database_of_journal(look->node->path);
        if (!database && take_look(settle, look, now_ms)) {
            map_put(&written, look->node->path, look->node);
            any_closed |= !look->is_open;
        }
    }
    VEC_EACH(look, looks) {
        SCOPED(freep) char *database = database_of_journal(look->node->path);
        if (database && note_companion(settle, look->node, now_ms)) {
            map_remove(&written, database);
        } else if (database && take_look(settle, look, now_ms)) {
            map_put(&written, look->node->path, look->node);
        }
    }
    VEC_EACH(item, &settle->tree->touched) {
        struct node *node = *item;
        bool is_new = !file_version_same_content(&node->seen.version, &node->noted);
        if (node->seen.type == ENTRY_LINK && is_new) {
            node->noted = node->seen.version;
            map_put(&written, node->path, node);
        }
        /* Another name for the file, or another owner, is no new version. */
        if (node->seen.type == ENTRY_FILE && node->seen.mode == node->held.mode &&
            !node->had_event && node->habit.kind != HABIT_DATABASE && !is_new &&
            file_version_same_content(&node->seen.version, &node->held.version)) {
            file_tree_hold(settle->tree, node, &node->seen, node->held_ms);
        }
    }
    note_writes(settle, &written, finished, now_ms);
    map_done(&written);
    if (any_closed && !settle->has_ended) {
        review_open_files(settle, true, now_ms);
    }
}

void settle_release(struct settle *settle, struct node *node, int64_t now_ms)
{
    const struct file_status unknown = {.type = node->held.type};
    file_tree_hold(settle->tree, node, &unknown, node->held_ms);
    settle->removed_ms = node_is_member(node) ? now_ms : settle->removed_ms;
}

/* The occasional files go with a capture that is whole, or make one if the folder's save is. */
static struct save_verdict add_occasional(struct settle *settle, struct save_verdict verdict,
                                          struct save_verdict occasional, int64_t now_ms)
{
    const struct save_tracker *tracker = &settle->tracker;
    bool is_sure = !occasional.is_provisional ||
                   save_tracker_went_on(&settle->occasional, settle->occasional.written_ms, now_ms);
    bool is_free = verdict.action == SAVE_WAIT
                       ? save_tracker_is_settled(tracker) && tracker->repeats.by_path.len == 0
                       : verdict.evidence && verdict.evidence != EVIDENCE_NEXT_SAVE;
    bool is_taken = occasional.action == SAVE_CAPTURE && occasional.evidence && is_sure && is_free;
    settle->occasional_verdict = (struct save_verdict){
        SAVE_CAPTURE, is_taken ? occasional.evidence : EVIDENCE_NONE, .reason = NULL};
    if (is_taken) {
        settle->tracker.batch += tracker->files.by_path.len == 0; /* they are the save, then */
        return (struct save_verdict){SAVE_CAPTURE, verdict.evidence ?: occasional.evidence,
                                     .is_provisional = verdict.action == SAVE_WAIT
                                                           ? tracker->is_provisional
                                                           : verdict.is_provisional};
    }
    if (!verdict.reason && !occasional.evidence && verdict.action == SAVE_WAIT) {
        verdict.reason = occasional.reason;
        verdict.path = occasional.path;
    }
    return verdict;
}

struct save_verdict settle_judge(struct settle *settle, int64_t now_ms)
{
    struct save_tracker *tracker = &settle->tracker;
    review_open_files(settle, false, now_ms);
    struct save_verdict verdict = save_tracker_judge(tracker, now_ms);
    if (verdict.action == SAVE_WAIT && tracker->evidence && save_tracker_is_settled(tracker) &&
        now_ms - settle->removed_ms >= REMOVAL_REST_MS) {
        verdict = (struct save_verdict){SAVE_CAPTURE, tracker->evidence,
                                        .is_provisional = tracker->is_provisional};
    }
    return add_occasional(settle, verdict, save_tracker_judge(&settle->occasional, now_ms), now_ms);
}

struct save_verdict settle_end(struct settle *settle, enum save_ending ending, int64_t ended_ms)
{
    const struct save_verdict verdict = save_tracker_end(&settle->tracker, ending, ended_ms);
    return add_occasional(settle, verdict, save_tracker_end(&settle->occasional, ending, ended_ms),
                          ended_ms);
}

static bool is_final(const struct save_verdict *verdict)
{
    return verdict->evidence == EVIDENCE_ENDING || verdict->evidence == EVIDENCE_USER;
}

static int64_t last_real_batch(const struct settle *settle, const struct save_verdict *verdict)
{
    const struct save_tracker *tracker = &settle->tracker;
    int64_t bytes = tracker->files.bytes;
    bool is_real = tracker->files.by_path.len > 0 &&
                   (bytes * COMPARABLE_SHARE >= save_tracker_usual_bytes(tracker) ||
                    (verdict->evidence == EVIDENCE_SHAPE && bytes >= REAL_SAVE_BYTES));
    return is_real ? tracker->batch : settle->last_real_batch;
}

struct removals {
    const struct settle *settle;
    int64_t last_real_batch;
    bool takes_all;
    bool has_survivor;
    struct map standing; /* the stems of earlier saves that still have files */
};

static char *stem_of(const char *path)
{
    return xstrndup(path, save_name_of(path).stem_len);
}

static void survey_standing(struct removals *removals)
{
    const struct settle *settle = removals->settle;
    MAP_EACH(item, &settle->tree->nodes) {
        const struct node *node = item->value;
        removals->has_survivor |= node_is_member(node);
        if (node_is_member(node) && !save_files_find(&settle->tracker.files, node->path)) {
            SCOPED(freep) char *stem = stem_of(node->path);
            map_put(&removals->standing, stem, NULL);
        }
    }
}

/* The last real save stays until there is another, and an older one goes whole or not at all. */
static bool may_remove(const struct removals *removals, const struct node *node, int64_t now_ms)
{
    const struct save_tracker *tracker = &removals->settle->tracker;
    for (const struct node *child = node->first; child; child = child->next) {
        if (child->held.type != ENTRY_NONE && child->habit.kind == HABIT_SAVE &&
            !may_remove(removals, child, now_ms)) {
            return false;
        }
    }
    if (node->held.type == ENTRY_DIR || removals->takes_all) {
        return removals->has_survivor;
    }
    if (frameworks_is_occasional(node->path)) {
        return removals->settle->occasional_verdict.evidence &&
               !save_tracker_excludes(&removals->settle->occasional, node->path);
    }
    SCOPED(freep) char *stem = stem_of(node->path);
    bool is_half_gone =
        *stem && map_has(&removals->standing, stem) && now_ms - node->changed_ms < SAVE_GAP_MS;
    return removals->has_survivor && !is_half_gone && !save_tracker_excludes(tracker, node->path) &&
           (node->batch < removals->last_real_batch || node->batch == tracker->batch);
}

/* A framework would take even the empty folder of the next save for its latest. */
static bool is_hollow_save(const struct node *node)
{
    for (const struct node *child = node->first; child; child = child->next) {
        if (node_is_member(child) || (child->seen.type == ENTRY_DIR && !is_hollow_save(child))) {
            return false;
        }
    }
    return node->held.type != ENTRY_DIR && save_name_of(node->path).stem_len > 0;
}

static bool may_take(struct settle *settle, const struct node *node,
                     const struct save_verdict *verdict, bool takes_all)
{
    const struct save_tracker *tracker = settle_tracker_of(settle, node->path);
    bool is_withheld = save_tracker_excludes(tracker, node->path) ||
                       (tracker == &settle->occasional && !settle->occasional_verdict.evidence &&
                        !save_tracker_is_settled(tracker));
    bool is_abandoned = node->habit.kind == HABIT_LINGERING &&
                        (tracker == &settle->occasional || node->content.proof == PROOF_CUT);
    if (takes_all && !((is_withheld || is_abandoned) && verdict->evidence)) {
        return !node->habit.is_sure && !node->is_companion;
    }
    const struct save_file *file = save_files_find(&tracker->files, node->path);
    return node_is_member(node) && !node->habit.is_open && !is_withheld &&
           (verdict->evidence || !file || !file->signs.is_temporary);
}

void settle_choose(struct settle *settle, const struct save_verdict *verdict, bool takes_all,
                   int64_t now_ms, struct nodes *chosen)
{
    struct removals removals = {
        settle, last_real_batch(settle, verdict), is_final(verdict), false, {0}};
    bool is_surveyed = false;
    VEC_EACH(item, &settle->tree->pending) {
        struct node *node = *item;
        bool is_taken = false;
        if (node->seen.type == ENTRY_DIR) {
            is_taken = node->parent && (is_final(verdict) || !is_hollow_save(node));
        } else if (node->seen.type != ENTRY_NONE) {
            is_taken = !node->problem && may_take(settle, node, verdict, takes_all);
        } else if (node->held.type != ENTRY_NONE) {
            if (!TAKE_AND_SET(is_surveyed, true)) {
                survey_standing(&removals);
            }
            is_taken = node->habit.kind != HABIT_SAVE ? removals.has_survivor
                                                      : may_remove(&removals, node, now_ms);
        }
        if (is_taken) {
            VEC_PUSH(chosen, node);
        }
    }
    map_done(&removals.standing);
}

/* A file that grows, is cut or has shrunk is half written. A new one of a few bytes is a lock. */
bool settle_goes_along(const struct node *node, int64_t now_ms)
{
    int64_t least = node->held.type == ENTRY_FILE ? MAX(node->held.version.size, 1) : LOCK_BYTES;
    return node->habit.kind == HABIT_LINGERING && node->seen.type == ENTRY_FILE && !node->problem &&
           node->seen.version.size >= least && node->content.proof != PROOF_CUT &&
           (node->habit.growths == 0 || now_ms - node->habit.changed_ms >= LONG_OPEN_MS) &&
           !frameworks_is_occasional(node->path);
}

void settle_accept(struct settle *settle, const struct save_verdict *verdict,
                   const struct nodes *chosen, int64_t now_ms)
{
    if (verdict->evidence && verdict->evidence != EVIDENCE_NEXT_SAVE) {
        settle->last_real_batch = last_real_batch(settle, verdict);
    }
    if (verdict->action == SAVE_CAPTURE) {
        settle->removed_ms = NEVER_MS;
    }
    if (verdict->action == SAVE_CAPTURE && settle->occasional_verdict.evidence) {
        save_tracker_accept(&settle->occasional, &settle->occasional_verdict);
        settle->occasional_verdict.evidence = EVIDENCE_NONE;
    }
    VEC_EACH(item, chosen) {
        struct node *node = *item;
        node->batch = settle->tracker.batch;
        node->is_held_loose &= node->seen.type != ENTRY_NONE;
        file_tree_hold(settle->tree, node, &node->seen, now_ms);
    }
    save_tracker_accept(&settle->tracker, verdict);
}
