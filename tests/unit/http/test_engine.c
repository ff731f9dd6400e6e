/* Real exchanges with a server on loopback, which holds its answers for as long as a test wants. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "http/engine.h"
#include "sys/thread.h"
#include "unit.h"

#define PATIENCE_MS (30 * SECOND_MS)
#define LARGE_BYTES (2 * MIB + 123)

#define await(condition)                                                                           \
    for (int64_t until_ms = clock_now_ms() + PATIENCE_MS; !(condition); clock_sleep_ms(2)) {       \
        assert_true(clock_now_ms() < until_ms);                                                    \
    }

static char byte_at(int64_t offset)
{
    return (char)(offset % 251);
}

/* /hold/N waits for `passes`, /drop/N hangs up once, and all then answer with N bytes. */
struct server {
    int listener;
    int port;
    pthread_t thread;
    atomic_int connections;
    atomic_int held; /* so far */
    atomic_int passes;
    atomic_bool has_dropped;
};

struct connection {
    struct server *server;
    int fd;
};

static bool read_request(FILE *in, char *path, size_t size)
{
    char line[256];
    int64_t len = 0;
    if (!fgets(path, (int)size, in)) {
        return false;
    }
    while (fgets(line, sizeof(line), in) && line[0] != '\r') {
        len = str_starts(line, "Content-Length:") ? strtoll(strchr(line, ' '), NULL, 10) : len;
    }
    for (int64_t at = 0; at < len; at++) {
        if (getc_unlocked(in) != (unsigned char)byte_at(at)) {
            return false;
        }
    }
    return true;
}

static bool answer(struct server *server, int fd, const char *path)
{
    for (int turn = strstr(path, "/hold/") ? ++server->held : 0; turn > server->passes;) {
        clock_sleep_ms(20);
    }
    if (strstr(path, "/drop/") && !atomic_exchange(&server->has_dropped, true)) {
        return false;
    }
    int64_t len = strtoll(strchr(strchr(path, '/') + 1, '/') + 1, NULL, 10);
    char block[251 * 64];
    for (size_t i = 0; i < sizeof(block); i++) {
        block[i] = byte_at((int64_t)i);
    }
    struct error ignored;
    bool ok = dprintf(fd, "HTTP/1.1 200 OK\r\nContent-Length: %" PRId64 "\r\n\r\n", len) > 0;
    for (; ok && len > 0; len -= (int64_t)sizeof(block)) {
        ok = fd_write_all(fd, block, MIN((size_t)len, sizeof(block)), &ignored);
    }
    return ok;
}

static void *serve(void *arg)
{
    struct connection connection = *(struct connection *)arg;
    FILE *in = mem_checked(fdopen(connection.fd, "r"));
    char path[256];
    free(arg);
    while (read_request(in, path, sizeof(path)) && answer(connection.server, connection.fd, path)) {
    }
    fclose(in);
    connection.server->connections--;
    return NULL;
}

