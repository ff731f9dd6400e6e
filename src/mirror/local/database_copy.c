#include "mirror/local/database_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"

enum { MAX_TRIES = 20, RETRY_MS = 15, CHUNK_BYTES = 64 * 1024, WAL_HEADER_BYTES = 32 };

static const char *const journals[] = {"-journal", "-wal", "-shm"};

char *database_of_journal(const char *path)
{
    for (size_t i = 0; i < ARRAY_LEN(journals); i++) {
        if (str_ends(path, journals[i])) {
            return xstrndup(path, strlen(path) - strlen(journals[i]));
        }
    }
    return NULL;
}

/* One of the database's files, and its copy. Both are -1 if there is no such file. */
struct pair {
    int from;
    int to;
};

static void pair_done(struct pair *pair)
{
    fd_close(&pair->from);
    fd_close(&pair->to);
}

static bool copy_file(int dir, const char *name, const char *suffix, const char *copy,
                      struct pair *pair, struct error *err)
{
    SCOPED(freep) char *from = xasprintf("%s%s", name, suffix);
    SCOPED(freep) char *to = xasprintf("%s%s", copy, suffix);
    unlink(to);
    pair->from = openat(dir, from, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (pair->from < 0) {
        return (errno == ENOENT && *suffix) || error_errno(err, errno, "cannot be read");
    }
    pair->to = open(to, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (pair->to >= 0 || error_errno(err, errno, "create %s", to)) &&
           fd_copy(pair->from, pair->to, err);
}

/* Whether the first `limit` bytes of the file are still those of its copy. */
static bool is_unchanged(const struct pair *pair, int64_t limit)
{
    SCOPED(freep) char *chunks = xmalloc(2 * CHUNK_BYTES);
    ssize_t len = pair->from >= 0;
    for (int64_t at = 0; len > 0 && at < limit; at += len) {
        size_t wanted = (size_t)MIN(limit - at, CHUNK_BYTES);
        len = pread(pair->from, chunks, wanted, at);
        if (len < 0 || pread(pair->to, chunks + CHUNK_BYTES, wanted, at) != len ||
            memcmp(chunks, chunks + CHUNK_BYTES, (size_t)len) != 0) {
            return false;
        }
    }
    return true;
}

/* A journal only grows while the database stays as it is, unless a write-ahead log starts over. */
static bool try_copy(int dir, const char *name, const char *copy, struct error *err)
{
    SCOPED(pair_done) struct pair database = {-1, -1};
    SCOPED(pair_done) struct pair journal = {-1, -1};
    SCOPED(pair_done) struct pair log = {-1, -1};
    return copy_file(dir, name, "", copy, &database, err) &&
           copy_file(dir, name, "-journal", copy, &journal, err) &&
           copy_file(dir, name, "-wal", copy, &log, err) &&
           ((is_unchanged(&database, INT64_MAX) && is_unchanged(&log, WAL_HEADER_BYTES)) ||
            error_set(err, ERROR_CONFLICT, "changes faster than it can be copied"));
}

/* The first read rolls an unfinished transaction back, and closing takes the log in. */
static bool recover(const char *copy, struct error *err)
{
    sqlite3 *db = NULL;
    bool ok =
        sqlite3_open_v2(copy, &db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
        sqlite3_exec(
            db, "PRAGMA synchronous = OFF; PRAGMA schema_version; PRAGMA wal_checkpoint(TRUNCATE)",
            NULL, NULL, NULL) == SQLITE_OK;
    if (!ok) {
        (void)error_set(err, ERROR_CONFLICT, "cannot be opened: %s", sqlite3_errmsg(db));
    }
    sqlite3_close(db);
    return ok;
}

bool database_copy(int dir, const char *name, const char *spool_dir, int *ret_fd, struct error *err)
{
    SCOPED(freep) char *folder = path_join(spool_dir, "database");
    SCOPED(freep) char *copy = path_join(folder, "copy");
    bool ok = tree_remove(folder, err) && fs_mkdirs(folder, 0700, err);
    for (int tries = 1; ok && !try_copy(dir, name, copy, err); tries++) {
        ok = err->kind == ERROR_CONFLICT && tries < MAX_TRIES;
        clock_sleep_ms(RETRY_MS);
    }
    ok = ok && recover(copy, err) &&
         ((*ret_fd = open(copy, O_RDONLY | O_CLOEXEC)) >= 0 ||
          error_errno(err, errno, "open %s", copy));
    struct error ignored;
    tree_remove(folder, &ignored);
    return ok;
}
