#include "observe/stall/stall_report.h"

#include <string.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/str.h"
#include "base/vec.h"
#include "observe/stack/frame.h"
#include "observe/stack/wait_kind.h"

enum { THREADS_MAX_BYTES = 256 * 1024 };

/* In the order of the report. Whoever waits for another is seldom the cause. Among several
 * hosts, all groups of ranks that stay away come before those of ranks that wait. */
enum suspicion {
    STUCK_IN_OWN_CODE,
    WAITS_FOR_RANKS,
    WAITS_FOR_OTHERS,
    WAITS_FOR_A_CHILD,
    NO_OWN_CODE,
    ONLY_A_PARENT,
    BYSTANDER,
    SUSPICIONS,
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

/* A process's own mark is that of its main thread. */
static bool is_bystander(const json_t *process, const json_t *thread)
{
    bool is_main = thread == json_array_get(json_object_get(process, "Threads"), 0);
    return json_get_bool(is_main ? process : thread, "Bystander");
}

/* The main thread, unless it only watches or waits for another that is in the user's code. */
static const json_t *telling_thread(const json_t *process, char *const *code_dirs)
{
    const json_t *threads = json_object_get(process, "Threads");
    size_t i;
    const json_t *thread;
    json_array_foreach(threads, i, thread) {
        if (own_frame(thread, code_dirs) && !is_bystander(process, thread) &&
            wait_kind_of_thread(process, thread) != WAIT_THREAD) {
            return thread;
        }
    }
    return json_array_get(threads, 0);
}

/* Hosts may have the code in different folders. */
static void add_frames(struct buf *key, const json_t *frames, char *const *code_dirs)
{
    size_t i;
    const json_t *frame;
    json_array_foreach(frames, i, frame) {
        SCOPED(freep) char *place = frame_place(frame, code_dirs);
        buf_printf(key, "%s %s\n", place, json_get_str(frame, "Function") ?: "");
    }
    buf_add_char(key, '\n');
}

/* Libraries' own threads differ between ranks that are in the same place, so they are left out. */
static char *group_key(const json_t *process, char *const *code_dirs)
{
    SCOPED(buf_done) struct buf key = {0};
    size_t i;
    const json_t *thread;
    json_array_foreach(json_object_get(process, "Threads"), i, thread) {
        if (i == 0 || (own_frame(thread, code_dirs) && !json_get_bool(thread, "Bystander"))) {
            add_frames(&key, json_object_get(thread, "Frames"), code_dirs);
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
        json_object_del(thread, "Id"); /* the group may have many processes */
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

static enum suspicion suspicion_of(const json_t *frame, enum wait_kind wait, const char *kernel)
{
    bool parent = str_eq(kernel, "waiting for a child");
    if (!frame) {
        return parent ? ONLY_A_PARENT : NO_OWN_CODE;
    }
    if (wait == WAIT_RANKS || wait == WAIT_GPU) {
        return WAITS_FOR_RANKS;
    }
    if (parent) {
        return WAITS_FOR_A_CHILD;
    }
    return wait != WAIT_UNKNOWN ? WAITS_FOR_OTHERS : STUCK_IN_OWN_CODE;
}

static json_t *begin_group(const json_t *process, char *const *code_dirs)
{
    const json_t *thread = telling_thread(process, code_dirs);
    const json_t *frame = own_frame(thread, code_dirs);
    enum wait_kind wait = wait_kind_of_thread(process, thread);
    const char *kernel = json_get_str(process, "Kernel");
    enum suspicion suspicion =
        is_bystander(process, thread) ? BYSTANDER : suspicion_of(frame, wait, kernel);
    json_t *group = json_pack("{s[] si}", "Processes", "Suspicion", (int)suspicion);
    if (frame) {
        json_object_update(group, (json_t *)frame);
        json_object_set_new(group, "Place", short_place(frame, code_dirs));
    }
    json_set_str(group, "WaitsFor", wait_names[wait]);
    json_set_str(group, "Kernel", kernel);
    json_object_set_new(group, "Threads", placed_threads(process, code_dirs));
    return group;
}

static void add_member(json_t *group, const json_t *process, const char *host)
{
    static const char *const keys[] = {"Pid", "Name", "Rank", "Variables"};
    json_t *member = json_object();
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        json_object_set(member, keys[i], json_object_get(process, keys[i]));
    }
    json_set_str(member, "Host", host);
    json_array_append_new(json_object_get(group, "Processes"), member);
}

const json_t *stall_report_first(const json_t *group)
{
    return json_array_get(json_object_get(group, "Processes"), 0);
}

int64_t stall_report_count(const json_t *group)
{
    return json_get_int(group, "Count",
                        (int64_t)json_array_size(json_object_get(group, "Processes")));
}

struct entry {
    json_t *group;
    int64_t keys[5];
};

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    for (size_t i = 0; i < ARRAY_LEN(a->keys); i++) {
        if (a->keys[i] != b->keys[i]) {
            return a->keys[i] < b->keys[i] ? -1 : 1;
        }
    }
    return 0;
}

void stall_report_sort(json_t *report)
{
    json_t *groups = json_object_get(report, "Groups");
    VEC(struct entry) entries = {0};
    size_t i;
    json_t *group;
    json_array_foreach(groups, i, group) {
        int64_t rank = json_get_int(stall_report_first(group), "Rank", INT32_MAX);
        VEC_PUSH(&entries, (struct entry){json_incref(group),
                                          {json_get_int(group, "Suspicion", 0), rank == INT32_MAX,
                                           stall_report_count(group), rank, (int64_t)i}});
    }
    VEC_SORT(&entries, compare_entries);
    json_array_clear(groups);
    VEC_EACH(entry, &entries) {
        json_array_append_new(groups, entry->group);
    }
    free(entries.items);
}

void stall_report_note(json_t *report, const char *text)
{
    SCOPED(strv_done) struct strv notes = {0};
    json_to_strings(json_object_get(report, "Notes"), &notes);
    if (!strv_has(&notes, text)) {
        json_array_append_new(json_object_get(report, "Notes"), json_text(text));
    }
}

static bool waits_for_other_ranks(const json_t *process, char *const *code_dirs)
{
    enum wait_kind wait = wait_kind_of_thread(process, telling_thread(process, code_dirs));
    return wait == WAIT_RANKS || wait == WAIT_GPU || wait_kind_in_mpi_unseen(process);
}

/* Whether it is a rank, and none of the rank's processes has come to meet the others. */
static bool stays_away(const json_t *process, const json_t *processes, char *const *code_dirs)
{
    const json_t *rank = json_object_get(process, "Rank");
    size_t i;
    const json_t *other;
    json_array_foreach(processes, i, other) {
        if (json_equal(rank, json_object_get(other, "Rank")) &&
            waits_for_other_ranks(other, code_dirs)) {
            return false;
        }
    }
    return rank != NULL;
}

/* FNV-1a, so that a share can name a stack without holding it. */
static char *short_key(const char *key, bool away)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *at = key; *at; at++) {
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    }
    return xasprintf("%llx%s", (unsigned long long)hash, away ? "+" : "");
}

