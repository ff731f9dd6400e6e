/* slurm_plan: decides what to ask of Slurm, and what its answers mean. Pure. */
#pragma once

#include "spec/spec.h"

#define SLURM_JOB_OUTPUT(id) "slurm-" id ".out"
#define SLURM_OPTIONS_SETTING "SlurmOptions" /* for sbatch, a word each */

/* A time as Slurm prints it: "1-02:03:04", "5:00". NEVER_MS for "UNLIMITED" and the like. */
int64_t slurm_parse_time(const char *text);

/* As `add_option` of struct backend. */
bool slurm_add_option(json_t *words, const char *option, struct error *err);
void slurm_options_of(const struct spec *spec, struct strv *out);

/* The partitions that sbatch's `options` name, else `otherwise`. */
const char *slurm_chosen_partitions(const struct strv *options, const char *otherwise);

/* The least limit of `chosen` (a list with commas; NULL for the default partition), from the
 * output of `sinfo -o "%P %l"`. */
int64_t slurm_partition_limit(const char *listing, const char *chosen);

/* The limit to ask for; NEVER_MS leaves it to the cluster. */
int64_t slurm_time_limit(const struct spec *spec, int64_t time_left_ms, int64_t partition_ms);

/* How long before an allocation's end its hosts are interrupted. */
int64_t slurm_warning_ms(const struct spec *spec, int64_t limit_ms);

/* sbatch's options, in which the user's own come after those that they may override. */
void slurm_add_options(struct strv *argv, const struct spec *spec, const char *job_dir,
                       int64_t limit_ms);

/* Whether a failure of sbatch, by its message, may pass. */
bool slurm_is_transient(const char *message);

enum slurm_notice { SLURM_NO_NOTICE, SLURM_NOTICE_CANCELLED, SLURM_NOTICE_TAKEN };

/* What slurmstepd wrote to the job's output as it ended the job. */
enum slurm_notice slurm_find_notice(const char *output);

/* What is known of one attempt. */
struct slurm_facts {
    bool started;   /* it has had its allocation */
    bool ended;     /* the batch step has said so */
    bool signalled; /* and that Slurm had told it to end */
    bool overtaken; /* a later attempt has started */
    bool inherited; /* the Slurm job has run an earlier attempt */
    /* The job's, as asked after `started` was seen. NULL if unknown, "" if Slurm has forgotten it.
     */
    const char *state;
    bool has_output;
    enum slurm_notice notice;
    bool stuck; /* for too long in that state */
};

enum slurm_verdict {
    SLURM_WAIT,
    SLURM_SUBMIT, /* a new Slurm job */
    SLURM_ENDED,
    SLURM_PREEMPTED,
    SLURM_OVERTAKEN,
    SLURM_CANCELLED,
    SLURM_NEVER_RAN,
};

enum slurm_verdict slurm_judge(const struct slurm_facts *facts);
