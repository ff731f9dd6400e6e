/* access_keys: keeps the server's own key, and derives those that it gives to jobs.
 *
 * A job's secret is derived from its access key, which holds the job's name. So none is stored, and
 * a restarted server knows them all. */
#pragma once

#include "aws/sigv4.h"
#include "base/error.h"

/* The setting that holds a job's access key. */
#define ACCESS_KEYS_SETTING "AccessKey"

/* Reads the server's key from the home folder, making it if there is none yet. */
bool access_keys_load(struct aws_credentials *ret_key, struct error *err);

/* A secret for one purpose, which tells nothing of `parent`. */
char *access_keys_derive(const char *parent, const char *purpose);

void access_keys_make_for_job(const struct aws_credentials *own, const char *job_name,
                              struct aws_credentials *ret_key);

/* Whether some Spotter server may have made this for itself. */
bool access_keys_look_like_own(const char *access_key);

/* The job that a key was made for, or NULL if it is no job's key. */
const char *access_keys_job_name(const char *access_key);

/* Does no I/O, since anybody can make us ask. */
bool access_keys_find_secret(const struct aws_credentials *own, const char *access_key,
                             char **ret_secret, struct error *err);

/* For a key whose signature was right. ERROR_DENIED says why it is of no use for `service` now. */
bool access_keys_permit(const struct aws_credentials *own, const char *access_key,
                        const char *service, struct error *err);
