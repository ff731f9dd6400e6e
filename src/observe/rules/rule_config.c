#include "observe/rules/rule_config.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/str.h"
#include "base/units.h"
#include "spec/request.h"

#define NAME_KEY "rule_to_invoke"
#define STOP_KEY "stop_training_on_fire"
#define DEFAULT_THRESHOLD_MS (30 * MINUTE_MS)
#define COUNT_MAX INT64_C(1000000000000)

static const char *const names[] = {
    [RULE_CONFIG_STALLED] = "StalledTrainingRule",
    [RULE_CONFIG_LOSS_NOT_DECREASING] = "LossNotDecreasing",
    [RULE_CONFIG_EXPLODING] = "ExplodingTensor",
    [RULE_CONFIG_OVERFIT] = "Overfit",
    [RULE_CONFIG_OVERTRAINING] = "Overtraining",
    NULL,
};

static const struct rule_config defaults = {
    .num_steps = 10,
    .diff_percent = 0.1,
    .increase_threshold_percent = 5,
    .use_losses_collection = true,
    .mode = "GLOBAL",
    .patience = 1,
    .ratio_threshold = 0.1,
    .patience_train = 5,
    .patience_validation = 10,
    .delta = 0.01,
};

static bool read_count(const char *text, void *field, struct error *err)
{
    return str_to_int(text, 0, COUNT_MAX, field) ||
           error_set(err, ERROR_INVALID, "'%s' is not a whole number, 0 or more", text);
}

static bool read_amount(const char *text, void *field, struct error *err)
{
    char *end;
    double value = strtod(text, &end);
    *(double *)field = value;
    return (*text && !*end && isfinite(value) && value >= 0) ||
           error_set(err, ERROR_INVALID, "'%s' is not a number, 0 or more", text);
}

static bool read_switch(const char *text, void *field, struct error *err)
{
    bool on = strcasecmp(text, "True") == 0;
    *(bool *)field = on;
    return on || strcasecmp(text, "False") == 0 ||
           error_set(err, ERROR_INVALID, "'%s' is neither True nor False", text);
}

static bool read_stop(const char *text, void *field, struct error *err)
{
    bool on;
    bool ok = read_switch(text, &on, err);
    *(bool *)field |= on;
    return ok;
}

static bool read_time(const char *text, void *field, struct error *err)
{
    return units_parse_time(text, field, err) &&
           (*(int64_t *)field > 0 || error_set(err, ERROR_INVALID, "it must be more than 0"));
}

