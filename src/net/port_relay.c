#include "net/port_relay.h"

#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "sys/thread.h"

/* Each connection takes two threads. Further ones wait in the listener's queue. */
enum { MAX_CONNECTIONS = 256, PAUSE_MS = 20, CHUNK_BYTES = 64 * 1024 };

static atomic_int connections;

struct pair {
    int from;
    int to;
};

struct relay {
    int listener;
    struct sockaddr_in address;
};

bool port_relay_address(const char *port, struct sockaddr_in *ret_address)
{
    int64_t number;
    if (!str_to_int(port, 1, UINT16_MAX, &number)) {
        return false;
    }
    *ret_address = (struct sockaddr_in){.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)number),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    return true;
}

/* The two ends keep their own deadlines, as they would with nothing between them. */
static void *copy_one_way(void *arg)
{
    const struct pair *pair = arg;
    char chunk[CHUNK_BYTES];
    struct error gone;
    setsockopt(pair->to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    ssize_t len;
    while ((len = read(pair->from, chunk, sizeof(chunk))) > 0 &&
           fd_write_all(pair->to, chunk, (size_t)len, &gone)) {
    }
    shutdown(pair->to, len < 0 ? SHUT_RDWR : SHUT_WR);
    return NULL;
}

static void *serve(void *arg)
{
    SCOPED(freep) struct pair *pair = arg;
    pthread_t back = thread_start(copy_one_way, &(struct pair){pair->to, pair->from});
    copy_one_way(pair);
    pthread_join(back, NULL);
    close(pair->from);
    close(pair->to);
    connections--;
    return NULL;
}

static void *accept_all(void *arg)
{
    SCOPED(freep) struct relay *relay = arg;
    for (;;) {
        SCOPED(fd_close)
        int inside =
            connections < MAX_CONNECTIONS ? accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC) : -1;
        SCOPED(fd_close) int outside = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (inside < 0) {
            clock_sleep_ms(PAUSE_MS);
        } else if (outside >= 0 && connect(outside, (struct sockaddr *)&relay->address,
                                           sizeof(relay->address)) == 0) {
            struct pair *pair = xmalloc(sizeof(*pair));
            *pair = (struct pair){TAKE_FD(inside), TAKE_FD(outside)};
            connections++;
            pthread_detach(thread_start(serve, pair));
        }
    }
    return NULL;
}

void port_relay_start(int listener, const char *port)
{
    struct relay *relay = xcalloc(1, sizeof(*relay));
    relay->listener = listener;
    port_relay_address(port, &relay->address);
    pthread_detach(thread_start(accept_all, relay));
}
