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

#define SESSION_VARIABLE "SPOTTER_MPI_DEPOT"
#define REQUEST_PIPE "requests" /* each is a host, a space, a command and a NUL */

enum { CHUNK_BYTES = 4096 };

struct mpi_session {
    char *dir;
    int pipe;
    struct loop_source *source;
    struct buf unread;
    mpi_session_handler *handler;
    void *arg;
};

bool mpi_session_new(struct strv *env, struct mpi_session **ret_session, struct error *err)
{
    const char *tmp = strv_getenv(env, "TMPDIR");
    tmp = tmp && *tmp == '/' && fs_is_dir(tmp) ? tmp : "/tmp";
    SCOPED(freep) char *dir = path_join(tmp, "spotter-mpi.XXXXXX");
    if (!mkdtemp(dir)) {
        error_errno(err, errno, "create a folder for Open MPI in %s", tmp);
        return error_hint(err, "name another place in TMPDIR");
    }
    struct mpi_session *session = xmalloc(sizeof(*session));
    *session = (struct mpi_session){.dir = TAKE(dir), .pipe = -1};
    strv_setenv(env, "OMPI_MCA_orte_tmpdir_base", session->dir);
    strv_setenv(env, SESSION_VARIABLE, session->dir);
    *ret_session = session;
    return true;
}

void mpi_session_free(struct mpi_session *session)
{
    if (!session) {
        return;
    }
    struct error err;
    loop_source_free(session->source);
    fd_close(&session->pipe);
    if (!tree_remove(session->dir, &err)) {
        log_warning("%s", err.text);
    }
    buf_done(&session->unread);
    free(session->dir);
    free(session);
}

static void read_requests(void *arg)
{
    struct mpi_session *session = arg;
    struct buf *unread = &session->unread;
    ssize_t count = read(session->pipe, buf_reserve(unread, CHUNK_BYTES), CHUNK_BYTES);
    buf_set_len(unread, unread->len + (size_t)MAX(count, 0));
    for (size_t len; (len = strlen(unread->data)) < unread->len; buf_consume(unread, len + 1)) {
        char *command = unread->data;
        const char *host = strsep(&command, " ");
        session->handler(host, command ?: "", session->arg);
    }
}

bool mpi_session_listen(struct mpi_session *session, struct loop *loop,
                        mpi_session_handler *handler, void *arg, struct error *err)
{
    SCOPED(freep) char *path = path_join(session->dir, REQUEST_PIPE);
    /* Open for writing too, it never reaches its end. */
    session->pipe = mkfifo(path, 0600) == 0 ? open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
    if (session->pipe < 0) {
        return error_errno(err, errno, "create %s", path);
    }
    session->handler = handler;
    session->arg = arg;
    session->source = loop_on_readable(loop, session->pipe, read_requests, session);
    return true;
}

bool mpi_session_request(const char *host, char *const *words, struct error *err)
{
    SCOPED(buf_done) struct buf request = {0};
    buf_add_str(&request, host);
    for (; *words; words++) {
        buf_printf(&request, " %s", *words);
    }
    SCOPED(freep) char *path = path_join(getenv(SESSION_VARIABLE) ?: "", REQUEST_PIPE);
    /* The open fails if `train` is gone. The lock keeps long requests from mingling. */
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_SETFL, 0) < 0 || flock(fd, LOCK_EX) < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    return fd_write_all(fd, request.data, request.len + 1, err) ||
           error_wrap(err, "write %s", path);
}
