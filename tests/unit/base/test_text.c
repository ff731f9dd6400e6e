#include "base/json.h"
#include "contract/pyvalue.h"
#include "unit.h"

TEST(both_json_parsers_name_the_usual_slips)
{
    static const struct {
        const char *text;
        const char *line;
        const char *slip;
    } cases[] = {
        {"{\"a\": [1, 2,\r\n]}", "line 2", "a comma follows the last item"},
        {"{\"a\": \",}\",\n\n}", "line 3", "a comma follows the last item"},
        {"// the baseline\n{}", "line 1", "no comments"},
        {"{\"a\": \"s3://b\" /* why */}", "line 1", "no comments"},
        {"{\"a\\\"#\": 1}\n# the end", "line 2", "no comments"},
        {"{\u201ca\u201d: 1}", "line 1", "a curly quote"},
        {"{\"a\": \"b\u201d}\n", "line ", "close it with a straight quote"},
        {"{'a': 1}", "line 1", "a single quote"},
        {"{\"it's\": \"\\\\\",\n\u00a0\"b\": 1}", "line 2", "no-break space"},
        {"{\"a\": True}", "line 1", "write true, false or null"},
        {"{\"a\": \"loss=(\\S+)\"}", "line 1", "a backslash in a string must be doubled"},
        {"```json\n{}\n```", "line 1", "a Markdown fence"},
        {"", "line 1", "the text is empty"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error errors[2];
        const char *text = cases[i].text;
        assert_false(json_parse(text, strlen(text), &(json_t *){NULL}, &errors[0]));
        assert_false(pyvalue_parse(text, &(struct pyvalue *){NULL}, &errors[1]));
        for (size_t j = 0; j < ARRAY_LEN(errors); j++) {
            assert_contains(errors[j].text, cases[i].line);
            assert_contains(errors[j].text, cases[i].slip);
        }
    }
}

TEST(another_fault_keeps_the_words_of_the_parser)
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
        cmocka_unit_test(both_json_parsers_name_the_usual_slips),
        cmocka_unit_test(another_fault_keeps_the_words_of_the_parser),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
