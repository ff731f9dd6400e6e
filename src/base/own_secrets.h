/* own_secrets: keeps the secrets that this process has been given: those of its environment and
 * command line, and those of the one job that it works for. Any thread may call. */
#pragma once

#include "base/json.h"

/* As the functions of secrets.h that have these names. */
void own_secrets_learn_words(char *const *words);
void own_secrets_learn_json(const json_t *json);
char *own_secrets_mask(const char *text);
json_t *own_secrets_mask_json(const json_t *json);
