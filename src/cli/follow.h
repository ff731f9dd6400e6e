/* follow: stays with a job until it ends, showing its transfers and, if asked, its log. Of a tuning
 * job, a terminal gets a live table of trials. */
#pragma once

#include "cli/keyboard.h"
#include "cli/printer.h"
#include "db/logs.h"
#include "job/record/job.h"

struct follow_options {
    struct printer *printer;
    bool show_log;
    /* Ctrl-C and SIGTERM stop the job instead of this process. A second Ctrl-C skips the grace
     * time, and a third leaves the job to finish alone (ERROR_CANCELLED). */
    bool in_charge;
    struct logs *logs;         /* if not NULL, the part of the log to show, in place of all */
    struct keyboard *keyboard; /* or NULL */
};

/* Holds Ctrl-C and SIGTERM back until a follow that is in charge can take them. */
void follow_hold_signals(void);

/* Leaves the job's last state in `job`. */
bool follow(struct job *job, const struct follow_options *options, struct error *err);

/* Prints the best trials of a tuning job. */
void follow_list_trials(const struct job *job);

/* Says on stderr how the job ended and where its results are. */
void follow_summarise(const struct job *job);
