#include "mirror/multihost/pending_parts.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/str.h"

enum { OFFER_FORMAT = 2 };

static const char *const state_names[] = {
    [SEAT_EMPTY] = "awaited",        [SEAT_TAKEN] = "running",      [SEAT_LEFT_CLEAN] = "ended",
    [SEAT_LEFT_STOPPED] = "stopped", [SEAT_LEFT_FAILED] = "failed",
};

void piece_done(struct piece *piece)
{
    free(piece->path);
    entry_done(&piece->entry);
    strv_done(&piece->needs);
    save_name_done(&piece->place);
    *piece = (struct piece){0};
}

void pieces_done(struct pieces *pieces)
{
    VEC_EACH(piece, pieces) {
        piece_done(piece);
    }
    free(pieces->items);
    *pieces = (struct pieces){0};
}

bool piece_is_data(const struct piece *piece)
{
    return entry_is_data(&piece->entry, piece->path);
}

/* What is zero is left out. */
static void set_number(json_t *object, const char *key, int64_t value)
{
    if (value != 0) {
        json_set_int(object, key, value);
    }
}

/* Small enough for sums and differences. */
static int64_t get_number(const json_t *object, const char *key)
{
    return MIN(MAX(json_get_int(object, key, 0), 0), INT64_MAX / 2);
}

static void set_names(json_t *object, const char *key, const struct strv *names)
{
    if (names->len > 0) {
        json_t *array = json_array();
        VEC_EACH(name, names) {
            SCOPED(freep) char *escaped = manifest_escape(*name);
            json_array_append_new(array, json_text(escaped));
        }
        json_object_set_new(object, key, array);
    }
}

static void get_names(const json_t *object, const char *key, struct strv *names)
{
    const json_t *array = json_object_get(object, key);
    for (size_t i = 0; i < json_array_size(array); i++) {
        char *name = manifest_unescape(json_string_value(json_array_get(array, i)));
        if (name) {
            strv_add_owned(names, name);
        }
    }
}

static enum seat_state get_state(const json_t *object)
{
    enum seat_state state = SEAT_LEFT_FAILED;
    while (state > SEAT_EMPTY && !str_eq(json_get_str(object, "state"), state_names[state])) {
        state--;
    }
    return state;
}

static void set_pieces(json_t *object, const struct pieces *pieces)
{
    json_t *array = json_array();
    VEC_EACH(piece, pieces) {
        json_t *record = manifest_record(piece->path, &piece->entry);
        json_set_int(record, "mtime_ns", piece->entry.mtime_ns);
        set_number(record, "gap_ns", piece->gap_ns);
        set_number(record, "swept_ns", piece->swept_ns);
        set_names(record, "needs", &piece->needs);
        json_array_append_new(array, record);
    }
    json_object_set_new(object, "records", array);
}

static bool get_pieces(const json_t *object, size_t hosts, struct pieces *pieces, struct error *err)
{
    const json_t *array = json_object_get(object, "records");
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *record = json_array_get(array, i);
        SCOPED(piece_done)
        struct piece piece = {.gap_ns = get_number(record, "gap_ns"),
                              .swept_ns = get_number(record, "swept_ns")};
        if (!manifest_read_record(record, &piece.path, &piece.entry, err)) {
            return false;
        }
        if (piece.entry.host >= hosts || (piece.entry.type == ENTRY_FILE && !piece.entry.side)) {
            return error_set(err, ERROR_CORRUPT, "a waiting file's record is damaged");
        }
        get_names(record, "needs", &piece.needs);
        piece.place = save_name_of(piece.path, piece.entry.type == ENTRY_DIR);
        VEC_PUSH(pieces, TAKE_AND_SET(piece, (struct piece){0}));
    }
    return true;
}

void offer_done(struct offer *offer)
{
    free(offer->run);
    free(offer->replaces);
    pieces_done(&offer->pieces);
    strv_done(&offer->busy);
    *offer = (struct offer){0};
}

