#include "observe/stall/stall_merge.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"

enum { SHARE_GROUPS_MAX = 32, GROUPS_MAX = 128, MEMBERS_MAX = 17, NOTES_MAX = 16 };

#define ALL_FRAMES_MAX_BYTES (8 * MIB) /* of all shares together */

static void keep_first(json_t *array, size_t count)
{
    while (json_array_size(array) > count) {
        json_array_remove(array, json_array_size(array) - 1);
    }
}

static bool comes_before(const json_t *a, const json_t *b)
{
    int64_t ranks = json_get_int(a, "Rank", INT32_MAX) - json_get_int(b, "Rank", INT32_MAX);
    return (ranks ?: strverscmp(json_get_str(a, "Host") ?: "", json_get_str(b, "Host") ?: "")) < 0;
}

/* Keeps the lowest ranks. Returns whether the first has changed. */
static bool add_members(json_t *members, const json_t *more)
{
    bool led = false;
    size_t i;
    json_t *member;
    json_array_foreach(more, i, member) {
        size_t at = json_array_size(members);
        while (at > 0 && comes_before(member, json_array_get(members, at - 1))) {
            at--;
        }
        led |= at == 0;
        json_array_insert(members, at, member);
        keep_first(members, MEMBERS_MAX);
    }
    return led;
}

static void drop_last_groups(json_t *report, size_t count)
{
    if (json_array_size(json_object_get(report, "Groups")) > count) {
        keep_first(json_object_get(report, "Groups"), count);
        stall_report_note(report, "there are too many different stacks to show them all");
    }
}

json_t *stall_merge_share(const json_t *processes, char *const *code_dirs, const char *host,
                          size_t hosts)
{
    json_t *share = stall_report_of_host(processes, code_dirs, host);
    drop_last_groups(share, SHARE_GROUPS_MAX);
    stall_report_limit_frames(share, (size_t)ALL_FRAMES_MAX_BYTES / hosts);
    size_t i;
    json_t *group;
    json_array_foreach(json_object_get(share, "Groups"), i, group) {
        json_t *members = json_array();
        add_members(members, json_object_get(group, "Processes"));
        json_object_set_new(group, "Processes", members);
    }
    return share;
}

void stall_merge_notes(json_t *report, const json_t *other)
{
    size_t i;
    const json_t *note;
    json_array_foreach(json_object_get(other, "Notes"), i, note) {
        if (json_is_string(note) && json_array_size(json_object_get(report, "Notes")) < NOTES_MAX) {
            stall_report_note(report, json_string_value(note));
        }
    }
}

static void join(json_t *group, const json_t *other)
{
    json_set_int(group, "Count", json_get_int(group, "Count", 0) + json_get_int(other, "Count", 0));
    if (add_members(json_object_get(group, "Processes"), json_object_get(other, "Processes"))) {
        json_object_set(group, "Kernel", json_object_get(other, "Kernel"));
    }
    if (json_array_size(json_object_get(group, "Threads")) == 0) {
        json_object_set(group, "Threads", json_object_get(other, "Threads"));
    }
}

/* With room for one more share. A group that is dropped may come back, with too low a count. */
static void make_room(struct stall_merge *merge)
{
    stall_report_sort(merge->report);
    drop_last_groups(merge->report, 4 * GROUPS_MAX);
    map_done(&merge->groups);
    merge->groups = (struct map){0};
    size_t i;
    json_t *group;
    json_array_foreach(json_object_get(merge->report, "Groups"), i, group) {
        map_put(&merge->groups, json_get_str(group, "Key"), group);
    }
}

bool stall_merge_add(struct stall_merge *merge, const json_t *share)
{
    merge->report = merge->report ?: stall_report_new(NULL, NULL, 0);
    if (merge->groups.len >= 8 * GROUPS_MAX) {
        make_room(merge);
    }
    stall_merge_notes(merge->report, share);
    bool ranked = false;
    size_t i;
    const json_t *group;
    json_array_foreach(json_object_get(share, "Groups"), i, group) {
        const char *key = json_get_str(group, "Key");
        json_t *known = key ? map_get(&merge->groups, key) : NULL;
        if (known) {
            join(known, group);
        } else if (key && i < SHARE_GROUPS_MAX) {
            json_t *copy = json_deep_copy(group);
            json_array_append_new(json_object_get(merge->report, "Groups"), copy);
            map_put(&merge->groups, key, copy);
        }
        const json_t *first = stall_report_first(group);
        ranked |= json_object_get(first, "Rank") != NULL;
    }
    merge->ranked |= ranked;
    return ranked;
}

json_t *stall_merge_finish(struct stall_merge *merge, int64_t wall_ms)
{
    json_t *report = stall_report_new(NULL, NULL, wall_ms);
    json_object_set(report, "Groups",
                    json_object_get(merge->report, "Groups") ?: json_object_get(report, "Groups"));
    stall_merge_notes(report, merge->report);
    stall_report_sort(report);
    drop_last_groups(report, GROUPS_MAX);
    stall_report_finish(report);
    json_decref(merge->report);
    map_done(&merge->groups);
    *merge = (struct stall_merge){0};
    return report;
}

json_t *stall_merge_brief(const json_t *report)
{
    json_t *brief = json_deep_copy(report);
    json_t *groups = json_object_get(brief, "Groups");
    keep_first(groups, 1);
    json_object_del(json_array_get(groups, 0), "Threads");
    keep_first(json_object_get(json_array_get(groups, 0), "Processes"), 1);
    return brief;
}

/* A line at which this host's ranks only wait says less than the name of another host's rank. */
static bool says_more(const json_t *own, const json_t *brief, const char *host)
{
    const json_t *mine = json_array_get(json_object_get(own, "Groups"), 0);
    const json_t *odd = json_array_get(json_object_get(brief, "Groups"), 0);
    const json_t *accused = stall_report_first(odd);
    return json_get_str(mine, "Place") && !json_get_str(odd, "Place") &&
           (!str_eq(json_get_str(mine, "WaitsFor"), "ranks") ||
            str_eq(json_get_str(accused, "Host"), host));
}

json_t *stall_merge_refine(const json_t *brief, const json_t *processes, char *const *code_dirs,
                           const char *host)
{
    json_t *refined = json_deep_copy(brief);
    SCOPED_JSON json_t *own = stall_report_of_host(processes, code_dirs, host);
    if (says_more(own, brief, host)) {
        const char *summary = json_get_str(brief, "Summary");
        SCOPED(freep) char *place = stall_report_locate(own, true);
        const char *end = strstr(summary, "); ");
        int start = (int)((strstr(summary, " (") ?: strchr(summary, '\0')) - summary);
        json_object_set_new(refined, "Summary",
                            json_sprintf("%.*s (%s%s", start, summary, place, end ?: ")"));
        json_object_set(refined, "Groups", json_object_get(own, "Groups"));
    }
    return refined;
}
