/* job: loads an existing job, and sends it commands, from any process. */
#pragma once

#include "db/db.h"
#include "spec/events.h"

struct job {
    struct db *db; /* borrowed */
    int64_t id;
    struct spec *spec;
    struct state state;
    char *dir;
};

/* Both read the state, and deal with a keeper that has died: a controller, or a job on a cluster,
 * gets a new one, and any other is marked Failed. Call job_done either way. The name may be as the
 * user typed it for the job (request_name_mend). */
bool job_load(struct job *job, struct db *db, const char *name, struct error *err);
bool job_refresh(struct job *job, struct error *err);
void job_done(struct job *job);

/* As job_load, but a job of another kind is not found. */
bool job_load_kind(struct job *job, struct db *db, const struct job_kind *kind, const char *name,
                   struct error *err);

/* As job_load, for a name that Spotter has made. It spends no time on a hint. */
bool job_find(struct job *job, struct db *db, const char *name, struct error *err);

/* Refuses a controller. */
bool job_check_runs_script(const struct job *job, struct error *err);

/* Fails if the state is old, because the job's store refuses this process's keys. */
bool job_check_readable(const struct job *job, struct error *err);

/* Tells the job's controller, if it has one, that the job has ended. That revives a dead one. */
void job_wake_parent(const struct job *job);

/* Deals with dead keepers in that way, for all jobs that have not ended. */
void job_refresh_unended(struct db *db);

/* The folder that a job of this name has, or would have. */
bool job_dir(const char *name, char **ret_dir, struct error *err);

/* Passes a command to the keeper. That the job has ended meanwhile is no error. */
bool job_send(const struct job *job, enum command command, struct error *err);

/* Call it after a stop, which wakes a keeper that a signal has stopped. If the keeper is frozen
 * still a few seconds later, as under a debugger, kills it and returns true. */
bool job_kill_frozen_keeper(const struct job *job);

/* Asks the agent where the job's processes are, and waits for the answer. */
bool job_stacks(const struct job *job, json_t **ret_report, struct error *err);

/* Takes an ended job's lock, in order to change its folder. ERROR_NOT_FOUND if the job has been
 * removed. */
bool job_take_over(const struct job *job, int *ret_lock, struct error *err);

/* Whether an agent of it still runs, as they do for a while after the keeper's death. */
bool job_has_agent(const struct job *job);

/* Whether it has ended, and no agent is left to add to its log, metrics or checkpoints. */
bool job_is_over(const struct job *job);

/* Whether a host's folder of the last attempt may hold the only copy of something. */
bool job_host_has_unstored(const struct job *job, size_t host);

/* The last attempt of which that is so, or 0. The one before the job's last may still have been
 * storing its results. */
int job_unstored_attempt(const struct job *job, size_t host);

/* The first such folder, or NULL. */
char *job_unstored_dir(const struct job *job);
bool job_has_unstored(const struct job *job);

/* Whether the model is stored, also if that happened after the keeper had ended. */
bool job_has_model(const struct job *job);
