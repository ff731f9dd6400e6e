/* The three ways in which a mirror begins: it restores, or mirrors, or does both. */
#include <inttypes.h>

#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/mirror_internal.h"
#include "mirror/remote/history.h"
#include "mirror/restore/foresee.h"
#include "mirror/restore/restore.h"
#include "mirror/watch/recall.h"

#define COARSEST_MTIME_MS (2 * SECOND_MS)

enum { MAX_RESTORE_TRIES = 5 };

/* Says so if the save is not simply the newest. */
static void explain_choice(const struct mirror *mirror, const struct head *head,
                           const struct save *chosen)
{
    const char *label = mirror->folder.label;
    const struct save *newest =
        head->saves.len > 0 ? &head->saves.items[head->saves.len - 1] : NULL;
    SCOPED(freep)
    char *instead = chosen ? xasprintf("going on from save %" PRId64, chosen->number)
                           : xstrdup("there is no save to go on from");
    const struct save *failed = NULL;
    VEC_EACH(save, &head->saves) {
        bool is_passed_over = !chosen || save->number >= chosen->number;
        failed = failed
                     ?: is_passed_over && mirror->job && str_eq(save->failed_for, mirror->job)
                        ? save
                        : NULL;
    }
    if (mirror->folder.host > 0 || !newest) {
        return;
    }
    if (failed && failed == chosen) {
        log_warning("%s: the script has failed to load every save, so the fault is likely its own; "
                    "trying save %" PRId64 " again",
                    label, failed->number);
    } else if (failed) {
        log_warning("%s: the script failed while loading save %" PRId64 "; %s", label,
                    failed->number, instead);
    } else if (chosen && chosen->state != SAVE_STATE_WHOLE) {
        log_warning("%s: save %" PRId64 " is %s: %s", label, chosen->number,
                    chosen->state == SAVE_STATE_NAN ? "not safe" : "unfinished",
                    chosen->note ?: "");
    } else if (newest != chosen && newest->state != SAVE_STATE_WHOLE && !mirror->policy.save) {
        log_warning("%s: save %" PRId64 " is %s: %s; %s", label, newest->number,
                    newest->state == SAVE_STATE_NAN ? "not safe" : "unfinished", newest->note ?: "",
                    instead);
    }
}

/* A save goes back into the folder that it was taken from, unless the user has named one. */
static void choose_place(struct mirror *mirror, const struct save *save)
{
    struct sync_record *record = &mirror->folder.state.record;
    const char *saved =
        save && save->folder && (path_is_confined(save->folder) || str_eq(save->folder, "."))
            ? save->folder
            : NULL;
    const char *place = mirror->base ? mirror->place ?: saved : NULL;
    if (!str_eq(record->place.folder, place)) {
        save_place_done(&record->place);
        record->place.folder = xstrdup(place);
    }
    if (!record->place.since_ns) {
        record->place.since_ns = clock_wall_ns();
        /* The code was put there a moment ago, and what is restored must have later times. */
        while (save && mirror->base && clock_file_ns() < record->place.since_ns) {
            clock_sleep_ms(1);
        }
    }
    str_assign(&record->base, mirror->base);
}

