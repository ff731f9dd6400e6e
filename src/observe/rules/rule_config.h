/* rule_config: parses one Debugger rule as a job asks for it, under SageMaker's names. Pure. */
#pragma once

#include "base/json.h"
#include "observe/text/regex.h"
#include "spec/spec.h"

#define RULE_CONFIG_CONFIGURATIONS "DebugRuleConfigurations"

enum rule_config_kind {
    RULE_CONFIG_STALLED,
    RULE_CONFIG_LOSS_NOT_DECREASING,
    RULE_CONFIG_EXPLODING,
    RULE_CONFIG_OVERFIT,
    RULE_CONFIG_OVERTRAINING,
};

/* Every parameter has its value or its default, whichever rule it is for. */
struct rule_config {
    enum rule_config_kind kind;
    bool stops;
    int64_t threshold_ms;
    int64_t num_steps;
    double diff_percent;
    double increase_threshold_percent;
    bool use_losses_collection;
    const char *mode; /* GLOBAL, TRAIN or EVAL */
    bool only_nan;
    int64_t start_step;
    int64_t patience;
    double ratio_threshold;
    int64_t patience_train;
    int64_t patience_validation;
    double delta;
    struct strv collection_names;
    VEC(struct regex *) tensor_regex;
};

/* `config` is an item of the spec's RULE_CONFIG_CONFIGURATIONS. The error says why Spotter cannot
 * evaluate it. Call rule_config_done either way. */
bool rule_config_parse(struct rule_config *rule, const json_t *config, const struct spec *spec,
                       struct error *err);
void rule_config_done(struct rule_config *rule);

/* Whether one of the rule's tensor_regex is found in `name`. */
bool rule_config_matches(const struct rule_config *rule, const char *name);

/* The watchdog's policy, with the warning that the job's rules need. */
struct stall_policy rule_config_stall_policy(const struct spec *spec);

/* Adds NAME[:KEY=VALUE,...] to the request, or refuses what could not be evaluated. */
bool rule_config_add_from_flag(json_t *request, const char *text, struct error *err);
