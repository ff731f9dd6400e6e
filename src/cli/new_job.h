/* new_job: makes a job's request and settings from the command line of `run` or `tune`. */
#pragma once

#include "cli/job_flags.h"
#include "cli/launch.h"

struct new_job {
    struct launch_flags launch;
    struct job_flags job;
    const char *job_file;
    const char *from;
    bool saw_dashes;
    struct strv operands;

    json_t *request;
    json_t *settings;
};

#define NEW_JOB_INIT                                                                               \
    {                                                                                              \
        .launch = LAUNCH_FLAGS_INIT, .job = JOB_FLAGS_INIT                                         \
    }

/* Rows of a cli_option table. */
// clang-format off
#define NEW_JOB_OPTIONS(flags)                                                                     \
    JOB_OPTIONS((flags).job),                                                                      \
    {"from", 0, "NAME|URI[@N]", "start from those checkpoints, and never write there",             \
     .text = &(flags).from},                                                                       \
    {"job", 0, "FILE", "a request to SageMaker's API, in JSON", .text = &(flags).job_file},        \
    LAUNCH_OPTIONS((flags).launch)
// clang-format on

void new_job_done(struct new_job *job);

/* Sets the request and the settings, from all flags and operands. */
bool new_job_build(struct new_job *job, char *const *argv, struct error *err);

/* Makes it a job of that kind, whose plan takes the place of the request. */
bool new_job_compile(struct new_job *job, const struct job_kind *kind, const json_t *request,
                     struct error *err);

/* Starts the job and sees it through. Returns the command's exit code. */
int new_job_launch(const struct new_job *job);
