#include "net/link.h"

#include <netinet/in.h>
#include <unistd.h>

#include "backend/core/portblock.h"
#include "base/fs.h"
#include "base/str.h"
#include "unit.h"

#define ADDRESS "127.0.0.1"

struct pair {
    struct loop *loop;
    struct portblock ports;
    struct link_listener *listener;
    struct link *caller;
    struct link *answerer;
    json_t *heard; /* by the caller */
    size_t wanted;
    struct error why;
};

static void on_answer(struct link *link, void *arg)
{
    ((struct pair *)arg)->answerer = link;
}

static void echo(struct link *link, const json_t *message, void *arg)
{
    (void)arg;
    link_send(link, message);
}

static void hear(struct link *link, const json_t *message, void *arg)
{
    (void)link;
    struct pair *pair = arg;
    json_array_append_new(pair->heard, json_deep_copy(message));
    if (json_array_size(pair->heard) == pair->wanted) {
        loop_quit(pair->loop);
    }
}

static void on_close(struct link *link, const struct error *why, void *arg)
{
    (void)link;
    struct pair *pair = arg;
    pair->why = *why;
    loop_quit(pair->loop);
}

static void pair_init(struct pair *pair)
{
    static const struct link_handlers handlers = {on_answer, echo, on_close};
    struct error err;
    pair->heard = json_array();
    assert_ok(loop_new(&pair->loop, &err));
    assert_ok(portblock_take(&pair->ports, 2, &err));
    assert_ok(link_listen(pair->loop, ADDRESS, pair->ports.base,
                          &(struct link_options){"secret", "test", &handlers, pair},
                          &pair->listener, &err));
}

static void call(struct pair *pair, int port, const char *secret, const char *purpose)
{
    static const struct link_handlers handlers = {NULL, hear, on_close};
    link_free(pair->caller);
    pair->caller = link_dial(pair->loop, ADDRESS, port,
                             &(struct link_options){secret, purpose, &handlers, pair});
}

static void pair_done(struct pair *pair)
{
    link_free(pair->caller);
    link_free(pair->answerer);
    link_listener_free(pair->listener);
    portblock_done(&pair->ports);
    loop_free(pair->loop);
    json_decref(pair->heard);
}

static json_t *message_of(size_t len)
{
    SCOPED(freep) char *text = xmalloc(len + 1);
    memset(text, 'x', len);
    return json_pack("[s%]", text, len);
}

TEST(messages_of_any_size_arrive_whole_and_in_order)
{
    SCOPED(pair_done) struct pair pair = {0};
    pair_init(&pair);
    call(&pair, pair.ports.base, "secret", "test");
    SCOPED_JSON json_t *sent = json_array();
    for (size_t len = 0; len < 6 * MIB; len = 7 * len + 1) {
        json_array_append_new(sent, message_of(len));
        link_send(pair.caller, json_array_get(sent, pair.wanted++));
    }
    loop_run(pair.loop);
    assert_true(json_equal(sent, pair.heard));

    SCOPED_JSON json_t *huge = message_of(LINK_MESSAGE_MAX_BYTES);
    link_send(pair.caller, huge);
    loop_run(pair.loop);
    assert_contains(pair.why.text, "too large");
}

TEST(only_the_same_secret_and_purpose_open_a_link)
{
    SCOPED(pair_done) struct pair pair = {0};
    pair_init(&pair);
    static const char *const wrong[][2] = {{"secreT", "test"}, {"", "test"}, {"secret", "other"}};
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++) {
        call(&pair, pair.ports.base, wrong[i][0], wrong[i][1]);
        loop_run(pair.loop);
        assert_int_equal(pair.why.kind, ERROR_DENIED);
        assert_null(pair.answerer);
    }
    call(&pair, pair.ports.base + 1, "secret", "test");
    loop_run(pair.loop);
    assert_contains(pair.why.text, "Connection refused");
}

TEST(a_caller_that_speaks_something_else_disturbs_nobody)
{
    SCOPED(pair_done) struct pair pair = {.wanted = 1};
    pair_init(&pair);
    const struct sockaddr_in place = {.sin_family = AF_INET,
                                      .sin_port = htons((uint16_t)pair.ports.base),
                                      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
    SCOPED(fd_close) int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_true(fd >= 0 && connect(fd, (const struct sockaddr *)&place, sizeof(place)) == 0);
    assert_int_equal(write(fd, request, sizeof(request)), sizeof(request));
    call(&pair, pair.ports.base, "secret", "test");
    SCOPED_JSON json_t *message = message_of(1);
    link_send(pair.caller, message);
    loop_run(pair.loop);
    assert_int_equal(json_array_size(pair.heard), 1);
}

TEST(blocks_of_ports_never_overlap)
{
    struct portblock blocks[40] = {0};
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(blocks); i++) {
        assert_ok(portblock_take(&blocks[i], 35, &err));
        for (size_t other = 0; other < i; other++) {
            assert_true(abs(blocks[i].base - blocks[other].base) >= 35);
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(blocks); i++) {
        portblock_done(&blocks[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_of_any_size_arrive_whole_and_in_order),
        cmocka_unit_test(only_the_same_secret_and_purpose_open_a_link),
        cmocka_unit_test(a_caller_that_speaks_something_else_disturbs_nobody),
        cmocka_unit_test(blocks_of_ports_never_overlap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
