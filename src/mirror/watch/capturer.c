#include "mirror/watch/capturer.h"

#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "mirror/watch/open_files.h"
#include "sys/proc.h"

#define SMALL_FILE_BYTES (256 * KIB)
#define LOOSE_EVERY_MS (5 * SECOND_MS)
#define OUTPUT_EVERY_MS (2 * SECOND_MS)
#define LONGEST_LOOSE_MS (20 * SECOND_MS)

enum {
    UNFINISHED_DELAY_MS = 1000, /* the rest of the save, or its evidence, may come meanwhile */
    LOOSE_REST_MS = 1000,
    OPEN_FILE_WAIT_MS = 2000, /* for a file that stays open to keep still */
    LOOSE_BYTES_PER_MS = 1000,
    WANTED_DESCRIPTORS = 65536,
    LEASE_SHARE = 8, /* of all descriptors for one capture, which may need as many for its copies */
};

static const char *const evidence_notes[] = {
    [EVIDENCE_SHAPE] = "it has the shape of an earlier save",
    [EVIDENCE_PROGRESS] = "the script went on from it",
    [EVIDENCE_REST] = "the folder rested after it",
    [EVIDENCE_NEXT_SAVE] = "the next save began",
    [EVIDENCE_FRAMEWORK] = "its framework's last file is there",
    [EVIDENCE_ENDING] = "the script ended well",
    [EVIDENCE_USER] = "it was in the folder",
};

void capturer_resume(struct capturer *capturer, const struct seat *seat)
{
    struct save_tracker *tracker = &capturer->folder->settle.tracker;
    const struct sync_record *record = &capturer->folder->state.record;
    capturer->serials[1] = 1;
    capturer->last.is_whole = true;
    if (!seat) {
        return;
    }
    /* Serials that the last mirror used and the head has not heard must not come to look stored. */
    MAP_EACH(item, &capturer->folder->state.files) {
        const struct held_file *file = item->value;
        int64_t *serial = &capturer->serials[part_is_loose(file->serial)];
        *serial = MAX(*serial, file->serial);
    }
    for (size_t kind = 0; kind < ARRAY_LEN(seat->heard); kind++) {
        capturer->serials[kind] = MAX(capturer->serials[kind], seat->heard[kind]);
    }
    capturer->news.seat = seat->news;
    const struct part *latest = seat_latest(seat);
    if (latest->serial) {
        capturer->last = part_copy(latest);
        tracker->batch = MAX(latest->batch - !latest->is_whole, record->whole.batch);
    }
    save_count_resume(&tracker->count, &record->whole.marks);
}

void capturer_done(struct capturer *capturer)
{
    uploader_free(capturer->saves);
    uploader_free(capturer->loose);
    committer_free(capturer->committer);
    part_done(&capturer->last);
}

static struct capture *begin_capture(struct capturer *capturer)
{
    struct capture *capture = capture_new(capturer->folder->dir);
    capture->is_last = capturer->is_last;
    capture->is_complete = capturer->is_complete;
    capture->part.folder = xstrdup(capturer->folder->name);
    capture->part.time_ms = clock_wall_ms();
    return capture;
}

static void note_held(struct capturer *capturer, const struct capture *capture, int64_t batch)
{
    struct watched *folder = capturer->folder;
    MAP_EACH(item, &capture->files) {
        const struct captured_file *file = item->value;
        struct held_file held = {{file->entry.type, file->entry.mode, file->version},
                                 file->entry.habit,
                                 capture->part.serial,
                                 batch,
                                 0};
        /* A deleted file is forgotten once that is committed, since it has to be found until
         * then. */
        const struct held_file *earlier = map_get(&folder->state.files, file->path);
        if (file->entry.type == ENTRY_NONE && earlier) {
            held = *earlier;
            held.removed = capture->part.serial;
        }
        if (held.status.type != ENTRY_NONE) {
            sync_state_note(&folder->state, file->path, &held);
        }
    }
    sync_state_flush(&folder->state);
}

static void push_loose(struct capturer *capturer, struct capture *capture)
{
    if (capture->files.len == 0) {
        capture_free(capture);
        return;
    }
    capture->part.serial = capturer->serials[1] += 2;
    note_held(capturer, capture, 0);
    uploader_push(capturer->loose, capture);
}

static int compare_sizes(const void *first, const void *second)
{
    int64_t a = (*(struct node *const *)first)->seen.version.size;
    int64_t b = (*(struct node *const *)second)->seen.version.size;
    return (a < b) - (a > b);
}

