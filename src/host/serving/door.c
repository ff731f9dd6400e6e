#include "host/serving/door.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "host/serving/model_server.h"
#include "spec/model.h"
#include "sys/thread.h"
#include "sys/unix_socket.h"

enum { ANSWER_MS = 5000, REST_MS = 10 };

struct door {
    char *path;
    int listener;
    pthread_t thread;
};

static void *let_in(void *arg)
{
    const struct door *door = arg;
    struct pollfd waiting = {.fd = door->listener, .events = POLLIN};
    while (poll(&waiting, 1, -1) < 0 || !(waiting.revents & POLLHUP)) {
        SCOPED(fd_close) int caller = accept4(door->listener, NULL, NULL, SOCK_CLOEXEC);
        SCOPED(fd_close) int model = -1;
        struct error seen_by_the_caller;
        if (caller < 0) {
            clock_sleep_ms(REST_MS);
        } else if (model_server_connect(&model, &seen_by_the_caller)) {
            unix_socket_send_fds(caller, &model, 1);
        }
    }
    return NULL;
}

bool door_open(const char *folder, struct door **ret_door, struct error *err)
{
    int listener;
    /* A container's user need not be ours. The folders above keep others out. */
    if (!unix_socket_listen(folder, MODEL_DOOR, 0666, &listener, err)) {
        return false;
    }
    struct door *door = xmalloc(sizeof(*door));
    *door = (struct door){path_join(folder, MODEL_DOOR), .listener = listener};
    door->thread = thread_start(let_in, door);
    *ret_door = door;
    return true;
}

void door_free(struct door *door)
{
    if (door) {
        unlink(door->path);
        shutdown(door->listener, SHUT_RDWR);
        pthread_join(door->thread, NULL);
        close(door->listener);
        free(door->path);
        free(door);
    }
}

bool door_enter(const char *folder, int *ret_socket)
{
    SCOPED(fd_close) int link = unix_socket_connect(folder, MODEL_DOOR, SOCK_NONBLOCK);
    return link >= 0 && poll(&(struct pollfd){.fd = link, .events = POLLIN}, 1, ANSWER_MS) > 0 &&
           unix_socket_receive_fds(link, ret_socket, 1);
}
