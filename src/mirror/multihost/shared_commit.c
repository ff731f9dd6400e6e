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
    const struct turn *turn;
    struct records records;
    struct claim *claim;
    struct pool pool;
    struct merge merge;
    struct chores chores;
    VEC(struct letter) letters;
    struct map waiting; /* side copies */
    struct map seats;   /* by id */
    char *aside_prefix;
};

static void sitting_done(struct sitting *sitting)
{
    claim_free(sitting->claim);
    VEC_EACH(letter, &sitting->letters) {
        free(letter->key);
        offer_done(&letter->offer);
    }
    free(sitting->letters.items);
    map_done(&sitting->waiting);
    map_done(&sitting->seats);
    chores_done(&sitting->chores);
    merge_done(&sitting->merge);
    pool_done(&sitting->pool);
    records_done(&sitting->records);
    free(sitting->aside_prefix);
}

bool turn_submit(struct store *store, const char *id, int64_t number, const char *text,
                 struct progress *progress, struct error *err)
{
    SCOPED(freep) char *key = xasprintf(RECORDS_OFFERS "%s-%" PRId64, id, number);
    return records_write(store, key, text, strlen(text), NULL, progress, NULL, err);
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

bool turn_last_submitted(struct store *store, const char *id, struct progress *progress,
                         int64_t *ret_number, struct error *err)
{
    SCOPED(freep) char *prefix = xasprintf(RECORDS_OFFERS "%s-", id);
    *ret_number = 0;
    return store_list(store, prefix, note_number, ret_number, progress, err);
}

static bool note_letter(const char *key, const struct store_object *object, void *arg,
                        struct error *err)
{
    (void)object;
    (void)err;
    struct sitting *sitting = arg;
    if (manifest_is_record_name(str_after(key, RECORDS_OFFERS))) {
        VEC_PUSH(&sitting->letters, (struct letter){.key = xstrdup(key)});
    }
    return true;
}

static bool read_letter(size_t index, void *arg, struct error *err)
{
    const struct sitting *sitting = arg;
    const struct turn *turn = sitting->turn;
    struct letter *letter = &sitting->letters.items[index];
    SCOPED(buf_done) struct buf text = {0};
    if (!records_read(turn->store, letter->key, &text, turn->progress, NULL, err)) {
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

static void begin_run(struct pool *pool, const struct turn *turn)
{
    pool->job = xstrdup(turn->team->job);
    pool->attempt = turn->team->attempt;
    VEC_EACH(name, turn->team->hosts) {
        VEC_PUSH(&pool->seats, (struct seat){.name = xstrdup(*name)});
    }
}

/* What a seat's last holder offered counts before the seat goes to another. */
static void deliberate(struct sitting *sitting)
{
    const struct turn *turn = sitting->turn;
    struct merge *merge = &sitting->merge;
    VEC_SORT(&sitting->letters, compare_letters);
    VEC_EACH(letter, &sitting->letters) {
        if (letter->is_read && (letter->offer.number == 0 || merge_hear(merge, &letter->offer))) {
            strv_add(&sitting->chores.garbage, letter->key);
        }
    }
    if (sitting->letters.len > 0) {
        merge_resolve(merge);
    }
    if (pool_all_left(&sitting->pool, false)) {
        merge_abandon(merge); /* there may be no next run to tell of it */
    }
    if (turn->takes_over) {
        merge_disband(merge);
        if (!turn->team) {
            return;
        }
        begin_run(&sitting->pool, turn);
    }
    VEC_EACH(letter, &sitting->letters) {
        if (letter->is_read && letter->offer.number == 0) {
            merge_seat(merge, &letter->offer);
        }
    }
    if (turn->request) {
        merge_seat(merge, turn->request);
    }
}

static bool put_aside(size_t index, void *arg, struct error *err)
{
    const struct sitting *sitting = arg;
    const struct turn *turn = sitting->turn;
    const struct piece *piece = &sitting->merge.abandoned.items[index];
    SCOPED(freep) char *from = xasprintf(RECORDS_SIDE "%s", piece->entry.side);
    SCOPED(freep)
    char *to =
        records_aside_key(turn->store, sitting->aside_prefix, piece->path, piece->entry.side);
    struct store_object object;
    return (store_head(turn->store, from, turn->progress, &object, err) &&
            store_copy(turn->store, from, &object, to, turn->progress, NULL, err)) ||
           err->kind == ERROR_NOT_FOUND;
}

static bool keep_abandoned(struct sitting *sitting, struct error *err)
{
    const struct turn *turn = sitting->turn;
    struct pieces *pieces = &sitting->merge.abandoned;
    if (pieces->len == 0) {
        return true;
    }
    SCOPED(freep) char *name = claim_new_name(sitting->claim);
    sitting->aside_prefix = records_aside_prefix(name);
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

char *turn_side_name(const char *id, int64_t offer, int64_t serial)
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

static struct chores_site site_of(struct sitting *sitting)
{
    const struct turn *turn = sitting->turn;
    VEC_EACH(seat, &sitting->pool.seats) {
        map_put(&sitting->seats, seat->writer.id, seat);
    }
    VEC_EACH(part, &sitting->pool.parts) {
        VEC_EACH(piece, &part->pieces) {
            map_put(&sitting->waiting, piece->entry.side ?: "", NULL);
        }
    }
    return (struct chores_site){.store = turn->store,
                                .claim = sitting->claim,
                                .manifest = &sitting->records.manifest,
                                .progress = turn->progress,
                                .width = turn->width,
                                .is_spared = is_spared,
                                .arg = sitting};
}

static bool commit(struct sitting *sitting, const struct chores_site *site, struct error *err)
{
    const struct turn *turn = sitting->turn;
    const struct merge *merge = &sitting->merge;
    const struct pool *pool = &sitting->pool;
    SCOPED(strv_done) struct strv keys = {0};
    VEC_EACH(path, &merge->removed) {
        if (store_key_valid(turn->store, *path, err)) {
            strv_add(&keys, *path);
        }
    }
    bool leaves_no_trace = sitting->records.head.commit == 0 && merge->count == 0 &&
                           pool->parts.len == 0 && pool_all_left(pool, true);
    SCOPED_JSON json_t *json = pool->seats.len == 0 || leaves_no_trace ? NULL : pool_format(pool);
    return keep_abandoned(sitting, err) && chores_announce(&sitting->chores, site, &keys, err) &&
           claim_commit(sitting->claim, &merge->records, merge->count, json,
                        &sitting->chores.garbage, turn->progress, err);
}

static bool sit(struct sitting *sitting, bool last_died, struct error *err)
{
    const struct turn *turn = sitting->turn;
    if (!store_list(turn->store, RECORDS_OFFERS, note_letter, sitting, turn->progress, err) ||
        !thread_each(sitting->letters.len, turn->width, read_letter, sitting, err)) {
        return false;
    }
    bool has_news = sitting->letters.len > 0 || turn->takes_over || turn->request;
    if (!has_news && !last_died && !turn->has_chores) {
        return true;
    }
    if (!records_load_manifest(turn->store, turn->progress, &sitting->records, err)) {
        return (err->kind == ERROR_NOT_FOUND || err->kind == ERROR_CORRUPT) &&
               error_hint(err, RECORDS_HINT);
    }
    /* No host of the new run is uploading yet. */
    bool aborts = turn->takes_over && (last_died || !pool_all_left(&sitting->pool, false));
    deliberate(sitting);
    struct chores_site site = site_of(sitting);
    struct chores *chores = &sitting->chores;
    /* An earlier turn's intent must be read before this one's replaces it. */
    bool looks_first = aborts || sitting->merge.removed.len > 0;
    return (!looks_first || chores_inherit(chores, &site, aborts, err)) &&
           commit(sitting, &site, err) && chores_inherit(chores, &site, false, err) &&
           chores_run(chores, &site, err);
}

static bool take(const struct turn *turn, struct error *err)
{
    SCOPED(sitting_done) struct sitting sitting = {.turn = turn};
    struct records *records = &sitting.records;
    sitting.merge = (struct merge){
        .pool = &sitting.pool, .manifest = &records->manifest, .wall_ms = clock_wall_ms()};
    progress_init(&sitting.chores.removal, NEVER_MS);
    /* Most turns only show that the job is alive, and have no use for the journal. */
    if (!records_load_head(turn->store, turn->progress, records, err) ||
        !pool_parse(&sitting.pool, records->head.pool, err)) {
        return false;
    }
    if (records->head.turn != turn->after) {
        return error_set(err, ERROR_CONFLICT, "another host is committing");
    }
    bool last_died = records->head.writer.id[0];
    if (!claim_take(turn->store, records, turn->mark, turn->progress, &sitting.claim, err)) {
        return false;
    }
    struct error later;
    if (!sit(&sitting, last_died, err)) {
        /* The other hosts must not wait for one that cannot go on. */
        if (err->kind != ERROR_TRANSIENT && !claim_is_deposed(sitting.claim)) {
            claim_release(sitting.claim, turn->progress, &later);
        }
        return false;
    }
    return claim_release(sitting.claim, turn->progress, err);
}

bool turn_take(const struct turn *turn, struct error *err)
{
    /* The caller's meter is for its own files, not for copies of all hosts'. */
    int64_t done_bytes = turn->progress->done_bytes;
    bool ok = take(turn, err);
    turn->progress->done_bytes = done_bytes;
    return ok;
}
