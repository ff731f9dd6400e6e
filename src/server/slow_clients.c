#include "server/slow_clients.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/socket.h>

struct patience_client {
    int fd;
    atomic_bool renewed;
    atomic_bool serving;
    uint64_t moved_bytes; /* when `waited_ticks` was 0 */
    int waited_ticks;
};

void patience_init(struct patience *patience)
{
    *patience = (struct patience){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void patience_done(struct patience *patience)
{
    free(patience->clients.items);
}

struct patience_client *patience_add(struct patience *patience, int fd)
{
    struct patience_client *client = xcalloc(1, sizeof(*client));
    client->fd = fd;
    pthread_mutex_lock(&patience->lock);
    VEC_PUSH(&patience->clients, client);
    pthread_mutex_unlock(&patience->lock);
    return client;
}

void patience_remove(struct patience *patience, struct patience_client *client)
{
    pthread_mutex_lock(&patience->lock);
    VEC_EACH(slot, &patience->clients) {
        if (*slot == client) {
            *slot = patience->clients.items[--patience->clients.len];
            break;
        }
    }
    pthread_mutex_unlock(&patience->lock);
    free(client);
}

void patience_renew(struct patience_client *client)
{
    client->renewed = true;
}

void patience_set_serving(struct patience_client *client, bool serving)
{
    client->serving = serving;
}

/* Only the kernel sees all of it: part of a header, or a file sent with sendfile. 0 if the client
 * has been silent, which the library deals with, or if this kernel does not count. */
static uint64_t count_moved_bytes(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_bytes_received + info.tcpi_bytes_acked;
}

static void judge(struct patience_client *client)
{
    uint64_t moved_bytes = count_moved_bytes(client->fd);
    if (atomic_exchange(&client->renewed, false) || moved_bytes == 0 ||
        moved_bytes - client->moved_bytes >= PATIENCE_BYTES) {
        client->moved_bytes = moved_bytes;
        client->waited_ticks = 0;
    } else if (!client->serving && ++client->waited_ticks == PATIENCE_TICKS) {
        shutdown(client->fd, SHUT_RDWR);
    }
}

void patience_tick(struct patience *patience)
{
    pthread_mutex_lock(&patience->lock);
    VEC_EACH(client, &patience->clients) {
        judge(*client);
    }
    pthread_mutex_unlock(&patience->lock);
}
