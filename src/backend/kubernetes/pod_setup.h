/* pod_setup: turns a pod's Secret and variables into a process that can run the job's agents. */
#pragma once

#include "spec/spec.h"
#include "store/store.h"

struct pod_setup {
    json_t *orders; /* with this pod's name and address, as its keeper would need them */
    struct spec *spec;
    size_t host;
    char *node;
    char *job_dir;
    struct store *store; /* at job_stream_uri */
};

/* `setup` starts as all zeros, and lasts as long as the process. Changes the environment, so it
 * comes before any thread. */
bool pod_setup_read(struct pod_setup *setup, struct error *err);

/* Fills the job's folder with its spec and its code. Blocks. */
bool pod_setup_fetch(const struct pod_setup *setup, struct error *err);