/* Large files are leased, and the rest are copied. One for which there is no room is left to
 * chance. */
static bool secure(struct watched *folder, struct capture *capture, struct nodes *chosen)
{
    VEC_SORT(chosen, compare_sizes);
    size_t leases = proc_allow_files(chosen->len > 64 ? WANTED_DESCRIPTORS : 0) / LEASE_SHARE;
    struct spool *spool = NULL;
    bool is_same = true;
    for (size_t i = 0; is_same && i < chosen->len; i++) {
        const struct node *node = chosen->items[i];
        struct captured_file *file = map_get(&capture->files, node->path);
        bool was_gated = folder->gate != NULL;
        struct error ignored;
        if (node->seen.type != ENTRY_FILE) {
            continue;
        }
        is_same = watched_open(folder, node, &file->snapshot, &ignored) &&
                  snapshot_hold(file->snapshot) != SNAPSHOT_BUSY &&
                  file_version_same_content(&snapshot_file_status(file->snapshot)->version,
                                            &file->version);
        bool is_large = file->entry.size > SMALL_FILE_BYTES && i < leases;
        if (is_same && was_gated && !folder->gate) {
            continue; /* its writer stays where it is until all are held */
        }
        if (is_same && is_large) {
            is_same = snapshot_secure(file->snapshot, file->entry.size, false, &ignored);
        } else if (is_same && !snapshot_set_down(file->snapshot, &spool)) {
            snapshot_free(TAKE(file->snapshot));
        }
    }
    const struct captured_file *gated =
        folder->gate_path && !folder->gate ? map_get(&capture->files, folder->gate_path) : NULL;
    if (gated && gated->snapshot) {
        snapshot_open_gate(gated->snapshot);
    }
    watched_open_gate(folder);
    spool_release(spool);
    return is_same;
}

static struct capture *capture_nodes(struct capturer *capturer, struct nodes *chosen, int64_t batch)
{
    SCOPED(capture_freep) struct capture *capture = begin_capture(capturer);
    VEC_EACH(node, chosen) {
        struct captured_file *file = capture_add(capture, *node);
        file->entry.host = (uint16_t)capturer->folder->host;
        file->entry.batch = capturer->run_number << 32 | batch;
    }
    return capturer->is_last || secure(capturer->folder, capture, chosen) ? TAKE(capture) : NULL;
}

static bool add_open_files(struct capturer *capturer, struct capture *capture, int64_t now_ms)
{
    struct watched *folder = capturer->folder;
    int64_t since_ms = capturer->unsteady_since_ms ?: now_ms;
    bool is_added = capturer->is_last ||
                    open_files_capture(folder, capture,
                                       capturer->run_number << 32 | folder->settle.tracker.batch,
                                       now_ms - since_ms >= OPEN_FILE_WAIT_MS, now_ms);
    capturer->unsteady_since_ms = is_added ? 0 : since_ms;
    return is_added;
}

/* A new time of a folder is not worth a save. */
static bool is_news(const struct nodes *chosen)
{
    VEC_EACH(item, chosen) {
        const struct node *node = *item;
        if (node->seen.type != ENTRY_DIR || node->held.type != ENTRY_DIR ||
            node->seen.mode != node->held.mode) {
            return true;
        }
    }
    return false;
}

/* Sets what the part says of the files that have just been captured. */
static void describe_batch(struct capturer *capturer, const struct capture *capture)
{
    struct save_tracker *tracker = &capturer->folder->settle.tracker;
    struct part *last = &capturer->last;
    capturer->was_loss_nan = capturer->is_loss_nan;
    last->time_ms = capture->part.time_ms;
    host_news_describe(&capturer->news, &capturer->folder->settle, last);
    capturer->last_count = save_count_writes(&tracker->count, capturer->news.seat.main_family);
    committer_tell(capturer->committer, &capturer->news.seat);
}

static int64_t count_batch_files(const struct watched *folder, int64_t batch)
{
    int64_t count = 0;
    MAP_EACH(item, &folder->state.files) {
        const struct held_file *file = item->value;
        const struct node *node =
            file->batch == batch ? file_tree_find(&folder->tree, item->key) : NULL;
        count += node && node->held.type != ENTRY_NONE && node->held.type != ENTRY_DIR &&
                 file->habit == HABIT_SAVE;
    }
    return count;
}

