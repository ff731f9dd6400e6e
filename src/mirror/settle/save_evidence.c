#include "mirror/settle/save_evidence.h"

#include "base/strv.h"

#define RESTLESS_MS (2 * SECOND_MS)
#define MAX_LEARNED_GAP_MS (10 * MINUTE_MS)
#define TROUBLE_PROGRESS_MS (30 * SECOND_MS)

enum {
    SLACK_MS = 1000,        /* between a write and what it caused, or a sign and the next */
    DYING_MS = 250,         /* between the close that a death causes and the news of that death */
    UNWINDING_MS = 3000,    /* between the close that an exception causes and the exit */
    ONE_WRITE_BYTES = 4096, /* no death cuts a file that is this small */
    TINY_BYTES = 256,
    SCRAP_SHARE = 64,
    HANDLER_SHARE = 4,
    ORPHAN_SHARE = 8,
};

static const char restless[] = "its files keep changing";

static int64_t gap_ms(const struct save_tracker *tracker)
{
    return tracker->fixed_gap_ms
               ?: MIN(MAX(SAVE_GAP_MS, 2 * tracker->longest_pause_ms), MAX_LEARNED_GAP_MS);
}

/* What a script prints after an exception in its save says little for that save. */
static bool has_trouble(const struct save_tracker *tracker)
{
    return tracker->trouble_ms && tracker->trouble_ms >= tracker->began_ms &&
           tracker->trouble_ms <= tracker->written_ms + SLACK_MS;
}

static bool has_progressed(const struct save_tracker *tracker, int64_t since_ms, int64_t now_ms)
{
    int64_t needed_ms =
        has_trouble(tracker) ? TROUBLE_PROGRESS_MS : MIN(SAVE_PROGRESS_MS, gap_ms(tracker));
    return tracker->signs >= 2 && now_ms - since_ms >= needed_ms &&
           tracker->sign_ms - since_ms >= needed_ms - SLACK_MS;
}

bool save_tracker_went_on(const struct save_tracker *tracker, int64_t since_ms, int64_t now_ms)
{
    return has_progressed(tracker, since_ms, now_ms) || now_ms - since_ms >= gap_ms(tracker);
}

struct shape *save_evidence_find_shape(const struct save_tracker *tracker,
                                       const struct shape *shape)
{
    VEC_EACH(known, &tracker->shapes) {
        if (shape_equal(known, shape)) {
            return known;
        }
    }
    return NULL;
}

struct save_verdict save_evidence_find_obstacle(const struct save_tracker *tracker, bool is_final)
{
    MAP_EACH(item, &tracker->files.by_path) {
        const struct save_file *file = item->value;
        bool is_cut = file->proof == PROOF_CUT || (file->proof == PROOF_CUT_TEXT && !is_final);
        VEC_EACH(shape, &tracker->shapes) {
            /* A writer's first step leaves too little for any format to be known. */
            const struct family *known = shape_find(shape, file->name.family);
            is_cut |=
                known && known->is_proven && (file->proof == PROOF_CUT_TEXT || file->size == 0);
        }
        if (file->is_open) {
            return (struct save_verdict){.reason = "is still being written", .path = item->key};
        }
        if (is_cut && !file->is_gone && !file->signs.is_temporary) {
            return (struct save_verdict){.reason = "is cut short", .path = item->key};
        }
    }
    return (struct save_verdict){0};
}

/* How the files that no format vouches for compare with the last ones of their families. */
struct sizes {
    bool has_shrunk;
    bool has_halved;
    bool has_grown;
};

static struct sizes compare_sizes(const struct save_tracker *tracker, const struct shape *shape)
{
    struct sizes sizes = {0};
    VEC_EACH(family, &shape->families) {
        const struct family *known = NULL;
        VEC_EACH(earlier, &tracker->shapes) {
            const struct family *found = shape_find(earlier, family->id);
            known = found && found->count == family->count ? found : known;
        }
        if (known && !family->is_proven) {
            sizes.has_shrunk |= family->bytes < known->bytes;
            sizes.has_halved |=
                2 * family->bytes < known->bytes && (known->bytes > TINY_BYTES || !family->bytes);
            bool may_lack_end =
                !family->is_closed && family->bytes > (int64_t)family->count * ONE_WRITE_BYTES;
            sizes.has_grown |= family->bytes > known->bytes + (may_lack_end ? 0 : ONE_WRITE_BYTES);
        }
    }
    return sizes;
}

static const struct family *find_missing(const struct save_tracker *tracker,
                                         const struct shape *shape)
{
    const struct family *missing = NULL;
    VEC_EACH(known, &tracker->shapes) {
        missing = shape_find_missing(shape, known) ?: missing;
    }
    return missing && !save_evidence_find_shape(tracker, shape) ? missing : NULL;
}

