#include "host/handoff/failure_signal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/str.h"

#define SUFFIX ".failed"

/* With both ends open, a FIFO neither blocks its opener nor ends nor raises SIGPIPE. */
#define OPEN_FLAGS (O_RDWR | O_NONBLOCK | O_CLOEXEC)

enum { LOOK_EVERY_MS = 100 };

struct failure_signal {
    char *path;
    int fifo;
    struct loop_source *source; /* until it has rung */
    loop_callback *on_ring;
    void *arg;
};

static void listen_for_ring(void *arg)
{
    struct failure_signal *bell = arg;
    if (bell->fifo < 0 && !fs_is_file(bell->path)) {
        loop_timer_set(bell->source, LOOK_EVERY_MS);
        return;
    }
    loop_source_free(TAKE(bell->source));
    bell->on_ring(bell->arg);
}

/* The ringer may be another user, in a container. */
static int make_fifo(const char *path)
{
    if (mkfifo(path, 0600) < 0) {
        return -1;
    }
    int fd = chmod(path, 0666) == 0 ? open(path, OPEN_FLAGS) : -1;
    if (fd < 0) {
        unlink(path);
    }
    return fd;
}

struct failure_signal *failure_signal_new(struct loop *loop, const char *report_path,
                                          loop_callback *on_ring, void *arg)
{
    struct failure_signal *bell = xmalloc(sizeof(*bell));
    char *path = xasprintf("%s" SUFFIX, report_path);
    *bell = (struct failure_signal){path, make_fifo(path), .on_ring = on_ring, .arg = arg};
    if (bell->fifo >= 0) {
        bell->source = loop_on_readable(loop, bell->fifo, listen_for_ring, bell);
    } else {
        bell->source = loop_timer(loop, listen_for_ring, bell);
        loop_timer_set(bell->source, LOOK_EVERY_MS);
    }
    return bell;
}

void failure_signal_free(struct failure_signal *bell)
{
    if (bell) {
        loop_source_free(bell->source);
        fd_close(&bell->fifo);
        unlink(bell->path);
        free(bell->path);
        free(bell);
    }
}

void failure_signal_ring(const char *report_path)
{
    SCOPED(freep) char *path = xasprintf("%s" SUFFIX, report_path);
    SCOPED(fd_close) int fd = open(path, OPEN_FLAGS | O_CREAT, 0644);
    if (fd < 0 || write(fd, "\n", 1) < 0) {
        struct error err;
        (void)error_errno(&err, errno, "write %s", path);
        log_warning("%s", err.text);
    }
}
