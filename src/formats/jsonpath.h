/* jsonpath: picks values out of JSON, by the part of JSONPath that SageMaker knows. Pure.
 *
 * A path may start with "$". Its steps are .name, ['name'], [2] and [-1], which pick one value;
 * ['a','b'], which keeps those members; and [0,-1], [1:], [*] and .*, which give a list, to whose
 * items the further steps then apply. In a list, a name picks the object that has it as its Name,
 * OutputName or the like. */
#pragma once

#include "base/json.h"

struct jsonpath;

bool jsonpath_parse(const char *text, struct jsonpath **ret_path, struct error *err);
void jsonpath_free(struct jsonpath *path);
DEFINE_FREEP(struct jsonpath, jsonpath_free)

/* Gives a new reference. What is not there is ERROR_NOT_FOUND. */
bool jsonpath_select(const struct jsonpath *path, json_t *value, json_t **ret_picked,
                     struct error *err);

/* Both steps in one. */
bool jsonpath_get(const char *text, json_t *value, json_t **ret_picked, struct error *err);