/* A verdict with a reason, if the save lacks something that an earlier one had. */
static struct save_verdict find_lack(const struct save_tracker *tracker, const struct shape *shape)
{
    const struct family *missing = find_missing(tracker, shape);
    if (missing && missing->count == 1 && *missing->name) {
        return (struct save_verdict){.reason = "of an earlier save has no new version in it",
                                     .path = missing->name};
    }
    return (struct save_verdict){.reason = missing ? "it wrote fewer files than an earlier save"
                                           : compare_sizes(tracker, shape).has_halved
                                               ? "it has much smaller files than an earlier save"
                                               : NULL};
}

bool save_evidence_looks_interrupted(const struct save_tracker *tracker, const struct shape *shape)
{
    return find_lack(tracker, shape).reason != NULL;
}

bool save_evidence_covers_orphan(const struct save_tracker *tracker, const struct shape *shape)
{
    bool has_all = true;
    VEC_EACH(family, &tracker->orphan.families) {
        has_all &= family->id % 2 == 0 || shape_find(shape, family->id);
    }
    return has_all || shape->bytes >= MAX(tracker->orphan.bytes / ORPHAN_SHARE, SAVE_SMALL_BYTES);
}

/* Without events, a lap and a half over fixed names looks like one lap, but for its last file. */
static bool matches(const struct save_tracker *tracker, const struct shape *shape)
{
    const struct shape *known = save_evidence_find_shape(tracker, shape);
    return known && save_evidence_covers_orphan(tracker, shape) &&
           !compare_sizes(tracker, shape).has_halved &&
           (!tracker->is_blind || known->last_path_hash == shape->last_path_hash ||
            (known->last_family == shape->last_family &&
             shape_find(shape, shape->last_family)->count == 1));
}

bool save_evidence_may_match(const struct save_tracker *tracker)
{
    VEC_EACH(shape, &tracker->shapes) {
        size_t files = 0;
        VEC_EACH(family, &shape->families) {
            files += family->id % 2 ? family->count : 0;
        }
        if (files == tracker->files.by_path.len ||
            files == tracker->files.next_order - tracker->whole_order) {
            return true;
        }
    }
    return false;
}

bool save_evidence_has_known_shape(const struct save_tracker *tracker)
{
    if (tracker->open_files > 0 || !save_evidence_may_match(tracker)) {
        return false;
    }
    SCOPED(shape_done) struct shape all = shape_of(&tracker->files, 0);
    SCOPED(shape_done) struct shape rest = shape_of(&tracker->files, tracker->whole_order);
    return matches(tracker, &all) || (rest.families.len > 0 && matches(tracker, &rest));
}

bool save_evidence_is_series(const struct save_tracker *tracker)
{
    const __typeof__(tracker->burst) *burst = &tracker->burst;
    return burst->hash == burst->previous_hash &&
           (burst->had_progress ? burst->equal >= 2 : burst->equal >= 3 && !tracker->is_talkative);
}

/* What the frameworks' table says of the open save. */
struct marker {
    const char *awaited_by; /* a file that a marker, or a rename, has yet to follow */
    bool may_come_late;
    bool is_last;
};

static struct marker find_marker(const struct save_tracker *tracker)
{
    unsigned present = 0;
    struct marker marker = {0};
    MAP_EACH(item, &tracker->files.by_path) {
        const struct save_file *file = item->value;
        present |= file->signs.is_marker;
        marker.is_last |= file->signs.is_last && file->size > 0;
    }
    MAP_EACH(item, &tracker->files.by_path) {
        const struct save_file *file = item->value;
        if ((file->signs.needs_marker & ~present) || file->signs.is_temporary) {
            return (struct marker){item->key, file->signs.may_come_late || file->signs.is_temporary,
                                   false};
        }
    }
    return marker;
}

static enum evidence weigh_time(const struct save_tracker *tracker, bool looks_interrupted,
                                int64_t now_ms)
{
    bool progressed = has_progressed(tracker, tracker->written_ms, now_ms);
    if (progressed && !looks_interrupted) {
        return EVIDENCE_PROGRESS;
    }
    /* A script that used to print, and has fallen silent after half a save, hangs in that save. */
    bool may_hang = has_trouble(tracker) || (looks_interrupted && tracker->is_talkative);
    if (now_ms - tracker->written_ms >= gap_ms(tracker) && (progressed || !may_hang)) {
        return progressed ? EVIDENCE_PROGRESS : EVIDENCE_REST;
    }
    int64_t needed_ms = tracker->burst.had_progress ? SAVE_PROGRESS_MS : gap_ms(tracker);
    bool recurs = save_evidence_is_series(tracker) && !looks_interrupted && !has_trouble(tracker) &&
                  now_ms - tracker->written_ms >= SAVE_REST_MS &&
                  now_ms - tracker->began_ms >= needed_ms;
    return recurs ? EVIDENCE_PROGRESS : EVIDENCE_NONE;
}

