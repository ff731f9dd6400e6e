#include "cli/tune_flags.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/str.h"
#include "observe/metrics/metric_label.h"
#include "spec/request.h"
#include "spec/tuning.h"
#include "spec/tuning_request.h"

#define RANGE_FORMS "0:1, log:1e-5:1e-1, int:1:8, logint:16:512 or choice:relu,tanh"

enum { DEFAULT_TRIALS = 20, CHOICES_MAX = 30 };

void tune_flags_done(struct tune_flags *flags)
{
    strv_done(&flags->spaces);
    strv_done(&flags->warm_starts);
}

static void append(json_t *object, const char *list, json_t *item)
{
    request_default(object, list, json_array());
    json_array_append_new(request_get(object, list), item);
}

static bool add_choice(json_t *ranges, const char *name, const struct strv *values,
                       struct error *err)
{
    if (values->len > CHOICES_MAX) {
        return error_set(err, ERROR_INVALID,
                         "a choice, or a range of a grid, has at most %d values", CHOICES_MAX);
    }
    append(ranges, "CategoricalParameterRanges",
           json_pack("{ss so}", "Name", name, "Values", json_from_strings(values->items)));
    return true;
}

static bool add_grid_line(json_t *ranges, const char *name, const char *least, const char *most,
                          struct error *err)
{
    SCOPED(strv_done) struct strv values = {0};
    int64_t first;
    int64_t last;
    if (!str_to_int(least, INT32_MIN, INT32_MAX, &first) ||
        !str_to_int(most, first, INT32_MAX, &last)) {
        return error_set(err, ERROR_INVALID, "give two whole numbers, the lower one first");
    }
    for (int64_t value = first; value <= last && values.len <= CHOICES_MAX; value++) {
        strv_addf(&values, "%d", (int)value);
    }
    return add_choice(ranges, name, &values, err);
}

static bool add_range(json_t *ranges, const char *name, const char *text, bool is_grid,
                      struct error *err)
{
    SCOPED(strv_done) struct strv parts = {0};
    const char *choices = str_after(text, "choice:");
    strv_split(&parts, choices ?: text, choices ? "," : ":");
    if (choices) {
        return add_choice(ranges, name, &parts, err);
    }
    const char *form = parts.len == 3 ? parts.items[0] : "";
    bool is_log = str_eq(form, "log") || str_eq(form, "logint");
    bool is_integer = str_eq(form, "int") || str_eq(form, "logint");
    if (parts.len != 2 + (size_t)(is_log || is_integer) ||
        isalpha((unsigned char)*parts.items[parts.len - 2])) {
        return error_set(err, ERROR_INVALID, "write the range as " RANGE_FORMS);
    }
    const char *least = parts.items[parts.len - 2];
    const char *most = parts.items[parts.len - 1];
    if (is_grid) {
        return is_integer && !is_log
                   ? add_grid_line(ranges, name, least, most, err)
                   : error_set(err, ERROR_INVALID,
                               "a grid needs its values listed, as in choice:0.1,0.01 or int:1:8");
    }
    append(ranges, is_integer ? "IntegerParameterRanges" : "ContinuousParameterRanges",
           json_pack("{ss ss ss ss}", "Name", name, "MinValue", least, "MaxValue", most,
                     "ScalingType", is_log ? "Logarithmic" : "Linear"));
    return true;
}

static bool add_ranges(json_t *ranges, const struct strv *spaces, bool is_grid, struct error *err)
{
    VEC_EACH(space, spaces) {
        SCOPED(freep) char *name = xstrndup(*space, strcspn(*space, "="));
        const char *range = str_after(*space + strlen(name), "=");
        if (!*name || !range) {
            return error_set(err, ERROR_INVALID,
                             "--space '%s': write it as KEY=RANGE, such as lr=log:1e-5:1e-1",
                             *space);
        }
        if (!add_range(ranges, name, range, is_grid, err)) {
            return error_wrap(err, "--space %s", *space);
        }
    }
    return spaces->len > 0 ||
           error_set(err, ERROR_INVALID, "name what to search, as in --space lr=log:1e-5:1e-1");
}

