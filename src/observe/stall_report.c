#include "observe/stall_report.h"

#include <string.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "base/vec.h"
#include "observe/frame.h"
#include "observe/waits.h"

enum { THREADS_MAX_BYTES = 256 * 1024, PLACE_MAX = 140, LISTED_MAX = 16 };

/* In the order of the report. Whoever waits for another is seldom the cause. */
enum suspicion {
    STUCK_IN_OWN_CODE,
    WAITS_FOR_RANKS,
    WAITS_FOR_OTHERS,
    NO_OWN_CODE,
    ONLY_A_PARENT,
};

struct group {
    json_t *json;
    enum suspicion suspicion;
    int64_t rank;
    size_t order;
};

static const char *const wait_names[] = {[WAIT_RANKS] = "ranks",
                                         [WAIT_GPU] = "gpu",
                                         [WAIT_THREAD] = "thread",
                                         [WAIT_PROCESS] = "process"};

/* An installed command, such as bin/torchrun, lies outside the packages but is not the user's. */
static const json_t *own_frame(const json_t *thread, char *const *code_dirs)
{
    const json_t *frame = frame_deepest(json_object_get(thread, "Frames"), code_dirs);
    const char *file = json_get_str(frame, "File");
    return file && strstr(file, "/bin/") && !str_ends(file, ".py") ? NULL : frame;
}

/* The main thread, unless it only waits for another that is in the user's code. */
static const json_t *telling_thread(const json_t *process, char *const *code_dirs)
{
    const json_t *threads = json_object_get(process, "Threads");
    size_t i;
    const json_t *thread;
    json_array_foreach(threads, i, thread) {
        if (own_frame(thread, code_dirs) && waits_of_thread(process, thread) != WAIT_THREAD) {
            return thread;
        }
    }
    return json_array_get(threads, 0);
}

/* Libraries' own threads differ between ranks that are in the same place, so they are left out. */
static char *group_key(const json_t *process, char *const *code_dirs)
{
    SCOPED(buf_done) struct buf key = {0};
    size_t i;
    const json_t *thread;
    json_array_foreach(json_object_get(process, "Threads"), i, thread) {
        if (i == 0 || own_frame(thread, code_dirs)) {
            SCOPED(freep) char *frames = json_compact(json_object_get(thread, "Frames"));
            buf_add_str(&key, frames);
        }
    }
    if (key.len == 0) {
        buf_printf(&key, "%s %s", json_get_str(process, "Name"), json_get_str(process, "Kernel"));
    }
    return buf_take(&key);
}

static json_t *short_place(const json_t *frame, char *const *code_dirs)
{
    SCOPED(freep) char *place = frame_place(frame, code_dirs);
    const char *package = strstr(place, "-packages/");
    const char *library = strstr(place, "/lib/python");
    const char *inside = package   ? strchr(package, '/')
                         : library ? strchr(library + strlen("/lib/"), '/')
                                   : NULL;
    return json_text(inside ? inside + 1 : place);
}

/* Of a library's own thread, only the deepest frame is kept. */
static json_t *placed_threads(const json_t *process, char *const *code_dirs)
{
    json_t *threads = json_deep_copy(json_object_get(process, "Threads")) ?: json_array();
    size_t i;
    json_t *thread;
    json_array_foreach(threads, i, thread) {
        json_t *frames = json_object_get(thread, "Frames");
        bool whole = i == 0 || own_frame(thread, code_dirs);
        while (!whole && json_array_size(frames) > 1) {
            json_array_remove(frames, 1);
        }
        size_t j;
        json_t *frame;
        json_array_foreach(frames, j, frame) {
            json_object_set_new(frame, "Place", short_place(frame, code_dirs));
        }
    }
    return threads;
}

static struct group begin_group(const json_t *process, char *const *code_dirs, size_t order)
{
    const json_t *thread = telling_thread(process, code_dirs);
    const json_t *frame = own_frame(thread, code_dirs);
    enum wait_kind wait = waits_of_thread(process, thread);
    const char *kernel = json_get_str(process, "Kernel");
    struct group group = {json_pack("{s[]}", "Processes"), STUCK_IN_OWN_CODE,
                          json_get_int(process, "Rank", INT32_MAX), order};
    bool parent = str_eq(kernel, "waiting for a child");
    if (!frame) {
        group.suspicion = parent ? ONLY_A_PARENT : NO_OWN_CODE;
    } else if (wait == WAIT_RANKS || wait == WAIT_GPU) {
        group.suspicion = WAITS_FOR_RANKS;
    } else if (wait != WAIT_UNKNOWN || parent) {
        group.suspicion = WAITS_FOR_OTHERS;
    }
    if (frame) {
        json_object_update(group.json, (json_t *)frame);
        json_object_set_new(group.json, "Place", short_place(frame, code_dirs));
    }
    json_set_str(group.json, "WaitsFor", wait_names[wait]);
    json_set_str(group.json, "Kernel", kernel);
    json_object_set_new(group.json, "Threads", placed_threads(process, code_dirs));
    return group;
}

static void add_member(json_t *group, const json_t *process)
{
    static const char *const keys[] = {"Pid", "Name", "Rank", "Variables"};
    json_t *member = json_object();
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        json_object_set(member, keys[i], json_object_get(process, keys[i]));
    }
    json_array_append_new(json_object_get(group, "Processes"), member);
}

static int64_t group_size(const json_t *group)
{
    return (int64_t)json_array_size(json_object_get(group, "Processes"));
}

