#include "mirror/multihost/shared_commit.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/multihost/merge_offers.h"
#include "mirror/remote/publish.h"
#include "sys/thread.h"

struct letter {
    char *key;
    struct offer offer;
    bool is_read;
};

struct sitting {
    const struct shared_commit *turn;
    struct commit_log records;
    struct writer_lock *lock;
    struct pending_parts pool;
    struct merge_offers merge;
    struct publish publish;
    VEC(struct letter) letters;
    struct map waiting; /* side copies */
    struct map seats;   /* by id */
    char *aside_prefix;
};

static void sitting_done(struct sitting *sitting)
{
    writer_lock_free(sitting->lock);
    VEC_EACH(letter, &sitting->letters) {
        free(letter->key);
        offer_done(&letter->offer);
    }
    free(sitting->letters.items);
    map_done(&sitting->waiting);
    map_done(&sitting->seats);
    publish_done(&sitting->publish);
    merge_offers_done(&sitting->merge);
    pending_parts_done(&sitting->pool);
    commit_log_done(&sitting->records);
    free(sitting->aside_prefix);
}

bool shared_commit_submit(struct store *store, const char *id, int64_t number, const char *text,
                          struct progress *progress, struct error *err)
{
    SCOPED(freep) char *key = xasprintf(COMMIT_LOG_OFFERS "%s-%" PRId64, id, number);
    return commit_log_write(store, key, text, strlen(text), NULL, progress, NULL, err);
}

static bool note_number(const char *key, const struct store_object *object, void *arg,
                        struct error *err)
{
    (void)object;
    (void)err;
    int64_t *highest = arg;
    int64_t number;
    if (str_to_int(strrchr(key, '-') + 1, *highest, INT64_MAX / 2, &number)) {
        *highest = number;
    }
    return true;
}

bool shared_commit_last_submitted(struct store *store, const char *id, struct progress *progress,
                                  int64_t *ret_number, struct error *err)
{
    SCOPED(freep) char *prefix = xasprintf(COMMIT_LOG_OFFERS "%s-", id);
    *ret_number = 0;
    return store_list(store, prefix, note_number, ret_number, progress, err);
}

static bool note_letter(const char *key, const struct store_object *object, void *arg,
                        struct error *err)
{
    (void)object;
    (void)err;
    struct sitting *sitting = arg;
    if (manifest_is_record_name(str_after(key, COMMIT_LOG_OFFERS))) {
        VEC_PUSH(&sitting->letters, (struct letter){.key = xstrdup(key)});
    }
    return true;
}

