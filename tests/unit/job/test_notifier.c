#include "unit.h"

#include "base/fs.h"
#include "base/path.h"
#include "base/units.h"
#include "job/notify/notifier.h"

/* The first message is on its way, and the loop that would send the next does not run meanwhile. */
TEST(a_target_that_lags_gets_the_newest_sixteen_in_order)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "heard");
    SCOPED_JSON json_t *targets = json_pack("[[sss]]", "tee", "-a", path);
    SCOPED(loop_freep) struct loop *loop = NULL;
    struct error err;
    assert_ok(loop_new(&loop, &err));
    struct notifier *notifier = notifier_new(loop, targets);
    SCOPED(buf_done) struct buf expected = {0};
    for (int number = 0; number <= 20; number++) {
        SCOPED_JSON json_t *message = json_pack("[i]", number);
        notifier_send(notifier, message);
        if (number == 0 || number > 20 - 16) {
            buf_printf(&expected, "[%d]\n", number);
        }
    }
    notifier_drain(notifier);
    notifier_free(notifier);
    SCOPED(buf_done) struct buf heard = {0};
    assert_ok(fs_read(path, KIB, &heard, &err));
    assert_string_equal(heard.data, expected.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_target_that_lags_gets_the_newest_sixteen_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
