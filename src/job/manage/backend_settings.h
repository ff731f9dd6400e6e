/* backend_settings: turns --backend, --slurm and the home's slurm.json into a job's settings.
 * docs/reference/slurm.md describes the file. */
#pragma once

#include "spec/spec.h"

#define BACKEND_SETTINGS_FILE "slurm.json"

/* As on the command line. */
struct backend_settings {
    const char *backend; /* NULL if not given; --slurm alone means slurm */
    struct strv options;
};

/* Rows of a cli_option table. */
// clang-format off
#define BACKEND_SETTINGS_OPTIONS(choice)                                                             \
    {"backend", 0, "local|slurm", "where the hosts run (default: local)",                          \
     .text = &(choice).backend},                                                                   \
    {"slurm", 0, "OPTION", "for sbatch, as in --slurm partition=gpu", .list = &(choice).options}
// clang-format on

bool backend_settings_is_slurm(const struct backend_settings *choice);

/* Also checks the file, if the choice is Slurm. */
bool backend_settings_check(const struct backend_settings *choice, struct error *err);

/* The settings of a resumed job keep their back end and options, unless the choice changes them.
 * The file's GPUs replace those of the settings only if `gpus_are_guessed`. */
bool backend_settings_apply(const struct backend_settings *choice, const json_t *request,
                            json_t *settings, bool gpus_are_guessed, struct error *err);

/* Whether a job can be handed to Slurm from here. */
bool backend_settings_check_job(const struct spec *spec, struct error *err);
