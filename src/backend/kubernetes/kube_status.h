/* kube_status: reads from a job's objects why it waits, and how its pods have ended. Pure. */
#pragma once

#include "backend/core/backend_cluster.h"

/* `items` has the Job and its pods. Fills the empty `view`. Returns the name of the object whose
 * events may say more, or NULL. It lasts as long as `items`. */
const char *kube_status_read(const struct spec *spec, const json_t *items,
                             struct cluster_view *view);

/* Adds what the warnings among those `events` say. */
void kube_status_explain(const struct spec *spec, const json_t *events, struct cluster_view *view);
