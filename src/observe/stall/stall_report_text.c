/* A report in words: its summary, and its lines for people. */
#include "observe/stall/stall_report.h"

#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "base/vec.h"

#define SUMMARY_START "Stalled: no progress for "

enum { PLACE_MAX = 140, LISTED_MAX = 16 };

/* Lists the different values that the group's processes have for `key`. */
static void list_values(const json_t *group, const char *key, struct strv *out)
{
    const json_t *members = json_object_get(group, "Processes");
    size_t i;
    const json_t *process;
    json_array_foreach(members, i, process) {
        const json_t *value = json_object_get(process, key);
        SCOPED(freep)
        char *text = json_is_integer(value)
                         ? xasprintf("%lld", (long long)json_integer_value(value))
                         : xstrdup(json_string_value(value));
        if (text && out->len <= LISTED_MAX && !strv_has(out, text)) {
            strv_add(out, out->len < LISTED_MAX ? text : "...");
        }
    }
    if (out->len > 0 && out->len <= LISTED_MAX &&
        stall_report_count(group) > (int64_t)json_array_size(members)) {
        strv_add(out, "...");
    }
}

/* Adds "rank 2" or "pids 7, 8", for the processes that have `key`. `noun` may be NULL. */
static void add_values(struct buf *out, const char *before, const char *noun, const json_t *group,
                       const char *key)
{
    SCOPED(strv_done) struct strv values = {0};
    list_values(group, key, &values);
    if (values.len > 0) {
        SCOPED(freep) char *list = strv_join(&values, ", ");
        buf_printf(out, "%s%s%s %s", before, noun ?: "", noun && values.len > 1 ? "s" : "", list);
    }
}

char *stall_report_locate(const json_t *report, bool with_hosts)
{
    const json_t *group = json_array_get(json_object_get(report, "Groups"), 0);
    if (!group) {
        return NULL;
    }
    SCOPED(buf_done) struct buf text = {0};
    if (json_get_str(group, "Place")) {
        buf_printf(&text, "%s in %s", json_get_str(group, "Place"),
                   json_get_str(group, "Function"));
    } else {
        buf_printf(&text, "%s is %s", json_get_str(stall_report_first(group), "Name"),
                   json_get_str(group, "Kernel"));
    }
    buf_set_len(&text, utf8_prefix(buf_str(&text), PLACE_MAX));
    add_values(&text, ", ", "rank", group, "Rank");
    if (with_hosts) {
        add_values(&text, " on", NULL, group, "Host");
    }
    return utf8_printable(buf_str(&text));
}

static void set_seconds(json_t *report, const char *key, int64_t ms)
{
    json_object_set_new(report, key, json_real((double)ms / SECOND_MS));
}

static struct units_text round_silence(int64_t silence_ms)
{
    int64_t unit_ms = silence_ms >= 5 * MINUTE_MS ? MINUTE_MS
                      : silence_ms >= SECOND_MS   ? SECOND_MS
                                                  : 1;
    return units_time(silence_ms - silence_ms % unit_ms);
}

json_t *stall_report_as_of(const json_t *report, int64_t wall_ms)
{
    json_t *copy = json_deep_copy(report);
    const char *silence = str_after(json_get_str(report, "Summary") ?: "", SUMMARY_START);
    if (silence && wall_ms - json_get_ms(report, "DetectedTime") >= MINUTE_MS) {
        SCOPED(freep)
        char *summary =
            xasprintf(SUMMARY_START "%s%s",
                      round_silence(wall_ms - json_get_ms(report, "LastProgressTime")).text,
                      silence + strcspn(silence, " ;"));
        json_set_str(copy, "Summary", summary);
    }
    return copy;
}

