#include "unit.h"

#include "base/buf.h"
#include "contract/pytext.h"
#include "contract/pyvalue.h"

TEST(values_print_as_in_python)
{
    static const struct {
        const char *text, *str, *json;
    } table[] = {
        {"\"adam\"", "adam", "\"adam\""},
        {" \t42\r\n", "42", "42"},
        {"-0", "0", "0"},
        {"18446744073709551616000", "18446744073709551616000", "18446744073709551616000"},
        {"1.10", "1.1", "1.1"},
        {"1e3", "1000.0", "1000.0"},
        {"-0.0", "-0.0", "-0.0"},
        {"0.0001", "0.0001", "0.0001"},
        {"0.00001", "1e-05", "1e-05"},
        {"9999999999999998.0", "9999999999999998.0", "9999999999999998.0"},
        {"1E+16", "1e+16", "1e+16"},
        {"1e23", "1e+23", "1e+23"},
        {"5e-324", "5e-324", "5e-324"},
        {"5.9604644775390625e-8", "5.960464477539063e-08", "5.960464477539063e-08"},
        {"1e999", "inf", "Infinity"},
        {"-Infinity", "-inf", "-Infinity"},
        {"NaN", "nan", "NaN"},
        {"[1, \"a\", true, false, null]", "[1, 'a', True, False, None]",
         "[1,\"a\",true,false,null]"},
        {"{\"b\": 1, \"a\": {}, \"b\": []}", "{'b': [], 'a': {}}", "{\"a\":{},\"b\":[]}"},
        {"[\"it's\", \"'\\\"\"]", "[\"it's\", '\\'\"']", "[\"it's\",\"'\\\"\"]"},
        {"[\"\\b\\t\\/\\\\\x7f\"]", "['\\x08\\t/\\\\\\x7f']", "[\"\\b\\t/\\\\\\u007f\"]"},
        {"[\"é\\u00a0\\u200B\"]", "['é\\xa0\\u200b']", "[\"\\u00e9\\u00a0\\u200b\"]"},
        {"[\"\\ud83d\\ude80\\udb40\\udc01\"]", "['🚀\\U000e0001']",
         "[\"\\ud83d\\ude80\\udb40\\udc01\"]"},
        {"[\"\\u0000\\ud800\\udbff \\udc80\"]", "['\\x00\\ud800\\udbff \\udc80']",
         "[\"\\u0000\\ud800\\udbff \\udc80\"]"},
        {"{\"a\":1,\"\\u0000\":2}", "{'a': 1, '\\x00': 2}", "{\"\\u0000\":2,\"a\":1}"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        struct error err;
        SCOPED(pyvalue_freep) struct pyvalue *value = NULL;
        assert_ok(pyvalue_parse(table[i].text, &value, &err));
        assert_owned_equal(pyvalue_to_str(value), table[i].str);
        assert_owned_equal(pyvalue_to_json(value), table[i].json);
    }
}

static bool parses(const char *text)
{
    struct error err;
    SCOPED(pyvalue_freep) struct pyvalue *value = NULL;
    return pyvalue_parse(text, &value, &err);
}

TEST(what_python_refuses_is_refused)
{
    static const char *const table[] = {
        "",          " ",          "007",         "+5",       ".5",     "5.",
        "1e",        "1e+",        "-",           "0x1F",     "1_000",  "True",
        "None",      "nan",        "-NaN",        "1 2",      "[1,2,]", "[",
        "{\"a\"}",   "{\"a\":1,}", "{a:1}",       "'a'",      "\"a",    "\"\\",
        "\"\\x41\"", "\"\\u12\"",  "\"\\u+123\"", "\"a\nb\"", "nullx",  "\xef\xbb\xbf[]",
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        if (parses(table[i])) {
            fail_msg("'%s' was accepted", table[i]);
        }
    }
}

static bool parses_nested(size_t depth)
{
    SCOPED(freep) char *text = xcalloc(2 * depth + 1, 1);
    memset(text, '[', depth);
    memset(text + depth, ']', depth);
    return parses(text);
}

TEST(depth_is_limited)
{
    assert_true(parses_nested(PYVALUE_MAX_DEPTH));
    assert_false(parses_nested(1000000));
}

TEST(whatever_parses_survives_a_round_trip)
{
    static const char *const pieces[] = {
        "[",    "]",    "{", "}",  "\"", "\"k\":", ",", "\\",   "\\u",
        "d83d", "de80", "0", "17", "-",  ".",      "e", "null", "é"};
    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < 50000; round++) {
        SCOPED(buf_done) struct buf text = {0};
        for (uint64_t left = random_next(&seed) % 9; left > 0; left--) {
            buf_add_str(&text, pieces[random_next(&seed) % ARRAY_LEN(pieces)]);
        }
        struct error err;
        SCOPED(pyvalue_freep) struct pyvalue *value = NULL;
        SCOPED(pyvalue_freep) struct pyvalue *again = NULL;
        if (pyvalue_parse(buf_str(&text), &value, &err)) {
            SCOPED(freep) char *json = pyvalue_to_json(value);
            assert_ok(pyvalue_parse(json, &again, &err));
            assert_owned_equal(pyvalue_to_json(again), json);
            accepted++;
        }
    }
    assert_true(accepted > 500);
}

TEST(upper_case_follows_the_full_unicode_rules)
{
    assert_owned_equal(pytext_upper("batch-size.1"), "BATCH-SIZE.1");
    assert_owned_equal(pytext_upper("größe ﬃ ŉ āĀ ǆ ς 名 𐐨"), "GRÖSSE FFI ʼN ĀĀ Ǆ Σ 名 𐐀");
    assert_owned_equal(pytext_upper("a\xff"), "A\xff");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_print_as_in_python),
        cmocka_unit_test(what_python_refuses_is_refused),
        cmocka_unit_test(depth_is_limited),
        cmocka_unit_test(whatever_parses_survives_a_round_trip),
        cmocka_unit_test(upper_case_follows_the_full_unicode_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