/* A verdict without an action. */
static struct save_verdict weigh(struct save_tracker *tracker, int64_t now_ms)
{
    struct save_verdict verdict = save_evidence_find_obstacle(tracker, false);
    if (verdict.reason) {
        return verdict;
    }
    SCOPED(shape_done) struct shape shape = shape_of(&tracker->files, 0);
    if (save_evidence_has_known_shape(tracker)) {
        const struct sizes sizes = compare_sizes(tracker, &shape);
        tracker->has_shrunk = sizes.has_shrunk;
        tracker->has_grown = sizes.has_grown;
        return (struct save_verdict){.evidence = EVIDENCE_SHAPE,
                                     .is_provisional = sizes.has_shrunk || sizes.has_grown};
    }
    const struct marker marker = find_marker(tracker);
    if (marker.awaited_by &&
        (marker.may_come_late || !has_progressed(tracker, tracker->written_ms, now_ms))) {
        return (struct save_verdict){.reason =
                                         "has come without the file that its framework writes last",
                                     .path = marker.awaited_by};
    }
    verdict = find_lack(tracker, &shape);
    if (marker.is_last && !verdict.reason) {
        return (struct save_verdict){.evidence = EVIDENCE_FRAMEWORK};
    }
    verdict.evidence =
        tracker->is_doubted ? EVIDENCE_NONE : weigh_time(tracker, verdict.reason, now_ms);
    if (!verdict.evidence && !verdict.reason) {
        verdict.reason = "the script was not seen to go on from it";
    }
    return verdict;
}

/* The repeated writes were part of the open save after all. */
static void fold_repeats(struct save_tracker *tracker)
{
    MAP_EACH(item, &tracker->repeats.by_path) {
        bool is_again = save_files_find(&tracker->files, item->key) != NULL;
        save_files_put(&tracker->files, item->key, item->value)->rewrites = is_again;
        tracker->is_dirty = true;
    }
    save_files_done(&tracker->repeats);
    tracker->repeated_bytes = 0;
}

static bool matches_with_repeats(struct save_tracker *tracker)
{
    MAP_EACH(item, &tracker->repeats.by_path) {
        if (!save_files_find(&tracker->files, item->key)) {
            return false;
        }
    }
    MAP_EACH(item, &tracker->repeats.by_path) {
        save_files_find(&tracker->files, item->key)->rewrites++;
    }
    bool is_known = save_evidence_has_known_shape(tracker);
    MAP_EACH(item, &tracker->repeats.by_path) {
        save_files_find(&tracker->files, item->key)->rewrites--;
    }
    return is_known;
}

/* A save may delete a lock or a scratch file of its own. If it loses more, that is the next save
 * making room, and its last capture stands. */
static void drop_deleted(struct save_tracker *tracker, bool at_any_size)
{
    SCOPED(strv_done) struct strv paths = {0};
    int64_t bytes = 0;
    MAP_EACH(item, &tracker->files.by_path) {
        const struct save_file *file = item->value;
        if (file->is_gone) {
            strv_add(&paths, item->key);
            bytes += file->size;
        }
    }
    bool is_scrap = bytes * SCRAP_SHARE <= tracker->files.bytes && tracker->is_dirty &&
                    tracker->repeats.by_path.len == 0;
    if (at_any_size || is_scrap) {
        VEC_EACH(path, &paths) {
            save_files_remove(&tracker->files, *path);
            tracker->is_dirty = true;
        }
        tracker->has_lost_file = false;
    }
}

/* Whether a version of one of the open save's files was replaced before it could be captured. */
static bool has_missed_file(const struct save_tracker *tracker)
{
    MAP_EACH(item, &tracker->files.by_path) {
        const struct save_file *file = item->value;
        if (!file->is_captured && save_tracker_excludes(tracker, item->key)) {
            return true;
        }
    }
    return false;
}