/* Sends the capture, with what `last` says of it. */
static void push_save(struct capturer *capturer, struct capture *capture, int64_t now_ms)
{
    struct watched *folder = capturer->folder;
    struct part *last = &capturer->last;
    last->serial = capturer->serials[0] += 2;
    last->pause_ms = folder->settle.tracker.longest_pause_ms;
    last->is_nan = false;
    last->records.len = 0;
    str_assign(&last->folder, folder->name);
    part_done(&capture->part);
    capture->part = part_copy(last);
    capture->count = capturer->last_count;
    capture->is_loss_nan = capturer->was_loss_nan;
    capture->due_ms = last->is_whole ? 0 : now_ms + UNFINISHED_DELAY_MS;
    note_held(capturer, capture, last->batch);
    struct sync_record *record = &folder->state.record;
    if (last->is_whole && !last->is_provisional) {
        record->whole.serial = last->serial;
        record->whole.batch = last->batch;
        record->whole.files = count_batch_files(folder, last->batch);
        record->whole.is_loss_nan = capture->is_loss_nan;
        marks_assign(&record->whole.marks, &last->marks);
        sync_state_flush(&folder->state);
    }
    uploader_push(capturer->saves, capture);
}

static void remove_loose(struct capturer *capturer, const struct nodes *chosen)
{
    struct capture *capture = begin_capture(capturer);
    VEC_EACH(node, chosen) {
        if ((*node)->is_held_loose && (*node)->seen.type != ENTRY_FILE) {
            capture_add_removal(capture, (*node)->path);
        }
    }
    push_loose(capturer, capture);
}

static char *describe_verdict(const struct watched *folder, const struct save_verdict *verdict,
                              const char *reason)
{
    if (!verdict->evidence) {
        return xstrdup(reason ?: "it was not finished");
    }
    if (!reason) {
        return xstrdup(evidence_notes[verdict->evidence]);
    }
    log_warning("%s: the last save counts as whole, since %s, although %s; if the script pauses "
                "inside its saves, give a longer --save-gap",
                folder->label, evidence_notes[verdict->evidence], reason);
    return xasprintf("%s, although %s", evidence_notes[verdict->evidence], reason);
}

bool capturer_act(struct capturer *capturer, const struct save_verdict *verdict, bool takes_all,
                  int64_t now_ms)
{
    struct watched *folder = capturer->folder;
    struct part *last = &capturer->last;
    struct nodes chosen = {0};
    /* The last look may have seen a file of the next save, whose event is then waiting. */
    if (verdict->is_restless && scanner_has_news(folder->scanner)) {
        return false;
    }
    if (verdict->action == SAVE_CAPTURE) {
        settle_choose(&folder->settle, verdict, takes_all, now_ms, &chosen);
    }
    bool has_files = is_news(&chosen);
    bool has_evidence =
        verdict->evidence && (!last->is_whole || last->is_provisional != verdict->is_provisional);
    chosen.len = has_files ? chosen.len : 0;
    SCOPED(capture_freep)
    struct capture *capture = capture_nodes(capturer, &chosen, folder->settle.tracker.batch);
    if (!capture || (has_files && !add_open_files(capturer, capture, now_ms))) {
        free(chosen.items);
        return false;
    }
    if (has_files) {
        describe_batch(capturer, capture);
        remove_loose(capturer, &chosen);
    }
    SCOPED(freep)
    char *reason =
        verdict->reason ? watched_describe(folder, verdict->path, verdict->reason) : NULL;
    settle_accept(&folder->settle, verdict, &chosen, now_ms);
    free(chosen.items);
    if (verdict->action == SAVE_RETRACT) {
        capturer->news.seat.retracted = last->batch;
        folder->state.record.whole.serial = 0;
    }
    if (has_files || has_evidence) {
        last->is_whole = verdict->evidence != EVIDENCE_NONE;
        last->is_provisional = verdict->is_provisional;
        free(TAKE_AND_SET(last->note, describe_verdict(folder, verdict, reason)));
        push_save(capturer, TAKE(capture), now_ms);
    }
    return true;
}

