/* backend_settings: turns --backend, a back end's own flag and its file in the home into a job's
 * settings. The file has the back end's name, and its page in docs/reference/ describes it. */
#pragma once

#include "backend/backends.h"

/* As on the command line. */
struct backend_settings {
    const char *backend; /* NULL if not given; a back end's own flag alone chooses it */
    struct strv options[BACKEND_COUNT];
};

#define BACKEND_SETTINGS_OPTIONS(choice) BACKEND_OPTIONS((choice).backend, (choice).options)

void backend_settings_done(struct backend_settings *choice);

/* Also checks the back end's file. */
bool backend_settings_check(const struct backend_settings *choice, struct error *err);

/* For a choice that has passed that check. */
const struct backend *backend_settings_chosen(const struct backend_settings *choice);

/* The settings of a resumed job keep their back end and options, unless the choice changes them.
 * The file's GPUs replace those of the settings only if `gpus_are_guessed`. */
bool backend_settings_apply(const struct backend_settings *choice, const json_t *request,
                            json_t *settings, bool gpus_are_guessed, struct error *err);

/* Whether a job can be handed to its remote back end from here. */
bool backend_settings_check_job(const struct spec *spec, struct error *err);