static struct save_verdict judge_unsettled(struct save_tracker *tracker, int64_t now_ms)
{
    bool went_on =
        save_tracker_went_on(tracker, tracker->written_ms, now_ms) && !tracker->is_doubted;
    if (tracker->has_lost_file) {
        drop_deleted(tracker, went_on && tracker->is_dirty);
    }
    if (tracker->repeats.by_path.len > 0 && (went_on || matches_with_repeats(tracker))) {
        fold_repeats(tracker);
    }
    if (tracker->files.by_path.len == 0 || has_missed_file(tracker)) {
        return (struct save_verdict){.reason = restless};
    }
    struct save_verdict verdict = weigh(tracker, now_ms);
    if (tracker->repeats.by_path.len > 0) {
        verdict.evidence = EVIDENCE_NONE;
    }
    verdict.action = tracker->is_dirty ? SAVE_CAPTURE : verdict.evidence ? SAVE_CONFIRM : SAVE_WAIT;
    return verdict;
}

/* A save that a signal has put in doubt was whole if the handler's has its shape and sizes. Until
 * that is known, no other capture may come between them. */
static struct save_verdict look_back(struct save_tracker *tracker, struct save_verdict verdict)
{
    if (tracker->doubted.families.len > 0 && verdict.action == SAVE_CAPTURE && !verdict.evidence) {
        verdict.action = SAVE_WAIT;
    } else if (tracker->doubted.families.len > 0 && verdict.action == SAVE_CAPTURE) {
        SCOPED(shape_done) struct shape shape = shape_of(&tracker->files, 0);
        tracker->confirmation_is_due = shape_equal(&shape, &tracker->doubted) &&
                                       tracker->doubted.bytes >= shape.bytes - ONE_WRITE_BYTES;
        shape_done(&tracker->doubted);
    }
    return tracker->confirmation_is_due
               ? (struct save_verdict){SAVE_CONFIRM, .evidence = EVIDENCE_NEXT_SAVE}
               : verdict;
}

static struct save_verdict judge_running(struct save_tracker *tracker, int64_t now_ms)
{
    if (save_tracker_is_settled(tracker)) {
        bool is_sure = tracker->is_provisional && tracker->stop_ms == NEVER_MS &&
                       weigh_time(tracker, false, now_ms);
        return (struct save_verdict){is_sure ? SAVE_CONFIRM : SAVE_WAIT,
                                     .evidence = tracker->evidence};
    }
    bool is_restless = now_ms - tracker->unwhole_since_ms >= RESTLESS_MS &&
                       now_ms - tracker->written_ms < SAVE_REST_MS;
    if (tracker->open_files > 0 || now_ms - tracker->written_ms < SAVE_REST_MS) {
        bool is_caught = is_restless && tracker->repeats.by_path.len == 0 &&
                         !has_missed_file(tracker) && save_evidence_has_known_shape(tracker);
        struct save_verdict verdict =
            is_caught ? weigh(tracker, now_ms) : save_evidence_find_obstacle(tracker, false);
        verdict.action = verdict.evidence ? SAVE_CAPTURE : SAVE_WAIT;
        verdict.reason = verdict.reason ?: verdict.evidence ? NULL : restless;
        verdict.is_restless = is_restless;
        return verdict;
    }
    return judge_unsettled(tracker, now_ms);
}

struct save_verdict save_tracker_judge(struct save_tracker *tracker, int64_t now_ms)
{
    return look_back(tracker, tracker->confirmation_is_due ? (struct save_verdict){0}
                                                           : judge_running(tracker, now_ms));
}

/* Whether a death may have cut a file of a save that has the shape of an earlier one. */
static bool may_be_cut(const struct save_tracker *tracker, int64_t ended_ms)
{
    MAP_EACH(item, &tracker->files.by_path) {
        const struct save_file *file = item->value;
        if (file->was_seen_open && file->proof != PROOF_CLOSED &&
            file->ended_ms - file->began_ms >= DYING_MS && ended_ms - file->ended_ms < DYING_MS) {
            return true;
        }
    }
    int64_t since_ms = ended_ms - tracker->written_ms;
    return (tracker->has_shrunk &&
            (has_trouble(tracker) || tracker->is_doubted || since_ms < UNWINDING_MS)) ||
           (tracker->has_grown && (has_trouble(tracker) || since_ms < SLACK_MS));
}

static struct save_verdict judge_after_death(struct save_tracker *tracker, int64_t ended_ms)
{
    static const char cut[] = "a file may have been cut short when its writer ended";
    bool went_on = weigh_time(tracker, false, ended_ms) && !tracker->is_doubted;
    if (save_tracker_is_settled(tracker)) {
        bool is_unsure = tracker->evidence == EVIDENCE_SHAPE && !went_on;
        return is_unsure && may_be_cut(tracker, ended_ms)
                   ? (struct save_verdict){SAVE_RETRACT, .reason = cut}
                   : (struct save_verdict){tracker->is_provisional ? SAVE_CONFIRM : SAVE_WAIT,
                                           .evidence = tracker->evidence};
    }
    struct save_verdict verdict = judge_unsettled(tracker, ended_ms);
    if (verdict.evidence == EVIDENCE_SHAPE && !went_on && may_be_cut(tracker, ended_ms)) {
        return (struct save_verdict){.reason = cut};
    }
    verdict.is_provisional = false;
    verdict.reason =
        verdict.reason == restless ? "its writer ended in the middle of it" : verdict.reason;
    return verdict;
}

