/* kube_options: checks and reads what --kube and kubernetes.json say. Pure.
 * docs/reference/kubernetes.md lists the keys. */
#pragma once

#include "base/json.h"

#define KUBE_OPTIONS_SETTING "KubeOptions" /* a list of KEY=VALUE */

/* As `add_option` of struct backend. */
bool kube_options_add(json_t *options, const char *option, struct error *err);

/* The last value of a key in a job's settings, or NULL. */
const char *kube_option(const json_t *settings, const char *key);

/* Adds all its values. */
void kube_options_all(const json_t *settings, const char *key, struct strv *out);

/* "KEY[=VALUE][:EFFECT]" as a toleration, or NULL if it is none. */
json_t *kube_options_toleration(const char *text);

/* "CLAIM:PATH[:ro]" or "/FOLDER:PATH[:ro]". Returns false if it is neither. */
bool kube_options_volume(const char *text, const char *name, json_t **ret_volume,
                         json_t **ret_mount);