static void define_metric(json_t *definition, const char *metric)
{
    static const char field[] = "AlgorithmSpecification.MetricDefinitions";
    size_t i;
    const json_t *known;
    json_array_foreach(request_get(definition, field), i, known) {
        if (str_eq(json_get_str(known, "Name"), metric)) {
            return;
        }
    }
    SCOPED(freep) char *regex = metric_label_regex(metric);
    append(definition, field, json_pack("{ss ss}", "Name", metric, "Regex", regex));
}

static const char *find_strategy(const char *word, struct error *err)
{
    static const char *const names[] = {"Bayesian", "Random", "Grid", "Hyperband"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (strcasecmp(strcasecmp(word, "bayes") == 0 ? names[0] : word, names[i]) == 0) {
            return names[i];
        }
    }
    (void)error_set(err, ERROR_INVALID,
                    "--strategy takes bayes, random, grid or hyperband, not '%s'", word);
    return NULL;
}

static bool check_counts(const struct tune_flags *flags, struct error *err)
{
    if (flags->trials == 0 || flags->trials > TUNING_MAX_TRIALS) {
        return error_set(err, ERROR_INVALID, "--trials must be from 1 to %d", TUNING_MAX_TRIALS);
    }
    if (flags->parallel == 0 || flags->parallel > TUNING_MAX_PARALLEL) {
        return error_set(err, ERROR_INVALID, "--parallel must be from 1 to %d",
                         TUNING_MAX_PARALLEL);
    }
    return (!flags->minimize != !flags->maximize && *(flags->minimize ?: flags->maximize)) ||
           error_set(err, ERROR_INVALID,
                     "name one metric, as in --minimize val_loss or --maximize accuracy");
}

/* By default no point of a small space is tried twice. */
static bool set_trials(json_t *config, const struct tune_flags *flags, bool is_grid,
                       struct error *err)
{
    SCOPED(space_done) struct space space = {0};
    if (!space_read(&space, json_object_get(config, "ParameterRanges"), err)) {
        return false;
    }
    int64_t trials =
        flags->trials > 0 ? flags->trials : (int64_t)fmin(space_size(&space), DEFAULT_TRIALS);
    if (!is_grid || flags->trials > 0) {
        request_set(config, "ResourceLimits.MaxNumberOfTrainingJobs", json_integer(trials));
    }
    return true;
}

bool tune_flags_request(const struct tune_flags *flags, const json_t *training,
                        json_t **ret_request, struct error *err)
{
    const char *strategy = find_strategy(flags->strategy ?: "bayes", err);
    if (!strategy || !check_counts(flags, err)) {
        return false;
    }
    const char *metric = flags->minimize ?: flags->maximize;
    bool is_grid = str_eq(strategy, "Grid");
    json_t *config = json_pack(
        "{ss s{ss ss} s{sI} s{} ss}", "Strategy", strategy, "HyperParameterTuningJobObjective",
        "Type", flags->minimize ? "Minimize" : "Maximize", "MetricName", metric, "ResourceLimits",
        "MaxParallelTrainingJobs", (json_int_t)MAX(flags->parallel, 1), "ParameterRanges",
        "TrainingJobEarlyStoppingType", flags->stops_early ? "Auto" : "Off");
    json_t *definition = tuning_request_definition(training);
    SCOPED_JSON json_t *request =
        json_pack("{so so}", TUNING_CONFIG, config, "TrainingJobDefinition", definition);
    if (!add_ranges(json_object_get(config, "ParameterRanges"), &flags->spaces, is_grid, err) ||
        !set_trials(config, flags, is_grid, err)) {
        return false;
    }
    define_metric(definition, metric);
    request_set(config, "RandomSeed", flags->seed >= 0 ? json_integer(flags->seed) : NULL);
    request_carry(request, "HyperParameterTuningJobName", training, "TrainingJobName");
    request_carry(request, "Tags", training, "Tags");
    VEC_EACH(name, &flags->warm_starts) {
        request_set(request, "WarmStartConfig.WarmStartType",
                    json_string("IdenticalDataAndAlgorithm"));
        append(request, "WarmStartConfig.ParentHyperParameterTuningJobs",
               json_pack("{ss}", "HyperParameterTuningJobName", *name));
    }
    *ret_request = TAKE(request);
    return true;
}
