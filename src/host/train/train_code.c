/* Fills an empty code folder from the submit directory. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "formats/targz.h"
#include "host/train/train.h"
#include "host/train/train_internal.h"
#include "spec/model.h"
#include "store/transfer.h"

/* By name too, so that a damaged archive is called that, and is not taken for the script. */
static bool is_archive(int fd, const char *name)
{
    enum { USTAR_AT = 257 };
    char head[512] = "";
    return str_ends(name, ".tar.gz") ||
           (pread(fd, head, sizeof(head), 0) > 0 &&
            (memcmp(head, "\x1f\x8b", 2) == 0 || memcmp(head + USTAR_AT, "ustar", 5) == 0));
}

static bool place_file(int fd, const char *name, const char *code_dir, struct error *err)
{
    if (is_archive(fd, name)) {
        return targz_unpack(fd, code_dir, err);
    }
    SCOPED(freep) char *path = path_join(code_dir, name);
    SCOPED(fd_close) int copy = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return copy < 0 ? error_errno(err, errno, "create %s", path) : fd_copy(fd, copy, err);
}

static bool fetch_local(const char *path, const char *code_dir, struct error *err)
{
    if (fs_is_dir(path)) {
        return tree_copy(path, code_dir, err);
    }
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 ? error_errno(err, errno, "open %s", path)
                  : place_file(fd, path_base(path), code_dir, err);
}

static bool fetch_object(const struct uri *uri, const char *code_dir, struct progress *progress,
                         struct error *err)
{
    SCOPED(fd_close) int fd = -1;
    if (!fs_open_nameless(code_dir, &fd, err)) {
        return false;
    }
    SCOPED(freep) char *bucket = xasprintf("s3://%s", uri->bucket);
    SCOPED(store_freep) struct store *store = NULL;
    struct store_object object;
    return store_open(bucket, &store, err) &&
           store_head(store, uri->path, progress, &object, err) &&
           transfer_fetch(store, uri->path, &object, fd, progress, NULL, err) &&
           place_file(fd, path_base(uri->path), code_dir, err);
}

bool train_fetch_code_from(const char *submit_dir, const char *code_dir, struct progress *progress,
                           struct error *err)
{
    SCOPED(uri_done) struct uri uri = {0};
    if (uri_parse(submit_dir, &uri, err) &&
        (uri.kind == URI_S3 ? fetch_object(&uri, code_dir, progress, err)
                            : fetch_local(uri.path, code_dir, err))) {
        return true;
    }
    struct error ignored;
    tree_empty(code_dir, &ignored); /* a part would pass for the whole at the next start */
    return error_wrap(err, "fetch the code from %s", submit_dir);
}

static bool fetch(void *arg, struct progress *progress, struct error *err)
{
    const struct config *config = arg;
    return train_fetch_code_from(config->submit_dir, config->code_dir, progress, err);
}

bool train_fetch_code(struct train *train, struct error *err)
{
    struct config *config = &train->config;
    if (train->handoff.serves_model) {
        if (!tree_has_files(config->code_dir) && fs_is_dir(MODEL_DIR "/code")) {
            str_assign(&config->code_dir, MODEL_DIR "/code");
        }
        return true;
    }
    if (train->handoff.command.len > 0 || str_eq(config->submit_dir, config->code_dir)) {
        return true;
    }
    SCOPED(strv_done) struct strv names = {0};
    if (!fs_mkdirs(config->code_dir, 0777, err) || !fs_list(config->code_dir, &names, err)) {
        return false;
    }
    if (train->chatty) {
        log_info(names.len > 0 ? "%s is not empty, so %s is not fetched" : "filling %s from %s",
                 config->code_dir, config->submit_dir);
    }
    return names.len > 0 ||
           runner_prepare(train->runner, fetch, config, train->upload_timeout_ms, err);
}
