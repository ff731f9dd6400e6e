#include "unit.h"

#include "host/input/channel.h"
#include "host/input/channel_manifest.h"

static bool parse(struct channel_list *list, bool augmented, const char *text, size_t len,
                  const char *folder, struct error *err)
{
    SCOPED(strv_done) struct strv attributes = {0};
    strv_split(&attributes, "x-ref v", " ");
    return augmented ? channel_manifest_parse_augmented(list, text, len, folder, &attributes, err)
                     : channel_manifest_parse(list, text, len, folder, err);
}

TEST(bad_manifests_are_refused_with_the_place_and_the_cause)
{
    static const struct {
        bool augmented;
        const char *text;
        const char *error;
    } cases[] = {
        {false, "", "not valid JSON"},
        {false, "[\"a\"]", "no prefix"},
        {false, "{\"prefix\": \"s3://bkt/\"}", "no prefix"},
        {false, "[{\"prefix\": \"/etc\"}, \"a\"]", "only a local manifest"},
        {false, "[{\"prefix\": \"s3://bkt/\"}, \"a\", \"/b\"]", "entry 2: '/b' is not a name"},
        {false, "[{\"prefix\": \"s3://bkt/\"}, \"a/../../b\"]", "is not a name"},
        {false, "[{\"prefix\": \"s3://bkt/\"}, \"\"]", "is not a name"},
        {false, "[{\"prefix\": \"s3://bkt/\"}, {\"prefix\": \"s3://two/\"}]", "one prefix"},
        {true, "\n\n{\"v\": 1}", "line 3: attribute 'x-ref': the line lacks it"},
        {true, "{\"x-ref\": 1, \"v\": 1}", "must be a URI"},
        {true, "{\"x-ref\": \"s3://bkt/a\\u0000b\", \"v\": 1}", "must be a URI"},
        {true, "{\"x-ref\": \"file:///a\", \"v\": 1}", "only a local manifest"},
        {true, "{\"x-ref\": \"s3://bkt/a\",\n\"v\": 1}", "line 1: "},
        {true, "{\"v\": 1, \"v\": 2}", "duplicate"},
        {true, "[1]", "one JSON object"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(channel_list_done) struct channel_list list = {0};
        struct error err;
        const char *text = cases[i].text;
        assert_false(parse(&list, cases[i].augmented, text, strlen(text), NULL, &err));
        assert_contains(err.text, cases[i].error);
    }
}

/* The list only claims to be full, as a real one would take gigabytes. */
TEST(a_full_list_takes_no_more)
{
    static const char *const samples[] = {"[{\"prefix\": \"set\"}, \"a\"]",
                                          "{\"x-ref\": \"a\", \"v\": 1}"};
    for (size_t i = 0; i < ARRAY_LEN(samples); i++) {
        SCOPED(channel_list_done) struct channel_list list = {.pieces.len = CHANNEL_MAX_PIECES};
        struct error err;
        assert_false(parse(&list, i == 1, samples[i], strlen(samples[i]), "/data", &err));
        assert_contains(err.text, "50000000 objects and attributes; pack them into fewer");
        assert_int_equal(TAKE_AND_SET(list.pieces.len, 0), CHANNEL_MAX_PIECES);
    }
}

TEST(values_are_sent_as_written)
{
    static const char *const values[] = {"0.1", "-1E+2", "true", "[ 1,\t{\"v\": \"é\\\"}\"} ]"};
    for (size_t i = 0; i < 2 * ARRAY_LEN(values); i++) {
        const char *value = values[i / 2];
        SCOPED(freep)
        char *line =
            i % 2 ? xasprintf(" { \"é\" : {\"v\": 2} , \"x-ref\":\"a\", \"\\u0076\" : %s }", value)
                  : xasprintf("{\"n\":1,\"v\":%s,\"x-ref\":\"a\"}", value);
        SCOPED(channel_list_done) struct channel_list list = {0};
        struct error err;
        assert_ok(parse(&list, true, line, strlen(line), "/data", &err));
        assert_int_equal(list.pieces.len, 2);
        assert_string_equal(list.pieces.items[0].text, "/data/a");
        assert_string_equal(list.pieces.items[1].text, value);
    }
}

TEST(no_damaged_manifest_crashes_or_names_a_file_outside_its_prefix)
{
    static const char *const samples[] = {
        "[{\"prefix\": \"set\"}, \"a/.b/c\", \"d./e\"]",
        "{\"a\": [1.5, {}], \"v\": 10, \"x-ref\": \"a\"}\r\n{\"v\": null,\"x-ref\":\"b\"}",
    };
    static const char bytes[] = "./\"\\,:{}[] \n1\xff";
    uint64_t seed = 1;
    for (size_t i = 0; i < 20000; i++) {
        bool augmented = i % 2;
        SCOPED(freep) char *text = xstrdup(samples[augmented]);
        size_t len = strlen(text);
        for (uint64_t edits = 1 + random_next(&seed) % 2; edits > 0; edits--) {
            text[random_next(&seed) % len] = bytes[random_next(&seed) % sizeof(bytes)];
        }
        SCOPED(channel_list_done) struct channel_list list = {0};
        struct error err;
        if (parse(&list, augmented, text, len, "/data", &err) && !augmented) {
            VEC_EACH(piece, &list.pieces) {
                assert_null(strstr(piece->text + list.prefix_len - 1, "/../"));
            }
        }
    }
}

TEST(every_order_is_about_as_likely_as_any_other)
{
    SCOPED_JSON json_t *config = json_pack("{s{si}}", "ShuffleConfig", "Seed", 0);
    const struct channel_list list = {.pieces.len = 6, .width = 2};
    int seen[3][3] = {0};
    for (uint64_t epoch = 0; epoch < 6000; epoch++) {
        size_t count;
        SCOPED(freep)
        size_t *order = channel_list_order(
            &list,
            &(struct spec_channel){
                .seed = json_object_get(json_object_get(config, "ShuffleConfig"), "Seed")},
            epoch, &count);
        assert_int_equal(count, 3);
        assert_int_equal(1 << order[0] | 1 << order[1] | 1 << order[2], 7);
        seen[order[0]][order[1]]++;
    }
    for (size_t first = 0; first < 3; first++) {
        assert_in_range(seen[first][(first + 1) % 3], 900, 1100);
        assert_in_range(seen[first][(first + 2) % 3], 900, 1100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_manifests_are_refused_with_the_place_and_the_cause),
        cmocka_unit_test(a_full_list_takes_no_more),
        cmocka_unit_test(values_are_sent_as_written),
        cmocka_unit_test(no_damaged_manifest_crashes_or_names_a_file_outside_its_prefix),
        cmocka_unit_test(every_order_is_about_as_likely_as_any_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