/* Restores from a prefix in which this mirror has no seat, so its saves may go meanwhile. */
static bool restore_from(struct mirror *mirror, struct prefix *prefix, bool is_foreign,
                         struct progress *progress, struct error *err)
{
    int64_t wanted = mirror->policy.save;
    if (!prefix_load(prefix, progress, err)) {
        return false;
    }
    for (int tries = 1;; tries++) {
        const struct save *save = history_choose(&prefix->head, NULL, wanted);
        SCOPED(head_done) struct head tried = head_copy(&prefix->head);
        const struct restore_order order = {
            prefix,     &prefix->head, save,          wanted || is_foreign,
            is_foreign, is_foreign,    &mirror->kept, false};
        int64_t entries;
        if ((wanted || is_foreign) && !prefix_check_save(prefix, wanted, err)) {
            return false;
        }
        choose_place(mirror, save);
        if (restore_run(&mirror->folder, &order, progress, &entries, err)) {
            explain_choice(mirror, &prefix->head, save);
            mirror->restored_entries = entries;
            mirror->start_save = save ? save->number : 0;
            return true;
        }
        struct error ignored;
        bool may_have_moved = err->kind == ERROR_NOT_FOUND || err->kind == ERROR_CORRUPT ||
                              err->kind == ERROR_CONFLICT;
        if (!prefix->exists || !may_have_moved || !prefix_load(prefix, progress, &ignored)) {
            return false;
        }
        if (head_has_same_files(&tried, &prefix->head)) {
            return error_hint(err, "if that was meant, delete the prefix's " STORE_PRIVATE
                                   "/ to take it as it is");
        }
        if (tries == MAX_RESTORE_TRIES) {
            return error_hint(err, "a live writer replaces each save before it can be fetched");
        }
    }
}

bool mirror_restore(struct mirror *mirror, struct progress *progress, struct error *err)
{
    if (!restore_from(mirror, &mirror->prefix, false, progress, err)) {
        return error_wrap(err, "restore %s", mirror->folder.label);
    }
    sync_state_flush(&mirror->folder.state);
    return true;
}

static void start_uploaders(struct mirror *mirror, uint32_t run, struct nan_judge *judge,
                            const struct file_set *stored)
{
    struct capturer *capturer = &mirror->capturer;
    const struct watched *folder = &mirror->folder;
    const struct uploader_options options = {{mirror->prefix.store, folder->guard,
                                              folder->state_dir, capturer->committer,
                                              .origin = {run, (uint32_t)folder->host, 0}},
                                             &mirror->prefix.segments,
                                             folder->hosts};
    capturer->saves = judge ? uploader_new(&options, judge, &stored->save) : NULL;
    capturer->loose = uploader_new(&options, NULL, &stored->loose);
    mirror->has_entered = true;
}

static bool open_stored(struct mirror *mirror, const struct head *head, struct stored *stored,
                        struct progress *progress, struct error *err)
{
    struct segments *segments = &mirror->prefix.segments;
    const char *name = mirror->folder.name;
    bool ok = (!str_eq(head->run.folder, name) ||
               view_add(&stored->files.save, segments, &head->run.base, progress, err)) &&
              (!str_eq(head->loose_folder, name) ||
               view_add(&stored->files.loose, segments, &head->loose, progress, err));
    for (size_t i = 0; stored->seat && i < stored->seat->parts.len; i++) {
        const struct part *part = &stored->seat->parts.items[i];
        struct view *view =
            part_is_loose(part->serial) ? &stored->files.loose : &stored->files.save;
        ok = ok && (!str_eq(part->folder, name) ||
                    view_add(view, segments, &part->records, progress, err));
    }
    return ok;
}

static void stored_done(struct stored *stored)
{
    file_set_done(&stored->files);
}

/* The files of the last save are weighed again with whatever completes it. */
static void reweigh_last(const struct head *head, const struct stored *stored, size_t host,
                         struct nan_judge *judge)
{
    VIEW_EACH(item, &stored->files.save) {
        if (item.entry->host == host &&
            item.entry->batch == (head->run.number << 32 | seat_latest(stored->seat)->batch)) {
            nan_judge_add(judge, item.path, &item.entry->counts);
        }
    }
}

