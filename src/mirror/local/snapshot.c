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
#include "mirror/local/scan.h"
#include "sys/thread.h"

/* Ignored by default, so that it harms no thread that it might reach by mistake. */
#define LEASE_SIGNAL SIGURG

#define WRITER_WAIT_MS (15 * SECOND_MS)
#define CHUNK_BYTES (256 * KIB)
#define SPOOL_STEP_BYTES MIB /* divides every part size */
#define SPOOL_RESERVE_BYTES (16 * MIB)

struct guard {
    char *spool_dir;
    bool use_leases;
    pthread_t thread;
    pid_t tid;
    sem_t started;
    atomic_bool stopping;

    pthread_mutex_t lock; /* guards `leased`, and is held while one of them is spooled */
    VEC(struct snapshot *) leased;
};

struct spool {
    atomic_int users;
    int fd;
    int64_t size;
};

struct snapshot {
    struct guard *guard;
    int fd;
    enum snapshot_hold hold;
    struct file_status seen;
    uint64_t device;
    bool may_grow;
    int64_t part_bytes;
    atomic_bool *sent; /* by part */
    atomic_bool closing;
    atomic_bool lost;

    pthread_rwlock_t lock; /* guards these; held for reading during a read */
    struct spool *spool;
    int64_t offset; /* in the spool */
    bool spool_has_gaps;
    struct error *loss;
};

static bool is_unchanged(const struct snapshot *snapshot)
{
    struct stat st;
    if (fstat(snapshot->fd, &st) < 0) {
        return false;
    }
    /* Not by ctime, which a rename or an unlink changes too. */
    struct file_version now = scan_describe(&st).version;
    const struct file_version *then = &snapshot->seen.version;
    return now.size == then->size ? now.mtime_ns == then->mtime_ns
                                  : snapshot->may_grow && now.size > then->size;
}

static bool lose(struct snapshot *snapshot, struct error *err)
{
    snapshot->lost = true;
    return error_set(err, ERROR_CONFLICT, "it changed while it was being read");
}

void spool_release(struct spool *spool)
{
    if (spool && --spool->users == 0) {
        fd_close(&spool->fd);
        free(spool);
    }
}

static void spool_releasep(struct spool **spool)
{
    spool_release(*spool);
}

/* Makes `*spool` if it is NULL, provided that the disk has room for `size` more bytes. */
static bool open_spool(const struct guard *guard, int64_t size, struct spool **spool,
                       struct error *err)
{
    struct statvfs disk;
    if (statvfs(guard->spool_dir, &disk) == 0 &&
        disk.f_bavail * disk.f_frsize <
            (uint64_t)(size + MIN(size + (*spool ? (*spool)->size : 0), SPOOL_RESERVE_BYTES))) {
        return error_errno(err, ENOSPC, "copy %s to %s", units_size(size).text, guard->spool_dir);
    }
    int fd = -1;
    if (!*spool && fs_open_nameless(guard->spool_dir, &fd, err)) {
        *spool = xmalloc(sizeof(**spool));
        **spool = (struct spool){.users = 1, .fd = fd};
    }
    return *spool != NULL;
}

static bool copy_range(int from, int to, int64_t offset, int64_t end, int64_t shift,
                       struct error *err)
{
    off_t in = offset;
    off_t out = offset + shift;
    while (in < end && copy_file_range(from, &in, to, &out, (size_t)(end - in), 0) > 0) {
    }
    SCOPED(freep) char *chunk = in < end ? xmalloc(CHUNK_BYTES) : NULL;
    for (size_t len; in < end; in += (off_t)len) {
        len = (size_t)MIN(end - in, CHUNK_BYTES);
        if (!fd_pread_all(from, chunk, len, in, err) ||
            !fd_pwrite_all(to, chunk, len, in + shift, err)) {
            return false;
        }
    }
    return true;
}

static bool is_sent(const struct snapshot *snapshot, int64_t offset)
{
    return snapshot->sent[offset / snapshot->part_bytes];
}

