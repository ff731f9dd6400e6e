#include "pipeline/policy.h"

#include <math.h>
#include <string.h>

#include "aws/digest.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"
#include "spec/request.h"

enum { USUAL_ATTEMPTS = 5, MAX_ATTEMPTS = 20 };

/* ISO 8601, such as P30D or PT1H30M. The SDK's examples also write 30d and T12H. */
static bool parse_duration(const char *text, int64_t *ret_ms)
{
    static const int64_t date_ms[] = {365 * DAY_MS, 30 * DAY_MS, 7 * DAY_MS, DAY_MS};
    static const int64_t time_ms[] = {HOUR_MS, MINUTE_MS, SECOND_MS};
    bool is_time = false;
    *ret_ms = 0;
    for (const char *at = text + (*text == 'P' || *text == 'p'); *at; at++) {
        if (*at == 'T' || *at == 't') {
            is_time = true;
            continue;
        }
        SCOPED(freep) char *digits = xstrndup(at, strspn(at, "0123456789"));
        at += strlen(digits);
        const char *units = is_time ? "hms" : "ymwd";
        const char *unit = *at ? strchr(units, *at | ' ') : NULL;
        int64_t count;
        if (!unit || !str_to_int(digits, 0, 10000000, &count) || *ret_ms > INT64_MAX / 2) {
            return false;
        }
        *ret_ms += count * (is_time ? time_ms : date_ms)[unit - units];
    }
    return *ret_ms > 0;
}

bool policy_check(const json_t *step, struct error *err)
{
    const char *age = request_get_str(step, "CacheConfig.ExpireAfter");
    return !age || parse_duration(age, &(int64_t){0}) ||
           error_set(err, ERROR_INVALID, "ExpireAfter must be like P30D or PT12H, not '%s'", age);
}

int64_t policy_cache_ms(const json_t *step)
{
    const char *age = request_get_str(step, "CacheConfig.ExpireAfter");
    int64_t age_ms = NEVER_MS;
    return json_is_true(request_get(step, "CacheConfig.Enabled")) &&
                   (!age || parse_duration(age, &age_ms))
               ? age_ms
               : 0;
}

char *policy_cache_key(const json_t *arguments)
{
    static const char *const fields[] = {
        "AppSpecification",
        "Environment",
        "ProcessingInputs",
        "AlgorithmSpecification",
        "HyperParameters",
        "InputDataConfig",
        "CheckpointConfig",
        "DebugRuleConfigurations",
        "HyperParameterTuningJobConfig",
        "TrainingJobDefinition.AlgorithmSpecification",
        "TrainingJobDefinition.StaticHyperParameters",
        "TrainingJobDefinition.InputDataConfig",
        "TrainingJobDefinition.Environment",
        "TrainingJobDefinitions",
        "WarmStartConfig",
        "ModelName",
        "TransformInput",
        "DataProcessing",
        "TransformOutput.Accept",
        "TransformOutput.AssembleWith",
    };
    SCOPED_JSON json_t *telling = json_object();
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        request_carry(telling, fields[i], arguments, fields[i]);
    }
    SCOPED(freep) char *text = mem_checked(json_dumps(telling, JSON_SORT_KEYS));
    return xstrdup(digest_hex(digest_of(DIGEST_SHA256, text, strlen(text))).text);
}

static bool covers(const json_t *policy, const char *exception)
{
    SCOPED(strv_done) struct strv types = {0};
    json_to_strings(json_object_get(policy, "ExceptionType"), &types);
    return strv_has(&types, exception) || str_eq(json_get_str(policy, "ExceptionType"), exception);
}

static double number_or(const json_t *policy, const char *key, double otherwise)
{
    const json_t *given = json_object_get(policy, key);
    return json_is_number(given) ? fmax(json_number_value(given), 0) : otherwise;
}

int64_t policy_retry_ms(const json_t *step, const char *exception, int64_t attempts,
                        int64_t elapsed_ms)
{
    size_t i;
    const json_t *policy;
    json_array_foreach(json_object_get(step, "RetryPolicies"), i, policy) {
        double minutes = number_or(policy, "ExpireAfterMin", INFINITY);
        double most = number_or(policy, "MaxAttempts", isinf(minutes) ? USUAL_ATTEMPTS : INFINITY);
        double pause_ms = number_or(policy, "IntervalSeconds", 1) * SECOND_MS *
                          pow(number_or(policy, "BackoffRate", 2), (double)attempts - 1);
        if (covers(policy, exception) && (double)attempts < fmin(most, MAX_ATTEMPTS) &&
            (double)elapsed_ms < minutes * MINUTE_MS) {
            return (int64_t)fmin(pause_ms, DAY_MS);
        }
    }
    return NEVER_MS;
}
