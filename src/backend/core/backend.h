/* backend: starts, signals and watches a job's agents. It knows nothing of what they do. */
#pragma once

#include "host/agent/agent.h"
#include "spec/events.h"
#include "spec/spec.h"
#include "sys/loop.h"

/* One attempt's agents. */
struct backend_run;

enum backend_end {
    BACKEND_ENDED,     /* by themselves, or by our commands */
    BACKEND_PREEMPTED, /* their machines were taken away */
    BACKEND_OVERTAKEN, /* and the next attempt has started already */
    BACKEND_CANCELLED, /* someone has ended the job through the scheduler */
    BACKEND_REFUSED,   /* they never started, and another try would do no better */
};

/* All must outlive the run. A host is an index in the spec's list. */
struct backend_options {
    const struct spec *spec;
    const char *job_dir;
    int attempt;
    int64_t time_left_ms; /* that the job may still run; NEVER_MS for no limit */
    bool has_retries;
    const struct backend_run *trailing; /* a run that has been left behind, or NULL */
    /* Local agents hold these too, since a script outlives a dead keeper by its grace time. */
    const int *gpu_locks;
    size_t gpu_lock_count;
    /* Why the agents have not started yet. */
    void (*on_waiting)(const char *why, void *arg);
    /* The host's agent and all that it started are gone. `how` is for people, and matters if no
     * event has told the outcome. */
    void (*on_gone)(size_t host, const char *how, void *arg);
    /* Called once, after on_gone for every host that had started. May free the run. */
    void (*on_end)(enum backend_end end, const char *why, void *arg);
    void *arg;
};

struct backend {
    /* Its agents outlive the keeper. Then `start` takes over an attempt that is under way or over,
     * and what a dead agent leaves is for the back end to have salvaged. */
    bool detached;
    /* They run on other machines, which share the job's folder. Those have a queue of their own,
     * and may be lost through no fault of the job's. */
    bool remote;
    bool (*start)(struct loop *loop, const struct backend_options *options,
                  struct backend_run **ret_run, struct error *err);
    void (*send)(struct backend_run *run, enum command command); /* to every agent */
    /* Ends an agent that no longer answers, by force. */
    void (*destroy)(struct backend_run *run, size_t host);
    /* Lets the agents finish on their own, while the next attempt's start. No callback follows.
     * May be NULL. */
    void (*leave_behind)(struct backend_run *run);
    void (*free)(struct backend_run *run);
    /* Gives up what it keeps between attempts, as the job has ended. Blocks. May be NULL. */
    void (*release)(const char *job_dir, int last_attempt);
};

/* The one that the job has chosen. */
const struct backend *backend_of(const struct spec *spec);

/* Agents as children of this process. */
extern const struct backend backend_local;

/* Starts only the agents of `hosts`, which has a flag for each, in an attempt that has its roster.
 * They hold the lock in `lock_dir`. The run is one of backend_local. */
struct backend_part {
    const bool *hosts;
    enum agent_mode mode;
    const char *lock_dir;
};

bool backend_local_start_part(struct loop *loop, const struct backend_options *options,
                              const struct backend_part *part, struct backend_run **ret_run,
                              struct error *err);

/* One allocation for each attempt, with an agent on each node. */
extern const struct backend backend_slurm;
