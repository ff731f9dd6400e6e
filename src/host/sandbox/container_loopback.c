#include "host/sandbox/container_loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"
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

static bool address_of(const char *port, struct sockaddr_in *ret_address)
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

void container_loopback_ports(const struct strv *env, struct strv *out)
{
    static const char *const marks[] = {
        "://127.0.0.1:", "://localhost:", "@127.0.0.1:", "@localhost:"};
    VEC_EACH(item, env) {
        for (size_t i = 0; i < ARRAY_LEN(marks); i++) {
            const char *found = strstr(*item, marks[i]);
            const char *digits = found ? found + strlen(marks[i]) : "";
            SCOPED(freep) char *port = xstrndup(digits, strspn(digits, "0123456789"));
            if (address_of(port, &(struct sockaddr_in){0}) && !strv_has(out, port) &&
                out->len < CONTAINER_LOOPBACK_MAX_PORTS) {
                strv_add(out, port);
            }
        }
    }
}

int64_t container_loopback_network(void)
{
    struct stat st;
    return stat("/proc/self/ns/net", &st) == 0 ? (int64_t)st.st_ino : 0;
}

/* The containers of one engine share the loopback, and any of their relays will do. */
int container_loopback_listen(const char *port)
{
    SCOPED(fd_close) int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address;
    bool ok = fd >= 0 && address_of(port, &address) &&
              setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
              setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)) == 0 &&
              bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
              listen(fd, SOMAXCONN) == 0;
    return ok ? TAKE_FD(fd) : -1;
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

void container_loopback_relay(int listener, const char *port)
{
    struct relay *relay = xcalloc(1, sizeof(*relay));
    relay->listener = listener;
    address_of(port, &relay->address);
    pthread_detach(thread_start(accept_all, relay));
}
