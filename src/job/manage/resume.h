/* resume: continues a job that has ended, as a new job on the same checkpoints. */
#pragma once

#include "job/record/job.h"

/* Waits for the job's last processes, and stores what they could not, so that the new job starts
 * from the newest checkpoint. Refuses a job that is running, and one that has completed with finite
 * numbers unless it `goes_back` to an earlier save.
 * For a job of the server's, this process's s3:// URIs mean the embedded store from then on. */
bool resume_settle(struct job *job, bool goes_back, struct error *err);

/* The new job's request and settings, and the stem of its name, for the caller to free. */
void resume_derive(const struct job *job, bool has_new_code, json_t **ret_request,
                   json_t **ret_settings, char **ret_name_stem);

/* For a new job that is to keep its checkpoints in `uri`: has it start from the old job's. */
bool resume_elsewhere(const struct job *job, const char *uri, json_t *settings, struct error *err);
