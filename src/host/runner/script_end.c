#include "host/runner/script_end.h"

#include <signal.h>
#include <stdlib.h>
#include <sysexits.h>

static enum script_result find_result(const struct script_end *end)
{
    const struct script_report *report = &end->report;
    if (end->stalled) {
        return SCRIPT_STALLED;
    }
    if (report->stopped) {
        return SCRIPT_STOPPED;
    }
    if (!report->started) {
        return SCRIPT_NOT_STARTED;
    }
    return report->status.code == 0 && !report->failure ? SCRIPT_COMPLETED : SCRIPT_FAILED;
}

static int find_exit_code(const struct script_end *end)
{
    int code = end->report.status.code;
    if (!end->stalled) {
        return code;
    }
    return end->on_stall == ON_STALL_RESTART ? EX_TEMPFAIL : code ?: EXIT_FAILURE;
}

struct script_verdict script_end_judge(const struct script_end *end)
{
    const struct script_report *report = &end->report;
    enum script_result result = find_result(end);
    int code = report->status.code;
    bool obeyed = result == SCRIPT_STOPPED && (code == 0 || code == 128 + SIGTERM);
    bool ended_by_us = result == SCRIPT_STOPPED && (report->killed || end->for_peer);
    bool left_whole_files =
        !report->started || (code == 0 && !report->failure && !report->killed && !end->stalled);
    return (struct script_verdict){
        .result = result,
        .exit_code = find_exit_code(end),
        .crashed = result != SCRIPT_COMPLETED && !obeyed && !ended_by_us,
        .ending = {left_whole_files ? MIRROR_END_CLEAN : MIRROR_END_ABNORMAL, &report->cut,
                   report->stopped},
    };
}

void script_end_done(struct script_end *end)
{
    script_report_done(&end->report);
}