void capturer_vouch(struct capturer *capturer, const struct nodes *vouched, int64_t now_ms)
{
    struct watched *folder = capturer->folder;
    const struct sync_record *record = &folder->state.record;
    struct part *last = &capturer->last;
    struct nodes chosen = {0};
    VEC_EACH(node, vouched) {
        if ((*node)->slot) {
            VEC_PUSH(&chosen, *node);
        }
    }
    bool is_heard = !is_news(&chosen) && (last->is_whole || last->serial > record->whole.serial);
    struct capture *capture =
        is_heard ? NULL : capture_nodes(capturer, &chosen, record->whole.batch);
    if (capture) {
        VEC_EACH(node, &chosen) {
            file_tree_hold(&folder->tree, *node, &(*node)->seen, now_ms);
        }
        part_done(last);
        *last = (struct part){.batch = record->whole.batch,
                              .time_ms = capture->part.time_ms,
                              .is_whole = true,
                              .note = xstrdup("an earlier mirror found it whole")};
        marks_assign(&last->marks, &record->whole.marks);
        capturer->was_loss_nan = record->whole.is_loss_nan;
        folder->settle.tracker.batch = MAX(folder->settle.tracker.batch, last->batch);
        push_save(capturer, capture, now_ms);
    }
    free(chosen.items);
}

static bool is_due(const struct capturer *capturer, const struct node *node, int64_t now_ms)
{
    int64_t every_ms = capturer->folder->has_saves ? LOOSE_EVERY_MS : OUTPUT_EVERY_MS;
    every_ms = MIN(MAX(every_ms, node->seen.version.size / LOOSE_BYTES_PER_MS), LONGEST_LOOSE_MS);
    return capturer->is_last || (now_ms - node->since_ms >= LOOSE_REST_MS &&
                                 (!node->held_ms || now_ms - node->held_ms >= every_ms));
}

void capturer_take_loose(struct capturer *capturer, int64_t now_ms)
{
    struct watched *folder = capturer->folder;
    if (folder->tree.pending.len == 0 ||
        (!capturer->is_last && uploader_status(capturer->loose).is_busy)) {
        return;
    }
    struct capture *capture = begin_capture(capturer);
    /* Backwards, since a node ceases to be pending. */
    for (size_t i = folder->tree.pending.len; i-- > 0;) {
        struct node *node = folder->tree.pending.items[i];
        bool is_file = node->seen.type == ENTRY_FILE && !node->is_companion;
        if (!folder->has_saves && is_file) {
            node->habit.kind = frameworks_stays_open(node->path) ? HABIT_APPENDED : HABIT_TICKER;
        } else if (!folder->has_saves) {
            file_tree_hold(&folder->tree, node, &node->seen, now_ms);
        }
        if (is_file && (node->habit.is_sure || !folder->has_saves) && !node->problem &&
            is_due(capturer, node, now_ms)) {
            capture_add(capture, node)->entry.habit = node->habit.kind;
            node->is_held_loose = folder->has_saves;
            file_tree_hold(&folder->tree, node, &node->seen, now_ms);
        }
    }
    push_loose(capturer, capture);
}

static bool take_back(struct capturer *capturer, struct uploader *uploader, int64_t now_ms)
{
    struct watched *folder = capturer->folder;
    struct map lost = {0};
    uploader_take_lost(uploader, &lost);
    bool has_lost = lost.len > 0;
    MAP_EACH(item, &lost) {
        struct node *node = file_tree_find(&folder->tree, item->key);
        if (node && node->held.type == ENTRY_FILE) {
            settle_release(&folder->settle, node, now_ms);
            file_tree_set_problem(&folder->tree, node, item->value, now_ms);
            sync_state_note(&folder->state, node->path,
                            &(struct held_file){node->held, node->habit.kind, .serial = 0});
        }
    }
    map_done_with(&lost, free);
    return has_lost;
}

static void forget_deleted(struct watched *folder)
{
    SCOPED(strv_done) struct strv paths = {0};
    MAP_EACH(item, &folder->state.files) {
        if (!file_tree_find(&folder->tree, item->key)) {
            strv_add(&paths, item->key);
        }
    }
    VEC_EACH(path, &paths) {
        sync_state_note(&folder->state, *path, NULL);
    }
}

bool capturer_take_back(struct capturer *capturer, int64_t now_ms)
{
    struct sync_record *record = &capturer->folder->state.record;
    struct committer_status status = {.committed[1] = uploader_status(capturer->loose).sent_serial};
    if (capturer->committer) {
        committer_status(capturer->committer, &status);
    }
    take_back(capturer, capturer->loose, now_ms);
    if (status.committed[0] > record->stored[0] && status.committed[0] == capturer->serials[0]) {
        forget_deleted(capturer->folder);
    }
    for (size_t kind = 0; kind < ARRAY_LEN(record->stored); kind++) {
        record->stored[kind] = MAX(record->stored[kind], status.committed[kind]);
    }
    return capturer->saves && take_back(capturer, capturer->saves, now_ms);
}
