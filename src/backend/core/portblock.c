#include "backend/core/portblock.h"

#include <netinet/in.h>
#include <stdio.h>
#include <sys/un.h>

#include "base/fs.h"
#include "base/random.h"

/* Below the ports that the kernel hands out unasked, and clear of torchrun's 29400 and 29500. */
enum { FIRST_PORT = 20000, SLOT_PORTS = 16, SLOTS = 580 };

/* A name in the abstract namespace lasts as long as its socket, and needs no shared folder. */
static bool hold_slot(struct portblock *block, int first_port)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "spotter-ports-%d", first_port);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    VEC_PUSH(&block->holds, fd);
    return fd >= 0 && bind(fd, (struct sockaddr *)&name, sizeof(name)) == 0;
}

static bool is_free(int port)
{
    const struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    SCOPED(fd_close) int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && bind(fd, (const struct sockaddr *)&any, sizeof(any)) == 0;
}

static bool take_at(struct portblock *block, int base, int size)
{
    for (int i = 0; i < size; i++) {
        if ((i % SLOT_PORTS == 0 && !hold_slot(block, base + i)) || !is_free(base + i)) {
            return false;
        }
    }
    block->base = base;
    return true;
}

bool portblock_take(struct portblock *block, int size, struct error *err)
{
    int places = SLOTS - size / SLOT_PORTS;
    int first = (int)(random_number() % SLOTS);
    for (int i = 0; i < places; i++) {
        SCOPED(portblock_done) struct portblock tried = {0};
        if (take_at(&tried, FIRST_PORT + (first + i) % places * SLOT_PORTS, size)) {
            *block = TAKE_AND_SET(tried, (struct portblock){0});
            return true;
        }
    }
    return error_set(err, ERROR_CONFLICT, "no %d TCP ports in a row are free from %d to %d", size,
                     FIRST_PORT, FIRST_PORT + SLOTS * SLOT_PORTS);
}

void portblock_done(struct portblock *block)
{
    VEC_EACH(fd, &block->holds) {
        fd_close(fd);
    }
    free(block->holds.items);
    *block = (struct portblock){0};
}

char *portblock_address(const struct portblock *block, size_t host)
{
    return xasprintf("127.%d.%d.%zu", block->base >> 8, block->base & 0xff, host + 1);
}