char *offer_format(const struct offer *offer)
{
    SCOPED_JSON json_t *json = json_object();
    json_set_int(json, "format", OFFER_FORMAT);
    json_set_str(json, "id", offer->id);
    json_set_int(json, "host", (int64_t)offer->host);
    json_set_int(json, "number", offer->number);
    json_set_str(json, "state", state_names[offer->state]);
    json_set_str(json, "run", offer->run);
    json_set_str(json, "replaces", offer->replaces);
    writer_format(&offer->writer, json);
    set_number(json, "since_ms", offer->since_ms);
    set_number(json, "alive_ms", offer->alive_ms);
    set_number(json, "sending_ms", offer->sending_ms);
    set_names(json, "busy", &offer->busy);
    set_pieces(json, &offer->pieces);
    return json_compact(json);
}

bool offer_parse(struct offer *offer, const char *text, size_t len, struct error *err)
{
    SCOPED_JSON json_t *json = NULL;
    if (!json_parse(text, len, &json, err)) {
        return false;
    }
    if (json_get_int(json, "format", 0) != OFFER_FORMAT) {
        return error_set(err, ERROR_INVALID,
                         "another version of Spotter wrote it; use one version on all hosts");
    }
    snprintf(offer->id, sizeof(offer->id), "%s", json_get_str(json, "id") ?: "");
    offer->host = (size_t)get_number(json, "host");
    offer->number = get_number(json, "number");
    offer->state = get_state(json);
    offer->run = xstrdup(json_get_str(json, "run"));
    offer->replaces = xstrdup(json_get_str(json, "replaces"));
    writer_parse(&offer->writer, json);
    offer->since_ms = get_number(json, "since_ms");
    offer->sending_ms = get_number(json, "sending_ms");
    offer->alive_ms = get_number(json, "alive_ms");
    get_names(json, "busy", &offer->busy);
    return get_pieces(json, PENDING_PARTS_MAX_HOSTS, &offer->pieces, err);
}

static void part_done(struct part *part)
{
    pieces_done(&part->pieces);
    free(part->after);
    free(part->wait_reason);
}

void pending_parts_done(struct pending_parts *pool)
{
    VEC_EACH(seat, &pool->seats) {
        free(seat->name);
        strv_done(&seat->busy);
    }
    VEC_EACH(part, &pool->parts) {
        part_done(part);
    }
    VEC_EACH(grave, &pool->graves) {
        free(grave->save);
    }
    free(pool->job);
    free(pool->seats.items);
    free(pool->parts.items);
    free(pool->graves.items);
    *pool = (struct pending_parts){0};
}

static json_t *format_seat(const struct seat *seat)
{
    json_t *json = json_object();
    json_set_str(json, "name", seat->name);
    json_set_str(json, "state", state_names[seat->state]);
    writer_format(&seat->writer, json);
    set_number(json, "life", seat->life);
    set_number(json, "heard", seat->heard);
    set_number(json, "alive_ms", seat->alive_ms);
    set_number(json, "sending_ms", seat->sending_ms);
    set_number(json, "has_saved", seat->has_saved);
    set_number(json, "is_awaited", seat->is_awaited);
    set_names(json, "busy", &seat->busy);
    return json;
}

static struct seat parse_seat(const json_t *json)
{
    struct seat seat = {.name = xstrdup(json_get_str(json, "name") ?: ""),
                        .state = get_state(json),
                        .life = get_number(json, "life"),
                        .heard = get_number(json, "heard"),
                        .alive_ms = get_number(json, "alive_ms"),
                        .sending_ms = get_number(json, "sending_ms"),
                        .has_saved = get_number(json, "has_saved"),
                        .is_awaited = get_number(json, "is_awaited")};
    writer_parse(&seat.writer, json);
    get_names(json, "busy", &seat.busy);
    return seat;
}

static json_t *format_part(const struct part *part)
{
    json_t *json = json_object();
    json_set_int(json, "host", (int64_t)part->host);
    json_set_int(json, "number", part->number);
    json_set_int(json, "since_ms", part->since_ms);
    if (part->after) {
        manifest_set_name(json, "after", part->after);
    }
    json_set_str(json, "holdup", part->wait_reason);
    set_pieces(json, &part->pieces);
    return json;
}

