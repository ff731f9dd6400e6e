/* handoff: carries an agent's settings to the `train` that it starts.
 *
 * They are a JSON file, which the variable SPOTTER_HANDOFF names. Without that variable `train` is
 * alone, as on SageMaker. script_report.h is the way back. */
#pragma once

#include "base/error.h"
#include "base/strv.h"
#include "sys/namespace.h"

#define HANDOFF_VARIABLE "SPOTTER_HANDOFF"

/* `train` enters the view first, so the other paths are as seen from inside it. */
struct handoff {
    struct namespace_view view; /* no binds: stay as we are */
    char *mounts;               /* if not NULL, the sockets for fuse_mount_all */
    struct strv command;        /* if not empty, run as it is, in place of the entry point */
    struct strv arguments;      /* for the entry point, as typed, after the hyperparameters */
    bool is_bare;               /* the script gets none of the toolkit's variables */
    bool serves_model;          /* the stand-in takes the place of the entry point */
    char *python_env;           /* the job's own environment, to be made here; NULL in an image */
    char *python_cache;         /* where installed requirements are shared between jobs */
    char *python_kept; /* where those that cannot be shared are kept for later attempts; or NULL */
    char *source_dir;  /* the user's folder of which the code is a copy, or NULL */
    char *project_dir; /* an editable project around that folder, or NULL */
    char *project_copy;
    char *uv_project; /* the folder in that copy that uv is to take for the project, or NULL */
};

bool handoff_write(const char *path, const struct handoff *handoff, struct error *err);
bool handoff_read(const char *path, struct handoff *ret_handoff, struct error *err);
void handoff_done(struct handoff *handoff);
