/* handoff: carries an agent's settings to the `train` that it starts, and `train`'s report back.
 *
 * Both are JSON files, which cross a container's wall where a descriptor would not. The variable
 * SPOTTER_HANDOFF names the first; without it `train` is alone, as on SageMaker. */
#pragma once

#include "base/error.h"
#include "base/strv.h"
#include "sys/namespace.h"
#include "sys/proc.h"
#include "sys/proctree.h"

#define HANDOFF_VARIABLE "SPOTTER_HANDOFF"

/* `train` enters the view first, so the other paths are as seen from inside it. */
struct handoff {
    struct namespace_view view; /* no binds: stay as we are */
    struct strv command;        /* if not empty, run as it is, in place of the entry point */
    struct strv arguments;      /* for the entry point, as typed, after the hyperparameters */
    char *python_env;           /* the job's own environment, to be made here; NULL in an image */
    char *python_cache;         /* where installed requirements are shared between jobs */
    char *report_path;
};

bool handoff_write(const char *path, const struct handoff *handoff, struct error *err);
bool handoff_read(const char *path, struct handoff *ret_handoff, struct error *err);
void handoff_done(struct handoff *handoff);

struct handoff_report {
    bool script_started;
    /* It ended within its grace time after a stop, which need not have come from the agent. */
    bool stopped;
    struct proc_status status; /* the script's, or that of the step that failed before it */
    char *failure;             /* the reason, if a step before the script failed */
    struct file_ids cut;       /* as in supervisor.h */
};

bool handoff_report_write(const char *path, const struct handoff_report *report, struct error *err);
bool handoff_report_read(const char *path, struct handoff_report *ret_report, struct error *err);
void handoff_report_done(struct handoff_report *report);