static bool spool_unsent(struct snapshot *snapshot, int64_t deadline_ms, struct spool **spool,
                         struct error *err)
{
    int64_t size = snapshot->seen.version.size;
    int64_t unsent = 0;
    for (int64_t at = 0; at < size; at += snapshot->part_bytes) {
        unsent += is_sent(snapshot, at) ? 0 : MIN(size - at, snapshot->part_bytes);
    }
    if (!open_spool(snapshot->guard, unsent, spool, err)) {
        return false;
    }
    for (int64_t at = 0; at < size; at += SPOOL_STEP_BYTES) {
        if (snapshot->closing || clock_now_ms() > deadline_ms) {
            return error_set(err, ERROR_TRANSIENT,
                             "a copy would have kept its writer waiting over %s",
                             units_time(WRITER_WAIT_MS).text);
        }
        if (!is_sent(snapshot, at) &&
            !copy_range(snapshot->fd, (*spool)->fd, at, MIN(at + SPOOL_STEP_BYTES, size), 0, err)) {
            return error_wrap(err, "copy to %s", snapshot->guard->spool_dir);
        }
    }
    /* The kernel ends a lease by itself if we were stopped for long. */
    return is_unchanged(snapshot) || lose(snapshot, err);
}

static void yield_to_writer(struct snapshot *snapshot, int64_t deadline_ms)
{
    SCOPED(spool_releasep) struct spool *spool = NULL;
    struct error err;
    bool saved = spool_unsent(snapshot, deadline_ms, &spool, &err);
    pthread_rwlock_wrlock(&snapshot->lock);
    if (saved) {
        snapshot->spool = TAKE(spool);
        snapshot->spool_has_gaps = true;
    } else {
        (void)error_wrap(&err, "it was rewritten during its upload");
        snapshot->loss = xmalloc(sizeof(err));
        *snapshot->loss = err;
    }
    pthread_rwlock_unlock(&snapshot->lock);
    fcntl(snapshot->fd, F_SETLEASE, F_UNLCK);
}

bool snapshot_is_wanted(const struct snapshot *snapshot)
{
    return snapshot->hold == SNAPSHOT_LEASED && fcntl(snapshot->fd, F_GETLEASE) != F_RDLCK;
}

/* One signal may stand for several leases, and more may break as we copy: all share one deadline.
 */
