/* backend: starts, signals and watches a job's agents. It knows nothing of what they do. */
#pragma once

#include "host/agent.h"
#include "spec/events.h"
#include "spec/spec.h"
#include "sys/loop.h"

/* One attempt's agents. */
struct backend_run;

/* All must outlive the run. A host is an index in the spec's list. */
struct backend_options {
    const struct spec *spec;
    const char *job_dir;
    int attempt;
    /* NULL starts the attempt. Otherwise, by host: whether to start an agent for a salvage. */
    const bool *salvage;
    /* The host's agent and all that it started are gone. `how` is for people, and matters if no
     * event has told the outcome. */
    void (*on_gone)(size_t host, const char *how, void *arg);
    /* Called once, after the last of those. May free the run. */
    void (*on_end)(void *arg);
    void *arg;
};

struct backend {
    bool (*start)(struct loop *loop, const struct backend_options *options,
                  struct backend_run **ret_run, struct error *err);
    void (*send)(struct backend_run *run, enum command command); /* to every agent */
    /* Ends an agent that no longer answers, by force. */
    void (*destroy)(struct backend_run *run, size_t host);
    void (*free)(struct backend_run *run);
};

/* Agents as children of this process. */
extern const struct backend backend_local;
