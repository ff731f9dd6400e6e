/* launch: holds what `run`, `tune` and `resume` share: their common flags, and starting and
 * following the job. */
#pragma once

#include "cli/options.h"
#include "db/db.h"
#include "job/manage/backend_settings.h"
#include "job/notify/notifier.h"

/* Negative numbers were not given. */
struct launch_flags {
    const char *name;
    struct strv params;
    struct strv variables;
    struct strv env_files;
    struct strv tags;
    int64_t retries;
    int64_t max_run_ms;
    int64_t stop_grace_ms;
    int64_t upload_timeout_ms;
    int64_t start_timeout_ms;
    int64_t stall_after_ms;
    const char *on_stall;
    const char *keep;
    int64_t save_gap_ms;
    struct strv notify;
    struct backend_settings cluster;
    bool interactive;
    bool detach;
};

#define LAUNCH_FLAGS_INIT                                                                          \
    {                                                                                              \
        .retries = -1, .max_run_ms = -1, .stop_grace_ms = -1, .upload_timeout_ms = -1,             \
        .start_timeout_ms = -1, .stall_after_ms = -1, .save_gap_ms = -1                            \
    }

/* Rows of a cli_option table. */
// clang-format off
#define LAUNCH_OPTIONS(flags)                                                                      \
    {"name", 0, "NAME", "the job's name (default: made up, and unique)", .text = &(flags).name},   \
    {"param", 'p', "KEY=VALUE", "a hyperparameter", .list = &(flags).params},                      \
    {"env", 'e', "NAME[=VALUE]", "a variable for the script (default: its value here)",            \
     .list = &(flags).variables},                                                                  \
    {"env-file", 0, "FILE", "variables for the script, as in a .env file",                         \
     .list = &(flags).env_files},                                                                  \
    {"tag", 0, "KEY=VALUE", "a label to find the job by", .list = &(flags).tags},                  \
    {"retries", 0, "N", "attempts to add if the script fails (default: 0)",                        \
     .number = &(flags).retries},                                                                  \
    {"max-run", 0, "TIME", "stop the job after this long", .time_ms = &(flags).max_run_ms},        \
    {"stop-grace", 0, "TIME", "from SIGTERM to SIGKILL (default: 120s)",                           \
     .time_ms = &(flags).stop_grace_ms},                                                           \
    {"upload-timeout", 0, "TIME", "give up on a store that moves no byte (default: 10m)",          \
     .time_ms = &(flags).upload_timeout_ms},                                                       \
    {"start-timeout", 0, "TIME", "for all hosts to be ready (default: 15m)",                       \
     .time_ms = &(flags).start_timeout_ms},                                                        \
    {"stall-after", 0, "TIME", "no progress for this long is a stall (default: learned)",          \
     .time_ms = &(flags).stall_after_ms},                                                          \
    {"on-stall", 0, "ACTION", "warn, restart or fail (default: warn)", .text = &(flags).on_stall}, \
    SAVE_OPTIONS((flags).keep, (flags).save_gap_ms),                                               \
    NOTIFIER_OPTION((flags).notify),                                                               \
    BACKEND_SETTINGS_OPTIONS((flags).cluster),                                                       \
    {"interactive", 0, NULL, "give the script this terminal, as for breakpoint()",                 \
     .flag = &(flags).interactive},                                                                \
    {"detach", 'd', NULL, "print the job's name and leave it running", .flag = &(flags).detach}
// clang-format on

void launch_flags_done(struct launch_flags *flags);

/* Makes `variables` an environment of all that -e and --env-file give. Call it before `launch`. */
bool launch_flags_read_variables(struct launch_flags *flags, struct error *err);

/* A job is stored as JSON, so what goes into one must be UTF-8. */
bool launch_check_text(char *const *words, struct error *err);

bool launch_flags_apply(const struct launch_flags *flags, json_t *request, json_t *settings,
                        struct error *err);

/* Starts a job to which the flags have been applied, and sees it through. Returns the command's
 * exit code. */
int launch(struct db *db, const struct launch_flags *flags, const json_t *request,
           const json_t *settings, const char *name_stem);
