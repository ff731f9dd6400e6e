/* uv_settings: tells uv what the user has told pip.
 *
 * uv reads neither pip.conf nor the PIP_* variables. Left alone, it would ask the public index for
 * the names of private packages. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* Whether a variable or a uv.toml says where uv is to find packages. */
bool uv_settings_name_index(const struct strv *env, const char *project_dir);

/* Adds to `env` and `options` what makes uv do as the pip of `python` would. If a setting has no
 * counterpart, it adds the others and fails with that one's name. */
bool uv_settings_from_pip(const char *python, struct strv *env, struct strv *options,
                          struct error *err);
