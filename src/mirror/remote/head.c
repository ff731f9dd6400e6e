#include "mirror/remote/head.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "formats/crc.h"

enum { FORMAT = 3 };

/* S3 refuses a request that was signed longer ago. */
#define SIGNATURE_LIFE_MS (15 * MINUTE_MS)

static const char *const state_names[] = {
    [SAVE_STATE_WHOLE] = "whole",
    [SAVE_STATE_UNFINISHED] = "unfinished",
    [SAVE_STATE_NAN] = "nan",
};

const char *save_state_name(enum save_state state)
{
    return state_names[state];
}

void save_done(struct save *save)
{
    free(save->note);
    journal_done(&save->journal);
    free(save->folder);
    free(save->job);
    marks_done(&save->writers);
    free(save->failed_for);
    *save = (struct save){0};
}

static json_t *save_format(const struct save *save)
{
    json_t *json = json_pack(
        "{sI sI ss sI sI so sI sI sI so sb sb}", "number", (json_int_t)save->number, "time_ms",
        (json_int_t)save->time_ms, "state", state_names[save->state], "bytes",
        (json_int_t)save->bytes, "files", (json_int_t)save->files, "journal",
        journal_format(&save->journal), "run", (json_int_t)save->run, "hosts",
        (json_int_t)save->hosts, "pause_ms", (json_int_t)save->pause_ms, "writers",
        marks_format(&save->writers), "provisional", save->is_provisional, "final", save->is_final);
    json_set_str(json, "note", save->note);
    manifest_set_name(json, "folder", save->folder);
    json_set_str(json, "job", save->job);
    json_set_str(json, "failed_for", save->failed_for);
    return json;
}

static bool save_parse(struct save *save, const json_t *json)
{
    *save = (struct save){
        .number = records_get_count(json, "number"),
        .time_ms = records_get_count(json, "time_ms"),
        .state = SAVE_STATE_UNFINISHED,
        .note = xstrdup(json_get_str(json, "note")),
        .bytes = records_get_count(json, "bytes"),
        .files = records_get_count(json, "files"),
        .folder = manifest_get_name(json, "folder"),
        .job = xstrdup(json_get_str(json, "job")),
        .run = records_get_count(json, "run"),
        .hosts = (size_t)records_get_count(json, "hosts"),
        .pause_ms = records_get_count(json, "pause_ms"),
        .is_provisional = json_get_bool(json, "provisional"),
        .is_final = json_get_bool(json, "final"),
        .failed_for = xstrdup(json_get_str(json, "failed_for")),
    };
    for (size_t i = 0; i < ARRAY_LEN(state_names); i++) {
        if (str_eq(json_get_str(json, "state"), state_names[i])) {
            save->state = (enum save_state)i;
        }
    }
    marks_parse(&save->writers, json_object_get(json, "writers"));
    return save->number > 0 && journal_parse(&save->journal, json_object_get(json, "journal"));
}

void run_done(struct run *run)
{
    free(run->job);
    journal_done(&run->base);
    free(run->folder);
    VEC_EACH(seat, &run->seats) {
        seat_done(seat);
    }
    free(run->seats.items);
    marks_done(&run->questions);
    marks_done(&run->writers);
    *run = (struct run){0};
}

int64_t run_last_question(const struct run *run)
{
    return (int64_t)run->questions.len;
}

bool run_is_over(const struct run *run)
{
    VEC_EACH(seat, &run->seats) {
        if (!seat_has_left(seat)) {
            return false;
        }
    }
    return true;
}

static json_t *run_format(const struct run *run)
{
    json_t *seats = json_array();
    VEC_EACH(seat, &run->seats) {
        json_array_append_new(seats, seat_format(seat));
    }
    json_t *json = json_pack(
        "{sI sI sI sI sb sI so sI so so so}", "number", (json_int_t)run->number, "id",
        (json_int_t)run->id, "attempt", (json_int_t)run->attempt, "keep", (json_int_t)run->keep,
        "keeps_final", run->keeps_final, "start", (json_int_t)run->start, "base",
        journal_format(&run->base), "unfinished", (json_int_t)run->unfinished, "questions",
        marks_format(&run->questions), "writers", marks_format(&run->writers), "seats", seats);
    json_set_str(json, "job", run->job);
    manifest_set_name(json, "folder", run->folder);
    return json;
}

