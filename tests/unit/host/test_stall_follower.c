/* A host's times are told by the leader's clock. Two hosts share this process and its loop. */

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "fake_clock.h"
#include "host/watchdog/stall_follower.h"
#include "unit.h"

static int free_port(void)
{
    SCOPED(fd_close) int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t len = sizeof(address);
    assert_true(fd >= 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, len), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &len), 0);
    return ntohs(address.sin_port);
}

static void on_alarm(const struct peer_alarm *alarm, void *arg)
{
    (void)arg;
    fail_msg("%s", alarm->text);
}

static struct peer_group *join(struct loop *loop, size_t self, int port)
{
    const struct peer_group_options options = {
        .hosts = (char *[]){"algo-1", "algo-2", NULL},
        .self = self,
        .leader = "127.0.0.1",
        .port = port,
        .secret = "secret",
        .start_timeout_ms = MINUTE_MS,
        .host_timeout_ms = MINUTE_MS,
        .on_alarm = on_alarm,
    };
    struct peer_group *peers;
    struct error err;
    assert_ok(peer_group_start(loop, &options, &peers, &err));
    return peers;
}

static bool has_joined(void *leader)
{
    return peer_group_presence(leader, 1) == PEER_PRESENT;
}

static void on_news(int64_t progress_ms, void *heard)
{
    (void)progress_ms;
    *(bool *)heard = true;
}

static bool is_set(void *flag)
{
    return *(bool *)flag;
}

TEST(a_clock_that_is_off_is_corrected_and_a_slow_message_is_not_taken_for_one)
{
    static const struct stall_follower_calls calls = {.on_news = on_news};
    static const int64_t leads_ms[] = {HOUR_MS, -HOUR_MS, -10};
    struct loop *loop;
    struct error err;
    assert_ok(loop_new(&loop, &err));
    int port = free_port();
    struct peer_group *leader = join(loop, 0, port);
    struct peer_group *second = join(loop, 1, port);
    peer_group_wait(leader, has_joined, leader);
    fake_clock_stop();
    for (size_t i = 0; i < ARRAY_LEN(leads_ms); i++) {
        bool heard = false;
        struct stall_follower *follower =
            stall_follower_new(&(struct watchdog_options){.peers = second}, &calls, &heard);
        int64_t sent_ms = clock_wall_ms();
        peer_group_tell_all(leader, STALL_LEADER_MESSAGES,
                            json_pack("{sI}", "WallMs", (json_int_t)sent_ms + leads_ms[i]));
        peer_group_wait(second, is_set, &heard);
        SCOPED_JSON json_t *diagnosis =
            json_pack("{ss sI}", "Kind", "exit", "TimeMs", (json_int_t)DAY_MS);
        stall_follower_conclude(follower, false, diagnosis);
        int64_t expected_ms = DAY_MS + (llabs(leads_ms[i]) == HOUR_MS ? leads_ms[i] : 0);
        assert_int_equal(json_get_int(diagnosis, "TimeMs", 0), expected_ms);
        stall_follower_free(follower);
    }
    peer_group_free(second);
    peer_group_free(leader);
    loop_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_clock_that_is_off_is_corrected_and_a_slow_message_is_not_taken_for_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
