#include "base/own_secrets.h"
#include "host/agent/env_listing.h"
#include "unit.h"

static void check(const char *printed, const char *shown)
{
    for (size_t piece = 1; piece <= strlen(printed); piece++) {
        struct env_listing listing = {0};
        SCOPED(buf_done) struct buf out = {0};
        for (size_t at = 0; at < strlen(printed); at += piece) {
            env_listing_feed(&listing, printed + at, MIN(piece, strlen(printed) - at), &out);
        }
        env_listing_finish(&listing, &out);
        assert_string_equal(buf_str(&out), shown);
    }
}

#define OUTPUT(secret)                                                                             \
    "before hunter2\nINFO EEnvironment Variables:\nSM_TRAINING_ENV={}\n"                           \
    "SM_USER_ARGS=['--hf_token', '" secret "']\nSM_CURRENT_HOST_RANK=0\nSM_TRAINING_ENV={}\n"      \
    "after hunter2\nEnvironment Variables:\nhunter2"

TEST(only_the_list_is_masked_however_the_output_is_cut)
{
    own_secrets_learn_words((char *[]){"HF_TOKEN=hunter2", NULL});
    check(OUTPUT("hunter2"), OUTPUT("<hidden>"));
    check("Environment Variables:\nURL=https://me:pass@host",
          "Environment Variables:\nURL=https://me:<hidden>@host");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_list_is_masked_however_the_output_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
