/* endpoints: keeps each endpoint served by a job (spec/model.h).
 *
 * Below RESOURCE_OWN, the record names the Job that answers, the Next one that is starting, and the
 * Retired ones that are still to be stopped. An update, and a restart after a crash, both start a
 * Next job, which takes over once it is ready. Jobs outlive the server. */
#pragma once

#include "job/record/job.h"
#include "server/core/json_protocol.h"

bool endpoints_create(const struct call *call, struct error *err);
bool endpoints_describe(const struct call *call, struct error *err);
bool endpoints_update(const struct call *call, struct error *err);
bool endpoints_delete(const struct call *call, struct error *err);

/* Brings one endpoint's record and route up to date with its jobs, and gives the record. */
bool endpoints_settle(const struct server_config *config, struct db *db, const char *name,
                      json_t **ret_record, struct error *err);

/* The same for all that have a job. */
void endpoints_tend(const struct server_config *config, struct db *db);

/* For a command that starts an endpoint's job itself. The first fails if the endpoint is in use,
 * and else gives a name for the job. The second hands the job to the server. */
bool endpoints_reserve(struct db *db, const char *name, char **ret_job_name, struct error *err);
bool endpoints_adopt(const struct job *job, struct error *err);