static bool read_mode(const char *text, void *field, struct error *err)
{
    static const char *const modes[] = {"GLOBAL", "TRAIN", "EVAL"};
    for (size_t i = 0; i < ARRAY_LEN(modes); i++) {
        if (strcasecmp(text, modes[i]) == 0) {
            *(const char **)field = modes[i];
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "'%s' is none of GLOBAL, TRAIN and EVAL", text);
}

static bool read_collections(const char *text, void *field, struct error *err)
{
    SCOPED(strv_done) struct strv scalars = {0};
    strv_split(&scalars, "losses metrics scalars sm_metrics default all", " ");
    struct strv *collections = field;
    strv_split(collections, text, ", ");
    VEC_EACH(name, collections) {
        if (!strv_has(&scalars, *name)) {
            return error_set(err, ERROR_INVALID,
                             "Spotter's rules see only scalars, not the collection '%s'; choose "
                             "among those with tensor_regex",
                             *name);
        }
    }
    return true;
}

static bool read_patterns(const char *text, void *field, struct error *err)
{
    struct rule_config *rule = field;
    SCOPED(strv_done) struct strv patterns = {0};
    strv_split(&patterns, text, ",");
    VEC_EACH(pattern, &patterns) {
        struct regex *regex;
        if (!regex_new(str_trim(*pattern), &regex, err)) {
            return false;
        }
        VEC_PUSH(&rule->tensor_regex, regex);
    }
    return true;
}

/* The SDK puts a backslash before each quote. It sends an ActionList as a list, and a lone action
 * as one object, of which this makes a list. */
static json_t *parse_actions(const char *text)
{
    SCOPED(buf_done) struct buf plain = {0};
    for (const char *c = text; c && *c; c++) {
        if (!str_starts(c, "\\\"")) {
            buf_add_char(&plain, *c);
        }
    }
    json_t *actions = json_loads(buf_str(&plain), 0, NULL);
    return json_is_object(actions) ? json_pack("[o]", actions) : actions;
}

static bool read_actions(const char *text, void *field, struct error *err)
{
    SCOPED_JSON json_t *actions = parse_actions(text);
    if (!json_is_array(actions)) {
        return error_set(err, ERROR_INVALID, "it is neither an action nor a list of them, in JSON");
    }
    for (size_t i = 0; i < json_array_size(actions); i++) {
        const char *name = json_get_str(json_array_get(actions, i), "name") ?: "";
        if (!str_eq(name, "stoptraining")) {
            return error_set(err, ERROR_INVALID,
                             "Spotter has no action '%s', only stoptraining; leave it out, and "
                             "hear of a fired rule through Spotter's notifications",
                             name);
        }
        *(bool *)field = true;
    }
    return true;
}

enum {
    STALLED = 1 << RULE_CONFIG_STALLED,
    NOT_DECREASING = 1 << RULE_CONFIG_LOSS_NOT_DECREASING,
    EXPLODING = 1 << RULE_CONFIG_EXPLODING,
    OVERFIT = 1 << RULE_CONFIG_OVERFIT,
    OVERTRAINING = 1 << RULE_CONFIG_OVERTRAINING,
    ON_SCALARS = NOT_DECREASING | EXPLODING | OVERFIT | OVERTRAINING,
    ALL = ON_SCALARS | STALLED,
};

#define FIELD(name) offsetof(struct rule_config, name)

static const struct parameter {
    const char *key;
    int kinds;
    bool unlisted;                                                  /* the SDK sends it */
    bool (*read)(const char *text, void *field, struct error *err); /* NULL: not read here */
    size_t offset;
} parameters[] = {
    {"threshold", STALLED, false, read_time, FIELD(threshold_ms)},
    {"num_steps", NOT_DECREASING, false, read_count, FIELD(num_steps)},
    {"diff_percent", NOT_DECREASING, false, read_amount, FIELD(diff_percent)},
    {"increase_threshold_percent", NOT_DECREASING, false, read_amount,
     FIELD(increase_threshold_percent)},
    {"use_losses_collection", NOT_DECREASING, false, read_switch, FIELD(use_losses_collection)},
    {"mode", NOT_DECREASING, false, read_mode, FIELD(mode)},
    {"only_nan", EXPLODING, false, read_switch, FIELD(only_nan)},
    {"start_step", OVERFIT, false, read_count, FIELD(start_step)},
    {"patience", OVERFIT, false, read_count, FIELD(patience)},
    {"ratio_threshold", OVERFIT, false, read_amount, FIELD(ratio_threshold)},
    {"patience_train", OVERTRAINING, false, read_count, FIELD(patience_train)},
    {"patience_validation", OVERTRAINING, false, read_count, FIELD(patience_validation)},
    {"delta", OVERTRAINING, false, read_amount, FIELD(delta)},
    {"collection_names", ON_SCALARS, false, read_collections, FIELD(collection_names)},
    {"tensor_regex", ON_SCALARS, false, read_patterns, 0},
    {STOP_KEY, ALL, false, read_stop, FIELD(stops)},
    {"action_json", ALL, true, read_actions, FIELD(stops)},
    {"training_job_name_prefix", ALL, true, NULL, 0},
    {"base_trial", ALL, true, NULL, 0},
    {NAME_KEY, ALL, true, NULL, 0},
};

static bool offer(const char *typed, const struct strv *choices, struct error *err)
{
    const char *closest = str_closest(typed, (const char *const *)choices->items);
    SCOPED(freep) char *all = strv_join(choices, ", ");
    return closest ? error_hint(err, "did you mean %s?", closest)
                   : error_hint(err, "it has %s", all);
}

static bool read_parameter(struct rule_config *rule, const char *key, const char *text,
                           struct error *err)
{
    SCOPED(strv_done) struct strv known = {0};
    for (size_t i = 0; i < ARRAY_LEN(parameters); i++) {
        const struct parameter *parameter = &parameters[i];
        if (!(parameter->kinds & (1 << rule->kind))) {
            continue;
        }
        if (str_eq(key, parameter->key)) {
            return !parameter->read ||
                   parameter->read(text, (char *)rule + parameter->offset, err) ||
                   error_wrap(err, "%s", key);
        }
        if (!parameter->unlisted) {
            strv_add(&known, parameter->key);
        }
    }
    error_set(err, ERROR_INVALID, "%s has no parameter '%s'", names[rule->kind], key);
    return offer(key, &known, err);
}

static bool read_kind(struct rule_config *rule, const json_t *given, struct error *err)
{
    const char *name = json_get_str(given, NAME_KEY) ?: "";
    if (json_object_get(given, "source_s3_uri")) {
        return error_set(err, ERROR_INVALID, "Spotter does not run custom rules");
    }
    SCOPED(strv_done) struct strv known = {0};
    for (size_t i = 0; names[i]; i++) {
        if (str_eq(name, names[i])) {
            rule->kind = (enum rule_config_kind)i;
            return true;
        }
        strv_add(&known, names[i]);
    }
    error_set(err, ERROR_INVALID, "Spotter has no rule '%s'", name);
    return offer(name, &known, err);
}

static bool read_rule(struct rule_config *rule, json_t *given, struct error *err)
{
    *rule = defaults;
    if (!read_kind(rule, given, err)) {
        return false;
    }
    const char *key;
    const json_t *value;
    json_object_foreach(given, key, value) {
        SCOPED(freep) char *text = xstrdup(json_string_value(value)) ?: json_compact(value);
        if (!read_parameter(rule, key, text, err)) {
            return false;
        }
    }
    return true;
}

static bool check_prefix(const char *prefix, const struct spec *spec, struct error *err)
{
    return !prefix || str_starts(spec->name, prefix) ||
           error_set(err, ERROR_INVALID,
                     "a rule can stop only its own job, whose name does not start with '%s'; "
                     "leave the prefix out",
                     prefix);
}

/* A resumed job has a new name, and the prefixes of the old one. */
static bool check_target(const struct rule_config *rule, const json_t *given,
                         const struct spec *spec, struct error *err)
{
    if (!rule->stops || json_object_get(spec->settings, SETTING_RESUMES)) {
        return true;
    }
    SCOPED_JSON json_t *actions = parse_actions(json_get_str(given, "action_json"));
    bool ok = check_prefix(json_get_str(given, "training_job_name_prefix"), spec, err);
    for (size_t i = 0; ok && i < json_array_size(actions); i++) {
        ok = check_prefix(json_get_str(json_array_get(actions, i), "training_job_prefix"), spec,
                          err);
    }
    return ok;
}

bool rule_config_parse(struct rule_config *rule, const json_t *config, const struct spec *spec,
                       struct error *err)
{
    json_t *given = json_object_get(config, "RuleParameters");
    bool ok = read_rule(rule, given, err) && check_target(rule, given, spec, err);
    rule->threshold_ms = rule->threshold_ms ?: spec->stall.after_ms ?: DEFAULT_THRESHOLD_MS;
    return ok;
}

void rule_config_done(struct rule_config *rule)
{
    strv_done(&rule->collection_names);
    VEC_EACH(regex, &rule->tensor_regex) {
        regex_free(*regex);
    }
    free(rule->tensor_regex.items);
    *rule = (struct rule_config){0};
}

bool rule_config_matches(const struct rule_config *rule, const char *name)
{
    VEC_EACH(regex, &rule->tensor_regex) {
        if (regex_matches(*regex, name)) {
            return true;
        }
    }
    return false;
}

struct stall_policy rule_config_stall_policy(const struct spec *spec)
{
    struct stall_policy policy = spec->stall;
    size_t i;
    const json_t *config;
    json_array_foreach(json_object_get(spec->request, RULE_CONFIG_CONFIGURATIONS), i, config) {
        SCOPED(rule_config_done) struct rule_config rule = {0};
        struct error told_by_the_keeper;
        if (rule_config_parse(&rule, config, spec, &told_by_the_keeper) &&
            rule.kind == RULE_CONFIG_STALLED) {
            policy.warn_ms = MIN(policy.warn_ms ?: NEVER_MS, rule.threshold_ms);
        }
    }
    return policy;
}

/* A piece without a key goes on with the list before it, as in tensor_regex=a,b. */
static bool add_piece(json_t *given, const char *piece, char **list_key, struct error *err)
{
    const char *equals = strchr(piece, '=');
    if (equals) {
        SCOPED(freep) char *key = xstrndup(piece, (size_t)(equals - piece));
        if (json_object_get(given, key)) {
            return error_set(err, ERROR_INVALID, "%s is given twice", key);
        }
        json_set_str(given, key, equals + 1);
        str_assign(list_key, str_ends(key, "_regex") || str_ends(key, "_names") ? key : NULL);
    } else if (str_eq(piece, "stop")) {
        json_set_str(given, STOP_KEY, "True");
    } else if (*list_key) {
        json_object_set_new(given, *list_key,
                            json_sprintf("%s,%s", json_get_str(given, *list_key), piece));
    } else {
        return error_set(err, ERROR_INVALID, "'%s' is neither KEY=VALUE nor 'stop'", piece);
    }
    return true;
}

static char *unused_name(const json_t *configs, const char *stem)
{
    SCOPED(strv_done) struct strv taken = {0};
    for (size_t i = 0; i < json_array_size(configs); i++) {
        strv_add(&taken, json_get_str(json_array_get(configs, i), "RuleConfigurationName") ?: "");
    }
    char *name = xstrdup(stem);
    for (int number = 2; strv_has(&taken, name); number++) {
        free(name);
        name = xasprintf("%s-%d", stem, number);
    }
    return name;
}

bool rule_config_add_from_flag(json_t *request, const char *text, struct error *err)
{
    size_t len = strcspn(text, ":,");
    SCOPED(freep) char *kind = xstrndup(text, len);
    SCOPED_JSON json_t *given = json_pack("{ss}", NAME_KEY, kind);
    SCOPED(strv_done) struct strv pieces = {0};
    strv_split(&pieces, text + len + (text[len] != '\0'), ",");
    SCOPED(freep) char *list_key = NULL;
    bool ok = true;
    for (size_t i = 0; ok && i < pieces.len; i++) {
        ok = add_piece(given, pieces.items[i], &list_key, err);
    }
    SCOPED(rule_config_done) struct rule_config rule = {0};
    if (!ok || !read_rule(&rule, given, err)) {
        return error_wrap(err, "--rule %s", text);
    }
    if (!json_object_get(request, RULE_CONFIG_CONFIGURATIONS)) {
        request_set(request, RULE_CONFIG_CONFIGURATIONS, json_array());
    }
    json_t *configs = json_object_get(request, RULE_CONFIG_CONFIGURATIONS);
    SCOPED(freep) char *name = unused_name(configs, kind);
    json_array_append_new(configs,
                          json_pack("{ss ss sO}", "RuleConfigurationName", name,
                                    "RuleEvaluatorImage", "spotter", "RuleParameters", given));
    return true;
}
