/* A pipeline's definition, its expressions, and paths into JSON. */

#include "formats/jsonpath.h"
#include "fuzz.h"
#include "pipeline/definition.h"
#include "pipeline/expression.h"
#include "pipeline/policy.h"
#include "spec/request.h"

static bool get_itself(void *arg, const char *text, json_t **ret_value, struct error *err)
{
    (void)arg, (void)err;
    *ret_value = json_pack("[ss{s[ii]}]", text, "a", "k", 1, 2);
    return true;
}

static void check_step(const struct definition *definition, const struct step *step)
{
    const struct expression_world world = {get_itself, get_itself, NULL};
    const char *part = step->type == STEP_CONDITION ? "Arguments.Conditions" : "Arguments";
    struct error err;
    SCOPED_JSON json_t *resolved = NULL;
    VEC_EACH(need, &step->needs) {
        CHECK(definition_find(definition, *need)->depth < step->depth);
    }
    CHECK(policy_cache_ms(step->json) >= 0);
    CHECK(policy_retry_ms(step->json, POLICY_JOB_FAULT, 3, 0) >= 0);
    if (expression_resolve(&world, request_get(step->json, part), &resolved, &err)) {
        expression_all_hold(resolved, &(bool){0}, &err);
        free(policy_cache_key(resolved));
    }
}

void fuzz_one(char *data, size_t len)
{
    (void)len;
    struct error err;
    SCOPED(definition_done) struct definition definition = {0};
    SCOPED_JSON json_t *sample = NULL;
    SCOPED_JSON json_t *picked = NULL;
    SCOPED_JSON json_t *values = NULL;
    get_itself(NULL, "", &sample, &err);
    jsonpath_get(data, sample, &picked, &err);
    if (definition_read(&definition, data, &err)) {
        definition_values(&definition, json_object_get(definition.json, "Given"), &values, &err);
        VEC_EACH(step, &definition.steps) {
            check_step(&definition, step);
        }
    }
}
