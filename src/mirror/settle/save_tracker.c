/* Sorting writes into saves. save_evidence.c judges the open one. */
#include "mirror/settle/save_tracker.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "mirror/settle/save_evidence.h"

enum {
    MAX_SHAPES = 16,
    REOPEN_MS = 200, /* a file that is written again this soon is still being written */
    MAX_REOPENS = 4, /* unless that goes on and on */
    NEXT_SAVE_SHARE = 4,
    BARE_STEP_MS = 2000,
    BARE_STEP_JUMP = 5,
};

void save_tracker_init(struct save_tracker *tracker, int64_t fixed_gap_ms, size_t host,
                       size_t hosts)
{
    *tracker = (struct save_tracker){.fixed_gap_ms = fixed_gap_ms,
                                     .is_first_host = host == 0,
                                     .counts_saves = hosts > 1,
                                     .batch = 1,
                                     .step = SAVE_NAME_NO_STEP,
                                     .unwhole_since_ms = NEVER_MS,
                                     .stop_ms = NEVER_MS};
}

void save_tracker_done(struct save_tracker *tracker)
{
    VEC_EACH(shape, &tracker->shapes) {
        shape_done(shape);
    }
    free(tracker->shapes.items);
    save_count_done(&tracker->count);
    shape_done(&tracker->doubted);
    shape_done(&tracker->orphan);
    save_files_done(&tracker->files);
    save_files_done(&tracker->repeats);
    *tracker = (struct save_tracker){0};
}

static void unlearn(struct save_tracker *tracker, struct shape *shape)
{
    struct shape *end = tracker->shapes.items + --tracker->shapes.len;
    shape_done(shape);
    memmove(shape, shape + 1, (size_t)(end - shape) * sizeof(*shape));
}

void save_tracker_learn(struct save_tracker *tracker, struct shape *shape)
{
    struct shape *known = save_evidence_find_shape(tracker, shape);
    if (known || tracker->shapes.len == MAX_SHAPES) {
        unlearn(tracker, known ?: tracker->shapes.items);
    }
    VEC_PUSH(&tracker->shapes, TAKE_AND_SET(*shape, (struct shape){0}));
}

bool save_tracker_knows(const struct save_tracker *tracker, const char *path)
{
    uint64_t family = save_name_of(path).family;
    VEC_EACH(shape, &tracker->shapes) {
        if (shape_find(shape, family)) {
            return true;
        }
    }
    return false;
}

static const struct save_file *file_of(const struct map_entry *item)
{
    return item->value;
}

static int count_open(const struct save_files *files)
{
    int count = 0;
    MAP_EACH(item, &files->by_path) {
        count += ((const struct save_file *)item->value)->is_open;
    }
    return count;
}

/* The beginning of the next save shows that the open one was whole, unless it looks interrupted. A
 * save that looks so twice in a row is simply of another shape. */
static void close_by_next_save(struct save_tracker *tracker)
{
    SCOPED(shape_done) struct shape shape = shape_of(&tracker->files, 0);
    bool is_captured = !save_files_have_news(&tracker->files) && !tracker->evidence;
    shape_done(&tracker->doubted);
    if (save_evidence_find_obstacle(tracker, false).reason ||
        !save_evidence_covers_orphan(tracker, &shape)) {
        return;
    }
    if (tracker->is_doubted) {
        tracker->doubted = !is_captured || tracker->stop_ms == NEVER_MS
                               ? tracker->doubted
                               : TAKE_AND_SET(shape, (struct shape){0});
        return;
    }
    if (save_evidence_looks_interrupted(tracker, &shape)) {
        uint64_t hash = 1;
        VEC_EACH(family, &shape.families) {
            hash += family->id * family->count;
        }
        if (TAKE_AND_SET(tracker->odd_lap_hash, hash) != hash) {
            return;
        }
    }
    bool was_repeated_twice = false;
    MAP_EACH(item, &tracker->repeats.by_path) {
        was_repeated_twice |= ((const struct save_file *)item->value)->rewrites > 0;
    }
    tracker->confirmation_is_due |= is_captured && !was_repeated_twice;
    tracker->longest_pause_ms = MAX(tracker->longest_pause_ms, tracker->pause_ms);
    if (is_captured || !save_evidence_find_shape(tracker, &shape)) {
        save_tracker_learn(tracker, &shape);
    }
}

