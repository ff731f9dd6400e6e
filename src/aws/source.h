/* source: gets credentials from a command, a container's endpoint or an instance's metadata. Each
 * blocks for a bounded time, and no error shows a secret. */
#pragma once

#include "aws/config.h"
#include "aws/sigv4.h"

/* Checks and copies what a source gave. `token` and `expiration` may be NULL. */
bool source_keys(const char *access_key, const char *secret_key, const char *token,
                 const char *expiration, const char *origin,
                 struct aws_credentials *ret_credentials, struct error *err);

/* A token file's content, without the white space around it. */
bool source_read_token(const char *path, char **ret_token, struct error *err);

/* Splits a command at blanks, with quotes and backslashes as in a shell, and expands nothing. */
bool source_split_command(const char *command, struct strv *argv, struct error *err);

bool source_process(const char *command, struct aws_credentials *ret_credentials,
                    struct error *err);

bool source_in_container(void);

/* The container endpoint's URL. One in plain HTTP must be on this machine or be the agent's. */
bool source_container_url(char **ret_url, struct error *err);
bool source_container(const struct aws_config *config, struct aws_credentials *ret_credentials,
                      struct error *err);

char *source_instance_url(const struct aws_config *config);

/* One item, such as "meta-data/instance-id". ERROR_NOT_FOUND if there is no such item. The caller
 * has made sure that the service may be asked. */
bool source_instance_get(const struct aws_config *config, const char *path, struct buf *out,
                         struct error *err);

/* IMDSv2. ERROR_NOT_FOUND if it is turned off, is not there, or has no role. */
bool source_instance(const struct aws_config *config, struct aws_credentials *ret_credentials,
                     struct error *err);
