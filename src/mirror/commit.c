#include "mirror/commit.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/inspect.h"
#include "mirror/offer.h"

enum {
    MAX_PINNED = 100, /* files that are held open from before the first upload */
    CHASE_MS = 150,
    LAP_MS = 500,
    MAX_CHASE_PAUSE_MS = 8000,
    MTIME_TICK_MS = 20, /* a younger stamp may be that of the next write too */
    MAX_NAMED_ASIDE = 5,
};

struct round {
    struct mirror_state *mirror;
    struct settle_moment moment;
    struct progress *progress;
    struct map pinned; /* snapshots, by path */
    struct changes changes;
    char *aside_prefix;
    int64_t captured_wall_ms;
    int64_t planned_bytes;
};

static bool is_chosen(const struct node *node)
{
    return node->verdict == VERDICT_COMMIT ||
           (node->verdict == VERDICT_ASIDE && !node->set_aside && node->seen.type == ENTRY_FILE);
}

/* Restless files first, in the order in which they were last saved; then the largest. */
static int compare_for_pinning(const void *first, const void *second, void *now_ms)
{
    const struct node *a = *(struct node *const *)first;
    const struct node *b = *(struct node *const *)second;
    bool a_restless = settle_is_restless(a, *(int64_t *)now_ms);
    if (a_restless != settle_is_restless(b, *(int64_t *)now_ms)) {
        return a_restless ? -1 : 1;
    }
    int64_t a_key = a_restless ? (a->stored ? a->stored->mtime_ns : 0) : -a->seen.stamp.size;
    int64_t b_key = a_restless ? (b->stored ? b->stored->mtime_ns : 0) : -b->seen.stamp.size;
    return (a_key > b_key) - (a_key < b_key);
}

/* A writer that loops over several files is between two saves when it comes back for the first. */
static void await_lap(const struct snapshot *first)
{
    for (int64_t until_ms = clock_now_ms() + LAP_MS; snapshot_hold(first) == SNAPSHOT_LEASED &&
                                                     !snapshot_is_wanted(first) &&
                                                     clock_now_ms() < until_ms;) {
        clock_sleep_ms(1);
    }
}

static void pace_chase(struct mirror_state *mirror, bool caught)
{
    int64_t pause_ms = MIN(MAX(2 * mirror->chase_pause_ms, CHASE_MS), MAX_CHASE_PAUSE_MS);
    mirror->chase_pause_ms = caught ? 0 : pause_ms;
    mirror->chase_ms = clock_now_ms() + mirror->chase_pause_ms;
}

static void pin(struct round *round, struct nodes *files)
{
    struct mirror_state *mirror = round->mirror;
    int64_t now_ms = round->moment.now_ms;
    qsort_r(files->items, files->len, sizeof(*files->items), compare_for_pinning, &now_ms);
    int64_t chase_until_ms = clock_now_ms() + CHASE_MS;
    for (size_t i = 0; i < MIN(files->len, MAX_PINNED); i++) {
        struct node *node = files->items[i];
        bool chase = node->rewrites > 0 && settle_is_restless(node, now_ms);
        struct snapshot *snapshot = inspect_file(mirror, node, round->moment.phase,
                                                 chase ? chase_until_ms - clock_now_ms() : 0);
        if (snapshot) {
            map_put(&round->pinned, node->path, snapshot);
        }
        if (snapshot && chase && i == 0 && files->len > 1 &&
            settle_is_restless(files->items[1], now_ms)) {
            await_lap(snapshot);
        }
    }
}

/* Decides twice: once to learn which files to snapshot, and again with those held still. */
static void choose(struct round *round)
{
    struct mirror_state *mirror = round->mirror;
    struct file_tree *folder = &mirror->folder;
    struct settle_moment *moment = &round->moment;
    inspect_all(mirror, moment);
    moment->hopeful = moment->phase == SETTLE_END_UNKNOWN ||
                      (moment->phase == SETTLE_RUNNING && moment->now_ms >= mirror->chase_ms);
    settle(folder, moment);
    struct nodes files = {0};
    struct node *chased = NULL;
    VEC_EACH(node, &folder->pending) {
        if (is_chosen(*node) && node_is_data(*node)) {
            VEC_PUSH(&files, *node);
            chased = settle_is_restless(*node, moment->now_ms) ? *node : chased;
        }
    }
    if (files.len > 0 && !(moment->phase == SETTLE_RUNNING && mirror->halted_ms)) {
        guard_pause(mirror_state_guard(mirror), chased != NULL);
        pin(round, &files);
        round->captured_wall_ms = clock_wall_ms();
        if (moment->phase == SETTLE_RUNNING) {
            scanner_refresh(mirror->scanner, SCAN_FRESH);
        }
        guard_pause(mirror->guard, false);
        moment->hopeful = false;
        settle(folder, moment);
    }
    if (chased) {
        pace_chase(mirror, chased->verdict == VERDICT_COMMIT);
    }
    free(files.items);
}

