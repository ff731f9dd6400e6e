#include "host/input/fast_file_mode.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/units.h"
#include "base/uri.h"
#include "host/fastfile/fuse_server.h"
#include "host/input/channel.h"
#include "host/input/file_mode.h"
#include "spec/layout.h"
#include "store/input_bucket.h"
#include "store/transfer.h"
#include "sys/proc.h"
#include "sys/unix_socket.h"

enum {
    OPEN_FILES = 8192,
    SILENT_AFTER_MS = 1000,
    WARN_AFTER_MS = 5000,
    TRACEBACK_MS = 2000, /* a script may meet its I/O error, and say where, before it is stopped */
};

struct fast_file {
    struct uri uri;
    struct store *store;
    struct object_tree tree;
    struct object_reader *reader;
    struct fuse_server *server;
    bool has_warned; /* of the store's present silence */
    bool is_concluded;
};

char *fast_file_mode_sockets(const struct attempt *attempt)
{
    SCOPED(freep) char *sockets = path_join(attempt->dir, LAYOUT_MOUNTS);
    SCOPED(strv_done) struct strv names = {0};
    struct error absent;
    return fs_list(sockets, &names, &absent) && names.len > 0 ? TAKE(sockets) : NULL;
}

static bool add_object(const char *key, const struct store_object *object, void *arg,
                       struct error *err)
{
    struct fast_file *fast = arg;
    SCOPED(freep) char *path = transfer_path_of(key, fast->uri.path);
    return !path || object_tree_add(&fast->tree, key, path, object, err);
}

static bool list(struct fast_file *fast, const struct input *input, struct progress *progress,
                 struct error *err)
{
    const struct spec_channel *channel = input->channel;
    if (!uri_parse(channel->uri, &fast->uri, err) ||
        !input_bucket_open(fast->uri.bucket, &fast->store, err) ||
        !object_tree_init(&fast->tree, input->source, err) ||
        !cache_list(input->cache, fast->store, fast->uri.path, add_object, fast, progress, err) ||
        (fast->tree.objects == 0 && !transfer_check_input(channel->uri, progress, err))) {
        return false;
    }
    size_t count = 0;
    SCOPED(freep)
    size_t *shard = input->share.count > 1
                        ? channel_deal(channel, fast->tree.objects, input->share, 0, &count)
                        : NULL;
    bool ok = object_tree_build(&fast->tree, shard, count, err);
    progress_touch(progress); /* the time that took was not the store's */
    return ok;
}

/* A store that is a folder of this machine is not worth a second copy. */
static bool serve(struct input *input, int *listener, struct progress *progress, struct error *err)
{
    struct fast_file *fast = input->state = xcalloc(1, sizeof(*fast));
    if (!fs_mkdirs(input->source, 0777, err) || !list(fast, input, progress, err)) {
        return false;
    }
    proc_allow_files(OPEN_FILES);
    bool is_cached = !store_folder(fast->store) && !cache_is_off(input->cache);
    const struct object_reader_options options = {&fast->tree, fast->store,
                                                  is_cached ? input->cache : NULL,
                                                  input->attempt->spec->upload_timeout_ms};
    if (!object_reader_new(&options, input->source, &fast->reader, err)) {
        return false;
    }
    fast->server = fuse_server_start(TAKE_FD(*listener), &fast->tree, fast->reader);
    return true;
}

static bool prepare(struct input *input, struct progress *progress, struct error *err)
{
    const struct attempt *attempt = input->attempt;
    const char *name = input->channel->name;
    SCOPED(freep) char *sockets = path_join(attempt->dir, LAYOUT_MOUNTS);
    SCOPED(fd_close) int listener = -1;
    struct error why;
    if (input->probe_fuse(attempt->spec->image, &why) && fs_mkdirs(sockets, 0700, &why) &&
        unix_socket_listen(sockets, name, 0600, &listener, &why)) {
        progress_touch(progress);
        return serve(input, &listener, progress, err) || error_wrap(err, "list channel %s", name);
    }
    if (attempt->number == 1) {
        log_warning("the FastFile channel %s is downloaded first, since this job cannot use FUSE "
                    "(%s). See 'spotter doctor'.",
                    name, why.text);
    }
    progress_touch(progress);
    return file_mode_prepare(input, progress, err);
}

/* The fill begins with the script, so that it delays nothing which the script needs first. */
static bool check(struct input *input, struct error *err)
{
    struct fast_file *fast = input->state;
    if (!fast) {
        return true;
    }
    object_reader_fill(fast->reader);
    if (input->is_given_up) {
        object_reader_give_up(fast->reader);
    }
    struct object_reader_status status;
    object_reader_status(fast->reader, &status);
    input->fed_ms = status.fed_ms;
    free(TAKE(input->wait));
    if (status.silent_ms >= SILENT_AFTER_MS) {
        input->wait = xasprintf("a read of channel %s waits for %s", input->channel->name,
                                status.silence.text);
    }
    if (status.silent_ms >= WARN_AFTER_MS && !fast->has_warned) {
        log_warning("%s; trying for up to %s", input->wait,
                    units_time(input->attempt->spec->upload_timeout_ms).text);
    }
    fast->has_warned = status.silent_ms >= WARN_AFTER_MS;
    if (status.failed_ms &&
        (fast->is_concluded || clock_now_ms() - status.failed_ms >= TRACEBACK_MS)) {
        *err = status.failure;
        return error_wrap(err, "FastFile channel %s", input->channel->name);
    }
    return true;
}

static bool conclude(struct input *input, bool has_completed, struct progress *progress,
                     struct error *err)
{
    struct fast_file *fast = input->state;
    size_t unchecked = 0;
    if (!fast) {
        return true;
    }
    fast->is_concluded = true;
    if (!object_reader_settle(fast->reader, has_completed, progress, &unchecked, err)) {
        return false;
    }
    if (has_completed && unchecked > 0) {
        log_info("channel %s: %zu large %s read only in part, and so not compared with a checksum",
                 input->channel->name, unchecked, unchecked == 1 ? "object was" : "objects were");
    }
    return true;
}

static void finish(struct input *input)
{
    struct fast_file *fast = TAKE(input->state);
    if (!fast) {
        return;
    }
    fuse_server_stop(fast->server);
    object_reader_free(fast->reader);
    fuse_server_free(fast->server);
    object_tree_done(&fast->tree);
    store_free(fast->store);
    uri_done(&fast->uri);
    free(fast);
}

const struct input_mode fast_file_mode = {.prepare = prepare,
                                          .mount = input_mode_mount_source,
                                          .check = check,
                                          .conclude = conclude,
                                          .finish = finish};
