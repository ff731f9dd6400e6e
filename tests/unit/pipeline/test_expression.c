#include "unit.h"

#include "base/clock.h"
#include "formats/jsonpath.h"
#include "pipeline/expression.h"
#include "pipeline/policy.h"

/* Single quotes stand for double ones. */
static json_t *parse(const char *text)
{
    SCOPED(freep) char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '\''));) {
        *c = '"';
    }
    json_t *value = json_loads(copy, JSON_DECODE_ANY, NULL);
    assert_non_null(value);
    return value;
}

TEST(paths_pick_values)
{
    static const char *const cases[][2] = {
        {"$.a[-1]", "3"},           {"a[1:]", "[0.1,3]"},
        {"$.a[:-2]", "[1]"},        {"$['a'][0, 2]", "[1,3]"},
        {"$.b[*].v", "[4,5]"},      {"b['y'].v", "5"},
        {"$.a[7:]", "[]"},          {"$['c','d']", "{\"c\":true,\"d\":null}"},
        {"$.a[3]", "no item 3"},    {"$.e", "there is no 'e'"},
        {"$.c.x", "meets no list"}, {"$.a[1", "wrong from [1 on"},
    };
    SCOPED_JSON json_t *value = parse("{'a': [1, 0.1, 3], 'b': [{'Name': 'x', 'v': 4}, {'Name': "
                                      "'y', 'v': 5}], 'c': true, 'd': null}");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED_JSON json_t *picked = NULL;
        struct error err;
        if (jsonpath_get(cases[i][0], value, &picked, &err)) {
            assert_owned_equal(json_shortest(picked), cases[i][1]);
        } else {
            assert_contains(err.text, cases[i][1]);
            assert_non_null(strchr(cases[i][1], ' '));
        }
    }
}

TEST(conditions_hold_or_cannot_be_told)
{
    static const struct {
        const char *conditions;
        bool outcome;
    } cases[] = {
        {"[{'Type': 'Equals', 'LeftValue': 1, 'RightValue': 1.0}]", true},
        {"[{'Type': 'LessThan', 'LeftValue': 2, 'RightValue': 2}]", false},
        {"[{'Type': 'GreaterThanOrEqualTo', 'LeftValue': 'b', 'RightValue': 'a'}]", true},
        {"[{'Type': 'In', 'QueryValue': 'b', 'Values': ['a', 'b', 'c']}]", true},
        {"[{'Type': 'Not', 'Condition': {'Type': 'Or', 'Conditions': []}}]", true},
        {"[{'Type': 'In', 'QueryValue': 1, 'Values': []}, {'Type': 'In', 'QueryValue': 1, "
         "'Values': [1]}]",
         false},
    };
    struct error err;
    bool outcome;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED_JSON json_t *conditions = parse(cases[i].conditions);
        assert_ok(expression_check_conditions(conditions, &err));
        assert_ok(expression_all_hold(conditions, &outcome, &err));
        assert_int_equal(outcome, cases[i].outcome);
    }
    SCOPED_JSON json_t *mixed =
        parse("[{'Type': 'LessThan', 'LeftValue': '0.9', 'RightValue': 0.5}]");
    assert_false(expression_all_hold(mixed, &outcome, &err));
    assert_contains(err.text, "\"0.9\" and 0.5 cannot be compared");
}

TEST(retries_back_off_and_end)
{
    SCOPED_JSON json_t *step =
        parse("{'CacheConfig': {'Enabled': true, 'ExpireAfter': 'P1DT30M'}, 'RetryPolicies': "
              "[{'ExceptionType': ['Step.SERVICE_FAULT'], 'IntervalSeconds': 2, 'BackoffRate': 3, "
              "'MaxAttempts': 3}]}");
    assert_int_equal(policy_cache_ms(step), DAY_MS + 30 * MINUTE_MS);
    assert_int_equal(policy_retry_ms(step, POLICY_SERVICE_FAULT, 2, 0), 6 * SECOND_MS);
    assert_int_equal(policy_retry_ms(step, POLICY_SERVICE_FAULT, 3, 0), NEVER_MS);
    assert_int_equal(policy_retry_ms(step, POLICY_JOB_FAULT, 1, 0), NEVER_MS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_pick_values),
        cmocka_unit_test(conditions_hold_or_cannot_be_told),
        cmocka_unit_test(retries_back_off_and_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