/* A file that is open and the last may be the next save's first, under a temporary name. */
static void pass_on_open_files(struct save_tracker *tracker)
{
    uint32_t first = 0;
    MAP_EACH(item, &tracker->files.by_path) {
        first = file_of(item)->is_open ? first : MAX(first, file_of(item)->order + 1);
    }
    if (first > 0) {
        save_files_move(&tracker->files, first, &tracker->repeats);
    }
}

/* The repeated writes become the first of a new save. */
static void begin_save(struct save_tracker *tracker, int64_t at_ms)
{
    pass_on_open_files(tracker);
    if (tracker->files.by_path.len > 0 && !save_tracker_is_settled(tracker)) {
        close_by_next_save(tracker);
        SCOPED(shape_done) struct shape shape = shape_of(&tracker->files, tracker->whole_order);
        if (!tracker->confirmation_is_due && shape.bytes >= tracker->orphan.bytes) {
            shape = TAKE_AND_SET(tracker->orphan, shape);
        }
    }
    save_files_done(&tracker->files);
    tracker->files = TAKE_AND_SET(tracker->repeats, (struct save_files){0});
    tracker->began_ms = at_ms;
    tracker->step = SAVE_NAME_NO_STEP;
    MAP_EACH(item, &tracker->files.by_path) {
        struct save_file *file = item->value;
        tracker->began_ms = MIN(tracker->began_ms, file->began_ms);
        tracker->step = MAX(tracker->step, file->name.step);
        tracker->regular_ms = MAX(tracker->regular_ms, file->ended_ms);
        file->rewrites = 0;
    }
    tracker->batch++;
    tracker->open_files = count_open(&tracker->files);
    tracker->repeated_bytes = tracker->pause_ms = tracker->whole_order = 0;
    tracker->evidence = EVIDENCE_NONE;
    tracker->is_dirty = true;
    tracker->is_doubted = tracker->began_ms < tracker->stop_ms && tracker->stop_ms != NEVER_MS;
    tracker->is_blind = tracker->has_lost_file = tracker->is_provisional = false;
    tracker->is_talkative |= tracker->signs >= 2;
    memset(&tracker->burst, 0, sizeof(tracker->burst));
}

/* What one write means for the open save. */
enum relation {
    CONTINUES_FILE, /* it goes on with a write that has been counted */
    JOINS_SAVE,
    REPEATS_WRITE,
    BEGINS_SAVE,
    ENDS_BLEND, /* it begins a save, and shows that the open one was really several */
};

/* The files of the open save that are of a new path's family. */
struct kin {
    const struct map_entry *first;
    const struct map_entry *last;
    uint32_t count;
    bool is_gone;
    bool has_other_step;
    bool has_other_stem_step; /* a file of any family has its stem, with another step */
};

static struct kin find_kin(const struct save_files *files, const struct save_name *name)
{
    struct kin kin = {0};
    MAP_EACH(item, &files->by_path) {
        const struct save_file *file = item->value;
        kin.has_other_stem_step |=
            file->name.stem_family == name->stem_family && file->name.step != name->step;
        if (file->name.family == name->family) {
            kin.first = !kin.first || file->order < file_of(kin.first)->order ? item : kin.first;
            kin.last = !kin.last || file->order > file_of(kin.last)->order ? item : kin.last;
            kin.count++;
            kin.is_gone |= file->is_gone;
            kin.has_other_step |= file->name.step != name->step;
        }
    }
    return kin;
}