static void *accept_all(void *arg)
{
    struct server *server = arg;
    for (int fd; (fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        struct connection *connection = xmalloc(sizeof(*connection));
        *connection = (struct connection){server, fd};
        server->connections++;
        pthread_detach(thread_start(serve, connection));
    }
    return NULL;
}

static void server_init(struct server *server)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    *server = (struct server){.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    assert_int_equal(bind(server->listener, &address, sizeof(address)), 0);
    assert_int_equal(listen(server->listener, 1024), 0);
    assert_int_equal(getsockname(server->listener, &address, &(socklen_t){sizeof(address)}), 0);
    server->port = ntohs(address.sin_port);
    server->thread = thread_start(accept_all, server);
}

/* This also shows that the last client takes the engine's connections with it. */
static void server_done(struct server *server)
{
    shutdown(server->listener, SHUT_RDWR);
    pthread_join(server->thread, NULL);
    close(server->listener);
    await(server->connections == 0);
}

static struct server near;
static struct server other;
static struct http_client *client;

static int set_up(void **state)
{
    (void)state;
    server_init(&near);
    server_init(&other);
    client = http_client_new(NULL);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    http_client_free(TAKE(client));
    server_done(&near);
    server_done(&other);
    return 0;
}

/* Requests that are all alike, each on a thread. */
struct flow {
    struct server *server;
    const char *route;
    int count;
    enum priority priority;
    int64_t down_bytes;
    int64_t up_bytes;
    int64_t expected_bytes; /* if not `down_bytes` */
    atomic_bool is_stuck;   /* its sources and sinks block meanwhile */

    struct progress progress;
    VEC(pthread_t) threads;
    atomic_int pulsed; /* requests that the engine is known to have */
    atomic_int stuck;
    atomic_int succeeded;
    atomic_int cancelled;
};

struct trip {
    struct flow *flow;
    int64_t received;
    bool has_pulsed;
};

static void stick(struct flow *flow)
{
    for (flow->stuck += flow->is_stuck; flow->is_stuck;) {
        clock_sleep_ms(20);
    }
}

static bool give(void *arg, char *data, size_t len, int64_t offset, struct error *err)
{
    (void)err;
    stick(((struct trip *)arg)->flow);
    for (size_t i = 0; i < len; i++) {
        data[i] = byte_at(offset + (int64_t)i);
    }
    return true;
}

static bool take(void *arg, const char *data, size_t len, struct error *err)
{
    struct trip *trip = arg;
    stick(trip->flow);
    for (size_t i = 0; i < len; i++) {
        if (data[i] != byte_at(trip->received++)) {
            return error_set(err, ERROR_CORRUPT, "a wrong byte");
        }
    }
    return true;
}

static bool watch(void *arg, const struct http_pulse *pulse, struct error *err)
{
    (void)pulse;
    struct trip *trip = arg;
    trip->flow->pulsed += !TAKE_AND_SET(trip->has_pulsed, true);
    return progress_check(&trip->flow->progress, err);
}

static void *travel(void *arg)
{
    struct flow *flow = arg;
    struct trip trip = {.flow = flow};
    SCOPED(freep)
    char *url = xasprintf("http://127.0.0.1:%d/%s/%" PRId64, flow->server->port, flow->route,
                          flow->down_bytes);
    struct http_request request = {
        .method = flow->up_bytes > 0 ? "PUT" : "GET",
        .url = url,
        .direct = true,
        .silence_ms = PATIENCE_MS,
        .progress = &flow->progress,
        .expected_bytes = flow->expected_bytes ?: flow->down_bytes,
        .body_len = flow->up_bytes,
        .read = give,
        .write = take,
        .watch = watch,
        .arg = &trip,
    };
    SCOPED(http_response_done) struct http_response response = {0};
    struct error err;
    if (http_send(client, &request, &response, &err)) {
        flow->succeeded += response.status == 200 && trip.received == flow->down_bytes;
    } else {
        flow->cancelled += err.kind == ERROR_CANCELLED;
    }
    return NULL;
}

static void begin(struct flow *flow)
{
    progress_init(&flow->progress, NEVER_MS);
    flow->progress.priority = flow->priority;
    for (int i = 0; i < flow->count; i++) {
        VEC_PUSH(&flow->threads, thread_start(travel, flow));
    }
}

static void finish(struct flow *flow)
{
    VEC_EACH(thread, &flow->threads) {
        pthread_join(*thread, NULL);
    }
    free(flow->threads.items);
    assert_int_equal(flow->progress.cancelled ? flow->cancelled : flow->succeeded, flow->count);
}

static void complete(struct flow *flow)
{
    begin(flow);
    finish(flow);
}

/* Begins a flow of which the server is to get no more than `held` in all. */
static void crowd(struct flow *flow, int held)
{
    begin(flow);
    await(flow->pulsed == flow->count && flow->server->held >= held);
    assert_int_equal(flow->server->held, held);
}

TEST(a_blocked_read_and_a_heartbeat_pass_a_full_budget)
{
    struct flow fill = {&near, "hold", 20, PRIORITY_BACKGROUND, .expected_bytes = MIB};
    struct flow save = {&near, "hold", 8, PRIORITY_NORMAL, .expected_bytes = MIB};
    crowd(&fill, 12);
    crowd(&save, 16);
    complete(&(struct flow){&near, "now", 8, PRIORITY_URGENT, .down_bytes = LARGE_BYTES});
    complete(&(struct flow){&near, "now", 1, PRIORITY_NORMAL, .up_bytes = 100});
    assert_int_equal(near.held, 16);

    /* What the first four leave goes to the save, although the fill has waited longer. */
    near.passes = 4;
    await(near.held == 20);
    save.progress.cancelled = true;
    finish(&save);
    await(near.held == 24 && fill.succeeded == 4);
    near.passes = INT32_MAX;
    finish(&fill);
}

TEST(a_request_that_becomes_urgent_leaves_the_queue)
{
    struct flow fill = {&near, "hold", 20, PRIORITY_BACKGROUND, .down_bytes = MIB};
    struct flow wanted = {&near, "now", 1, PRIORITY_BACKGROUND, .down_bytes = 10};
    crowd(&fill, 12);
    crowd(&wanted, 12);
    assert_int_equal(wanted.succeeded, 0);
    wanted.progress.priority = PRIORITY_URGENT;
    finish(&wanted);
    fill.progress.cancelled = true;
    finish(&fill);
    near.passes = INT32_MAX;
}

TEST(a_dead_server_leaves_the_budget_to_a_healthy_one)
{
    struct flow doomed = {&other, "hold", 20, .down_bytes = MIB};
    struct flow healthy = {&near, "hold", 16, .down_bytes = MIB};
    crowd(&doomed, 16);
    crowd(&healthy, 16);
    near.passes = INT32_MAX;
    other.passes = INT32_MAX;
    finish(&healthy);
    finish(&doomed);
}

TEST(stuck_sinks_and_sources_hold_up_nobody_and_go_on_later)
{
    struct flow sinks = {&near, "now", 30, .down_bytes = LARGE_BYTES, .is_stuck = true};
    struct flow sources = {&near, "now", 17, .up_bytes = LARGE_BYTES, .is_stuck = true};
    struct flow brisk = {&near, "hold", 16, .down_bytes = LARGE_BYTES};
    begin(&sinks);
    begin(&sources);
    await(sinks.stuck == sinks.count && sources.stuck == sources.count);
    crowd(&brisk, 16);
    near.passes = INT32_MAX;
    finish(&brisk);
    sinks.is_stuck = false;
    sources.is_stuck = false;
    finish(&sinks);
    finish(&sources);
}

TEST(a_body_of_any_size_is_sent_again_if_its_kept_connection_dies)
{
    static const int64_t sizes[] = {100, RING_NARROW_BYTES + 1, RING_WIDE_BYTES, LARGE_BYTES};
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        near.has_dropped = false;
        complete(&(struct flow){&near, "now", 1, .down_bytes = sizes[i]});
        complete(&(struct flow){&near, "drop", 1, .up_bytes = sizes[i]});
        assert_true(near.has_dropped);
    }
}

