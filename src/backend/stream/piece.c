#include "backend/stream/piece.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "spec/layout.h"

enum { HEADER_MAX_BYTES = PIECE_PATH_BYTES + 48 };

void piece_add(struct buf *out, const char *path, int64_t offset, const void *data, size_t len)
{
    buf_printf(out, "%s %" PRId64 " %zu\n", path, offset, len);
    buf_add(out, data, len);
}

/* Whoever can write to the bucket must not be able to write anything else on the submitter's disk.
 */
static bool is_carried(const char *path)
{
    static const char *const patterns[] = {
        LAYOUT_LOGS "/algo-*.log",
        LAYOUT_LOGS "/algo-*.metrics",
        LAYOUT_LOGS "/" LAYOUT_KEEPER ".log",
        "attempt-*/algo-*/" LAYOUT_EVENTS,
        "attempt-*/algo-*/" LAYOUT_PLACE,
        "attempt-*/algo-*/" LAYOUT_MESSAGE,
        LAYOUT_PYTHON,
        LAYOUT_STRAY,
    };
    for (size_t i = 0; i < ARRAY_LEN(patterns); i++) {
        if (fnmatch(patterns[i], path, FNM_PATHNAME) == 0) {
            return true;
        }
    }
    return false;
}

bool piece_parse(const char *data, size_t len, struct piece *ret_piece, size_t *ret_used,
                 struct error *err)
{
    const char *end = memchr(data, '\n', MIN(len, HEADER_MAX_BYTES));
    if (!end && len < HEADER_MAX_BYTES) {
        *ret_used = 0;
        return true;
    }
    SCOPED(freep) char *header = xstrndup(data, end ? (size_t)(end - data) : 0);
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, header, " ");
    int64_t offset;
    int64_t size;
    if (!end || words.len != 3 || strlen(words.items[0]) >= PIECE_PATH_BYTES ||
        !is_carried(words.items[0]) ||
        !str_to_int(words.items[1], PIECE_WHOLE_FILE, INT64_MAX / 2, &offset) ||
        !str_to_int(words.items[2], 0, PIECE_MAX_BYTES, &size)) {
        return error_set(err, ERROR_CORRUPT, "the job's stream is damaged");
    }
    size_t used = (size_t)(end + 1 - data) + (size_t)size;
    *ret_piece = (struct piece){.offset = offset, .data = end + 1, .len = (size_t)size};
    memcpy(ret_piece->path, words.items[0], strlen(words.items[0]));
    *ret_used = used <= len ? used : 0;
    return true;
}

static bool apply(const struct piece *piece, const char *job_dir, struct error *err)
{
    SCOPED(freep) char *path = path_join(job_dir, piece->path);
    SCOPED(freep) char *parent = path_dir(path);
    if (piece->offset <= 0 && !fs_mkdirs(parent, 0777, err)) {
        return false;
    }
    if (piece->offset == PIECE_WHOLE_FILE) {
        return fs_write(path, piece->data, piece->len, 0600, err);
    }
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct stat st = {0};
    if ((fd < 0 && errno != ENOENT) || (fd >= 0 && fstat(fd, &st) < 0)) {
        return error_errno(err, errno, "open %s", path);
    }
    if (st.st_size < piece->offset) {
        return error_set(err, ERROR_CORRUPT, "%s lacks a part that has come before", path);
    }
    return fd_pwrite_all(fd, piece->data, piece->len, piece->offset, err) ||
           error_wrap(err, "write %s", path);
}

bool piece_apply_all(const char *data, size_t len, const char *job_dir, size_t *ret_used,
                     struct error *err)
{
    size_t at = 0;
    for (size_t used = 1; used > 0; at += used) {
        struct piece piece;
        if (!piece_parse(data + at, len - at, &piece, &used, err) ||
            (used > 0 && !apply(&piece, job_dir, err))) {
            return false;
        }
    }
    *ret_used = at;
    return true;
}