/* Surveys the folder against what the run has. `seat` is NULL unless the folder had it before. */
static bool take_stock(struct mirror *mirror, const struct head *head, const struct seat *seat,
                       enum scan_effort effort, struct progress *progress, struct error *err)
{
    struct watched *folder = &mirror->folder;
    struct sync_record *record = &folder->state.record;
    const struct run *run = &head->run;
    const struct save *start = seat ? history_safe(head) : history_find(head, run->start);
    const char *name = seat && seat_latest(seat)->serial ? seat_latest(seat)->folder : run->folder;
    /* A folder that the user has named stands for the one that the saves before were of. */
    bool inherits = (run->base.len > 0 || (seat && seat_latest(seat)->serial)) &&
                    (!record->base || mirror->place);
    str_assign(&folder->name, inherits ? name : record->place.folder);
    SCOPED(stored_done) struct stored stored = {.seat = seat};
    SCOPED(nan_judge_done) struct nan_judge judge = {0};
    if (!open_stored(mirror, head, &stored, progress, err)) {
        return false;
    }
    watched_survey(folder, effort);
    recall_held(folder, &stored, progress);
    recall_displaced(folder, &stored);
    if (!recall_saves(folder, &mirror->prefix.segments, head, start, &judge, progress, err)) {
        return false;
    }
    if (seat) {
        reweigh_last(head, &stored, folder->host, &judge);
    } else {
        recall_renumber(folder);
    }
    record->run = run->id;
    record->host = folder->host;
    record->hosts = folder->hosts;
    mirror->has_earlier_commits = run->base.len > 0 || head->loose.len > 0;
    mirror->capturer.run_number = run->number;
    capturer_resume(&mirror->capturer, seat);
    start_uploaders(mirror, run->id, &judge, &stored.files);
    return true;
}

/* Another tool's objects have no checksum, and the time of their upload. */
static bool check_not_behind(void *arg, struct progress *progress, struct error *err)
{
    struct mirror *mirror = arg;
    struct watched *folder = &mirror->folder;
    const struct save *safe = history_safe(&mirror->prefix.head);
    SCOPED(stored_done) struct stored stored = {0};
    if (!safe ||
        !view_add(&stored.files.save, &mirror->prefix.segments, &safe->journal, progress, err)) {
        return !safe;
    }
    watched_survey(folder, SCAN_ALL);
    VEC_EACH(item, &folder->tree.pending) {
        const struct node *node = *item;
        const struct entry *entry =
            node_is_member(node) ? view_get(&stored.files.save, node->path) : NULL;
        int64_t behind_ms =
            entry ? entry->mtime_ns / MILLISECOND_NS - node->seen.version.mtime_ns / MILLISECOND_NS
                  : 0;
        const struct held_file *held = entry ? map_get(&folder->state.files, node->path) : NULL;
        bool was_held = held && held->status.version.mtime_ns == entry->mtime_ns;
        if (behind_ms > (recall_was_committed(folder, node) ? 0 : COARSEST_MTIME_MS) && !was_held &&
            (entry->has_crc || entry->target) && !watched_has_content(folder, node, entry)) {
            SCOPED(freep) char *location = store_locate(mirror->prefix.store, "");
            SCOPED(freep) char *name = utf8_printable(node->path);
            return error_set(err, ERROR_CONFLICT,
                             "%s has a later %s than %s has, which would be lost; restore first, "
                             "or give this folder a prefix of its own",
                             location, name, folder->dir);
        }
    }
    return true;
}

static void membership_done(struct membership *membership)
{
    seat_done(&membership->seat);
}

bool mirror_enter(struct mirror *mirror, enum scan_effort effort, struct progress *progress,
                  struct error *err)
{
    struct watched *folder = &mirror->folder;
    const struct sync_record *record = &folder->state.record;
    if (!folder->has_saves) {
        watched_survey(folder, effort);
        recall_held(folder, &(struct stored){0}, progress);
        recall_renumber(folder);
        capturer_resume(&mirror->capturer, NULL);
        start_uploaders(mirror, 0, NULL, &(struct file_set){0});
        return true;
    }
    if (folder->hosts > 1 && record->hosts == 0) {
        return error_set(err, ERROR_INVALID,
                         "this host never restored, so it has no part in the prefix");
    }
    folder->host = record->hosts > 0 ? record->host : 0;
    mirror->plan.hosts = folder->hosts = MAX(record->hosts, 1);
    const struct join_request request = {mirror->plan,      folder->host,
                                         record->hosts > 0, record->run,
                                         record->hosts > 1, .may_begin = check_not_behind,
                                         .arg = mirror};
    SCOPED(membership_done) struct membership membership = {0};
    if (!join_run(&mirror->prefix, &request, &membership, progress, err)) {
        return false;
    }
    SCOPED(head_done) struct head head = head_copy(&mirror->prefix.head);
    SCOPED(seat_done) struct seat seat = seat_copy(&membership.seat);
    mirror->capturer.committer = committer_new(&mirror->prefix, folder->label);
    committer_take_seat(mirror->capturer.committer, &membership);
    return take_stock(mirror, &head, membership.continues ? &seat : NULL, effort, progress, err);
}