static bool run_parse(struct run *run, const json_t *json)
{
    *run = (struct run){
        .number = records_get_count(json, "number"),
        .id = (uint32_t)records_get_count(json, "id"),
        .job = xstrdup(json_get_str(json, "job")),
        .attempt = records_get_count(json, "attempt"),
        .keep = records_get_count(json, "keep"),
        .keeps_final = json_get_bool(json, "keeps_final"),
        .start = records_get_count(json, "start"),
        .folder = manifest_get_name(json, "folder"),
        .unfinished = records_get_count(json, "unfinished"),
    };
    marks_parse(&run->questions, json_object_get(json, "questions"));
    marks_parse(&run->writers, json_object_get(json, "writers"));
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(json, "seats"), i, item) {
        VEC_PUSH(&run->seats, (struct seat){0});
        if (i == HEAD_MAX_HOSTS || !seat_parse(&run->seats.items[i], item)) {
            return false;
        }
    }
    return run->number < INT32_MAX / 2 && journal_parse(&run->base, json_object_get(json, "base"));
}

void head_done(struct head *head)
{
    VEC_EACH(save, &head->saves) {
        save_done(save);
    }
    free(head->saves.items);
    journal_done(&head->loose);
    free(head->loose_folder);
    journal_done(&head->plain[0]);
    journal_done(&head->plain[1]);
    run_done(&head->run);
    *head = (struct head){0};
}

static json_t *format_body(const struct head *head)
{
    json_t *saves = json_array();
    VEC_EACH(save, &head->saves) {
        json_array_append_new(saves, save_format(save));
    }
    json_t *body =
        json_pack("{sI so so so so sb so}", "last_number", (json_int_t)head->last_number, "saves",
                  saves, "loose", journal_format(&head->loose), "plain",
                  journal_format(&head->plain[0]), "plain_loose", journal_format(&head->plain[1]),
                  "untidy", head->is_untidy, "run", run_format(&head->run));
    json_set_int(body, "late_copy_ms", head->late_copy_ms);
    manifest_set_name(body, "loose_folder", head->loose_folder);
    return body;
}

static bool parse_body(struct head *head, const json_t *body)
{
    head->last_number = records_get_count(body, "last_number");
    head->is_untidy = json_get_bool(body, "untidy");
    head->late_copy_ms = records_get_count(body, "late_copy_ms");
    head->loose_folder = manifest_get_name(body, "loose_folder");
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(body, "saves"), i, item) {
        VEC_PUSH(&head->saves, (struct save){0});
        if (!save_parse(&head->saves.items[i], item)) {
            return false;
        }
    }
    return journal_parse(&head->loose, json_object_get(body, "loose")) &&
           journal_parse(&head->plain[0], json_object_get(body, "plain")) &&
           journal_parse(&head->plain[1], json_object_get(body, "plain_loose")) &&
           run_parse(&head->run, json_object_get(body, "run"));
}

void head_format(const struct head *head, struct buf *out)
{
    SCOPED_JSON json_t *body = format_body(head);
    SCOPED(buf_done) struct buf text = {0};
    manifest_add_line(&text, body);
    SCOPED_JSON json_t *line =
        json_pack("{si sI sI}", "format", FORMAT, "turn", (json_int_t)head->turn, "crc32c",
                  (json_int_t)crc32c_add(0, text.data, text.len));
    writer_id_format(&head->writer, line);
    manifest_add_line(out, line);
    buf_add(out, text.data, text.len);
}

struct head head_copy(const struct head *head)
{
    SCOPED_JSON json_t *body = format_body(head);
    struct head copy = {.turn = head->turn, .writer = head->writer};
    parse_body(&copy, body);
    return copy;
}

bool head_has_same_files(const struct head *a, const struct head *b)
{
    bool is_same = a->saves.len == b->saves.len && journal_equal(&a->loose, &b->loose);
    for (size_t i = 0; is_same && i < a->saves.len; i++) {
        is_same = a->saves.items[i].state == b->saves.items[i].state &&
                  journal_equal(&a->saves.items[i].journal, &b->saves.items[i].journal);
    }
    return is_same;
}

