/* admit: makes a job of a CreateTrainingJob request, on the operator's terms. */
#pragma once

#include "db/db.h"
#include "server/config.h"

/* Starts the job, and gives its ARN. A name that is taken is ERROR_CONFLICT. */
bool admit_job(const struct server_config *config, struct db *db, const json_t *request,
               char **ret_arn, struct error *err);

/* How many GPUs an instance type such as "ml.g5.12xlarge" has. */
int admit_gpus_of(const char *instance_type);