static bool expects_more(const struct save_tracker *tracker, uint64_t family, uint32_t count)
{
    VEC_EACH(shape, &tracker->shapes) {
        const struct family *known = shape_find(shape, family);
        if (known && known->count > count) {
            return true;
        }
    }
    return false;
}

/* Whether a number with no telling word before it counts saves, and not the shards of one. Shards
 * count up by one, mostly from 0, and follow each other with no training between. */
static bool has_bare_step(const struct save_tracker *tracker, const struct kin *kin,
                          const struct save_write *write)
{
    const struct save_name_change change = save_name_compare(kin->first->key, write->path);
    const struct save_file *first = file_of(kin->first);
    if (change.counts_shards || change.to <= change.from || first->signs.is_temporary ||
        save_name_number(kin->last->key, change.index) != change.from ||
        expects_more(tracker, first->name.family, kin->count)) {
        return false;
    }
    bool is_lap = false; /* a file of another family has the same number */
    MAP_EACH(item, &tracker->files.by_path) {
        const struct save_file *file = item->value;
        if (file->name.family == first->name.family) {
            continue;
        }
        bool has_from = save_name_has_number(item->key, change.before, change.from);
        if (!has_from && !file->is_open &&
            save_name_has_number(item->key, change.before, change.to)) {
            return false; /* the save has already gone on to that number */
        }
        is_lap |= file->order > first->order && has_from;
    }
    int64_t pause_ms = write->at_ms - tracker->regular_ms;
    bool is_silent = !tracker->is_talkative && !tracker->has_trained;
    bool has_paused = tracker->has_trained || (is_silent && pause_ms >= BARE_STEP_MS);
    bool has_shards = kin->count > 1; /* which another of its numbers counts */
    return change.to - change.from >= BARE_STEP_JUMP ||
           first->name.family == tracker->stepped_family ||
           ((has_shards || change.names_folder) && (tracker->has_trained || is_silent)) || is_lap ||
           (is_silent && pause_ms >= SAVE_PROGRESS_MS) ||
           (change.names_model && has_paused &&
            (tracker->has_trained || change.from > 0 || !change.before));
}

/* A file of a new family may come late, as the results of a validation do. */
static bool continues_whole_save(const struct save_tracker *tracker, const struct save_name *name,
                                 int64_t at_ms)
{
    bool has_same_step = name->step != SAVE_NAME_NO_STEP && name->step == tracker->step;
    bool was_only_silent = tracker->is_talkative && tracker->signs == 0;
    return has_same_step || was_only_silent ||
           !save_tracker_went_on(tracker, tracker->written_ms, at_ms);
}

static enum relation relate_new_path(const struct save_tracker *tracker,
                                     const struct save_write *write)
{
    const struct save_name name = save_name_of(write->path);
    bool has_rested = write->at_ms - tracker->regular_ms >= SAVE_REST_MS || tracker->has_trained;
    bool has_new_step = name.step != tracker->step && name.step != SAVE_NAME_NO_STEP &&
                        tracker->step != SAVE_NAME_NO_STEP;
    bool is_whole = save_tracker_is_settled(tracker);
    /* This spares a save of many files a search for each of them. */
    if (!tracker->whole_order && !has_new_step && !has_rested && !tracker->has_lost_file &&
        !save_evidence_may_match(tracker)) {
        return JOINS_SAVE;
    }
    const struct kin kin = find_kin(&tracker->files, &name);
    if (has_new_step && name.step_names_folder && kin.has_other_stem_step) {
        return BEGINS_SAVE;
    }
    if (!kin.first) {
        return !is_whole || continues_whole_save(tracker, &name, write->at_ms) ? JOINS_SAVE
                                                                               : BEGINS_SAVE;
    }
    bool is_next_step =
        has_rested &&
        (name.step != SAVE_NAME_NO_STEP ? kin.has_other_step : has_bare_step(tracker, &kin, write));
    if (is_whole || file_of(kin.first)->order < tracker->whole_order || is_next_step ||
        save_evidence_has_known_shape(tracker)) {
        return BEGINS_SAVE;
    }
    if (!kin.is_gone) {
        /* A series cannot be whole as one save while it keeps repeating a file, such as a pointer.
         */
        bool is_blend = has_rested && tracker->repeats.by_path.len > 0 &&
                        save_evidence_is_series(tracker) &&
                        save_tracker_went_on(tracker, tracker->began_ms, write->at_ms);
        return is_blend ? ENDS_BLEND : JOINS_SAVE;
    }
    /* Earlier files go as later ones come, so the number that differs among them counts saves. */
    const struct save_name_change change = save_name_compare(kin.first->key, write->path);
    bool is_blend = !change.counts_shards && change.to > change.from &&
                    save_name_number(kin.last->key, change.index) > change.from;
    return is_blend ? ENDS_BLEND : REPEATS_WRITE;
}

