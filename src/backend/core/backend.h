/* backend: starts, signals and watches a job's agents. It knows nothing of what they do. */
#pragma once

#include "base/buf.h"
#include "spec/events.h"
#include "spec/spec.h"
#include "sys/loop.h"

/* One attempt's agents. */
struct backend_run;

struct backend_cluster;
struct backend_hub;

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
    struct backend_hub *hub; /* for a keeper that runs in the cluster; see backend_cluster.h */
    /* Why the agents have not started yet. */
    void (*on_waiting)(const char *why, void *arg);
    /* The host's agent and all that it started are gone. `how` is for people, and matters if no
     * event has told the outcome. */
    void (*on_gone)(size_t host, const char *how, void *arg);
    /* Called once, after on_gone for every host that had started. May free the run. */
    void (*on_end)(enum backend_end end, const char *why, void *arg);
    void *arg;
};

/* Any function after `free` may be NULL. */
struct backend {
    const char *name; /* as --backend takes it, and as a job's settings have it */
    /* Its agents outlive the keeper. Then `start` takes over an attempt that is under way or over,
     * and what a dead agent leaves is for the back end to have salvaged. */
    bool detached;
    /* They run on other machines. Those have a queue of their own, and may be lost through no fault
     * of the job's. */
    bool remote;
    bool shares_files;   /* they see this machine's folders */
    bool provides_image; /* they start inside the job's image, so no engine is needed */

    bool (*start)(struct loop *loop, const struct backend_options *options,
                  struct backend_run **ret_run, struct error *err);
    void (*send)(struct backend_run *run, enum command command); /* to every agent */
    /* Ends an agent that no longer answers, by force. */
    void (*destroy)(struct backend_run *run, size_t host);
    void (*free)(struct backend_run *run);
    /* Lets the agents finish on their own, while the next attempt's start. No callback follows. */
    void (*leave_behind)(struct backend_run *run);
    /* Gives up what it keeps between attempts, as the job has ended. Blocks. */
    void (*release)(const char *job_dir, int last_attempt);

    /* The rest is for a remote one. */

    const char *flag;            /* that gives it an option */
    const char *options_setting; /* the key of a job's settings that lists those */
    /* Checks an option, as a user gave it, and adds it to that list. */
    bool (*add_option)(json_t *options, const char *option, struct error *err);
    /* Adds to the settings of a new job what must not change while it runs. */
    bool (*configure)(json_t *settings, struct error *err);
    /* Where results go that a job names no place for, or NULL. */
    char *(*default_bucket)(const json_t *settings);

    /* Tells the version of the program that it needs, or what to do without it. */
    char *const *client; /* the command for that */
    const char *client_hint;
    /* Whether the job can be handed to it from here. */
    bool (*check)(const struct spec *spec, struct error *err);

    /* What the cluster calls the job, or NULL; and the names under which that is shown. */
    char *(*job_id)(const struct spec *spec, const char *job_dir);
    const char *id_field;
    const char *id_label;

    /* Replaces this process by one that runs `spotter _visit JOB_DIR WORD...` on that node. Returns
     * only on failure. */
    bool (*visit)(const struct spec *spec, const char *job_dir, const char *node,
                  char *const *words, struct error *err);

    /* If set, the job's keeper runs in the cluster, and a relay stands in for it here. */
    const struct backend_cluster *cluster;
};
