#include "mirror/local/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/units.h"
#include "formats/crc.h"
#include "formats/tfevents.h"
#include "mirror/local/scan.h"
#include "sys/thread.h"

/* Ignored by default, so that it harms no thread that it might reach by mistake. */
#define LEASE_SIGNAL SIGURG

#define WRITER_WAIT_MS (15 * SECOND_MS)
#define CHUNK_BYTES (256 * KIB)
#define SPOOL_STEP_BYTES MIB /* divides every part size */
#define SPOOL_RESERVE_BYTES (16 * MIB)
#define LONGEST_LINE_BYTES (64 * KIB)

struct guard {
    char *spool_dir;
    bool use_leases;
    pthread_t thread;
    pid_t tid;
    sem_t started;
    atomic_bool paused;
    atomic_bool stopping;

    pthread_mutex_t lock; /* guards `leased`, and is held while one of them is spooled */
    VEC(struct capture *) leased;
};

struct capture {
    struct guard *guard;
    int fd;
    enum capture_hold hold;
    struct sighting seen;
    uint64_t device;
    bool may_grow;
    int64_t part_bytes;
    atomic_bool *sent; /* by part */
    atomic_bool closing;
    atomic_bool lost;

    pthread_rwlock_t lock; /* guards these; held for reading during a read */
    int spool;
    bool spool_has_gaps;
    struct error *loss;
};

static bool is_unchanged(const struct capture *capture)
{
    struct stat st;
    if (fstat(capture->fd, &st) < 0) {
        return false;
    }
    /* Not by ctime, which a rename or an unlink changes too. */
    struct stamp now = scan_describe(&st).stamp;
    const struct stamp *then = &capture->seen.stamp;
    return now.size == then->size ? now.mtime_ns == then->mtime_ns
                                  : capture->may_grow && now.size > then->size;
}

static bool lose(struct capture *capture, struct error *err)
{
    capture->lost = true;
    return error_set(err, ERROR_CONFLICT, "it changed while it was being read");
}

static bool open_spool(const struct guard *guard, int64_t size, int *ret_fd, struct error *err)
{
    struct statvfs disk;
    if (statvfs(guard->spool_dir, &disk) == 0 &&
        disk.f_bavail * disk.f_frsize < (uint64_t)(size + MIN(size, SPOOL_RESERVE_BYTES))) {
        return error_errno(err, ENOSPC, "copy %s to %s", units_size(size).text, guard->spool_dir);
    }
    return fs_open_nameless(guard->spool_dir, ret_fd, err);
}

static bool copy_range(int from, int to, int64_t offset, int64_t end, struct error *err)
{
    off_t in = offset;
    off_t out = offset;
    while (in < end && copy_file_range(from, &in, to, &out, (size_t)(end - in), 0) > 0) {
    }
    SCOPED(freep) char *chunk = in < end ? xmalloc(CHUNK_BYTES) : NULL;
    for (size_t len; in < end; in += (off_t)len) {
        len = (size_t)MIN(end - in, CHUNK_BYTES);
        if (!fd_pread_all(from, chunk, len, in, err) || !fd_pwrite_all(to, chunk, len, in, err)) {
            return false;
        }
    }
    return true;
}

static bool is_sent(const struct capture *capture, int64_t offset)
{
    return capture->sent[offset / capture->part_bytes];
}

static bool spool_unsent(struct capture *capture, int64_t deadline_ms, int *spool,
                         struct error *err)
{
    int64_t size = capture->seen.stamp.size;
    int64_t unsent = 0;
    for (int64_t at = 0; at < size; at += capture->part_bytes) {
        unsent += is_sent(capture, at) ? 0 : MIN(size - at, capture->part_bytes);
    }
    if (!open_spool(capture->guard, unsent, spool, err)) {
        return false;
    }
    for (int64_t at = 0; at < size; at += SPOOL_STEP_BYTES) {
        if (capture->closing || clock_now_ms() > deadline_ms) {
            return error_set(err, ERROR_TRANSIENT,
                             "a copy would have kept its writer waiting over %s",
                             units_time(WRITER_WAIT_MS).text);
        }
        if (!is_sent(capture, at) &&
            !copy_range(capture->fd, *spool, at, MIN(at + SPOOL_STEP_BYTES, size), err)) {
            return error_wrap(err, "copy to %s", capture->guard->spool_dir);
        }
    }
    /* The kernel ends a lease by itself if we were stopped for long. */
    return is_unchanged(capture) || lose(capture, err);
}

static void yield_to_writer(struct capture *capture, int64_t deadline_ms)
{
    SCOPED(fd_close) int spool = -1;
    struct error err;
    bool saved = spool_unsent(capture, deadline_ms, &spool, &err);
    pthread_rwlock_wrlock(&capture->lock);
    if (saved) {
        capture->spool = TAKE_FD(spool);
        capture->spool_has_gaps = true;
    } else {
        (void)error_wrap(&err, "it was rewritten during its upload");
        capture->loss = xmalloc(sizeof(err));
        *capture->loss = err;
    }
    pthread_rwlock_unlock(&capture->lock);
    fcntl(capture->fd, F_SETLEASE, F_UNLCK);
}