static json_t *group_processes(const json_t *processes, char *const *code_dirs, const char *host)
{
    json_t *report = json_pack("{s[] s[]}", "Groups", "Notes");
    SCOPED(map_done) struct map by_key = {0};
    size_t i;
    const json_t *process;
    json_array_foreach(processes, i, process) {
        bool away = host && !json_get_bool(process, "Bystander") &&
                    stays_away(process, processes, code_dirs);
        SCOPED(freep) char *stacks = group_key(process, code_dirs);
        SCOPED(freep) char *key = short_key(stacks, away);
        json_t *group = map_get(&by_key, key);
        if (!group) {
            group = begin_group(process, code_dirs);
            int64_t suspicion = json_get_int(group, "Suspicion", 0);
            json_set_int(group, "Suspicion",
                         suspicion + (away || suspicion == STUCK_IN_OWN_CODE ? 0 : SUSPICIONS));
            json_set_str(group, "Key", key);
            json_array_append_new(json_object_get(report, "Groups"), group);
            map_put(&by_key, key, group);
        }
        add_member(group, process, host);
        if (host) {
            json_set_int(group, "Count", json_get_int(group, "Count", 0) + 1);
        }
        if (json_get_str(process, "Problem")) {
            stall_report_note(report, json_get_str(process, "Problem"));
        }
    }
    return report;
}

json_t *stall_report_of_host(const json_t *processes, char *const *code_dirs, const char *host)
{
    json_t *report = group_processes(processes, code_dirs, host);
    stall_report_sort(report);
    return report;
}

void stall_report_limit_frames(json_t *report, size_t max_bytes)
{
    size_t bytes = 0;
    size_t i;
    json_t *group;
    json_array_foreach(json_object_get(report, "Groups"), i, group) {
        bytes += json_dumpb(json_object_get(group, "Threads"), NULL, 0, JSON_COMPACT);
        if (bytes > MIN(max_bytes, THREADS_MAX_BYTES)) {
            json_object_set_new(group, "Threads", json_array());
            stall_report_note(report, "there are too many frames to show them all");
        }
    }
}

void stall_report_finish(json_t *report)
{
    stall_report_limit_frames(report, THREADS_MAX_BYTES);
    size_t i;
    json_t *group;
    json_array_foreach(json_object_get(report, "Groups"), i, group) {
        json_object_del(group, "Suspicion");
        json_object_del(group, "Key");
    }
}

json_t *stall_report_new(const json_t *processes, char *const *code_dirs, int64_t wall_ms)
{
    json_t *report = stall_report_of_host(processes, code_dirs, NULL);
    json_object_set_new(report, "Time", json_real((double)wall_ms / SECOND_MS));
    stall_report_finish(report);
    return report;
}
