#include "host/input/pipe_mode.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/units.h"
#include "host/input/pipe_stream.h"
#include "sys/thread.h"

enum { TROUBLE_AFTER_MS = 5000, FIFO_BYTES = 1 << 20 };

struct feeder {
    const struct spec_channel *channel;
    struct channel_list list;
    int dir;     /* input/data */
    int stop_fd; /* readable once `stopping` is set */
    struct progress progress;
    pthread_t thread;
    bool started;
    bool trouble_told;

    /* The thread's, until it is joined. */
    uint64_t epoch;
    int out;
    bool reader_left;

    atomic_bool failed; /* once set, `error` does not change */
    struct error error;

    pthread_mutex_t lock; /* guards changes to these, and is held to un-cancel `progress` */
    bool stopping;
    int fifo; /* the current epoch's, as a path only */
};

/* By descriptor, because the script can remove the name or put a link in its place. */
static int open_fifo(const struct feeder *feeder, int flags)
{
    SCOPED(freep) char *path = xasprintf("/proc/self/fd/%d", feeder->fifo);
    return (int)TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC));
}

static char *fifo_name(const struct feeder *feeder)
{
    return xasprintf("%s_%" PRIu64, feeder->channel->name, feeder->epoch);
}

static bool offer_fifo(struct feeder *feeder, struct error *err)
{
    SCOPED(freep) char *name = fifo_name(feeder);
    /* Whatever the umask: in an image, the reader may be another user. */
    if (mkfifoat(feeder->dir, name, 0644) < 0 || fchmodat(feeder->dir, name, 0644, 0) < 0) {
        return error_errno(err, errno, "create the FIFO %s", name);
    }
    SCOPED(fd_close) int fifo = openat(feeder->dir, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat st;
    if (fifo < 0 || fstat(fifo, &st) < 0) {
        return error_errno(err, errno, "open the FIFO %s", name);
    }
    if (!S_ISFIFO(st.st_mode)) {
        return error_set(err, ERROR_CONFLICT, "something has replaced the FIFO %s", name);
    }
    pthread_mutex_lock(&feeder->lock);
    bool stopping = feeder->stopping;
    fifo = TAKE_AND_SET(feeder->fifo, fifo);
    feeder->progress.cancelled = stopping;
    pthread_mutex_unlock(&feeder->lock);
    return !stopping || error_set(err, ERROR_CANCELLED, "stopped");
}

static bool write_to_reader(void *arg, const void *data, size_t len, struct error *err)
{
    struct feeder *feeder = arg;
    while (len > 0) {
        struct pollfd waits[] = {{feeder->out, POLLOUT, 0}, {feeder->stop_fd, POLLIN, 0}};
        if (TEMP_FAILURE_RETRY(poll(waits, ARRAY_LEN(waits), -1)) < 0) {
            return error_errno(err, errno, "wait for the script");
        }
        if (waits[1].revents) {
            return error_set(err, ERROR_CANCELLED, "stopped");
        }
        ssize_t done = write(feeder->out, data, len);
        if (done >= 0) {
            data = (const char *)data + done;
            len -= (size_t)done;
        } else if (errno != EAGAIN) {
            feeder->reader_left = errno == EPIPE;
            return error_errno(err, errno, "write to the FIFO");
        }
    }
    return true;
}

static bool feed_epoch(struct feeder *feeder, struct error *err)
{
    feeder->out = open_fifo(feeder, O_WRONLY); /* waits for a reader */
    if (feeder->out < 0 || fcntl(feeder->out, F_SETFL, O_NONBLOCK) < 0) {
        return error_errno(err, errno, "open the FIFO");
    }
    fcntl(feeder->out, F_SETPIPE_SZ, FIFO_BYTES); /* only faster if it works */
    feeder->reader_left = false;
    return pipe_stream(&feeder->list, feeder->channel, feeder->epoch, write_to_reader, feeder,
                       &feeder->progress, err) ||
           feeder->reader_left;
}

/* By the time a reader sees the end, the next FIFO is there. The old one is gone, since opening
 * it again would hang. */
static bool end_epoch(struct feeder *feeder, struct error *err)
{
    SCOPED(freep) char *name = fifo_name(feeder);
    unlinkat(feeder->dir, name, 0);
    progress_set_trouble(&feeder->progress, NULL);
    feeder->epoch++;
    if (!offer_fifo(feeder, err)) {
        return false;
    }
    fd_close(&feeder->out);
    return true;
}

static void *feed(void *arg)
{
    struct feeder *feeder = arg;
    while (feed_epoch(feeder, &feeder->error) && end_epoch(feeder, &feeder->error)) {
    }
    (void)error_wrap(&feeder->error, "could not stream channel %s, epoch %" PRIu64,
                     feeder->channel->name, feeder->epoch);
    feeder->failed = true;
    return NULL;
}

static struct feeder *feeder_new(const struct spec *spec, const struct spec_channel *channel)
{
    struct feeder *feeder = xmalloc(sizeof(*feeder));
    *feeder = (struct feeder){.channel = channel,
                              .dir = -1,
                              .stop_fd = -1,
                              .out = -1,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .fifo = -1};
    progress_init(&feeder->progress, spec->upload_timeout_ms);
    return feeder;
}

static bool feeder_start(struct feeder *feeder, struct spec_share share, const char *dir,
                         struct progress *progress, struct error *err)
{
    feeder->dir = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (feeder->dir < 0) {
        return error_errno(err, errno, "open %s", dir);
    }
    feeder->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (feeder->stop_fd < 0) {
        return error_errno(err, errno, "create an eventfd");
    }
    if (!channel_list_load(&feeder->list, feeder->channel, share, progress, err) ||
        !offer_fifo(feeder, err)) {
        return false;
    }
    feeder->thread = thread_start(feed, feeder);
    feeder->started = true;
    return true;
}

/* The thread may be waiting for the store, for room in the FIFO, or for a reader. */
static void feeder_stop(struct feeder *feeder)
{
    pthread_mutex_lock(&feeder->lock);
    feeder->stopping = true;
    feeder->progress.cancelled = true;
    eventfd_write(feeder->stop_fd, 1);
    SCOPED(fd_close) int reader = open_fifo(feeder, O_RDONLY | O_NONBLOCK);
    pthread_mutex_unlock(&feeder->lock);
    pthread_join(feeder->thread, NULL);
}

/* May wait a second for a request to be given up. */
static void finish(struct input *input)
{
    struct feeder *feeder = TAKE(input->state);
    if (feeder->started) {
        feeder_stop(feeder);
    }
    fd_close(&feeder->out);
    fd_close(&feeder->fifo);
    fd_close(&feeder->stop_fd);
    fd_close(&feeder->dir);
    channel_list_done(&feeder->list);
    free(feeder);
}

/* Lists the channel and offers its first FIFO. */
static bool prepare(struct input *input, struct progress *progress, struct error *err)
{
    SCOPED(freep)
    char *dir = input->channel->path ? xstrdup(input->source) : path_dir(input->source);
    input->state = feeder_new(input->attempt->spec, input->channel);
    return (fs_mkdirs(dir, 0777, err) &&
            feeder_start(input->state, input->share, dir, progress, err)) ||
           error_wrap(err, "open channel %s", input->channel->name);
}

static void report_trouble(struct feeder *feeder)
{
    SCOPED(freep) char *trouble = progress_trouble(&feeder->progress);
    bool stuck = trouble && clock_now_ms() - feeder->progress.moved_at_ms >= TROUBLE_AFTER_MS;
    if (stuck && !feeder->trouble_told) {
        log_warning("channel %s: %s; trying for up to %s", feeder->channel->name, trouble,
                    units_time(feeder->progress.idle_timeout_ms).text);
    }
    feeder->trouble_told = stuck;
}

static bool check(struct input *input, struct error *err)
{
    struct feeder *feeder = input->state;
    if (feeder->failed) {
        *err = feeder->error;
        return false;
    }
    report_trouble(feeder);
    return true;
}

const struct input_mode pipe_mode = {.prepare = prepare, .check = check, .finish = finish};