/* Whether the script has made a save since the signal. What it had written before must be neither
 * the bulk of that, nor the start of a save that the signal interrupted. */
static bool has_saved_on_request(const struct save_tracker *tracker)
{
    int64_t before = 0;
    int64_t after = 0;
    bool any_before = false;
    bool any_after = false;
    MAP_EACH(item, &tracker->files.by_path) {
        const struct save_file *file = item->value;
        bool is_before = file->began_ms < tracker->stop_ms - tracker->stop_lead_ms;
        if (file->order >= tracker->whole_order) {
            *(is_before ? &before : &after) += file->size;
            bool is_abandoned = file->size == 0
                                    ? file->ended_ms >= tracker->stop_ms
                                    : file->stopped_size > file->size && file->proof == PROOF_NONE;
            if (is_before && is_abandoned) {
                return false; /* the signal found it open, and nothing more came */
            }
            any_before |= file->began_ms < tracker->stop_ms;
            any_after |= !is_before;
        }
    }
    SCOPED(shape_done) struct shape shape = shape_of(&tracker->files, 0);
    return any_after && after * HANDLER_SHARE >= before &&
           (!before || after >= MIN(before, SAVE_SMALL_BYTES)) &&
           !find_marker(tracker).awaited_by &&
           !(any_before && save_evidence_looks_interrupted(tracker, &shape));
}

static bool has_write_since(const struct save_files *files, int64_t since_ms)
{
    MAP_EACH(item, &files->by_path) {
        if (((const struct save_file *)item->value)->began_ms >= since_ms) {
            return true;
        }
    }
    return false;
}

static struct save_verdict judge_by_ending(struct save_tracker *tracker, enum save_ending ending)
{
    fold_repeats(tracker);
    drop_deleted(tracker, true);
    struct save_verdict verdict = save_evidence_find_obstacle(tracker, true);
    SCOPED(shape_done) struct shape shape = shape_of(&tracker->files, 0);
    const char *awaited_by = find_marker(tracker).awaited_by;
    bool is_unsure = ending == SAVE_ENDING_DETACHED;
    if (verdict.reason) {
        return verdict;
    }
    if (awaited_by && (is_unsure || find_missing(tracker, &shape))) {
        return (struct save_verdict){.reason =
                                         "has come without the file that its framework writes last",
                                     .path = awaited_by};
    }
    verdict = find_lack(tracker, &shape);
    if (is_unsure && verdict.reason) {
        return verdict;
    }
    return (struct save_verdict){
        SAVE_CAPTURE, .evidence = ending == SAVE_ENDING_USER ? EVIDENCE_USER : EVIDENCE_ENDING};
}

static struct save_verdict judge_ended(struct save_tracker *tracker, enum save_ending ending,
                                       int64_t ended_ms)
{
    switch (ending) {
    case SAVE_ENDING_USER:
    case SAVE_ENDING_EXITED:
    case SAVE_ENDING_DETACHED:
        return judge_by_ending(tracker, ending);
    case SAVE_ENDING_OBEYED:
        if (has_write_since(&tracker->files, tracker->stop_ms - tracker->stop_lead_ms) ||
            has_write_since(&tracker->repeats, tracker->stop_ms - tracker->stop_lead_ms)) {
            fold_repeats(tracker);
            drop_deleted(tracker, false);
            if (!tracker->has_lost_file &&
                (save_tracker_is_settled(tracker) || has_saved_on_request(tracker))) {
                return judge_by_ending(tracker, ending);
            }
        }
        break;
    case SAVE_ENDING_SIGNALLED:
    case SAVE_ENDING_CRASHED:
        break;
    case SAVE_ENDING_REBOOTED:
        return (struct save_verdict){.reason = "the machine went down before it was stored"};
    }
    return judge_after_death(tracker, ended_ms);
}

struct save_verdict save_tracker_end(struct save_tracker *tracker, enum save_ending ending,
                                     int64_t ended_ms)
{
    return look_back(tracker, tracker->confirmation_is_due
                                  ? (struct save_verdict){0}
                                  : judge_ended(tracker, ending, ended_ms));
}