/* ThreadSanitizer allows no thread in such a child. */
#ifndef __SANITIZE_THREAD__
TEST(the_child_of_a_fork_gets_an_engine_of_its_own)
{
    struct flow flow = {&near, "now", 1, .down_bytes = 10};
    complete(&flow);
    pid_t child = fork();
    if (child == 0) {
        travel(&flow);
        _exit(flow.succeeded == 2 ? 0 : 1);
    }
    int status = -1;
    await(waitpid(child, &status, WNOHANG) == child);
    assert_int_equal(status, 0);
    travel(&flow);
    assert_int_equal(flow.succeeded, 2);
}
#endif

#define WITH_SERVERS(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
#ifndef __SANITIZE_THREAD__
        WITH_SERVERS(the_child_of_a_fork_gets_an_engine_of_its_own),
#endif
        WITH_SERVERS(a_blocked_read_and_a_heartbeat_pass_a_full_budget),
        WITH_SERVERS(a_request_that_becomes_urgent_leaves_the_queue),
        WITH_SERVERS(a_dead_server_leaves_the_budget_to_a_healthy_one),
        WITH_SERVERS(stuck_sinks_and_sources_hold_up_nobody_and_go_on_later),
        WITH_SERVERS(a_body_of_any_size_is_sent_again_if_its_kept_connection_dies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