static bool can_go_direct(const struct mirror_state *mirror, const struct node *node)
{
    struct error ignored;
    for (const struct node *above = node->parent; above; above = above->parent) {
        if (above->stored && above->stored->type == ENTRY_FILE) {
            return false;
        }
    }
    return !node->stored && !map_has(&mirror->publish.strays, node->path) &&
           store_key_valid(mirror->store, node->path, &ignored);
}

static char *aside_key(struct round *round, const struct node *node)
{
    struct mirror_state *mirror = round->mirror;
    SCOPED(freep) char *name = mirror_state_new_name(mirror);
    round->aside_prefix = round->aside_prefix ?: commit_log_aside_prefix(name);
    return commit_log_aside_key(mirror->store, round->aside_prefix, node->path, name);
}

static void plan_file(struct round *round, struct change *change)
{
    struct mirror_state *mirror = round->mirror;
    const struct node *node = change->node;
    change->snapshot = map_remove(&round->pinned, node->path);
    change->is_aside = node->verdict == VERDICT_ASIDE;
    change->entry.checked = node->format == CHECKPOINT_WHOLE;
    bool stands_alone =
        !change->snapshot && !node->stored && !node->parent->serial && !node->parent->frameworks;
    change->is_optional =
        !mirror_state_commits(mirror) || change->is_aside || node->growth || stands_alone;
    if (change->is_aside) {
        change->key = aside_key(round, node);
    } else if (!mirror_state_commits(mirror) || (mirror->lock && can_go_direct(mirror, node))) {
        change->key = xstrdup(node->path);
    } else {
        change_divert(change, mirror);
    }
    round->planned_bytes += node->seen.stamp.size;
}

static void plan(struct round *round)
{
    VEC_EACH(item, &round->mirror->folder.pending) {
        struct node *node = *item;
        const struct file_status *seen = &node->seen;
        if (!is_chosen(node) ||
            (!mirror_state_commits(round->mirror) && seen->type != ENTRY_FILE)) {
            continue;
        }
        struct change change = {
            .node = node,
            .entry = {.type = seen->type,
                      .mode = seen->mode,
                      .mtime_ns = seen->stamp.mtime_ns,
                      .host = round->mirror->folder.host,
                      .hosts = round->mirror->folder.hosts},
            .stamp = seen->stamp,
        };
        if (seen->type == ENTRY_FILE) {
            plan_file(round, &change);
        } else if (seen->type == ENTRY_LINK) {
            change.entry.target = xstrdup(node->target);
        }
        VEC_PUSH(&round->changes, change);
    }
}

static bool announce(struct round *round, struct error *err)
{
    struct mirror_state *mirror = round->mirror;
    SCOPED(strv_done) struct strv keys = {0};
    VEC_EACH(change, &round->changes) {
        const struct node *node = change->node;
        int64_t size = node->seen.stamp.size;
        if (change->key && (str_eq(change->key, node->path) || size > store_part_size(size))) {
            strv_add(&keys, change->key);
        } else if (!change->key && node->stored && node->stored->type == ENTRY_FILE &&
                   store_key_valid(mirror->store, node->path, err)) {
            strv_add(&keys, node->path);
        }
    }
    struct publish_site site = mirror_state_site(mirror, round->progress);
    return publish_announce(&mirror->publish, &site, &keys, err);
}

/* A file of no known format that was caught without a rest may be one that a dying writer left.
 * If so, we hear of the death within the time of that rest. */
static bool outlast_doubt(const struct round *round, struct error *err)
{
    int64_t sure_ms = 0;
    VEC_EACH(change, &round->changes) {
        const struct node *node = change->node;
        if (node_is_data(node) && node->format != CHECKPOINT_WHOLE && !node->renamed) {
            sure_ms = MAX(sure_ms, node->changed_ms + SETTLE_QUIET_MS);
        }
    }
    const struct mirror_state *mirror = round->mirror;
    while (!mirror->halted_ms && clock_now_ms() < sure_ms) {
        clock_sleep_ms(10);
    }
    return !mirror->halted_ms || mirror->halted_ms >= sure_ms ||
           error_set(err, ERROR_CANCELLED, "the folder's writers have ended");
}

static bool write_records(struct round *round, struct error *err)
{
    struct mirror_state *mirror = round->mirror;
    if (mirror->member) {
        return offer_make(mirror, &round->changes, round->moment.phase, round->progress, err);
    }
    SCOPED(buf_done) struct buf text = {0};
    size_t count = 0;
    VEC_EACH(change, &round->changes) {
        if (change_needs_record(change)) {
            manifest_format_record(&text, change->node->path, &change->entry);
            count++;
        }
    }
    return count == 0 || writer_lock_commit(mirror->lock, &text, count, NULL,
                                            &mirror->publish.garbage, round->progress, err);
}

