#include "host/train/mpi_session.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/tree.h"

#define DEPOT_VARIABLE "SPOTTER_MPI_DEPOT"
#define REQUEST_PIPE "requests" /* each is a host, a space, a command and a NUL */

enum { CHUNK_BYTES = 4096 };

struct mpi_depot {
    char *dir;
    int pipe;
    struct loop_source *source;
    struct buf unread;
    mpi_depot_handler *handler;
    void *arg;
};

bool mpi_depot_new(struct strv *env, struct mpi_depot **ret_depot, struct error *err)
{
    const char *tmp = strv_getenv(env, "TMPDIR");
    tmp = tmp && *tmp == '/' && fs_is_dir(tmp) ? tmp : "/tmp";
    SCOPED(freep) char *dir = path_join(tmp, "spotter-mpi.XXXXXX");
    if (!mkdtemp(dir)) {
        error_errno(err, errno, "create a folder for Open MPI in %s", tmp);
        return error_hint(err, "name another place in TMPDIR");
    }
    struct mpi_depot *depot = xmalloc(sizeof(*depot));
    *depot = (struct mpi_depot){.dir = TAKE(dir), .pipe = -1};
    strv_setenv(env, "OMPI_MCA_orte_tmpdir_base", depot->dir);
    strv_setenv(env, DEPOT_VARIABLE, depot->dir);
    *ret_depot = depot;
    return true;
}

void mpi_depot_free(struct mpi_depot *depot)
{
    if (!depot) {
        return;
    }
    struct error err;
    loop_source_free(depot->source);
    fd_close(&depot->pipe);
    if (!tree_remove(depot->dir, &err)) {
        log_warning("%s", err.text);
    }
    buf_done(&depot->unread);
    free(depot->dir);
    free(depot);
}

static void read_requests(void *arg)
{
    struct mpi_depot *depot = arg;
    struct buf *unread = &depot->unread;
    ssize_t count = read(depot->pipe, buf_reserve(unread, CHUNK_BYTES), CHUNK_BYTES);
    buf_set_len(unread, unread->len + (size_t)MAX(count, 0));
    for (size_t len; (len = strlen(unread->data)) < unread->len; buf_consume(unread, len + 1)) {
        char *command = unread->data;
        const char *host = strsep(&command, " ");
        depot->handler(host, command ?: "", depot->arg);
    }
}

bool mpi_depot_listen(struct mpi_depot *depot, struct loop *loop, mpi_depot_handler *handler,
                      void *arg, struct error *err)
{
    SCOPED(freep) char *path = path_join(depot->dir, REQUEST_PIPE);
    /* Open for writing too, it never reaches its end. */
    depot->pipe = mkfifo(path, 0600) == 0 ? open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
    if (depot->pipe < 0) {
        return error_errno(err, errno, "create %s", path);
    }
    depot->handler = handler;
    depot->arg = arg;
    depot->source = loop_on_readable(loop, depot->pipe, read_requests, depot);
    return true;
}

bool mpi_depot_request(const char *host, char *const *words, struct error *err)
{
    SCOPED(buf_done) struct buf request = {0};
    buf_add_str(&request, host);
    for (; *words; words++) {
        buf_printf(&request, " %s", *words);
    }
    SCOPED(freep) char *path = path_join(getenv(DEPOT_VARIABLE) ?: "", REQUEST_PIPE);
    /* The open fails if `train` is gone. The lock keeps long requests from mingling. */
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_SETFL, 0) < 0 || flock(fd, LOCK_EX) < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    return fd_write_all(fd, request.data, request.len + 1, err) ||
           error_wrap(err, "write %s", path);
}