void stall_report_declare(json_t *report, const struct stall_facts *facts)
{
    static const char *const activities[] = {"idle", "spinning", "busy", "repeating"};
    SCOPED(buf_done) struct buf summary = {0};
    buf_printf(&summary, SUMMARY_START "%s%s",
               round_silence(facts->detected_wall_ms - facts->progress_wall_ms).text,
               facts->preparing ? " before the script's start" : "");
    SCOPED(freep) char *place = stall_report_locate(report, true);
    if (place) {
        buf_printf(&summary, " (%s%s%s)", place, facts->host ? " on " : "", facts->host ?: "");
    }
    for (char *const *absence = facts->absences; absence && *absence; absence++) {
        buf_printf(&summary, "; %s", *absence);
    }
    json_set_str(report, "Summary", buf_str(&summary));
    json_set_str(report, "Activity", activities[facts->activity]);
    set_seconds(report, "LastProgressTime", facts->progress_wall_ms);
    set_seconds(report, "DetectedTime", facts->detected_wall_ms);
    set_seconds(report, "LimitSeconds", facts->limit_ms);
}

PRINTF_LIKE(2, 3) static void add_line(struct strv *out, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    SCOPED(freep) char *line = xvasprintf(fmt, args);
    va_end(args);
    strv_add_owned(out, utf8_printable(line));
}

static void add_thread_lines(struct strv *out, const json_t *thread, bool first)
{
    if (!first) {
        add_line(out, "  thread %s:", json_get_str(thread, "Name") ?: "without a name");
    }
    size_t i;
    const json_t *frame;
    json_array_foreach(json_object_get(thread, "Frames"), i, frame) {
        const char *code = json_get_str(frame, "Code");
        add_line(out, "    %s in %s%s%s", json_get_str(frame, "Place") ?: "",
                 json_get_str(frame, "Function") ?: "", code ? ": " : "", code ?: "");
    }
}

/* Ranks that never meet have usually been told different things. */
static void add_variable_lines(struct strv *out, const json_t *group)
{
    size_t i;
    json_t *process;
    json_array_foreach(json_object_get(group, "Processes"), i, process) {
        SCOPED(buf_done) struct buf text = {0};
        const char *name;
        const json_t *value;
        json_object_foreach(json_object_get(process, "Variables"), name, value) {
            buf_printf(&text, " %s=%s", name, json_string_value(value) ?: "");
        }
        if (i < LISTED_MAX) {
            const char *host = json_get_str(process, "Host");
            add_line(out, "  rank variables of pid %lld%s%s:%s",
                     (long long)json_get_int(process, "Pid", 0), host ? " on " : "", host ?: "",
                     text.data ?: " none");
        }
    }
}

static bool is_meeting(const json_t *group)
{
    const json_t *thread = json_array_get(json_object_get(group, "Threads"), 0);
    size_t i;
    const json_t *frame;
    json_array_foreach(json_object_get(thread, "Frames"), i, frame) {
        if (str_eq(json_get_str(frame, "Function"), "init_process_group")) {
            return true;
        }
    }
    return false;
}

static void add_group_lines(struct strv *out, const json_t *group)
{
    SCOPED(buf_done) struct buf title = {0};
    buf_add_str(&title, json_get_str(stall_report_first(group), "Name") ?: "");
    add_values(&title, ", ", "rank", group, "Rank");
    add_values(&title, " on", NULL, group, "Host");
    add_values(&title, " (", "pid", group, "Pid");
    bool ranks = str_eq(json_get_str(group, "WaitsFor"), "ranks");
    add_line(out, "%s): %s", buf_str(&title),
             ranks ? "waiting for other ranks" : json_get_str(group, "Kernel") ?: "");
    size_t i;
    const json_t *thread;
    json_array_foreach(json_object_get(group, "Threads"), i, thread) {
        add_thread_lines(out, thread, i == 0);
    }
    if (is_meeting(group)) {
        add_variable_lines(out, group);
    }
}

void stall_report_lines(const json_t *report, struct strv *out)
{
    const char *activity = json_get_str(report, "Activity");
    if (activity) {
        add_line(out, "the processes are %s",
                 str_eq(activity, "spinning")    ? "spinning in a wait"
                 : str_eq(activity, "repeating") ? "nearly idle, or only repeat themselves"
                                                 : activity);
    }
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(report, "Groups"), i, item) {
        add_group_lines(out, item);
    }
    json_array_foreach(json_object_get(report, "Notes"), i, item) {
        add_line(out, "note: %s", json_string_value(item) ?: "");
    }
}
