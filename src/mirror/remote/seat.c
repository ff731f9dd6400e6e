#include "mirror/remote/seat.h"

#include <string.h>

#include "base/str.h"

static const char *const state_names[] = {
    [SEAT_EMPTY] = "empty",     [SEAT_TAKEN] = "taken",   [SEAT_EXITED] = "exited",
    [SEAT_STOPPED] = "stopped", [SEAT_FAILED] = "failed",
};

void marks_done(struct marks *marks)
{
    free(marks->items);
    *marks = (struct marks){0};
}

void marks_put(struct marks *marks, const struct mark *mark)
{
    VEC_EACH(known, marks) {
        if (known->family == mark->family) {
            *known = *mark;
            return;
        }
    }
    VEC_PUSH(marks, *mark);
}

void marks_set(struct marks *marks, uint64_t family, int64_t value)
{
    marks_put(marks, &(struct mark){.family = family, .value = value});
}

void marks_assign(struct marks *marks, const struct marks *other)
{
    marks->len = 0;
    VEC_EACH(mark, other) {
        VEC_PUSH(marks, *mark);
    }
}

const struct mark *marks_find(const struct marks *marks, uint64_t family)
{
    VEC_EACH(mark, marks) {
        if (mark->family == family) {
            return mark;
        }
    }
    return NULL;
}

int64_t marks_get(const struct marks *marks, uint64_t family)
{
    const struct mark *mark = marks_find(marks, family);
    return mark ? mark->value : 0;
}

/* A mark is a list of its fields, without the zeros at its end. */
json_t *marks_format(const struct marks *marks)
{
    json_t *array = json_array();
    VEC_EACH(mark, marks) {
        json_t *list = json_pack("[III]", (json_int_t)mark->family, (json_int_t)mark->value,
                                 (json_int_t)mark->step_number);
        for (size_t i = 0; i < MARK_NUMBERS; i++) {
            json_array_append_new(list, json_integer(mark->inner_rises[i]));
        }
        for (size_t i = json_array_size(list) - 1;
             i >= 2 && json_integer_value(json_array_get(list, i)) == 0; i--) {
            json_array_remove(list, i);
        }
        json_array_append_new(array, list);
    }
    return array;
}

static int64_t count_at(const json_t *list, size_t index, int64_t most)
{
    json_int_t count = json_integer_value(json_array_get(list, index));
    return count >= 0 && count <= most ? count : 0;
}

void marks_parse(struct marks *marks, const json_t *array)
{
    size_t i;
    const json_t *list;
    json_array_foreach(array, i, list) {
        struct mark mark = {(uint64_t)json_integer_value(json_array_get(list, 0)),
                            json_integer_value(json_array_get(list, 1)),
                            .step_number = count_at(list, 2, MARK_NUMBERS)};
        for (size_t k = 0; k < MARK_NUMBERS; k++) {
            mark.inner_rises[k] = count_at(list, 3 + k, INT32_MAX);
        }
        VEC_PUSH(marks, mark);
    }
}

void part_done(struct part *part)
{
    free(part->note);
    free(part->folder);
    journal_done(&part->records);
    marks_done(&part->marks);
    *part = (struct part){0};
}

struct part part_copy(const struct part *part)
{
    struct part copy = *part;
    copy.note = xstrdup(part->note);
    copy.folder = xstrdup(part->folder);
    copy.records = (struct journal){0};
    copy.marks = (struct marks){0};
    journal_extend(&copy.records, &part->records);
    marks_assign(&copy.marks, &part->marks);
    return copy;
}

static json_t *part_format(const struct part *part)
{
    json_t *json = json_pack("{sI sI sI sI sb sb sb so so}", "serial", (json_int_t)part->serial,
                             "batch", (json_int_t)part->batch, "time_ms", (json_int_t)part->time_ms,
                             "pause_ms", (json_int_t)part->pause_ms, "whole", part->is_whole,
                             "provisional", part->is_provisional, "nan", part->is_nan, "journal",
                             journal_format(&part->records), "marks", marks_format(&part->marks));
    json_set_str(json, "note", part->note);
    manifest_set_name(json, "folder", part->folder);
    return json;
}

