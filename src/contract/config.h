/* config: parses the three files of /opt/ml/input/config into the job as one host sees it. Pure. */
#pragma once

#include "base/strv.h"
#include "contract/pyvalue.h"

#define CONFIG_HYPERPARAMETERS "hyperparameters.json"
#define CONFIG_CHANNELS "inputdataconfig.json"
#define CONFIG_RESOURCES "resourceconfig.json"

/* Python's numbers. */
enum { CONFIG_LOG_INFO = 20 };

enum config_framework {
    FRAMEWORK_NONE, /* or one whose module only runs the script */
    FRAMEWORK_PYTORCH,
    FRAMEWORK_TENSORFLOW,
    FRAMEWORK_UNKNOWN,
};

struct config_source {
    const char *base; /* "/opt/ml" */
    const char *hyperparameters;
    const char *channels;
    const char *resources;
    const struct strv *env;
    const char *default_region; /* may be NULL */
};

struct config {
    char *base;
    char *code_dir;

    struct pyvalue *hyperparameters;  /* the user's, decoded */
    struct pyvalue *reserved;         /* those that the toolkit takes for itself */
    struct pyvalue *framework_params; /* any other sagemaker_* */
    struct pyvalue *channels;
    struct pyvalue *resources;

    char *entry_point; /* NULL if there is none */
    char *submit_dir;
    char *job_name;
    char *region;
    char *intermediate_uri; /* NULL if intermediate output goes nowhere */
    int64_t log_level;
    enum config_framework framework;

    /* These point into `resources`. `groups` may be NULL. */
    const struct pyvalue *hosts;
    const struct pyvalue *groups;
    const char *current_host;
    const char *current_group;
    const char *instance_type;
    const char *interface;

    const char *launcher; /* the switch that is on for this host's group, or NULL */
    struct pyvalue *distribution_groups;
    struct pyvalue *distribution_hosts;
    const char *master;
};

/* Call config_done even after a failure. */
bool config_parse(const struct config_source *source, struct config *config, struct error *err);
void config_done(struct config *config);

/* The SAGEMAKER_TRAINING_MODULE that AWS's image of this name sets, if it is one that matters. */
const char *config_module_of_image(const char *image);

/* Whether a switch is on. Unlike in Python, the text "False" is not. */
bool config_is_on(const char *text);
