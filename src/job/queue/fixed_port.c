#include "job/queue/fixed_port.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/str.h"
#include "host/sandbox/container_command.h"
#include "host/sandbox/container_engine.h"
#include "host/sandbox/sdk_mpi_check.h"
#include "spec/ports.h"
#include "spec/request.h"
#include "sys/lock.h"

#define LISTING_TIMEOUT_MS (8 * SECOND_MS)

#define MODULE_VARIABLE "SAGEMAKER_TRAINING_MODULE"

bool fixed_port_applies(const struct spec *spec)
{
    return spec->hosts.len > 1 &&
           (spec->command.len > 0 ? spec_sdk_drivers(spec) != NULL : spec->image != NULL);
}

static bool has_own_network(const struct spec *spec)
{
    struct progress progress;
    struct error unknown; /* the agent will say what is wrong */
    bool used;
    progress_init(&progress, LISTING_TIMEOUT_MS);
    return spec->image && sdk_mpi_check_find(spec, &progress, &used, &unknown) && used;
}

bool fixed_port_needed(const struct spec *spec)
{
    if (!fixed_port_applies(spec) || spec->command.len > 0) {
        return fixed_port_applies(spec) && !has_own_network(spec);
    }
    SCOPED(freep) char *engine = NULL;
    SCOPED_JSON json_t *image = NULL;
    SCOPED(strv_done) struct strv command = {0};
    struct error not_pulled;
    if (!container_engine_find(spec->image, &engine, &not_pulled) ||
        !container_engine_inspect(engine, spec->image, &image, &not_pulled)) {
        return true;
    }
    /* Only the toolkit's framework modules use the port. */
    return container_command_inside(spec, image, &command) != CONTAINER_SERVES_ALWAYS &&
           (container_image_variable(image, MODULE_VARIABLE) ||
            request_get(spec->request, "Environment." MODULE_VARIABLE));
}

static bool bind_new(const struct sockaddr *address, socklen_t len, int *ret_fd)
{
    SCOPED(fd_close) int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, address, len) < 0) {
        return false;
    }
    *ret_fd = TAKE_FD(fd);
    return true;
}

static bool wait_for(int port, const char *user, struct error *err)
{
    return error_set(err, ERROR_CONFLICT,
                     "Waiting for port %d, which the job's launcher needs and %s has", port, user);
}

bool fixed_port_take(int *ret_lock, struct error *err)
{
    int port = ports_get(0, PORT_RENDEZVOUS, 0);
    const struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    SCOPED(fd_close) int lock = -1;
    SCOPED(fd_close) int trial = -1;
    if (!lock_take_name("spotter-rendezvous", &lock, err)) {
        return err->kind == ERROR_CONFLICT && wait_for(port, "another job", err);
    }
    if (!bind_new((const struct sockaddr *)&any, sizeof(any), &trial)) {
        return errno == EADDRINUSE ? wait_for(port, "another program", err)
                                   : error_errno(err, errno, "reserve port %d", port);
    }
    *ret_lock = TAKE_FD(lock);
    return true;
}