static bool start_threads(struct mirror *mirror, struct error *err)
{
    sync_state_flush(&mirror->folder.state);
    sync_state_show_life(&mirror->folder.state);
    mirror->is_started = watcher_start(mirror->watcher, err);
    worker_wake(mirror->reporter);
    return mirror->is_started;
}

bool mirror_start(struct mirror *mirror, struct progress *progress, struct error *err)
{
    struct watched *folder = &mirror->folder;
    if (!mirror_enter(mirror, SCAN_FRESH, progress, err)) {
        return error_wrap(err, "mirror %s", folder->label);
    }
    if (folder->has_saves) {
        mirror_recall_past(mirror);
        if (!folder->state.record.base) {
            own_files_copy(&folder->state.record.own, &mirror->own);
        }
    }
    return start_threads(mirror, err);
}

enum save_ending mirror_recall_past(struct mirror *mirror)
{
    struct watched *folder = &mirror->folder;
    struct nodes vouched = {0};
    int64_t now_ms = clock_now_ms();
    enum save_ending ending = recall_ending(folder);
    recall_vouched(folder, &vouched);
    if (vouched.len > 0) {
        capturer_vouch(&mirror->capturer, &vouched, now_ms);
    }
    free(vouched.items);
    watched_look(folder, now_ms);
    if (ending != SAVE_ENDING_USER) {
        settle_doubt(&folder->settle);
    }
    return ending;
}

static bool may_resume(void *arg, struct progress *progress, struct error *err)
{
    (void)progress;
    const struct mirror *mirror = arg;
    return mirror->plan.wanted <= 0 || history_has_job(&mirror->prefix.head, mirror->job) ||
           prefix_check_save(&mirror->prefix, mirror->plan.wanted, err);
}

static bool restore_foreign(struct mirror *mirror, struct progress *progress, struct error *err)
{
    struct store *store = NULL;
    if (!store_open(mirror->policy.from, &store, err)) {
        return false;
    }
    SCOPED(prefix_done) struct prefix source;
    prefix_init(&source, store);
    return restore_from(mirror, &source, true, progress, err);
}

static bool restore_start(struct mirror *mirror, const struct head *head, struct progress *progress,
                          struct error *err)
{
    const struct save *start = history_find(head, head->run.start);
    if (mirror->policy.from && !start) {
        return restore_foreign(mirror, progress, err);
    }
    const struct restore_order order = {&mirror->prefix,
                                        head,
                                        start,
                                        start != history_safe(head) || mirror->folder.hosts > 1,
                                        true,
                                        false,
                                        &mirror->kept,
                                        mirror->foreseen_run != 0};
    int64_t entries;
    choose_place(mirror, start);
    if (!restore_run(&mirror->folder, &order, progress, &entries, err)) {
        bool is_damaged = err->kind == ERROR_NOT_FOUND || err->kind == ERROR_CORRUPT;
        return is_damaged && error_hint(err, "if that was meant, delete the prefix's " STORE_PRIVATE
                                             "/ to take it as it is");
    }
    explain_choice(mirror, head, start);
    mirror->restored_entries = entries;
    mirror->start_save = head->run.start;
    return true;
}

