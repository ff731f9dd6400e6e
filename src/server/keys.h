/* keys: the server's own key, and those that it gives to jobs.
 *
 * A job's secret is derived from its access key, which holds the job's name. So none is stored, and
 * a restarted server knows them all. */
#pragma once

#include "aws/sigv4.h"
#include "base/error.h"

/* The setting that holds a job's access key. */
#define KEYS_SETTING "AccessKey"

/* Reads the server's key from the home folder, making it if there is none yet. */
bool keys_load(struct aws_credentials *ret_key, struct error *err);

void keys_make_for_job(const struct aws_credentials *own, const char *job_name,
                       struct aws_credentials *ret_key);

/* The secret for a request to `service`. ERROR_DENIED says why this key is of no use there. */
bool keys_find_secret(const struct aws_credentials *own, const char *access_key,
                      const char *service, char **ret_secret, struct error *err);
