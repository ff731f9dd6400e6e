#include "bytes.h"
#include "formats/awschunked.h"

static bool collect(void *out, const char *data, size_t len, struct error *err)
{
    (void)err;
    buf_add(out, data, len);
    return true;
}

TEST(pieces_of_any_size_give_the_same)
{
    const char *body = "4\r\n\r\n0\n\r\nA;name=value\r\n0123456789\r\n0\r\nx-sum:YQ==\r\n\r\n";
    for (size_t piece = 1; piece <= strlen(body); piece++) {
        SCOPED(awschunked_done) struct awschunked decoder = {0};
        SCOPED(buf_done) struct buf out = {0};
        struct error err;
        for (size_t at = 0; at < strlen(body); at += piece) {
            assert_int_not_equal(decoder.step, AWSCHUNKED_DONE);
            size_t len = MIN(piece, strlen(body) - at);
            assert_ok(awschunked_feed(&decoder, body + at, len, collect, &out, &err));
        }
        assert_int_equal(decoder.step, AWSCHUNKED_DONE);
        assert_string_equal(out.data, "\r\n0\n0123456789");
        assert_owned_equal(strv_join(&decoder.trailers, "|"), "x-sum: YQ==");
    }
}

TEST(bad_framing_is_refused)
{
    SCOPED(freep) char *long_line = xasprintf("%01025d", 0);
    const char *const cases[][2] = {
        {"\r\n", "its size"},
        {"-1\r\n", "its size"},
        {"10000000000000000\r\n", "its size"},
        {"1\r\nab\r\n", "more bytes"},
        {"0\r\n\r\n1\r\n", "more bytes"},
        {"0\r\nnameless\r\n", "no name"},
        {"0\r\na:\nb:\nc:\nd:\ne:\nf:\ng:\nh:\ni:\n", "too many"},
        {long_line, "too long"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(awschunked_done) struct awschunked decoder = {0};
        SCOPED(buf_done) struct buf out = {0};
        struct error err;
        const char *body = cases[i][0];
        assert_fails(awschunked_feed(&decoder, body, strlen(body), collect, &out, &err),
                     ERROR_INVALID, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_of_any_size_give_the_same),
        cmocka_unit_test(bad_framing_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
