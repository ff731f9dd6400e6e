#include "base/clock.h"
#include "base/mem.h"
#include "server/web/web_auth.h"
#include "unit.h"

static void test_a_ticket_lasts_a_minute_on_one_server(void **state)
{
    (void)state;
    const struct server_config config = {.web_secret = "one"};
    const struct server_config restarted = {.web_secret = "another"};
    const char *subject = "job/output/a b+%2F\xc3\xa9";
    SCOPED(freep) char *ticket = web_auth_make_ticket(&config, subject, 0);
    SCOPED(freep) char *read = web_auth_read_ticket(&config, ticket, MINUTE_MS);
    assert_string_equal(read, subject);
    assert_null(web_auth_read_ticket(&config, ticket, MINUTE_MS + 1));
    assert_null(web_auth_read_ticket(&restarted, ticket, 0));
    assert_null(web_auth_read_ticket(&config, "1/%00/a", 0));
    assert_null(web_auth_read_ticket(&config, "", 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_ticket_lasts_a_minute_on_one_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