static bool parse_part(struct pending_parts *pool, const json_t *json, struct error *err)
{
    struct part part = {.host = (size_t)get_number(json, "host"),
                        .number = get_number(json, "number"),
                        .since_ms = get_number(json, "since_ms"),
                        .after = manifest_get_name(json, "after"),
                        .wait_reason = xstrdup(json_get_str(json, "holdup"))};
    bool ok = get_pieces(json, pool->seats.len, &part.pieces, err);
    VEC_PUSH(&pool->parts, part);
    return ok && ((part.host < pool->seats.len && part.pieces.len > 0) ||
                  error_set(err, ERROR_CORRUPT, "a waiting part is damaged"));
}

json_t *pending_parts_format(const struct pending_parts *pool)
{
    json_t *seats = json_array();
    json_t *parts = json_array();
    json_t *graves = json_array();
    VEC_EACH(seat, &pool->seats) {
        json_array_append_new(seats, format_seat(seat));
    }
    VEC_EACH(part, &pool->parts) {
        json_array_append_new(parts, format_part(part));
    }
    VEC_EACH(grave, &pool->graves) {
        json_t *json = json_object();
        manifest_set_name(json, "save", grave->save);
        json_set_int(json, "swept_ns", grave->swept_ns);
        json_array_append_new(graves, json);
    }
    return json_pack("{s:o, s:I, s:I, s:o, s:o, s:o}", "job", json_text(pool->job), "attempt",
                     (json_int_t)pool->attempt, "committed_ms", (json_int_t)pool->committed_ms,
                     "hosts", seats, "waiting", parts, "deleted", graves);
}

bool pending_parts_parse(struct pending_parts *pool, const json_t *json, struct error *err)
{
    const json_t *seats = json_object_get(json, "hosts");
    const json_t *parts = json_object_get(json, "waiting");
    const json_t *graves = json_object_get(json, "deleted");
    pool->job = xstrdup(json_get_str(json, "job") ?: "");
    pool->committed_ms = get_number(json, "committed_ms");
    pool->attempt = get_number(json, "attempt");
    for (size_t i = 0; i < MIN(json_array_size(seats), PENDING_PARTS_MAX_HOSTS); i++) {
        VEC_PUSH(&pool->seats, parse_seat(json_array_get(seats, i)));
    }
    for (size_t i = 0; i < json_array_size(graves); i++) {
        const json_t *grave = json_array_get(graves, i);
        VEC_PUSH(&pool->graves, (struct grave){manifest_get_name(grave, "save") ?: xstrdup("/"),
                                               get_number(grave, "swept_ns")});
    }
    for (size_t i = 0; i < json_array_size(parts); i++) {
        if (!parse_part(pool, json_array_get(parts, i), err)) {
            return error_wrap(err, COMMIT_LOG_HEAD);
        }
    }
    return true;
}

char *pending_parts_run(const char *job, int64_t attempt, size_t hosts)
{
    return xasprintf("%s/%" PRId64 "/%zu", job, attempt, hosts);
}

void pending_parts_sweep(struct pending_parts *pool)
{
    size_t kept = 0;
    VEC_EACH(part, &pool->parts) {
        size_t left = 0;
        VEC_EACH(piece, &part->pieces) {
            if (piece->path) {
                part->pieces.items[left++] = *piece;
            }
        }
        part->pieces.len = left;
        if (left > 0) {
            pool->parts.items[kept++] = *part;
        } else {
            part_done(part);
        }
    }
    pool->parts.len = kept;
}

bool pending_parts_all_left(const struct pending_parts *pool, bool cleanly)
{
    VEC_EACH(seat, &pool->seats) {
        if (cleanly ? seat->state != SEAT_LEFT_CLEAN : seat->state < SEAT_LEFT_CLEAN) {
            return false;
        }
    }
    return true;
}
