/* expression: works out a pipeline's expressions and conditions. Pure, but for its callbacks.
 *
 * Any value, at any depth, may be {"Get": ...}, {"Std:Join": ...} or {"Std:JsonGet": ...}. */
#pragma once

#include "base/json.h"

/* Both give a new reference. */
struct expression_world {
    /* For a reference such as "Parameters.Count" or "Steps.Train.ModelArtifacts". That of a
     * property file, "Steps.STEP.PropertyFiles.NAME", gives the file's URI. */
    bool (*get)(void *arg, const char *reference, json_t **ret_value, struct error *err);
    bool (*read_json)(void *arg, const char *uri, json_t **ret_value, struct error *err);
    void *arg;
};

/* Adds every reference in `value` to `out`, and refuses what can never be worked out. */
bool expression_references(const json_t *value, struct strv *out, struct error *err);

/* A copy of `value` without expressions. */
bool expression_resolve(const struct expression_world *world, const json_t *value,
                        json_t **ret_value, struct error *err);

/* A string as it is, and anything else as JSON. */
char *expression_text(const json_t *value);

/* For the Conditions of a step: before they are resolved, and after. */
bool expression_check_conditions(const json_t *conditions, struct error *err);
bool expression_all_hold(const json_t *conditions, bool *ret_outcome, struct error *err);