static enum relation relate(const struct save_tracker *tracker, const struct save_write *write)
{
    const struct save_file *repeat = save_files_find(&tracker->repeats, write->path);
    const struct save_file *file = repeat ?: save_files_find(&tracker->files, write->path);
    if (!file) {
        return tracker->files.by_path.len == 0 ? BEGINS_SAVE : relate_new_path(tracker, write);
    }
    bool is_reopened = tracker->quick_writes > 0 && tracker->quick_writes <= MAX_REOPENS &&
                       (write->is_append || !save_tracker_is_settled(tracker));
    if (file->is_open || is_reopened) {
        return CONTINUES_FILE;
    }
    if (save_tracker_is_settled(tracker) || (!repeat && save_evidence_has_known_shape(tracker))) {
        return BEGINS_SAVE;
    }
    return !file->is_gone && (write->is_append || file->size == 0) ? CONTINUES_FILE : REPEATS_WRITE;
}

/* Saves whose only step is a bare number look like one save of many shards, until they recur. */
static void note_burst(struct save_tracker *tracker, const struct save_file *file, int64_t pause_ms)
{
    __typeof__(tracker->burst) *burst = &tracker->burst;
    if (pause_ms >= SAVE_REST_MS && burst->hash) {
        burst->equal = burst->hash == burst->previous_hash ? burst->equal + 1 : 1;
        burst->previous_hash = TAKE_AND_SET(burst->hash, 0);
        burst->order = file->order;
        burst->had_progress = tracker->signs >= 2;
    }
    /* Shards never make two bursts equal, and nor do the files of one step or replaced files. */
    burst->hash += file->replaces ? file->path_hash : file->name.series;
}

static void count_write(struct save_tracker *tracker, const char *path, struct save_file *file,
                        bool is_repeat)
{
    /* Writes that were taken for one have turned out to be a save each. */
    int writes = tracker->quick_writes == MAX_REOPENS + 1 ? MAX_REOPENS + 1 : 1;
    for (int i = 0; i < writes && tracker->counts_saves && !file->signs.is_temporary; i++) {
        save_count_write(&tracker->count, path, file, tracker->batch + is_repeat);
    }
}

static struct save_file *add_to_save(struct save_tracker *tracker, const struct save_write *write,
                                     bool is_first)
{
    int64_t pause_ms = is_first ? 0 : write->at_ms - tracker->written_ms;
    if (save_tracker_is_settled(tracker) && tracker->evidence == EVIDENCE_REST) {
        /* The rest was a pause, so the save's first files alone are no shape. */
        SCOPED(shape_done) struct shape half = shape_of(&tracker->files, 0);
        struct shape *known = save_evidence_find_shape(tracker, &half);
        if (known && write->size * NEXT_SAVE_SHARE >= half.bytes) {
            unlearn(tracker, known);
        }
    }
    struct save_file *file = save_files_add(&tracker->files, write->path, tracker->is_first_host);
    tracker->pause_ms =
        MAX(tracker->pause_ms, tracker->signs < 2 || !tracker->evidence ? pause_ms : 0);
    tracker->step = file->name.step != SAVE_NAME_NO_STEP ? file->name.step : tracker->step;
    file->replaces = write->replaces;
    note_burst(tracker, file, pause_ms);
    return file;
}

