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

static enum save_ending find_ending(const struct script_report *report, enum script_result result)
{
    int code = report->status.code;
    switch (result) {
    case SCRIPT_COMPLETED:
        return report->killed || report->cut.len > 0 ? SAVE_ENDING_DETACHED : SAVE_ENDING_EXITED;
    case SCRIPT_STOPPED:
    case SCRIPT_STALLED:
        if (report->killed || !report->stopped ||
            (code != 0 && code != 128 + SIGTERM && code != 128 + SIGINT)) {
            break;
        }
        return report->unhandled && report->status.signal == SIGTERM ? SAVE_ENDING_SIGNALLED
                                                                     : SAVE_ENDING_OBEYED;
    case SCRIPT_FAILED:
    case SCRIPT_NOT_STARTED:
        break;
    }
    return SAVE_ENDING_CRASHED;
}

struct script_verdict script_end_judge(const struct script_end *end)
{
    const struct script_report *report = &end->report;
    enum script_result result = find_result(end);
    int code = report->status.code;
    bool obeyed = result == SCRIPT_STOPPED && (code == 0 || code == 128 + SIGTERM);
    bool ended_by_us = result == SCRIPT_STOPPED && (report->killed || end->for_peer);
    return (struct script_verdict){
        .result = result,
        .exit_code = find_exit_code(end),
        .crashed = result != SCRIPT_COMPLETED && !obeyed && !ended_by_us,
        .ending = {find_ending(report, result), &report->cut, end->failed_to_load},
    };
}

void script_end_done(struct script_end *end)
{
    script_report_done(&end->report);
}
