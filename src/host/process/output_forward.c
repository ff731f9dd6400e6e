#include "host/process/output_forward.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "host/process/supervisor.h"

enum { POLL_MS = 100, IDLE_TIMEOUT_MS = 1000 };

/* The process has one stdout and one stderr, and any thread may log. */
static struct stream {
    size_t piece_bytes; /* what can be written without blocking when poll allows any */
    atomic_bool abandoned;
    atomic_bool mid_line;
} streams[STDERR_FILENO + 1];
static atomic_bool hurried;

static bool is_stopping(void)
{
    sigset_t pending;
    sigpending(&pending);
    return hurried || sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT) ||
           sigismember(&pending, SIGHUP) || sigismember(&pending, SUPERVISOR_ORPHANED);
}

static bool await_room(int fd)
{
    struct stream *stream = &streams[fd];
    struct pollfd room = {.fd = fd, .events = POLLOUT};
    for (int waited_ms = 0; poll(&room, 1, stream->abandoned ? 0 : POLL_MS) <= 0;) {
        waited_ms += is_stopping() ? POLL_MS : 0;
        if (stream->abandoned || waited_ms >= IDLE_TIMEOUT_MS) {
            stream->abandoned = true;
            return false;
        }
    }
    return true;
}

void output_forward_write(int fd, const char *data, size_t len)
{
    while (len > 0 && await_room(fd)) {
        ssize_t n = write(fd, data, MIN(len, streams[fd].piece_bytes));
        if (n < 0 && errno != EAGAIN && errno != EINTR) {
            return;
        }
        if (n > 0) {
            streams[fd].mid_line = data[n - 1] != '\n';
            data += n;
            len -= (size_t)n;
        }
    }
}

static void write_message(enum log_level level, const char *line, void *arg)
{
    (void)level;
    (void)arg;
    output_forward_write(STDERR_FILENO, "\n", streams[STDERR_FILENO].mid_line ? 1 : 0);
    output_forward_write(STDERR_FILENO, line, strlen(line));
}

void output_forward_begin(void)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        struct stat st;
        streams[fd].piece_bytes = fstat(fd, &st) == 0 && S_ISREG(st.st_mode) ? SSIZE_MAX : PIPE_BUF;
    }
    log_redirect(write_message, NULL);
}

void output_forward_hurry(void)
{
    hurried = true;
}