/* What the restore has left in the folder is whole, and the script starts from it. */
static void take_first_save(struct mirror *mirror)
{
    struct watched *folder = &mirror->folder;
    struct save_tracker *tracker = &folder->settle.tracker;
    int64_t now_ms = clock_now_ms();
    /* Every host has the same, and counts its own saves from none. */
    bool counts_saves = TAKE_AND_SET(tracker->counts_saves, false);
    watched_look(folder, now_ms);
    recall_contents(folder);
    if (!settle_is_settled(&folder->settle)) {
        const struct save_verdict verdict = settle_end(&folder->settle, SAVE_ENDING_USER, now_ms);
        capturer_act(&mirror->capturer, &verdict, false, now_ms);
        save_tracker_close(tracker);
        save_tracker_close(&folder->settle.occasional);
    }
    tracker->counts_saves = counts_saves;
}

static bool restore_for_script(struct mirror *mirror, const struct head *head,
                               struct progress *progress, struct error *err)
{
    struct watched *folder = &mirror->folder;
    own_files_copy(&folder->state.record.own, &mirror->own);
    if (!restore_start(mirror, head, progress, err) ||
        !take_stock(mirror, head, NULL, SCAN_FRESH, progress, err)) {
        return error_wrap(err, "restore %s", folder->label);
    }
    kept_done(&mirror->kept);
    take_first_save(mirror);
    folder->state.record.script = SEAT_TAKEN;
    return true;
}

bool mirror_resume(struct mirror *mirror, struct progress *progress, struct error *err)
{
    struct watched *folder = &mirror->folder;
    const struct join_request request = {mirror->plan, folder->host, .may_begin = may_resume,
                                         .arg = mirror};
    SCOPED(membership_done) struct membership membership = {0};
    if (!join_run(&mirror->prefix, &request, &membership, progress, err)) {
        return error_wrap(err, "mirror %s", folder->label);
    }
    SCOPED(head_done) struct head head = head_copy(&mirror->prefix.head);
    mirror->capturer.committer = committer_new(&mirror->prefix, folder->label);
    committer_take_seat(mirror->capturer.committer, &membership);
    if (!restore_for_script(mirror, &head, progress, err)) {
        /* The next writer need not wait to see whether this one is alive. */
        struct error ignored;
        struct progress brief;
        progress_init(&brief, SECOND_MS);
        committer_leave(mirror->capturer.committer, SEAT_FAILED, false, &brief, &ignored);
        committer_free(TAKE(mirror->capturer.committer));
        return false;
    }
    return start_threads(mirror, err);
}

bool mirror_resume_ahead(struct mirror *mirror, struct progress *progress, bool *ret_is_ahead,
                         struct error *err)
{
    struct watched *folder = &mirror->folder;
    SCOPED(head_done) struct head head = {0};
    *ret_is_ahead = foresee_head(&mirror->prefix, &mirror->kept, folder, &mirror->plan,
                                 join_new_run_id(), &head, progress);
    if (!*ret_is_ahead) {
        return true;
    }
    mirror->foreseen_run = head.run.id;
    journal_assign(&mirror->foreseen, &head.run.base);
    mirror->capturer.committer = committer_new(&mirror->prefix, folder->label);
    return restore_for_script(mirror, &head, progress, err) && start_threads(mirror, err);
}

static bool is_as_foreseen(void *arg, struct progress *progress, struct error *err)
{
    struct mirror *mirror = arg;
    return foresee_confirm(&mirror->prefix, &mirror->plan, &mirror->foreseen, progress, err);
}

bool mirror_catch_up(struct mirror *mirror, struct progress *progress, struct error *err)
{
    const struct join_request request = {mirror->plan, .new_run = mirror->foreseen_run,
                                         .may_begin = is_as_foreseen, .arg = mirror};
    SCOPED(membership_done) struct membership membership = {0};
    if (!join_run(&mirror->prefix, &request, &membership, progress, err)) {
        return error_wrap(err, "mirror %s", mirror->folder.label);
    }
    mirror->start_save = mirror->prefix.head.run.start;
    committer_take_seat(mirror->capturer.committer, &membership);
    return true;
}
