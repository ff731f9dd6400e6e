/* create_job: makes a job of a Create request, on the operator's terms. */
#pragma once

#include "job/manage/submit.h"
#include "server/core/server_config.h"

/* Starts the job. A name that is taken is ERROR_CONFLICT. */
bool create_job_submit(const struct server_config *config, struct db *db,
                       const struct job_kind *kind, const json_t *request, struct error *err);

/* Starts another like `job`, with the same code and Python. */
bool create_job_again(const struct server_config *config, const struct job *job, const char *name,
                      struct error *err);

/* For a prepared job that a command is about to start. It gets a key of its own if the shell has
 * the server's, or if it resumes, or is a trial of, a job that had one. */
bool create_job_from_shell(struct submission *submission, struct error *err);