static struct save_file *add_to_repeats(struct save_tracker *tracker,
                                        const struct save_write *write)
{
    struct save_file *earlier = save_files_find(&tracker->files, write->path);
    struct save_file *file = save_files_find(&tracker->repeats, write->path);
    if (file) {
        file->rewrites++;
        return file;
    }
    tracker->repeated_bytes += earlier ? earlier->size : 0;
    return save_files_add(&tracker->repeats, write->path, tracker->is_first_host);
}

static void note_quick_write(struct save_tracker *tracker, const struct save_write *write)
{
    const struct save_file *file = save_files_find(&tracker->repeats, write->path)
                                       ?: save_files_find(&tracker->files, write->path);
    uint64_t hash = XXH3_64bits(write->path, strlen(write->path));
    bool is_same = TAKE_AND_SET(tracker->last_path_hash, hash) == hash;
    if (!is_same || !file || !file->is_open) {
        bool is_quick = is_same && file && write->at_ms - tracker->written_ms < REOPEN_MS;
        tracker->quick_writes = is_quick ? MIN(tracker->quick_writes + 1, MAX_REOPENS + 2) : 0;
    }
}

/* The size of a save says little while its last file is being written. */
static bool ends_open(const struct save_tracker *tracker)
{
    MAP_EACH(item, &tracker->files.by_path) {
        if (file_of(item)->is_open && file_of(item)->began_ms >= tracker->regular_ms &&
            !file_of(item)->is_gone) {
            return true;
        }
    }
    return false;
}

/* Saves write their files in one order. So a repeated write is part of the next save only if that
 * file came before the family's in the first of the blended saves. */
static void end_blend(struct save_tracker *tracker, uint64_t family)
{
    const struct kin kin = find_kin(&tracker->files, &(struct save_name){.family = family});
    MAP_EACH(item, &tracker->files.by_path) {
        if (file_of(item)->order > file_of(kin.first)->order) {
            save_files_remove(&tracker->repeats, item->key);
        }
    }
    tracker->stepped_family = family;
    save_files_done(&tracker->files);
}

/* A step never comes back. If its number does, the series was the shards of one slow save. */
static void refute_series(struct save_tracker *tracker, const struct save_write *write)
{
    if (!tracker->series_family || !write->replaces ||
        save_name_of(write->path).family != tracker->series_family) {
        return;
    }
    for (size_t i = tracker->shapes.len; i-- > 0;) {
        if (shape_find(&tracker->shapes.items[i], tracker->series_family)) {
            unlearn(tracker, &tracker->shapes.items[i]);
        }
    }
    tracker->series_family = 0;
}