void head_replace_writer(struct head *head, const struct writer_id *writer, int64_t wall_ms)
{
    if (head->is_untidy && head->writer.id[0] && !str_eq(head->writer.id, writer->id)) {
        head->late_copy_ms = wall_ms + SIGNATURE_LIFE_MS;
    }
    head->writer = *writer;
}

const struct journal *head_loose_files(const struct head *head, const struct save *save)
{
    static const struct journal none;
    return str_eq(head->loose_folder, save ? save->folder : NULL) ? &head->loose : &none;
}

/* In format 2, hosts that share the prefix have seats in a pool, where their parts wait. */
static bool parse_pool(struct run *run, const json_t *pool, struct manifest *waiting,
                       struct error *err)
{
    *run = (struct run){.job = xstrdup(json_get_str(pool, "job")),
                        .attempt = records_get_count(pool, "attempt"),
                        .keep = HEAD_DEFAULT_KEEP};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(pool, "hosts"), i, item) {
        struct seat seat = {.state = str_eq(json_get_str(item, "state"), "running") ? SEAT_TAKEN
                                                                                    : SEAT_FAILED};
        writer_id_parse(&seat.writer, item);
        VEC_PUSH(&run->seats, seat);
    }
    json_array_foreach(json_object_get(pool, "waiting"), i, item) {
        size_t j;
        const json_t *record;
        json_array_foreach(json_object_get(item, "records"), j, record) {
            if (!manifest_apply_line(record, waiting, err)) {
                return false;
            }
        }
    }
    return run->seats.len <= HEAD_MAX_HOSTS;
}

static bool parse_old_format(struct head *head, const json_t *line, struct manifest *waiting,
                             struct error *err)
{
    bool ok = parse_pool(&head->run, json_object_get(line, "pool"), waiting, err);
    for (int64_t number = 1; number <= 1 + (waiting->entries.len > 0); number++) {
        struct save save = {.number = number,
                            .state = number == 1 ? SAVE_STATE_WHOLE : SAVE_STATE_UNFINISHED,
                            .hosts = MAX(head->run.seats.len, 1),
                            .note = xstrdup(number == 1 ? "an earlier release committed it"
                                                        : "other hosts' parts did not come")};
        ok &= journal_parse(&save.journal, json_object_get(line, "journal"));
        VEC_PUSH(&head->saves, save);
        head->last_number = number;
    }
    head->is_untidy = true;
    return ok;
}

/* The next save's number must be new and the highest, and leave room to count on. */
static bool has_sound_numbers(const struct head *head)
{
    int64_t newest = 0;
    VEC_EACH(save, &head->saves) {
        if (TAKE_AND_SET(newest, save->number) >= save->number) {
            return false;
        }
    }
    int64_t unfinished = head->run.unfinished ?: newest;
    return newest <= unfinished && unfinished <= head->last_number &&
           head->last_number < INT64_MAX / 4;
}

bool head_parse(struct head *head, const char *text, size_t len,
                struct manifest old_records[HEAD_OLD_SAVES], struct error *err)
{
    const char *end = memchr(text, '\n', len);
    size_t line_len = end ? (size_t)(end - text) + 1 : len;
    SCOPED_JSON json_t *line = NULL;
    if (!json_parse(text, line_len, &line, err)) {
        err->kind = ERROR_CORRUPT;
        return error_wrap(err, "it is damaged");
    }
    int64_t format = json_get_int(line, "format", 0);
    if (format > FORMAT) {
        return error_set(err, ERROR_INVALID,
                         "a newer Spotter wrote it in format %" PRId64
                         ", and this one reads format %d; upgrade Spotter",
                         format, FORMAT);
    }
    head->is_old = format < FORMAT;
    head->turn = records_get_count(line, "turn");
    writer_id_parse(&head->writer, line);
    text += line_len;
    len -= line_len;
    SCOPED_JSON json_t *body = NULL;
    bool is_sound = format > 0 && json_get_int(line, "crc32c", -1) == crc32c_add(0, text, len) &&
                    (format == FORMAT ? json_parse(text, len, &body, err) && parse_body(head, body)
                                      : parse_old_format(head, line, &old_records[1], err));
    if (!is_sound || !has_sound_numbers(head)) {
        return error_set(err, ERROR_CORRUPT, "it is damaged: a field or its checksum is wrong");
    }
    return format == FORMAT || manifest_parse(&old_records[0], text, len, err);
}
