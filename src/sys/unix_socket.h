/* unix_socket: makes stream sockets that have a name in a folder, and passes descriptors over them.
 * The folder's path may be longer than a socket's address allows. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

enum { UNIX_SOCKET_MAX_FDS = 8 };

bool unix_socket_listen(const char *folder, const char *name, mode_t mode, int *ret_listener,
                        struct error *err);

/* Returns -1, with errno set, if nobody listens. `flags` may be SOCK_NONBLOCK. */
int unix_socket_connect(const char *folder, const char *name, int flags);

/* Each call moves one byte. Receiving fails unless exactly `count` descriptors came with it. */
bool unix_socket_send_fds(int link, const int *fds, size_t count);
bool unix_socket_receive_fds(int link, int *fds, size_t count);