void save_tracker_wrote(struct save_tracker *tracker, const struct save_write *write)
{
    note_quick_write(tracker, write);
    enum relation relation = relate(tracker, write);
    if (relation != CONTINUES_FILE) {
        refute_series(tracker, write);
    }
    if (relation == ENDS_BLEND) {
        end_blend(tracker, save_name_of(write->path).family);
        relation = BEGINS_SAVE;
    }
    if (relation == BEGINS_SAVE) {
        begin_save(tracker, MIN(write->opened_ms, write->at_ms));
    }
    struct save_file *file =
        relation == REPEATS_WRITE    ? add_to_repeats(tracker, write)
        : relation != CONTINUES_FILE ? add_to_save(tracker, write, relation == BEGINS_SAVE)
                                     : save_files_find(&tracker->repeats, write->path)
                                           ?: save_files_find(&tracker->files, write->path);
    bool is_repeat = file == save_files_find(&tracker->repeats, write->path);
    if (relation != CONTINUES_FILE) {
        file->replaces = write->replaces;
        count_write(tracker, write->path, file, is_repeat);
    }
    if (relation != CONTINUES_FILE || !(file->is_open || write->is_append)) {
        file->began_ms = MIN(write->opened_ms, write->at_ms);
        file->was_seen_open = false;
        file->stopped_size = 0;
    }
    tracker->open_files += write->is_open - TAKE_AND_SET(file->is_open, write->is_open);
    if (is_repeat && !save_files_find(&tracker->files, write->path)) {
        tracker->repeated_bytes += write->size - file->size;
    }
    save_files_resize(is_repeat ? &tracker->repeats : &tracker->files, file, write->size);
    file->was_seen_open |= write->is_open || write->opened_ms < write->at_ms;
    file->ended_ms = write->at_ms;
    file->proof = write->proof;
    file->is_captured = file->is_gone = false;
    if (!is_repeat && !write->is_open && !file->signs.is_temporary) {
        tracker->regular_ms = write->at_ms;
        tracker->has_trained = false;
    }
    tracker->is_dirty |= !is_repeat;
    if (is_repeat &&
        tracker->repeated_bytes * (tracker->files.bytes < SAVE_SMALL_BYTES ? 1 : NEXT_SAVE_SHARE) >=
            tracker->files.bytes &&
        !ends_open(tracker)) {
        begin_save(tracker, MIN(write->opened_ms, write->at_ms));
    }
    tracker->is_blind |= write->is_blind && write->replaces;
    tracker->written_ms = MAX(tracker->written_ms, write->at_ms);
    tracker->unwhole_since_ms = MIN(tracker->unwhole_since_ms, write->at_ms);
    tracker->signs = 0;
}

static void drop(struct save_tracker *tracker, struct save_files *files, const char *path)
{
    const struct save_file *file = save_files_find(files, path);
    if (file) {
        tracker->open_files -= file->is_open;
        tracker->is_dirty |= files == &tracker->files && !tracker->evidence;
        save_files_remove(files, path);
    }
}

static void drop_repeat(struct save_tracker *tracker, const char *path)
{
    const struct save_file *earlier = save_files_find(&tracker->files, path);
    const struct save_file *repeat = save_files_find(&tracker->repeats, path);
    if (repeat) {
        tracker->repeated_bytes -= MIN((earlier ?: repeat)->size, tracker->repeated_bytes);
        drop(tracker, &tracker->repeats, path);
    }
}

void save_tracker_removed(struct save_tracker *tracker, const char *path)
{
    drop_repeat(tracker, path);
    struct save_file *file = save_files_find(&tracker->files, path);
    if (file && (file->is_open || file->signs.is_temporary)) {
        drop(tracker, &tracker->files, path);
    } else if (file) {
        file->is_gone = tracker->has_lost_file = true;
    }
}

void save_tracker_cut(struct save_tracker *tracker, const char *path)
{
    struct save_file *file =
        save_files_find(&tracker->repeats, path) ?: save_files_find(&tracker->files, path);
    if (file) {
        file->proof = PROOF_CUT;
    }
}

void save_tracker_forget(struct save_tracker *tracker, const char *path, bool is_loose)
{
    drop_repeat(tracker, path);
    bool was_dirty = tracker->is_dirty;
    drop(tracker, &tracker->files, path);
    if (!is_loose) {
        return;
    }
    tracker->is_dirty = was_dirty;
    tracker->written_ms = tracker->regular_ms = 0;
    MAP_EACH(item, &tracker->repeats.by_path) {
        tracker->written_ms = MAX(tracker->written_ms, file_of(item)->ended_ms);
    }
    MAP_EACH(item, &tracker->files.by_path) {
        tracker->regular_ms = MAX(tracker->regular_ms, file_of(item)->ended_ms);
    }
    tracker->written_ms = MAX(tracker->written_ms, tracker->regular_ms);
    uint64_t family = save_name_of(path).family;
    save_count_forget(&tracker->count, family);
    shape_drop(&tracker->orphan, family);
    for (size_t i = tracker->shapes.len; i-- > 0;) {
        struct shape *shape = &tracker->shapes.items[i];
        bool had_it = shape_find(shape, family);
        shape_drop(shape, family);
        if (shape->families.len == 0 || (had_it && shape->bytes < SAVE_SMALL_BYTES)) {
            unlearn(tracker, shape);
        }
    }
}

