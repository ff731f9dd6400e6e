/* stall_merge: makes one report (stall_report.h) from the stacks of many hosts. Pure.
 *
 * Each host groups its own processes and sends that share, which is the smaller the more hosts
 * there are. In the result each process has its Host, and each group the Count of its processes, of
 * which only the first are listed. */
#pragma once

#include "base/map.h"
#include "observe/stall/stall_report.h"

json_t *stall_merge_share(const json_t *processes, char *const *code_dirs, const char *host,
                          size_t hosts);

/* All zeros to begin with. */
struct stall_merge {
    json_t *report;
    struct map groups; /* the report's, by key */
    bool ranked;       /* some process is a rank */
};

/* Returns whether the share has a rank. The order of the shares makes no difference. */
bool stall_merge_add(struct stall_merge *merge, const json_t *share);

/* Returns the report, and leaves all zeros. */
json_t *stall_merge_finish(struct stall_merge *merge, int64_t wall_ms);

/* Adds the Notes of `other`, within a limit. */
void stall_merge_notes(json_t *report, const json_t *other);

/* A copy that is small enough to send to every host: only the first group, without its stacks. */
json_t *stall_merge_brief(const json_t *report);

/* A copy of the brief. If that names no line and this host's `processes` have since shown one, as
 * faulthandler's dumps do, the copy names that instead, and its group has its Suspicion. */
json_t *stall_merge_refine(const json_t *brief, const json_t *processes, char *const *code_dirs,
                           const char *host);
