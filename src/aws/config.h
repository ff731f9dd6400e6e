/* config: reads the settings that AWS tools share: the environment, ~/.aws/config and
 * ~/.aws/credentials. An empty value is the same as none. */
#pragma once

#include "base/error.h"
#include "base/map.h"
#include "base/strv.h"

/* All zeros is an empty one. */
struct aws_config {
    const struct strv *env; /* borrowed, and set before loading; NULL for this process's own */
    struct map settings;    /* from the config file */
    struct map credentials; /* from the credentials file */
    const char *profile;    /* the one in use */
};

/* A missing file is empty. A profile that is asked for and in neither file is an error. */
bool aws_config_load(struct aws_config *config, struct error *err);
void aws_config_done(struct aws_config *config);

/* Adds one file's text to `settings` or `credentials`. Errors give the line, never its text. */
bool aws_config_parse(struct map *file, const char *text, struct error *err);

/* A variable of this process, or of the environment that `config` is loaded from. */
const char *aws_env(const char *name);
const char *aws_config_env(const struct aws_config *config, const char *name);

bool aws_config_has_profile(const struct aws_config *config, const char *profile);

/* A key of a profile, from the credentials file or else the config file, or NULL.
 * "s3.addressing_style" names a key that is nested below "s3 =". */
const char *aws_config_get(const struct aws_config *config, const char *profile, const char *key);

/* A key below one of a file's headings, such as "services local", or else below [DEFAULT]. */
const char *aws_config_find(const struct map *file, const char *heading, const char *key);

/* The variable if it is set, else the key of the profile in use. */
const char *aws_config_setting(const struct aws_config *config, const char *variable,
                               const char *key);

/* Whether a value is "true", "yes" or "1". Accepts NULL. */
bool aws_is_true(const char *value);

/* The file of trusted certificates, or NULL for the system's. */
const char *aws_config_ca_file(const struct aws_config *config);