void save_tracker_progress(struct save_tracker *tracker, int64_t at_ms)
{
    if (at_ms > tracker->sign_ms && at_ms >= tracker->written_ms) {
        tracker->signs++;
        tracker->has_trained = true;
        tracker->sign_ms = at_ms;
    }
}

void save_tracker_close(struct save_tracker *tracker)
{
    if (save_tracker_is_settled(tracker)) {
        save_files_done(&tracker->files);
        tracker->evidence = EVIDENCE_NONE;
    }
}

void save_tracker_doubt(struct save_tracker *tracker)
{
    tracker->is_doubted = !save_tracker_is_settled(tracker);
}

void save_tracker_stop(struct save_tracker *tracker, int64_t at_ms, int64_t lead_ms)
{
    if (tracker->stop_ms == NEVER_MS) {
        tracker->stop_ms = at_ms;
        tracker->stop_lead_ms = lead_ms;
        MAP_EACH(item, &tracker->files.by_path) {
            struct save_file *file = item->value;
            file->stopped_size = file->is_open ? 1 + file->size : 0;
        }
        tracker->has_trained = true;
        tracker->last_path_hash = 0; /* a handler's write continues none */
        tracker->is_doubted = !save_tracker_is_settled(tracker) && tracker->began_ms < at_ms;
    }
}

void save_tracker_accept(struct save_tracker *tracker, const struct save_verdict *verdict)
{
    if (verdict->evidence) {
        shape_done(&tracker->orphan);
    }
    if (verdict->evidence == EVIDENCE_NEXT_SAVE) {
        tracker->confirmation_is_due = false;
        return;
    }
    if (verdict->action == SAVE_CAPTURE) {
        tracker->is_dirty = false;
        MAP_EACH(item, &tracker->files.by_path) {
            ((struct save_file *)item->value)->is_captured = true;
        }
    }
    tracker->evidence = verdict->evidence;
    tracker->is_provisional = verdict->is_provisional;
    if (!verdict->evidence || tracker->files.by_path.len == 0) {
        return;
    }
    /* Of a series of bursts, the last is the shape. */
    bool is_series = verdict->evidence == EVIDENCE_PROGRESS && save_evidence_is_series(tracker);
    struct shape shape = shape_of(&tracker->files, is_series ? tracker->burst.order : 0);
    tracker->series_family = is_series ? shape.last_family : tracker->series_family;
    save_tracker_learn(tracker, &shape);
    tracker->longest_pause_ms = MAX(tracker->longest_pause_ms, is_series ? 0 : tracker->pause_ms);
    tracker->whole_order = tracker->files.next_order;
    tracker->unwhole_since_ms = NEVER_MS;
    tracker->is_doubted = false;
}

bool save_tracker_excludes(const struct save_tracker *tracker, const char *path)
{
    const struct save_file *file = save_files_find(&tracker->files, path);
    return save_files_find(&tracker->repeats, path) || (file && file->is_gone);
}

uint32_t save_tracker_repeats(const struct save_tracker *tracker, const char *path)
{
    const struct save_file *file = save_files_find(&tracker->repeats, path);
    return file ? file->rewrites + 1 : 0;
}

int64_t save_tracker_usual_bytes(const struct save_tracker *tracker)
{
    int64_t bytes = tracker->files.bytes;
    VEC_EACH(shape, &tracker->shapes) {
        bytes = MAX(bytes, shape->bytes);
    }
    return bytes;
}

bool save_tracker_is_settled(const struct save_tracker *tracker)
{
    return tracker->files.by_path.len == 0 || (tracker->evidence && !tracker->is_dirty);
}
