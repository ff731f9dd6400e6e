/* script_end: decides what the end of a script means, for `run`, `train` and `sync` alike. Pure. */
#pragma once

#include "host/handoff/script_report.h"
#include "mirror/mirror.h"
#include "spec/stall_policy.h"

/* All that is known when the script's last process has gone. */
struct script_end {
    struct script_report report;
    bool for_peer;          /* we stopped it because another host had failed */
    bool stalled;           /* the watchdog ended it */
    bool failed_to_load;    /* it died while it was reading a save */
    enum on_stall on_stall; /* what the user wants after that */
};

enum script_result {
    SCRIPT_COMPLETED,
    SCRIPT_STOPPED, /* on request, whatever its exit code */
    SCRIPT_FAILED,
    SCRIPT_STALLED,
    SCRIPT_NOT_STARTED, /* a step before it failed */
};

struct script_verdict {
    enum script_result result;
    int exit_code; /* for a command that stands for the script */
    bool crashed;  /* something went wrong that needs a reason, if only while it was stopping */
    struct mirror_ending ending; /* points into the `end` that was judged */
};

struct script_verdict script_end_judge(const struct script_end *end);

void script_end_done(struct script_end *end);
