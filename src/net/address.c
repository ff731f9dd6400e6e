#include "net/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "base/fs.h"
#include "base/mem.h"

bool address_find(const char *host, int port, struct sockaddr_in *ret_address, struct error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    if (host && inet_pton(AF_INET, host, &address.sin_addr) != 1) {
        struct addrinfo *found;
        int code = getaddrinfo(host, NULL, &(struct addrinfo){.ai_family = AF_INET}, &found);
        if (code != 0) {
            return error_set(err, ERROR_NOT_FOUND, "%s", gai_strerror(code));
        }
        memcpy(&address, found->ai_addr, sizeof(address));
        freeaddrinfo(found);
    }
    address.sin_port = htons((uint16_t)port);
    *ret_address = address;
    return true;
}

char *address_text(const struct sockaddr_in *address)
{
    char text[INET_ADDRSTRLEN];
    return xstrdup(inet_ntop(AF_INET, &address->sin_addr, text, sizeof(text)));
}

bool address_toward(const char *host, char **ret_own, struct error *err)
{
    struct sockaddr_in address;
    socklen_t len = sizeof(address);
    if (!address_find(host, 1, &address, err)) {
        return false;
    }
    SCOPED(fd_close) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, len) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &len) < 0) {
        return error_errno(err, errno, "find a route to %s", host);
    }
    *ret_own = address_text(&address);
    return true;
}
