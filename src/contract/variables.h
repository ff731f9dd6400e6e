/* variables: computes the SM_* variables and the others that a script may expect. Pure. */
#pragma once

#include "contract/config.h"

struct variables_machine {
    int cpus;
    int gpus;
    int neurons;
    bool is_sagemaker; /* else the toolkit's settings for AWS's network would do harm */
    bool has_smddprun;
    bool has_smddpmprun;
    const char *master_address;
    int master_port;
    const char *debug_hook; /* the content of debughookconfig.json, or NULL */
};

/* Sets them in `env`, which starts as the inherited environment. `arguments` is from arguments_add.
 * Fails if a variable is more than Linux can pass on. */
bool variables_export(struct strv *env, const struct config *config, const struct strv *arguments,
                      const struct variables_machine *machine, struct error *err);

/* Whether every job's value of this variable is Spotter's, whatever the user has set. */
bool variables_is_reserved(const char *name);

void variables_set_default(struct strv *env, const char *name, const char *value);

/* Puts `dir` at the front of a search path. */
void variables_prepend(struct strv *env, const char *name, const char *dir);

/* Only those that make Python print at once, and print its stacks when it crashes. */
void variables_export_python(struct strv *env);