static bool read_letter(size_t index, void *arg, struct error *err)
{
    const struct sitting *sitting = arg;
    const struct shared_commit *turn = sitting->turn;
    struct letter *letter = &sitting->letters.items[index];
    SCOPED(buf_done) struct buf text = {0};
    if (!commit_log_read(turn->store, letter->key, &text, turn->progress, NULL, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    letter->is_read = offer_parse(&letter->offer, buf_str(&text), text.len, err);
    SCOPED(freep) char *location = store_locate(turn->store, letter->key);
    return letter->is_read || error_wrap(err, "%s", location) ||
           error_hint(err, "delete it once no job uses the prefix");
}

static int compare_letters(const void *first, const void *second)
{
    const struct letter *a = first;
    const struct letter *b = second;
    return (a->offer.number > b->offer.number) - (a->offer.number < b->offer.number);
}

static void begin_run(struct pending_parts *pool, const struct shared_commit *turn)
{
    pool->job = xstrdup(turn->group->job);
    pool->attempt = turn->group->attempt;
    VEC_EACH(name, turn->group->hosts) {
        VEC_PUSH(&pool->seats, (struct seat){.name = xstrdup(*name)});
    }
}

/* What a seat's last holder offered counts before the seat goes to another. */
static void deliberate(struct sitting *sitting)
{
    const struct shared_commit *turn = sitting->turn;
    struct merge_offers *merge = &sitting->merge;
    VEC_SORT(&sitting->letters, compare_letters);
    VEC_EACH(letter, &sitting->letters) {
        if (letter->is_read &&
            (letter->offer.number == 0 || merge_offers_hear(merge, &letter->offer))) {
            strv_add(&sitting->publish.garbage, letter->key);
        }
    }
    if (sitting->letters.len > 0) {
        merge_offers_resolve(merge);
    }
    if (pending_parts_all_left(&sitting->pool, false)) {
        merge_offers_abandon(merge); /* there may be no next run to tell of it */
    }
    if (turn->takes_over) {
        merge_offers_disband(merge);
        if (!turn->group) {
            return;
        }
        begin_run(&sitting->pool, turn);
    }
    VEC_EACH(letter, &sitting->letters) {
        if (letter->is_read && letter->offer.number == 0) {
            merge_offers_seat(merge, &letter->offer);
        }
    }
    if (turn->request) {
        merge_offers_seat(merge, turn->request);
    }
}

static bool put_aside(size_t index, void *arg, struct error *err)
{
    const struct sitting *sitting = arg;
    const struct shared_commit *turn = sitting->turn;
    const struct piece *piece = &sitting->merge.abandoned.items[index];
    SCOPED(freep) char *from = xasprintf(COMMIT_LOG_SIDE "%s", piece->entry.side);
    SCOPED(freep)
    char *to =
        commit_log_aside_key(turn->store, sitting->aside_prefix, piece->path, piece->entry.side);
    struct store_object object;
    return (store_head(turn->store, from, turn->progress, &object, err) &&
            store_copy(turn->store, from, &object, to, turn->progress, NULL, err)) ||
           err->kind == ERROR_NOT_FOUND;
}

static bool keep_abandoned(struct sitting *sitting, struct error *err)
{
    const struct shared_commit *turn = sitting->turn;
    struct pieces *pieces = &sitting->merge.abandoned;
    if (pieces->len == 0) {
        return true;
    }
    SCOPED(freep) char *name = writer_lock_new_name(sitting->lock);
    sitting->aside_prefix = commit_log_aside_prefix(name);
    if (!thread_each(pieces->len, turn->width, put_aside, sitting, err)) {
        return false;
    }
    SCOPED(freep) char *path = utf8_printable(pieces->items->path);
    SCOPED(freep) char *location = store_locate(turn->store, sitting->aside_prefix);
    log_warning("%s: %s belongs to a save that not every host finished, so it is not committed; "
                "what there is of that save is kept in %s",
                turn->label, path, location);
    return true;
}

char *shared_commit_side_name(const char *id, int64_t offer, int64_t serial)
{
    return xasprintf("%s-%" PRId64 "-%" PRId64, id, offer, serial);
}

static bool is_spared(const char *side, void *arg)
{
    const struct sitting *sitting = arg;
    SCOPED(strv_done) struct strv fields = {0};
    strv_split(&fields, side, "-");
    const struct seat *seat = fields.len == 3 ? map_get(&sitting->seats, fields.items[0]) : NULL;
    int64_t offer;
    return map_has(&sitting->waiting, side) ||
           (seat && str_to_int(fields.items[1], seat->heard + 1, INT64_MAX, &offer));
}

static struct publish_site site_of(struct sitting *sitting)
{
    const struct shared_commit *turn = sitting->turn;
    VEC_EACH(seat, &sitting->pool.seats) {
        map_put(&sitting->seats, seat->writer.id, seat);
    }
    VEC_EACH(part, &sitting->pool.parts) {
        VEC_EACH(piece, &part->pieces) {
            map_put(&sitting->waiting, piece->entry.side ?: "", NULL);
        }
    }
    return (struct publish_site){.store = turn->store,
                                 .lock = sitting->lock,
                                 .manifest = &sitting->records.manifest,
                                 .progress = turn->progress,
                                 .width = turn->width,
                                 .is_spared = is_spared,
                                 .arg = sitting};
}

static bool commit(struct sitting *sitting, const struct publish_site *site, struct error *err)
{
    const struct shared_commit *turn = sitting->turn;
    const struct merge_offers *merge = &sitting->merge;
    const struct pending_parts *pool = &sitting->pool;
    SCOPED(strv_done) struct strv keys = {0};
    VEC_EACH(path, &merge->removed) {
        if (store_key_valid(turn->store, *path, err)) {
            strv_add(&keys, *path);
        }
    }
    bool leaves_no_trace = sitting->records.head.commit == 0 && merge->count == 0 &&
                           pool->parts.len == 0 && pending_parts_all_left(pool, true);
    SCOPED_JSON json_t *json =
        pool->seats.len == 0 || leaves_no_trace ? NULL : pending_parts_format(pool);
    return keep_abandoned(sitting, err) && publish_announce(&sitting->publish, site, &keys, err) &&
           writer_lock_commit(sitting->lock, &merge->records, merge->count, json,
                              &sitting->publish.garbage, turn->progress, err);
}

static bool sit(struct sitting *sitting, bool last_died, struct error *err)
{
    const struct shared_commit *turn = sitting->turn;
    if (!store_list(turn->store, COMMIT_LOG_OFFERS, note_letter, sitting, turn->progress, err) ||
        !thread_each(sitting->letters.len, turn->width, read_letter, sitting, err)) {
        return false;
    }
    bool has_news = sitting->letters.len > 0 || turn->takes_over || turn->request;
    if (!has_news && !last_died && !turn->has_chores) {
        return true;
    }
    if (!commit_log_load_manifest(turn->store, turn->progress, &sitting->records, err)) {
        return (err->kind == ERROR_NOT_FOUND || err->kind == ERROR_CORRUPT) &&
               error_hint(err, COMMIT_LOG_HINT);
    }
    /* No host of the new run is uploading yet. */
    bool aborts = turn->takes_over && (last_died || !pending_parts_all_left(&sitting->pool, false));
    deliberate(sitting);
    struct publish_site site = site_of(sitting);
    struct publish *publish = &sitting->publish;
    /* An earlier turn's intent must be read before this one's replaces it. */
    bool looks_first = aborts || sitting->merge.removed.len > 0;
    return (!looks_first || publish_inherit(publish, &site, aborts, err)) &&
           commit(sitting, &site, err) && publish_inherit(publish, &site, false, err) &&
           publish_run(publish, &site, err);
}

static bool take(const struct shared_commit *turn, struct error *err)
{
    SCOPED(sitting_done) struct sitting sitting = {.turn = turn};
    struct commit_log *records = &sitting.records;
    sitting.merge = (struct merge_offers){
        .pool = &sitting.pool, .manifest = &records->manifest, .wall_ms = clock_wall_ms()};
    progress_init(&sitting.publish.removal, NEVER_MS);
    /* Most turns only show that the job is alive, and have no use for the journal. */
    if (!commit_log_load_head(turn->store, turn->progress, records, err) ||
        !pending_parts_parse(&sitting.pool, records->head.pool, err)) {
        return false;
    }
    if (records->head.turn != turn->after) {
        return error_set(err, ERROR_CONFLICT, "another host is committing");
    }
    bool last_died = records->head.writer.id[0];
    if (!writer_lock_take(turn->store, records, turn->mark, turn->progress, &sitting.lock, err)) {
        return false;
    }
    struct error later;
    if (!sit(&sitting, last_died, err)) {
        /* The other hosts must not wait for one that cannot go on. */
        if (err->kind != ERROR_TRANSIENT && !writer_lock_is_replaced(sitting.lock)) {
            writer_lock_release(sitting.lock, turn->progress, &later);
        }
        return false;
    }
    return writer_lock_release(sitting.lock, turn->progress, err);
}

bool shared_commit_take_turn(const struct shared_commit *turn, struct error *err)
{
    /* The caller's meter is for its own files, not for copies of all hosts'. */
    int64_t done_bytes = turn->progress->done_bytes;
    bool ok = take(turn, err);
    turn->progress->done_bytes = done_bytes;
    return ok;
}
