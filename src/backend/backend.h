/* backend: starts, signals and watches a job's agents. It knows nothing of what they do. */
#pragma once

#include "host/agent.h"
#include "spec/events.h"
#include "sys/loop.h"

/* One attempt's agents. */
struct backend_run;

struct backend_options {
    const char *job_dir;
    int attempt;
    enum agent_mode mode;
    /* Called once, when the agents and all that they started are gone. `how` is for people, and
     * matters if no event has told the outcome. The callback may free the run. */
    void (*on_gone)(const char *how, void *arg);
    void *arg;
    bool contained; /* the job runs in a container, so what an agent leaves is the engine's */
};

struct backend {
    bool (*start)(struct loop *loop, const struct backend_options *options,
                  struct backend_run **ret_run, struct error *err);
    void (*send)(struct backend_run *run, enum command command);
    /* Ends agents that no longer answer, by force. */
    void (*destroy)(struct backend_run *run);
    void (*free)(struct backend_run *run);
};

/* Agents as children of this process. */
extern const struct backend backend_local;
