/* kubectl: runs that program for a job, so that its sign-in is the user's own. The context and the
 * namespace stay those that the job was submitted with. Calls block. */
#pragma once

#include "base/json.h"

#define KUBECTL "kubectl"

/* Records in a new job's settings what kubectl means at present. */
bool kubectl_pin(json_t *settings, struct error *err);

/* `words` follow kubectl's own options. `input` and `ret_output` may be NULL. A failure is
 * ERROR_DENIED for a missing permission, ERROR_CONFLICT if all that it was to create exists, and
 * ERROR_TRANSIENT if the cluster does not answer. */
bool kubectl_run(const json_t *settings, char *const *words, const json_t *input, char **ret_output,
                 struct error *err);

/* The same for a command that prints JSON. */
bool kubectl_json(const json_t *settings, char *const *words, const json_t *input,
                  json_t **ret_answer, struct error *err);

/* Makes this process that command. Returns only on failure. */
bool kubectl_replace(const json_t *settings, char *const *words, struct error *err);