static void apply_record(struct mirror_state *mirror, struct change *change)
{
    const struct node *node = change->node;
    const char *old_side = node->stored ? node->stored->side : NULL;
    struct error ignored;
    if (mirror->member) {
        free(TAKE(change->entry.side)); /* whoever commits does the chores */
    } else if (old_side && !str_eq(old_side, change->entry.side)) {
        strv_addf(&mirror->publish.garbage, COMMIT_LOG_SIDE "%s", old_side);
    }
    if (change->entry.side && change->state != CHANGE_SAME &&
        store_key_valid(mirror->store, node->path, &ignored)) {
        map_put(&mirror->publish.unpublished, node->path, NULL);
    }
    manifest_apply(&mirror->records.manifest, node->path, &change->entry);
}

static void tell_aside(const struct round *round, const struct change *change, size_t number)
{
    if (number <= MAX_NAMED_ASIDE) {
        SCOPED(freep) char *name = utf8_printable(change->node->path);
        SCOPED(freep) char *location = store_locate(round->mirror->store, change->key);
        log_warning("%s: %s %s, so it is not committed; it is kept as %s%s", round->mirror->label,
                    name, change->node->reason, location,
                    number == MAX_NAMED_ASIDE ? ", and any others are beside it" : "");
    }
}

/* Returns whether all went. */
static bool apply(struct round *round)
{
    struct mirror_state *mirror = round->mirror;
    int64_t now_ms = clock_now_ms();
    size_t aside = 0;
    bool complete = true;
    VEC_EACH(change, &round->changes) {
        struct node *node = change->node;
        if (change->state == CHANGE_SKIPPED) {
            complete = false;
            continue;
        }
        if (change->is_aside) {
            node->set_aside = true;
            tell_aside(round, change, ++aside);
        } else {
            if (node_is_data(node) && round->moment.phase == SETTLE_RUNNING &&
                llabs(round->captured_wall_ms - change->stamp.ctime_ns / 1000000) < MTIME_TICK_MS) {
                change->stamp.ctime_ns = 0;
            }
            bool is_removal = change->entry.type == ENTRY_NONE;
            if (mirror_state_commits(mirror) && change_needs_record(change)) {
                apply_record(mirror, change);
            }
            if (node->growth) {
                free(TAKE(node->problem));
            }
            file_tree_hold(&mirror->folder, node, is_removal ? NULL : &change->stamp, now_ms);
            mirror->committed_wall_ms = clock_wall_ms();
        }
        sync_state_note(mirror->sync_state, node);
    }
    sync_state_flush(mirror->sync_state, &mirror->folder);
    return complete;
}

static void note_leftovers(struct round *round, bool committed)
{
    struct mirror_state *mirror = round->mirror;
    VEC_EACH(change, &round->changes) {
        struct node *node = change->node;
        if (change->problem) {
            file_tree_set_problem(&mirror->folder, node, change->problem, clock_now_ms());
            node->since_ms = node->growth ? clock_now_ms() : node->since_ms;
        }
        if (change->may_recur) {
            publish_expect(&mirror->publish, node->path);
        }
        if (mirror->lock && change->entry.side && change->state != CHANGE_SAME &&
            (!committed || change->state == CHANGE_SKIPPED)) {
            strv_add(&mirror->publish.garbage, change->key);
        }
    }
}

static void free_capture(void *snapshot)
{
    snapshot_free(snapshot);
}

static bool carry_out(struct round *round, bool *ret_again, struct error *err)
{
    struct mirror_state *mirror = round->mirror;
    enum settle_phase phase = round->moment.phase;
    progress_touch(round->progress); /* the time so far was not the store's */
    bool ok =
        (!mirror->lock || announce(round, err)) &&
        upload_changes(mirror, &round->changes, phase, round->progress, ret_again, err) &&
        (!mirror_state_commits(mirror) ||
         ((phase != SETTLE_RUNNING || outlast_doubt(round, err)) && write_records(round, err)));
    note_leftovers(round, ok);
    if (ok && !apply(round)) {
        *ret_again = true;
    }
    return ok;
}

bool commit_round(struct mirror_state *mirror, enum settle_phase phase, struct progress *progress,
                  bool *ret_again, struct error *err)
{
    *ret_again = false;
    struct round round = {
        .mirror = mirror, .moment = {clock_now_ms(), phase, false}, .progress = progress};
    file_tree_sweep(&mirror->folder);
    if (mirror->member) {
        offer_pace(mirror);
    }
    choose(&round);
    bool ok = !mirror->member || offer_announce(mirror, phase, progress, err);
    if (ok && (phase != SETTLE_RUNNING || !mirror->halted_ms)) {
        plan(&round);
    }
    map_done_with(&round.pinned, free_capture);
    mirror_state_count_pending(mirror);
    int64_t done_before = progress->done_bytes;
    progress->total_bytes += round.planned_bytes;
    ok = ok && (round.changes.len == 0 || carry_out(&round, ret_again, err));
    changes_done(&round.changes);
    progress->total_bytes += progress->done_bytes - done_before - round.planned_bytes;
    free(round.aside_prefix);
    file_tree_sweep(&mirror->folder);
    mirror_state_count_pending(mirror);
    return ok;
}