static int compare_groups(const void *left, const void *right)
{
    const struct group *a = left;
    const struct group *b = right;
    const int64_t differences[] = {(int)a->suspicion - (int)b->suspicion,
                                   (a->rank == INT32_MAX) - (b->rank == INT32_MAX),
                                   group_size(a->json) - group_size(b->json), a->rank - b->rank,
                                   (int64_t)a->order - (int64_t)b->order};
    for (size_t i = 0; i < ARRAY_LEN(differences); i++) {
        if (differences[i] != 0) {
            return differences[i] < 0 ? -1 : 1;
        }
    }
    return 0;
}

void stall_report_note(json_t *report, const char *text)
{
    SCOPED(strv_done) struct strv notes = {0};
    json_to_strings(json_object_get(report, "Notes"), &notes);
    if (!strv_has(&notes, text)) {
        json_array_append_new(json_object_get(report, "Notes"), json_text(text));
    }
}

static void set_seconds(json_t *report, const char *key, int64_t ms)
{
    json_object_set_new(report, key, json_real((double)ms / SECOND_MS));
}

json_t *stall_report_new(const json_t *processes, char *const *code_dirs, int64_t wall_ms)
{
    json_t *report = json_pack("{s[] s[]}", "Groups", "Notes");
    set_seconds(report, "Time", wall_ms);
    VEC(struct group) groups = {0};
    SCOPED(map_done) struct map by_key = {0};
    size_t i;
    const json_t *process;
    json_array_foreach(processes, i, process) {
        SCOPED(freep) char *key = group_key(process, code_dirs);
        if (!map_has(&by_key, key)) {
            VEC_PUSH(&groups, begin_group(process, code_dirs, i));
            map_put(&by_key, key, groups.items[groups.len - 1].json);
        }
        add_member(map_get(&by_key, key), process);
        if (json_get_str(process, "Problem")) {
            stall_report_note(report, json_get_str(process, "Problem"));
        }
    }
    VEC_SORT(&groups, compare_groups);
    size_t bytes = 0;
    VEC_EACH(group, &groups) {
        json_t *threads = json_object_get(group->json, "Threads");
        bytes += json_dumpb(threads, NULL, 0, JSON_COMPACT);
        if (bytes > THREADS_MAX_BYTES) {
            json_array_clear(threads);
            stall_report_note(report, "there are too many frames to show them all");
        }
        json_array_append_new(json_object_get(report, "Groups"), group->json);
    }
    free(groups.items);
    return report;
}

/* Adds "rank 2" or "pids 7, 8", for the processes that have `key`. */
static void add_numbers(struct buf *out, const char *before, const char *noun, const json_t *group,
                        const char *key)
{
    SCOPED(strv_done) struct strv numbers = {0};
    size_t i;
    const json_t *process;
    json_array_foreach(json_object_get(group, "Processes"), i, process) {
        SCOPED(freep) char *number = xasprintf("%lld", (long long)json_get_int(process, key, -1));
        if (*number != '-' && numbers.len <= LISTED_MAX && !strv_has(&numbers, number)) {
            strv_add(&numbers, numbers.len < LISTED_MAX ? number : "...");
        }
    }
    if (numbers.len > 0) {
        SCOPED(freep) char *list = strv_join(&numbers, ", ");
        buf_printf(out, "%s%s%s %s", before, noun, numbers.len > 1 ? "s" : "", list);
    }
}

static const json_t *first_process(const json_t *group)
{
    return json_array_get(json_object_get(group, "Processes"), 0);
}

static char *locate(const json_t *group, const char *host)
{
    SCOPED(buf_done) struct buf text = {0};
    if (json_get_str(group, "Place")) {
        buf_printf(&text, "%s in %s", json_get_str(group, "Place"),
                   json_get_str(group, "Function"));
    } else {
        buf_printf(&text, "%s is %s", json_get_str(first_process(group), "Name"),
                   json_get_str(group, "Kernel"));
    }
    buf_set_len(&text, utf8_prefix(buf_str(&text), PLACE_MAX));
    add_numbers(&text, ", ", "rank", group, "Rank");
    if (host) {
        buf_printf(&text, " on %s", host);
    }
    return utf8_printable(buf_str(&text));
}

void stall_report_declare(json_t *report, const struct stall_facts *facts)
{
    static const char *const activities[] = {"idle", "spinning", "busy"};
    int64_t silence_ms = facts->detected_wall_ms - facts->progress_wall_ms;
    int64_t unit_ms = silence_ms >= 5 * MINUTE_MS ? MINUTE_MS
                      : silence_ms >= SECOND_MS   ? SECOND_MS
                                                  : 1;
    SCOPED(buf_done) struct buf summary = {0};
    buf_printf(&summary, "Stalled: no progress for %s%s",
               units_time(silence_ms - silence_ms % unit_ms).text,
               facts->preparing ? " before the script's start" : "");
    const json_t *odd = json_array_get(json_object_get(report, "Groups"), 0);
    if (odd) {
        SCOPED(freep) char *place = locate(odd, facts->host);
        buf_printf(&summary, " (%s)", place);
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
            add_line(out, "  rank variables of pid %lld:%s",
                     (long long)json_get_int(process, "Pid", 0), text.data ?: " none");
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
    buf_add_str(&title, json_get_str(first_process(group), "Name") ?: "");
    add_numbers(&title, ", ", "rank", group, "Rank");
    add_numbers(&title, " (", "pid", group, "Pid");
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
                 str_eq(activity, "spinning") ? "spinning in a wait for each other" : activity);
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
