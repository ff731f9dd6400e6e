#include "host/train/venv_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "contract/pip.h"

/* Part of every name, so a different layout never meets this one's folders. */
#define LAYER_FORMAT "1"
#define READY_MARKER "ready"

enum { MAX_FILES = 100, NAME_BYTES = 12, LOCK_POLL_MS = 100 };

void venv_cache_add_field(struct buf *key, const char *text)
{
    buf_add(key, text, strlen(text) + 1);
}

/* What is unreadable or odd is left for pip to judge. */
bool venv_cache_add_requirements(struct buf *key, const char *requirements)
{
    SCOPED(strv_done) struct strv files = {0};
    strv_add(&files, requirements);
    for (size_t i = 0; i < files.len; i++) {
        SCOPED(buf_done) struct buf text = {0};
        SCOPED(strv_done) struct strv nested = {0};
        struct error ignored;
        if (i == MAX_FILES || !fs_read(files.items[i], 4 * MIB, &text, &ignored) ||
            strlen(buf_str(&text)) != text.len ||
            !pip_names_only_packages(buf_str(&text), &nested)) {
            return false;
        }
        venv_cache_add_field(key, buf_str(&text));
        SCOPED(freep) char *dir = path_dir(files.items[i]);
        VEC_EACH(name, &nested) {
            strv_add_owned(&files, path_join(**name == '/' ? "" : dir, *name));
        }
    }
    return true;
}

/* pip leaves out what the user already has, so a layer is only good for that set of packages. */
static void add_installed(struct buf *key, const char *site_dir)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error ignored;
    fs_list(site_dir, &names, &ignored);
    venv_cache_add_field(key, site_dir);
    VEC_EACH(name, &names) {
        if (!str_eq(*name, "__pycache__")) {
            venv_cache_add_field(key, *name);
        }
    }
}

static void add_settings(struct buf *key, const struct strv *env)
{
    SCOPED(strv_done) struct strv settings = {0};
    VEC_EACH(item, env) {
        if (str_starts(*item, "PIP_") || str_starts(*item, "UV_") ||
            str_starts(*item, "PYTHONPATH=")) {
            strv_add(&settings, *item);
        }
    }
    strv_sort(&settings);
    VEC_EACH(item, &settings) {
        venv_cache_add_field(key, *item);
    }
}

char *venv_cache_locate(const struct venv_base *base, const char *cache, struct buf *key,
                        const struct strv *env)
{
    venv_cache_add_field(key, base->binary);
    venv_cache_add_field(key, base->version);
    VEC_EACH(site_dir, &base->site_dirs) {
        add_installed(key, *site_dir);
    }
    add_settings(key, env);

    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)key->data, key->len, digest);
    SCOPED(buf_done) struct buf name = {0};
    buf_add_str(&name, "v" LAYER_FORMAT "-");
    str_add_hex(&name, digest, NAME_BYTES);
    return path_join(cache, buf_str(&name));
}

bool venv_cache_is_ready(const char *layer)
{
    SCOPED(freep) char *marker = path_join(layer, READY_MARKER);
    return fs_exists(marker);
}

bool venv_cache_lock(const char *layer, struct progress *progress, int *ret_fd, struct error *err)
{
    SCOPED(freep) char *cache = path_dir(layer);
    SCOPED(freep) char *path = xasprintf("%s.lock", layer);
    if (!fs_mkdirs(cache, 0777, err)) {
        return false;
    }
    SCOPED(fd_close) int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    for (bool first = true; flock(fd, LOCK_EX | LOCK_NB) < 0; first = false) {
        if (errno != EWOULDBLOCK) {
            return error_errno(err, errno, "lock %s", path);
        }
        if (first) {
            log_info("waiting for another job that is installing the same requirements");
        }
        if (!progress_sleep(progress, LOCK_POLL_MS, err)) {
            return error_wrap(err, "wait for %s", path);
        }
    }
    *ret_fd = TAKE_FD(fd);
    return true;
}

bool venv_cache_publish(const char *layer, struct error *err)
{
    /* Otherwise a power cut could leave the marker above empty files. */
    SCOPED(fd_close) int dir = open(layer, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 || syncfs(dir) < 0) {
        return error_errno(err, errno, "write %s", layer);
    }
    SCOPED(freep) char *marker = path_join(layer, READY_MARKER);
    return fs_write(marker, "", 0, 0666, err);
}

bool venv_cache_withdraw(const char *layer, int *ret_fd, bool *ret_was_ready, struct error *err)
{
    SCOPED(freep) char *path = xasprintf("%s.lock", layer);
    SCOPED(freep) char *marker = path_join(layer, READY_MARKER);
    SCOPED(fd_close) int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0) {
        return errno == EWOULDBLOCK ? error_set(err, ERROR_CONFLICT, "%s is being built", layer)
                                    : error_errno(err, errno, "lock %s", path);
    }
    bool was_ready = unlink(marker) == 0;
    if (!was_ready && errno != ENOENT) {
        return error_errno(err, errno, "remove %s", marker);
    }
    *ret_was_ready = was_ready;
    *ret_fd = TAKE_FD(fd);
    return true;
}