bool capture_is_wanted(const struct capture *capture)
{
    return capture->hold == CAPTURE_LEASED && fcntl(capture->fd, F_GETLEASE) != F_RDLCK;
}

/* One signal may stand for several leases, and more may break as we copy: all share one deadline.
 */
static void serve_writers(struct guard *guard)
{
    int64_t deadline_ms = clock_now_ms() + WRITER_WAIT_MS;
    pthread_mutex_lock(&guard->lock);
    for (size_t i = 0; i < guard->leased.len && !guard->paused;) {
        struct capture *capture = guard->leased.items[i++];
        if (!capture->closing && capture_is_wanted(capture)) {
            guard->leased.items[i - 1] = guard->leased.items[--guard->leased.len];
            yield_to_writer(capture, deadline_ms);
            i = 0;
        }
    }
    pthread_mutex_unlock(&guard->lock);
}

static void *stand_guard(void *arg)
{
    struct guard *guard = arg;
    guard->tid = gettid();
    sem_post(&guard->started);
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, LEASE_SIGNAL);
    while (!guard->stopping) {
        sigtimedwait(&wanted, NULL, &(struct timespec){.tv_sec = 2});
        serve_writers(guard);
    }
    return NULL;
}

struct guard *guard_new(const char *spool_dir, bool use_leases)
{
    struct guard *guard = xmalloc(sizeof(*guard));
    *guard = (struct guard){.spool_dir = xstrdup(spool_dir),
                            .use_leases = use_leases,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&guard->started, 0, 0);
    guard->thread = thread_start(stand_guard, guard);
    TEMP_FAILURE_RETRY(sem_wait(&guard->started));
    return guard;
}

void guard_free(struct guard *guard)
{
    if (guard) {
        guard->stopping = true;
        pthread_kill(guard->thread, LEASE_SIGNAL);
        pthread_join(guard->thread, NULL);
        sem_destroy(&guard->started);
        free(guard->leased.items);
        free(guard->spool_dir);
        free(guard);
    }
}

void guard_pause(struct guard *guard, bool paused)
{
    guard->paused = paused;
    if (!paused) {
        pthread_kill(guard->thread, LEASE_SIGNAL);
    }
}

static enum capture_hold take_lease(const struct guard *guard, int fd, int64_t patience_ms)
{
    if (!guard->use_leases || fcntl(fd, F_SETSIG, LEASE_SIGNAL) < 0 ||
        fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, guard->tid}) < 0) {
        return CAPTURE_UNLEASED;
    }
    /* A writer in a tight loop leaves only microseconds, too few to wait for an event. */
    for (int64_t until_ms = clock_now_ms() + patience_ms; fcntl(fd, F_SETLEASE, F_RDLCK) < 0;) {
        if (errno != EAGAIN) {
            return CAPTURE_UNLEASED;
        }
        if (clock_now_ms() >= until_ms) {
            return CAPTURE_BUSY;
        }
        sched_yield();
    }
    return CAPTURE_LEASED;
}