static void serve_writers(struct guard *guard)
{
    int64_t deadline_ms = clock_now_ms() + WRITER_WAIT_MS;
    pthread_mutex_lock(&guard->lock);
    for (size_t i = 0; i < guard->leased.len;) {
        struct snapshot *snapshot = guard->leased.items[i++];
        if (!snapshot->closing && snapshot_is_wanted(snapshot)) {
            guard->leased.items[i - 1] = guard->leased.items[--guard->leased.len];
            yield_to_writer(snapshot, deadline_ms);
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

static enum snapshot_hold take_lease(const struct guard *guard, int fd, int64_t chase_ms)
{
    if (!guard->use_leases || fcntl(fd, F_SETSIG, LEASE_SIGNAL) < 0 ||
        fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, guard->tid}) < 0) {
        return SNAPSHOT_UNLEASED;
    }
    /* A writer in a tight loop leaves only microseconds, too few to wait for an event. */
    for (int64_t until_ms = clock_now_ms() + chase_ms; fcntl(fd, F_SETLEASE, F_RDLCK) < 0;) {
        if (errno != EAGAIN) {
            return SNAPSHOT_UNLEASED;
        }
        if (clock_now_ms() >= until_ms) {
            return SNAPSHOT_BUSY;
        }
        sched_yield();
    }
    return SNAPSHOT_LEASED;
}

static bool open_regular(int root, const char *path, const char *source, int *fd, struct error *err)
{
    SCOPED(fd_close) int dir = -1;
    struct stat st;
    if (scan_open_parent(root, path, source, &dir, err)) {
        *fd =
            openat(dir, path_base(source ?: path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    }
    if (*fd < 0 && root >= 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP) {
        return error_errno(err, errno, "cannot be read");
    }
    return (*fd >= 0 && fstat(*fd, &st) == 0 && S_ISREG(st.st_mode)) ||
           error_set(err, ERROR_NOT_FOUND, "it is gone");
}

bool snapshot_open(struct guard *guard, const struct snapshot_request *request,
                   struct snapshot **ret_snapshot, struct error *err)
{
    SCOPED(fd_close) int fd = -1;
    if (!open_regular(request->root, request->path, request->source, &fd, err)) {
        return false;
    }
    /* No lease is taken while the guard is too busy to give it up. */
    pthread_mutex_lock(&guard->lock);
    enum snapshot_hold hold = take_lease(guard, fd, request->chase_ms);
    struct stat st;
    if (fstat(fd, &st) < 0) {
        pthread_mutex_unlock(&guard->lock);
        return error_errno(err, errno, "cannot be read");
    }
    struct snapshot *snapshot = xmalloc(sizeof(*snapshot));
    *snapshot = (struct snapshot){.guard = guard,
                                  .fd = TAKE_FD(fd),
                                  .hold = hold,
                                  .seen = scan_describe(&st),
                                  .device = st.st_dev,
                                  .part_bytes = store_part_size(st.st_size),
                                  .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    snapshot->sent = xcalloc((size_t)(st.st_size / snapshot->part_bytes + 1), sizeof(atomic_bool));
    if (hold == SNAPSHOT_LEASED && !request->is_gate) {
        VEC_PUSH(&guard->leased, snapshot);
    }
    pthread_mutex_unlock(&guard->lock);
    *ret_snapshot = snapshot;
    return true;
}

void snapshot_open_gate(struct snapshot *snapshot)
{
    struct guard *guard = snapshot->guard;
    pthread_mutex_lock(&guard->lock);
    VEC_PUSH(&guard->leased, snapshot);
    pthread_mutex_unlock(&guard->lock);
    pthread_kill(guard->thread, LEASE_SIGNAL);
}

static void close_file(struct snapshot *snapshot)
{
    struct guard *guard = snapshot->guard;
    snapshot->closing = true;
    if (snapshot->hold == SNAPSHOT_LEASED && snapshot->fd >= 0) {
        fcntl(snapshot->fd, F_SETLEASE, F_UNLCK);
        pthread_mutex_lock(&guard->lock);
        for (size_t i = guard->leased.len; i-- > 0;) {
            if (guard->leased.items[i] == snapshot) {
                guard->leased.items[i] = guard->leased.items[--guard->leased.len];
                break;
            }
        }
        pthread_mutex_unlock(&guard->lock);
    }
    fd_close(&snapshot->fd);
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot) {
        return;
    }
    close_file(snapshot);
    spool_release(snapshot->spool);
    free(snapshot->sent);
    free(snapshot->loss);
    free(snapshot);
}

enum snapshot_hold snapshot_hold(const struct snapshot *snapshot)
{
    return snapshot->hold;
}

const struct file_status *snapshot_file_status(const struct snapshot *snapshot)
{
    return &snapshot->seen;
}

uint64_t snapshot_device(const struct snapshot *snapshot)
{
    return snapshot->device;
}

bool snapshot_is_lost(const struct snapshot *snapshot)
{
    return snapshot->lost;
}

void snapshot_mark_sent(struct snapshot *snapshot, int64_t offset)
{
    snapshot->sent[offset / snapshot->part_bytes] = true;
}

void snapshot_forget_sent(struct snapshot *snapshot)
{
    pthread_mutex_lock(&snapshot->guard->lock);
    for (int64_t at = 0; !snapshot->spool_has_gaps && at <= snapshot->seen.version.size;
         at += snapshot->part_bytes) {
        snapshot->sent[at / snapshot->part_bytes] = false;
    }
    pthread_mutex_unlock(&snapshot->guard->lock);
}

int snapshot_begin_read(struct snapshot *snapshot, int64_t *ret_offset)
{
    pthread_rwlock_rdlock(&snapshot->lock);
    *ret_offset = snapshot->offset;
    return snapshot->spool ? snapshot->spool->fd : snapshot->fd;
}

void snapshot_end_read(struct snapshot *snapshot)
{
    pthread_rwlock_unlock(&snapshot->lock);
}

static bool read_bytes(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    struct snapshot *snapshot = arg;
    int64_t start;
    int fd = snapshot_begin_read(snapshot, &start);
    bool ok = !snapshot->loss && fd_pread_all(fd, data, len, start + offset, err);
    if (snapshot->loss) {
        *err = *snapshot->loss;
        snapshot->lost = true;
    } else if (fd == snapshot->fd ? !is_unchanged(snapshot)
                                  : snapshot->spool_has_gaps && is_sent(snapshot, offset)) {
        ok = lose(snapshot, err);
    }
    snapshot_end_read(snapshot);
    return ok;
}

bool snapshot_set_down(struct snapshot *snapshot, struct spool **spool)
{
    struct error ignored;
    int64_t size = snapshot->seen.version.size;
    int64_t start;
    int from = snapshot_begin_read(snapshot, &start);
    bool ok = !snapshot->loss && open_spool(snapshot->guard, size, spool, &ignored) &&
              copy_range(from, (*spool)->fd, 0, size, (*spool)->size, &ignored) &&
              (from != snapshot->fd || is_unchanged(snapshot));
    snapshot_end_read(snapshot);
    if (ok) {
        close_file(snapshot);
        free(TAKE(snapshot->loss));
        spool_release(TAKE_AND_SET(snapshot->spool, *spool));
        snapshot->spool_has_gaps = false;
        snapshot->offset = (*spool)->size;
        (*spool)->size += size;
        (*spool)->users++;
    }
    return ok;
}

struct store_source snapshot_source(struct snapshot *snapshot)
{
    return (struct store_source){.read = read_bytes, .arg = snapshot};
}

bool snapshot_crc32c(struct snapshot *snapshot, int64_t size, uint32_t *ret_crc32c,
                     struct error *err)
{
    SCOPED(freep) char *chunk = xmalloc((size_t)MIN(size + 1, CHUNK_BYTES));
    uint32_t crc = 0;
    for (int64_t at = 0; at < size; at += CHUNK_BYTES) {
        size_t len = (size_t)MIN(size - at, CHUNK_BYTES);
        if (!read_bytes(snapshot, chunk, len, at, err)) {
            return false;
        }
        crc = crc32c_add(crc, chunk, len);
    }
    *ret_crc32c = crc;
    return true;
}

/* One long write, or one through a mapping, changes bytes but neither size nor time. So only a
 * comparison shows whether the copy is of one instant. */
bool snapshot_copy(struct snapshot *snapshot, int64_t size, bool *ret_is_exact, struct error *err)
{
    SCOPED(spool_releasep) struct spool *spool = NULL;
    if (!open_spool(snapshot->guard, size, &spool, err) ||
        !copy_range(snapshot->fd, spool->fd, 0, size, 0, err)) {
        return false;
    }
    uint32_t of_file;
    uint32_t of_copy;
    bool is_read = snapshot_crc32c(snapshot, size, &of_file, err);
    snapshot->spool = TAKE(spool);
    free(TAKE(snapshot->loss));
    snapshot->lost = false;
    *ret_is_exact = is_read && snapshot_crc32c(snapshot, size, &of_copy, err) && of_copy == of_file;
    return true;
}

bool snapshot_secure(struct snapshot *snapshot, int64_t size, bool may_grow, struct error *err)
{
    if (snapshot->hold == SNAPSHOT_LEASED || snapshot->spool) {
        return true;
    }
    snapshot->may_grow = may_grow;
    bool is_exact;
    /* Without a copy, each read is still checked against the file's size and time. */
    return !snapshot_copy(snapshot, size, &is_exact, err) || is_exact || lose(snapshot, err);
}
