/* job_labels: gives the parameters and tags that tell a job from others, ready to be shown. */
#pragma once

#include "spec/spec.h"

/* Returns {Parameters: {NAME: VALUE}, Tags: {KEY: VALUE}}. `tags` is a list of {Key, Value}, or
 * NULL. Pure. */
json_t *job_labels(const struct spec *spec, const json_t *tags, bool hide_secrets);
