/* program: turns the operands of `run` and `resume` into what the job runs, which is either a
 * script or any command. */
#pragma once

#include "base/json.h"

/* `words` is ENTRY and its ARGs. If `may_be_command`, they came after "--", and are a COMMAND
 * unless the first is a script of the project. */
bool program_set(json_t *request, json_t *settings, const struct strv *words, bool may_be_command,
                 struct error *err);

/* For a resumed job. The words take the place of the script's arguments, or of the job's whole
 * command if they name the same program or the same script. */
bool program_set_arguments(json_t *settings, const struct strv *words, struct error *err);

/* The file or module that the job is named after, or NULL. It lasts as long as `words`. */
const char *program_title(const json_t *settings, const struct strv *words);
