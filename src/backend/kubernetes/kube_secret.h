/* kube_secret: gathers what a job's pods may know and the cluster's other users may not: its spec,
 * and the way to its store. It is found in this process's environment. These calls block. */
#pragma once

#include "spec/spec.h"

/* Whether the pods can be given a way to the store that lasts. */
bool kube_secret_check(const struct spec *spec, struct error *err);

/* The Secret's files, by name. */
bool kube_secret_files(const struct spec *spec, int64_t created_ms, json_t **ret_files,
                       struct error *err);
