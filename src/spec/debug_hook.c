#include "spec/debug_hook.h"

#include "base/path.h"
#include "base/str.h"
#include "spec/request.h"
#include "spec/spec.h"

#define OUTPUT_DIR SPEC_BASE_DIR "/output"

/* What the SDK adds by itself. */
static const struct addition {
    const char *rule;
    const char *collection;
    const char *key;
    const char *value;
    const char *include_regex;
} additions[] = {
    {"LossNotDecreasing", "losses", "save_interval", "500", NULL},
    {"VanishingGradient", "gradients", "save_interval", "500", NULL},
    {"WeightUpdateRatio", "weights", "save_interval", "500", NULL},
    {"CheckInputImages", "input_image", "save_interval", "500", ".*hybridsequential0_input_0"},
    {"DeadRelu", "relu_output", "save_interval", "500", ".*relu_output"},
    {"PoorWeightInitialization", "relu_input", "save_interval", "500", ".*relu_input"},
    {"NLPSequenceRatio", "input_sequence", "save_interval", "500", ".*embedding0_input_0"},
    {"FeatureImportanceOverweight", "feature_importance", "save_interval", "500", NULL},
    {"CreateXgboostReport", "metrics", "save_interval", "5", NULL},
    {"CreateXgboostReport", "feature_importance", "save_interval", "5", NULL},
    {"CreateXgboostReport", "hyperparameters", "save_steps", "0", NULL},
    {"CreateXgboostReport", "predictions", "save_interval", "5", NULL},
    {"CreateXgboostReport", "labels", "save_interval", "5", NULL},
};

static bool has_rule(const json_t *request, const char *name)
{
    size_t i;
    const json_t *rule;
    json_array_foreach(json_object_get(request, "DebugRuleConfigurations"), i, rule) {
        if (str_eq(request_get_str(rule, "RuleParameters.rule_to_invoke"), name)) {
            return true;
        }
    }
    return false;
}

static bool is_the_sdks(const json_t *request, const json_t *collection)
{
    for (size_t i = 0; i < ARRAY_LEN(additions); i++) {
        const struct addition *added = &additions[i];
        SCOPED_JSON json_t *config =
            json_pack("{ss s{ss ss*}}", "CollectionName", added->collection, "CollectionParameters",
                      added->key, added->value, "include_regex", added->include_regex);
        if (json_equal(collection, config) && has_rule(request, added->rule)) {
            return true;
        }
    }
    return false;
}

bool debug_hook_is_wanted(const json_t *request)
{
    const json_t *config = json_object_get(request, DEBUG_HOOK_CONFIG);
    size_t i;
    const json_t *collection;
    json_array_foreach(json_object_get(config, "CollectionConfigurations"), i, collection) {
        if (!is_the_sdks(request, collection)) {
            return true;
        }
    }
    return json_object_size(json_object_get(config, "HookParameters")) > 0;
}

/* Every sandbox shares the output folder with its host, and the hook saves where it is told. */
char *debug_hook_local_path(const json_t *request)
{
    const char *given = request_get_str(request, DEBUG_HOOK_CONFIG ".LocalPath");
    SCOPED(freep) char *path = given && *given == '/' ? path_clean(given) : NULL;
    bool usable = path && !str_empty(path_below(path, OUTPUT_DIR)) &&
                  !path_below(path, OUTPUT_DIR "/data") && !path_below(path, OUTPUT_DIR "/failure");
    return usable ? TAKE(path) : xstrdup(OUTPUT_DIR "/tensors");
}

const char *debug_hook_output_field(const json_t *request)
{
    return request_get(request, DEBUG_HOOK_OUTPUT) ? DEBUG_HOOK_OUTPUT
                                                   : "OutputDataConfig.S3OutputPath";
}
