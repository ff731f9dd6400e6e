/* job_flags: applies the flags of `run` and `resume` that say what a job reads and writes, and what
 * it runs on. Each takes the place of what a --job file or the resumed job has. */
#pragma once

#include "base/json.h"
#include "cli/options.h"

struct job_flags {
    const char *source_dir;
    struct strv inputs;
    const char *input_mode;
    struct strv metrics;
    struct strv rules;
    const char *output;
    const char *checkpoints;
    const char *checkpoint_dir;
    const char *tensorboard;
    const char *image;
    const char *gpus;
    int64_t shm_bytes;
    int64_t hosts; /* these two are negative if not given */
    int64_t procs_per_host;
    const char *launcher;
};

#define JOB_FLAGS_INIT                                                                             \
    {                                                                                              \
        .hosts = -1, .procs_per_host = -1                                                          \
    }

#define JOB_FLAGS_LAUNCHERS "mpi, torchrun, tf-ps or tf-mirrored"

/* Rows of a cli_option table. */
// clang-format off
#define JOB_OPTIONS(flags)                                                                         \
    {"input", 'i', "[CHANNEL=]URI", "data, or job:NAME for a model (default channel: training)",   \
     .list = &(flags).inputs},                                                                     \
    {"input-mode", 0, "MODE", "File (the default), FastFile to fetch on demand, or Pipe",          \
     .text = &(flags).input_mode},                                                                 \
    {"output", 0, "URI", "gets NAME/output/model.tar.gz and output.tar.gz",                        \
     .text = &(flags).output},                                                                     \
    {"checkpoints", 0, "URI", "restored at the start, and mirrored from then on",                  \
     .text = &(flags).checkpoints},                                                                \
    {"checkpoint-dir", 0, "PATH",                                                                  \
     "where the script saves (default: /opt/ml/checkpoints, or found)",                            \
     .text = &(flags).checkpoint_dir},                                                             \
    {"tensorboard", 0, "URI", "gets NAME/tensorboard-output", .text = &(flags).tensorboard},       \
    {"metric", 0, "NAME=REGEX", "record the number that REGEX captures in the output",             \
     .list = &(flags).metrics},                                                                    \
    {"source-dir", 0, "DIR", "copied to /opt/ml/code (default: ENTRY's folder, or .)",             \
     .text = &(flags).source_dir},                                                                 \
    {"rule", 0, "NAME[:K=V,...]", "a Debugger rule; NAME:stop also stops the job",                 \
     .list = &(flags).rules},                                                                      \
    {"image", 0, "IMAGE", "run in this image, with Podman or Docker", .text = &(flags).image},     \
    {"gpus", 0, "N|all", "the GPUs that each host may use", .text = &(flags).gpus},                \
    {"shm-size", 0, "SIZE", "the size of a container's /dev/shm", .bytes = &(flags).shm_bytes},    \
    {"hosts", 0, "N", "run on algo-1 to algo-N (default: 1)", .number = &(flags).hosts},           \
    {"launcher", 0, "NAME", "start the script with " JOB_FLAGS_LAUNCHERS,                          \
     .text = &(flags).launcher},                                                                   \
    {"procs-per-host", 0, "N", "for mpi and torchrun (default: one for each GPU, or 1)",           \
     .number = &(flags).procs_per_host}
// clang-format on

void job_flags_done(struct job_flags *flags);

bool job_flags_apply(const struct job_flags *flags, json_t *request, json_t *settings,
                     struct error *err);

bool job_flags_set_source_dir(json_t *settings, const char *dir, struct error *err);

bool job_flags_has_launcher(const json_t *request);
