#include "base/json.h"
#include "contract/pyvalue.h"
#include "unit.h"

TEST(both_json_parsers_say_where_they_gave_up)
{
    static const char *const cases[][2] = {
        {"{\"a\": [1, 2,\r\n]}", "line 2, column 1"},
        {"// the baseline\n{}", "line 1, column 1"},
        {"{\"\u00e9\": 1,\n \"\u00e9t\": 'b'}", "line 2, column 8"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error errors[2];
        const char *text = cases[i][0];
        assert_false(json_parse(text, strlen(text), &(json_t *){NULL}, &errors[0]));
        assert_false(pyvalue_parse(text, &(struct pyvalue *){NULL}, &errors[1]));
        for (size_t j = 0; j < ARRAY_LEN(errors); j++) {
            assert_contains(errors[j].text, cases[i][1]);
        }
    }
}

TEST(the_error_has_the_words_of_the_parser)
{
    static const char *const cases[][2] = {
        {"{\"a: \"s3://b\"}", "':' expected"},
        {"{\"a\": 1 \"b\": 2,}", "'}' expected"},
        {"{\"a\": \"\u201cb\u201d // c\", \"a\": 1}", "duplicate object key"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        assert_false(json_parse(cases[i][0], strlen(cases[i][0]), &(json_t *){NULL}, &err));
        assert_contains(err.text, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_json_parsers_say_where_they_gave_up),
        cmocka_unit_test(the_error_has_the_words_of_the_parser),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