static bool part_parse(struct part *part, const json_t *json)
{
    *part = (struct part){
        .serial = records_get_count(json, "serial"),
        .batch = records_get_count(json, "batch"),
        .time_ms = records_get_count(json, "time_ms"),
        .pause_ms = records_get_count(json, "pause_ms"),
        .is_whole = json_get_bool(json, "whole"),
        .is_provisional = json_get_bool(json, "provisional"),
        .is_nan = json_get_bool(json, "nan"),
        .note = xstrdup(json_get_str(json, "note")),
        .folder = manifest_get_name(json, "folder"),
    };
    marks_parse(&part->marks, json_object_get(json, "marks"));
    return journal_parse(&part->records, json_object_get(json, "journal"));
}

void seat_done(struct seat *seat)
{
    VEC_EACH(part, &seat->parts) {
        part_done(part);
    }
    free(seat->parts.items);
    part_done(&seat->last);
    *seat = (struct seat){0};
}

struct seat seat_copy(const struct seat *seat)
{
    struct seat copy = *seat;
    memset(&copy.parts, 0, sizeof(copy.parts));
    VEC_EACH(part, &seat->parts) {
        VEC_PUSH(&copy.parts, part_copy(part));
    }
    copy.last = part_copy(&seat->last);
    return copy;
}

const struct part *seat_latest(const struct seat *seat)
{
    return seat->parts.len > 0 ? &seat->parts.items[seat->parts.len - 1] : &seat->last;
}

bool seat_is_last_finite(const struct seat *seat, size_t index)
{
    return index + 1 < seat->parts.len && !seat->parts.items[index].is_nan &&
           seat->parts.items[index + 1].is_nan;
}

void seat_drop_parts(struct seat *seat, size_t count)
{
    for (size_t i = 0; i < seat->parts.len; i++) {
        if (i < count) {
            part_done(&seat->parts.items[i]);
        } else {
            seat->parts.items[i - count] = seat->parts.items[i];
        }
    }
    seat->parts.len -= count;
}

bool seat_has_left(const struct seat *seat)
{
    return seat->state != SEAT_EMPTY && seat->state != SEAT_TAKEN;
}

json_t *seat_format(const struct seat *seat)
{
    json_t *parts = json_array();
    VEC_EACH(part, &seat->parts) {
        json_array_append_new(parts, part_format(part));
    }
    json_t *json =
        json_pack("{sI sb ss so sI sI sI sb sI sI sI so*}", "version", (json_int_t)seat->version,
                  "failed_to_load", seat->has_failed_to_load, "state", state_names[seat->state],
                  "parts", parts, "main_family", (json_int_t)seat->news.main_family, "main_bytes",
                  (json_int_t)seat->news.main_bytes, "answered", (json_int_t)seat->news.answered,
                  "busy", seat->news.is_busy, "retracted", (json_int_t)seat->news.retracted,
                  "heard", (json_int_t)seat->heard[0], "heard_loose", (json_int_t)seat->heard[1],
                  "last", seat->last.serial ? part_format(&seat->last) : NULL);
    writer_id_format(&seat->writer, json);
    return json;
}

bool seat_parse(struct seat *seat, const json_t *json)
{
    size_t state = 0;
    while (!str_eq(json_get_str(json, "state"), state_names[state])) {
        if (++state == ARRAY_LEN(state_names)) {
            return false;
        }
    }
    *seat = (struct seat){
        .version = records_get_count(json, "version"),
        .has_failed_to_load = json_get_bool(json, "failed_to_load"),
        .state = (enum seat_state)state,
        .news.main_family = (uint64_t)json_get_int(json, "main_family", 0),
        .news.main_bytes = records_get_count(json, "main_bytes"),
        .news.answered = records_get_count(json, "answered"),
        .news.is_busy = json_get_bool(json, "busy"),
        .news.retracted = records_get_count(json, "retracted"),
        .heard = {records_get_count(json, "heard"), records_get_count(json, "heard_loose")},
    };
    writer_id_parse(&seat->writer, json);
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(json, "parts"), i, item) {
        VEC_PUSH(&seat->parts, (struct part){0});
        if (!part_parse(&seat->parts.items[i], item)) {
            return false;
        }
    }
    const json_t *last = json_object_get(json, "last");
    return !last || part_parse(&seat->last, last);
}
