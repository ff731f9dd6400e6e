/* hub: is the keeper's back end inside the first pod. Every pod calls it, that one too. It starts
 * an attempt once each host has a pod, passes commands on, and puts the pods' files into the
 * keeper's folder and the job's stream. So the store hears from one pod, however many there are. */
#pragma once

#include "backend/core/backend_cluster.h"

/* These are those of struct backend_cluster and struct backend. */
bool hub_new(struct loop *loop, const struct hub_options *options, struct backend_hub **ret_hub,
             struct error *err);
void hub_free(struct backend_hub *hub);

bool hub_start(struct loop *loop, const struct backend_options *options,
               struct backend_run **ret_run, struct error *err);
void hub_send(struct backend_run *run, enum command command);
void hub_destroy(struct backend_run *run, size_t host);
void hub_free_run(struct backend_run *run);