static bool open_regular(int root, const char *path, int *fd, struct error *err)
{
    SCOPED(fd_close) int dir = -1;
    struct stat st;
    if (fs_open_parent(root, path, false, &dir, err)) {
        *fd = openat(dir, path_base(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    }
    if (*fd < 0 && root >= 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP) {
        return error_errno(err, errno, "cannot be read");
    }
    return (*fd >= 0 && fstat(*fd, &st) == 0 && S_ISREG(st.st_mode)) ||
           error_set(err, ERROR_NOT_FOUND, "it is gone");
}

bool capture_open(struct guard *guard, int root, const char *path, int64_t patience_ms,
                  struct capture **ret_capture, struct error *err)
{
    SCOPED(fd_close) int fd = -1;
    if (!open_regular(root, path, &fd, err)) {
        return false;
    }
    /* No lease is taken while the guard is too busy to give it up. */
    pthread_mutex_lock(&guard->lock);
    enum capture_hold hold = take_lease(guard, fd, patience_ms);
    struct stat st;
    if (fstat(fd, &st) < 0) {
        pthread_mutex_unlock(&guard->lock);
        return error_errno(err, errno, "cannot be read");
    }
    struct capture *capture = xmalloc(sizeof(*capture));
    *capture = (struct capture){.guard = guard,
                                .fd = TAKE_FD(fd),
                                .hold = hold,
                                .seen = scan_describe(&st),
                                .device = st.st_dev,
                                .part_bytes = store_part_size(st.st_size),
                                .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                                .spool = -1};
    capture->sent = xcalloc((size_t)(st.st_size / capture->part_bytes + 1), sizeof(atomic_bool));
    if (hold == CAPTURE_LEASED) {
        VEC_PUSH(&guard->leased, capture);
    }
    pthread_mutex_unlock(&guard->lock);
    *ret_capture = capture;
    return true;
}

void capture_free(struct capture *capture)
{
    if (!capture) {
        return;
    }
    struct guard *guard = capture->guard;
    capture->closing = true;
    if (capture->hold == CAPTURE_LEASED) {
        fcntl(capture->fd, F_SETLEASE, F_UNLCK);
        pthread_mutex_lock(&guard->lock);
        VEC_EACH(item, &guard->leased) {
            if (*item == capture) {
                *item = guard->leased.items[--guard->leased.len];
            }
        }
        pthread_mutex_unlock(&guard->lock);
    }
    fd_close(&capture->fd);
    fd_close(&capture->spool);
    free(capture->sent);
    free(capture->loss);
    free(capture);
}

enum capture_hold capture_hold(const struct capture *capture)
{
    return capture->hold;
}

const struct sighting *capture_sighting(const struct capture *capture)
{
    return &capture->seen;
}

uint64_t capture_device(const struct capture *capture)
{
    return capture->device;
}

bool capture_is_lost(const struct capture *capture)
{
    return capture->lost;
}

void capture_mark_sent(struct capture *capture, int64_t offset)
{
    capture->sent[offset / capture->part_bytes] = true;
}

static int begin_read(struct capture *capture)
{
    pthread_rwlock_rdlock(&capture->lock);
    return capture->spool >= 0 ? capture->spool : capture->fd;
}

static void end_read(struct capture *capture)
{
    pthread_rwlock_unlock(&capture->lock);
}

enum checkpoint_verdict capture_check(struct capture *capture)
{
    enum checkpoint_verdict verdict =
        checkpoint_check(begin_read(capture), capture->seen.stamp.size, NULL);
    end_read(capture);
    return verdict;
}

bool capture_list_shards(struct capture *capture, struct strv *names)
{
    bool ok = checkpoint_list_shards(begin_read(capture), capture->seen.stamp.size, names);
    end_read(capture);
    return ok;
}

static int64_t whole_lines(int fd, int64_t size)
{
    size_t len = (size_t)MIN(size, LONGEST_LINE_BYTES);
    SCOPED(freep) char *tail = xmalloc(len + 1);
    struct error ignored;
    const char *newline = fd_pread_all(fd, tail, len, size - (int64_t)len, &ignored)
                              ? memrchr(tail, '\n', len)
                              : NULL;
    return newline ? size - (int64_t)len + (newline - tail) + 1 : size;
}

int64_t capture_valid_prefix(struct capture *capture, enum layout_growth growth)
{
    int fd = begin_read(capture);
    int64_t size = capture->seen.stamp.size;
    int64_t prefix =
        growth == GROWTH_EVENTS ? tfevents_valid_prefix(fd, size) : whole_lines(fd, size);
    end_read(capture);
    return prefix;
}

static bool read_bytes(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    struct capture *capture = arg;
    int fd = begin_read(capture);
    bool ok = !capture->loss && fd_pread_all(fd, data, len, offset, err);
    if (capture->loss) {
        *err = *capture->loss;
        capture->lost = true;
    } else if (fd == capture->fd ? !is_unchanged(capture)
                                 : capture->spool_has_gaps && is_sent(capture, offset)) {
        ok = lose(capture, err);
    }
    end_read(capture);
    return ok;
}

struct store_source capture_source(struct capture *capture)
{
    return (struct store_source){read_bytes, capture};
}

bool capture_crc32c(struct capture *capture, int64_t size, uint32_t *ret_crc32c, struct error *err)
{
    SCOPED(freep) char *chunk = xmalloc((size_t)MIN(size + 1, CHUNK_BYTES));
    uint32_t crc = 0;
    for (int64_t at = 0; at < size; at += CHUNK_BYTES) {
        size_t len = (size_t)MIN(size - at, CHUNK_BYTES);
        if (!read_bytes(capture, chunk, len, at, err)) {
            return false;
        }
        crc = crc32c_add(crc, chunk, len);
    }
    *ret_crc32c = crc;
    return true;
}

bool capture_secure(struct capture *capture, int64_t size, bool may_grow, struct error *err)
{
    if (capture->hold == CAPTURE_LEASED || capture->spool >= 0) {
        return true;
    }
    capture->may_grow = may_grow;
    SCOPED(fd_close) int spool = -1;
    if (!open_spool(capture->guard, size, &spool, err) ||
        !copy_range(capture->fd, spool, 0, size, err)) {
        return true; /* each read is still checked against the file's size and time */
    }
    /* One long write, or one through a mapping, changes bytes but neither size nor time. */
    uint32_t of_file;
    uint32_t of_copy;
    if (!capture_crc32c(capture, size, &of_file, err)) {
        return false;
    }
    capture->spool = TAKE_FD(spool);
    return capture_crc32c(capture, size, &of_copy, err) &&
           (of_copy == of_file || lose(capture, err));
}
