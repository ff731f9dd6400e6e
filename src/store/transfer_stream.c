/* The streams of transfer.h. */
#include "store/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "formats/targz.h"
#include "sys/thread.h"

enum { AHEAD_BYTES = 256 << 10 };

struct transfer_stream {
    struct store *store;
    const char *key;
    struct progress *progress;
    pthread_t thread;
    int read_fd;
    /* The thread's, until it is joined. */
    int write_fd;
    bool ok;
    struct error error;
};

static bool pass_on(void *arg, const void *data, size_t len, int64_t offset, struct error *err)
{
    (void)offset;
    struct transfer_stream *stream = arg;
    return fd_write_all(stream->write_fd, data, len, err) ||
           error_set(err, ERROR_CANCELLED, "the rest is not wanted");
}

static void *download(void *arg)
{
    struct transfer_stream *stream = arg;
    stream->ok = store_get(stream->store, stream->key, NULL, &(struct store_sink){pass_on, stream},
                           stream->progress, NULL, &stream->error);
    fd_close(&stream->write_fd);
    return NULL;
}

bool transfer_stream_start(struct store *store, const char *key, struct progress *progress,
                           struct transfer_stream **ret_stream, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        return error_errno(err, errno, "create a pipe");
    }
    fcntl(ends[0], F_SETPIPE_SZ, AHEAD_BYTES); /* only faster if it works */
    progress_touch(progress);                  /* the wait for the reader was not the store's */
    struct transfer_stream *stream = xmalloc(sizeof(*stream));
    *stream =
        (struct transfer_stream){store, key, progress, .read_fd = ends[0], .write_fd = ends[1]};
    stream->thread = thread_start(download, stream);
    *ret_stream = stream;
    return true;
}

int transfer_stream_fd(const struct transfer_stream *stream)
{
    return stream->read_fd;
}

bool transfer_stream_end(struct transfer_stream *stream, bool read_ok, struct error *err)
{
    SCOPED(freep) struct transfer_stream *owned = stream;
    fd_close(&stream->read_fd);
    pthread_join(stream->thread, NULL);
    /* A download that broke off also looks like damage to its reader, but is the cause. */
    if (!stream->ok && (read_ok || stream->error.kind != ERROR_CANCELLED)) {
        *err = stream->error;
        return false;
    }
    SCOPED(freep) char *location = read_ok ? NULL : store_locate(stream->store, stream->key);
    return read_ok || error_wrap(err, "%s", location);
}

bool transfer_unpack(const char *uri, const char *dir, struct progress *progress, struct error *err)
{
    SCOPED(freep) char *folder = path_dir(uri);
    SCOPED(store_freep) struct store *store = NULL;
    struct store_object object;
    struct transfer_stream *stream = NULL;
    if (!store_open(folder, &store, err) ||
        !store_head(store, path_base(uri), progress, &object, err) ||
        !transfer_stream_start(store, path_base(uri), progress, &stream, err)) {
        return false;
    }
    progress->total_bytes += object.size;
    return transfer_stream_end(stream, targz_unpack(transfer_stream_fd(stream), dir, err), err);
}
