/* Real connections on loopback, with ticks that take no time. */
#include "unit.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs.h"
#include "server/slow_clients.h"

static void connect_pair(int *ret_client, int *ret_server)
{
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *any = (struct sockaddr *)&address;
    SCOPED(fd_close) int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    *ret_client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_true(listener >= 0 && *ret_client >= 0 && bind(listener, any, sizeof(address)) == 0 &&
                listen(listener, 1) == 0 &&
                getsockname(listener, any, &(socklen_t){sizeof(address)}) == 0 &&
                connect(*ret_client, any, sizeof(address)) == 0);
    *ret_server = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    assert_true(*ret_server >= 0);
}

static void pass(int from, int to, size_t len)
{
    static char bytes[SLOW_CLIENTS_BYTES];
    assert_int_equal(send(from, bytes, len, MSG_NOSIGNAL), len);
    assert_int_equal(recv(to, bytes, len, MSG_WAITALL), len);
}

struct conduct {
    size_t sent_bytes; /* in each tick */
    size_t read_bytes;
    bool serving;
    bool renewing;
};

static bool is_cut_off(struct conduct conduct, int ticks)
{
    SCOPED(fd_close) int client_fd = -1;
    SCOPED(fd_close) int server_fd = -1;
    connect_pair(&client_fd, &server_fd);
    SCOPED(slow_clients_done) struct slow_clients patience = {0};
    slow_clients_init(&patience);
    struct slow_clients_client *client = slow_clients_add(&patience, server_fd);
    slow_clients_set_serving(client, conduct.serving);
    bool cut_off = false;
    for (int tick = 0; tick < ticks && !cut_off; tick++) {
        if (conduct.read_bytes > 0) {
            pass(server_fd, client_fd, conduct.read_bytes);
        }
        pass(client_fd, server_fd, conduct.sent_bytes); /* which acknowledges what was read */
        if (conduct.renewing) {
            slow_clients_renew(client);
        }
        slow_clients_tick(&patience);
        cut_off = poll(&(struct pollfd){server_fd, .events = POLLRDHUP}, 1, 0) == 1;
    }
    slow_clients_remove(&patience, client);
    return cut_off;
}

TEST(a_trickle_in_either_direction_ends_with_the_timeout)
{
    const struct conduct slow[] = {{.sent_bytes = 1}, {.sent_bytes = 500}, {1, .read_bytes = 500}};
    for (size_t i = 0; i < ARRAY_LEN(slow); i++) {
        assert_false(is_cut_off(slow[i], SLOW_CLIENTS_TICKS - 1));
        assert_true(is_cut_off(slow[i], SLOW_CLIENTS_TICKS));
    }
}

TEST(a_slow_link_a_busy_server_and_many_small_requests_do_not)
{
    const struct conduct fine[] = {
        {.sent_bytes = 600}, {1, .read_bytes = 600}, {1, .serving = true}, {1, .renewing = true}};
    for (size_t i = 0; i < ARRAY_LEN(fine); i++) {
        assert_false(is_cut_off(fine[i], 4 * SLOW_CLIENTS_TICKS));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_trickle_in_either_direction_ends_with_the_timeout),
        cmocka_unit_test(a_slow_link_a_busy_server_and_many_small_requests_do_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
