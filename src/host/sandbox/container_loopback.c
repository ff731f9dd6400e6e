#include "host/sandbox/container_loopback.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"
#include "net/port_relay.h"

void container_loopback_ports(const struct strv *env, struct strv *out)
{
    static const char *const marks[] = {
        "://127.0.0.1:", "://localhost:", "@127.0.0.1:", "@localhost:"};
    VEC_EACH(item, env) {
        for (size_t i = 0; i < ARRAY_LEN(marks); i++) {
            const char *found = strstr(*item, marks[i]);
            const char *digits = found ? found + strlen(marks[i]) : "";
            SCOPED(freep) char *port = xstrndup(digits, strspn(digits, "0123456789"));
            if (port_relay_address(port, &(struct sockaddr_in){0}) && !strv_has(out, port) &&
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
    bool ok = fd >= 0 && port_relay_address(port, &address) &&
              setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
              setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)) == 0 &&
              bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
              listen(fd, SOMAXCONN) == 0;
    return ok ? TAKE_FD(fd) : -1;
}
