#include "server/slow_clients.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/socket.h>

struct slow_clients_client {
    int fd;
    atomic_bool renewed;
    atomic_bool serving;
    uint64_t moved_bytes; /* when `waited_ticks` was 0 */
    int waited_ticks;
};

void slow_clients_init(struct slow_clients *patience)
{
    *patience = (struct slow_clients){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void slow_clients_done(struct slow_clients *patience)
{
    free(patience->clients.items);
}

struct slow_clients_client *slow_clients_add(struct slow_clients *patience, int fd)
{
    struct slow_clients_client *client = xcalloc(1, sizeof(*client));
    client->fd = fd;
    pthread_mutex_lock(&patience->lock);
    VEC_PUSH(&patience->clients, client);
    pthread_mutex_unlock(&patience->lock);
    return client;
}

void slow_clients_remove(struct slow_clients *patience, struct slow_clients_client *client)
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

void slow_clients_renew(struct slow_clients_client *client)
{
    client->renewed = true;
}

void slow_clients_set_serving(struct slow_clients_client *client, bool serving)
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

static void judge(struct slow_clients_client *client)
{
    uint64_t moved_bytes = count_moved_bytes(client->fd);
    if (atomic_exchange(&client->renewed, false) || moved_bytes == 0 ||
        moved_bytes - client->moved_bytes >= SLOW_CLIENTS_BYTES) {
        client->moved_bytes = moved_bytes;
        client->waited_ticks = 0;
    } else if (!client->serving && ++client->waited_ticks == SLOW_CLIENTS_TICKS) {
        shutdown(client->fd, SHUT_RDWR);
    }
}

void slow_clients_tick(struct slow_clients *patience)
{
    pthread_mutex_lock(&patience->lock);
    VEC_EACH(client, &patience->clients) {
        judge(*client);
    }
    pthread_mutex_unlock(&patience->lock);
}
