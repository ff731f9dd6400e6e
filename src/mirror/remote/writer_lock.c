#include "mirror/remote/writer_lock.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "formats/crc.h"
#include "sys/proctree.h"
#include "sys/thread.h"

#define RENEW_MS (10 * SECOND_MS)
#define TRUSTED_MS (15 * SECOND_MS)
#define CLOCK_SKEW_MS (5 * MINUTE_MS)

enum {
    MAX_RECENT_BYTES = 16 * 1024,
    MAX_SEGMENTS = 64,
    SPARE_RECORDS = 64,
    LOCK_POLL_MS = 5,
};

struct writer_lock {
    struct store *store;
    struct commit_log *records;
    struct writer_id self;
    _Atomic int64_t names;
    atomic_bool replaced;

    pthread_mutex_t lock; /* guards the head in `records` and these, also during a request */
    int64_t turn;
    /* By clock_boot_ms, when the last good write began; 0 if a later one may have arrived. */
    int64_t written_ms;
    struct writer_id usurper;

    bool renewing;
    pthread_t renewer;
    sem_t stop;
    struct progress renewal;
};

struct writer_id writer_lock_identify(void)
{
    struct writer_id self = {.pid = getpid(), .started = proctree_start_time(getpid())};
    snprintf(self.id, sizeof(self.id), "%016" PRIx64, random_number());
    gethostname(self.host, sizeof(self.host) - 1);

    SCOPED(buf_done) struct buf boot = {0};
    struct error ignored;
    struct stat space;
    if (fs_read("/proc/sys/kernel/random/boot_id", 64, &boot, &ignored) &&
        stat("/proc/self/ns/pid", &space) == 0) {
        snprintf(self.pid_space, sizeof(self.pid_space), "%.36s/%ju", buf_str(&boot),
                 (uintmax_t)space.st_ino);
    }
    return self;
}

bool writer_lock_refuse(const struct store *store, const struct writer_id *other, const char *deed,
                        struct error *err)
{
    SCOPED(freep) char *location = store_locate(store, "");
    SCOPED(freep) char *host = utf8_printable(other->host);
    SCOPED(freep)
    char *who = other->id[0] ? xasprintf(" (pid %" PRId64 " on %s)", other->pid, host) : NULL;
    return error_set(err, ERROR_CONFLICT,
                     "another writer%s %s %s; stop it, or give this one a prefix of its own",
                     who ?: "", deed, location);
}

enum writer_life writer_lock_judge(const struct writer_id *writer)
{
    struct writer_id self = writer_lock_identify();
    bool is_near = self.pid_space[0] && str_eq(writer->pid_space, self.pid_space) &&
                   writer->pid == (pid_t)writer->pid;
    int64_t started = is_near ? proctree_start_time((pid_t)writer->pid) : -1;
    if (started < 0) {
        return WRITER_UNKNOWN;
    }
    return started != writer->started || writer->pid == self.pid ? WRITER_DEAD : WRITER_ALIVE;
}

bool writer_lock_is_long_lapsed(const struct store_object *head)
{
    return clock_wall_ms() - head->modified_ms > WRITER_LOCK_LAPSE_MS + CLOCK_SKEW_MS;
}

void writer_lock_tell_of_wait(const struct writer_id *other)
{
    SCOPED(freep) char *host = utf8_printable(other->host);
    log_info("waiting up to %s to see whether the last writer, on %s, is still alive",
             units_time(WRITER_LOCK_LAPSE_MS).text, host);
}

/* Waits for as long as a live writer would take to renew its lock. */
static bool watch_claim(struct store *store, struct progress *progress,
                        const struct commit_log *records, struct error *err)
{
    writer_lock_tell_of_wait(&records->head.writer);
    for (int64_t until_ms = clock_now_ms() + WRITER_LOCK_LAPSE_MS; clock_now_ms() < until_ms;) {
        for (int slice = 0; slice < 10 && !progress->cancelled; slice++) {
            clock_sleep_ms(100);
            progress_touch(progress);
        }
        SCOPED(head_done) struct head head = {0};
        if (!progress_check(progress, err) || !head_read(store, progress, &head, NULL, err)) {
            return err->kind == ERROR_NOT_FOUND;
        }
        if (head.turn != records->head.turn) {
            return !head.writer.id[0] ||
                   writer_lock_refuse(store, &head.writer, "is mirroring to", err);
        }
    }
    return true;
}

bool writer_lock_await_vacancy(struct store *store, struct progress *progress,
                               struct commit_log *records, struct error *err)
{
    if (!commit_log_load(store, progress, records, err)) {
        return false;
    }
    struct writer_id other = records->head.writer;
    if (!other.id[0] || records->head.pool) {
        return true;
    }
    enum writer_life life = writer_lock_judge(&other);
    if (life != WRITER_UNKNOWN) {
        return life == WRITER_DEAD || writer_lock_refuse(store, &other, "is mirroring to", err);
    }
    if (writer_lock_is_long_lapsed(&records->object)) {
        return true;
    }
    int64_t turn = records->head.turn;
    if (!watch_claim(store, progress, records, err) ||
        !commit_log_load(store, progress, records, err)) {
        return false;
    }
    return !records->head.writer.id[0] || records->head.turn == turn ||
           writer_lock_refuse(store, &records->head.writer, "is mirroring to", err);
}

static bool try_lock(struct writer_lock *lock, struct progress *progress, struct error *err)
{
    while (pthread_mutex_trylock(&lock->lock) != 0) {
        if (!progress_sleep(progress, LOCK_POLL_MS, err)) {
            return false;
        }
    }
    return true;
}

/* After a refused write, finds out whether the head is one of our own whose answer was lost. */
static bool reread_head(struct writer_lock *lock, const struct buf *sent, struct progress *progress,
                        bool *ret_arrived, struct error *err)
{
    SCOPED(head_done) struct head found = {0};
    struct store_object object;
    if (!head_read(lock->store, progress, &found, &object, err) && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    SCOPED(buf_done) struct buf text = {0};
    head_format(&found, &text);
    *ret_arrived = str_eq(buf_str(&text), buf_str(sent));
    if (*ret_arrived || str_eq(found.writer.id, lock->self.id)) {
        lock->records->exist = true;
        lock->records->object = object;
    } else if (found.turn == 0 || !str_eq(object.etag, lock->records->object.etag)) {
        lock->usurper = found.writer;
        lock->replaced = true;
    }
    return true;
}

static bool write_head(struct writer_lock *lock, struct head *head, struct progress *progress,
                       struct error *err)
{
    struct commit_log *records = lock->records;
    head->turn = ++lock->turn;
    SCOPED(buf_done) struct buf text = {0};
    head_format(head, &text);
    int64_t began_ms = clock_boot_ms();
    lock->written_ms = 0;
    for (bool arrived = false; !lock->replaced;) {
        struct store_condition unchanged = {!records->exist,
                                            records->exist ? records->object.etag : NULL};
        struct store_object object;
        if (commit_log_write(lock->store, COMMIT_LOG_HEAD, text.data, text.len, &unchanged,
                             progress, &object, err)) {
            records->exist = arrived = true;
            records->object = object;
        } else if ((err->kind != ERROR_CONFLICT && err->kind != ERROR_NOT_FOUND) ||
                   !reread_head(lock, &text, progress, &arrived, err)) {
            return false;
        }
        if (arrived) {
            lock->written_ms = began_ms;
            return true;
        }
        if (!lock->replaced && clock_boot_ms() - began_ms > WRITER_LOCK_LAPSE_MS) {
            return error_set(err, ERROR_TRANSIENT, "the store keeps refusing the commit");
        }
        clock_sleep_ms(LOCK_POLL_MS);
    }
    return writer_lock_refuse(lock->store, &lock->usurper, "has taken over", err);
}

static bool renew(struct writer_lock *lock, int64_t older_than_ms, struct progress *progress,
                  struct error *err)
{
    if (!try_lock(lock, progress, err)) {
        return false;
    }
    bool ok = true;
    /* A write that took long proves nothing about now. */
    while (ok && (lock->written_ms == 0 || clock_boot_ms() - lock->written_ms > older_than_ms)) {
        ok = write_head(lock, &lock->records->head, progress, err);
        older_than_ms = TRUSTED_MS;
    }
    pthread_mutex_unlock(&lock->lock);
    return ok;
}

bool writer_lock_confirm(struct writer_lock *lock, struct progress *progress, struct error *err)
{
    return renew(lock, TRUSTED_MS, progress, err);
}

bool writer_lock_renew(struct writer_lock *lock, struct progress *progress, struct error *err)
{
    return renew(lock, -1, progress, err);
}

static void *keep_claim(void *arg)
{
    struct writer_lock *lock = arg;
    while (!lock->replaced) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec++;
        if (sem_clockwait(&lock->stop, CLOCK_MONOTONIC, &until) == 0) {
            break;
        }
        struct error ignored; /* the next commit meets the same trouble, and reports it */
        progress_set_idle_timeout(&lock->renewal, RENEW_MS);
        renew(lock, RENEW_MS, &lock->renewal, &ignored);
    }
    return NULL;
}

static void stop_renewing(struct writer_lock *lock)
{
    if (TAKE_AND_SET(lock->renewing, false)) {
        lock->renewal.cancelled = true;
        sem_post(&lock->stop);
        pthread_join(lock->renewer, NULL);
    }
}

void writer_lock_free(struct writer_lock *lock)
{
    if (lock) {
        stop_renewing(lock);
        sem_destroy(&lock->stop);
        free(lock);
    }
}

char *writer_lock_new_name(struct writer_lock *lock)
{
    return xasprintf("%s-%" PRId64, lock->self.id, ++lock->names);
}

bool writer_lock_is_replaced(const struct writer_lock *lock)
{
    return lock->replaced;
}

bool writer_lock_uses_segment(struct writer_lock *lock, const char *name)
{
    /* Only the caller's thread changes the list. */
    VEC_EACH(segment, &lock->records->head.segments) {
        if (str_eq(segment->name, name)) {
            return true;
        }
    }
    return false;
}

/* Moves the recent records of `head` into a segment, if they are too many to go with each write. */
static bool spill(struct writer_lock *lock, struct head *head, struct progress *progress,
                  struct error *err)
{
    if (head->recent.len <= MAX_RECENT_BYTES) {
        return true;
    }
    SCOPED(freep) char *name = writer_lock_new_name(lock);
    SCOPED(freep) char *key = xasprintf(COMMIT_LOG_JOURNAL "%s", name);
    SCOPED(buf_done) struct buf text = TAKE_AND_SET(head->recent, (struct buf){0});
    struct segment segment = {.crc32c = crc32c_add(0, text.data, text.len)};
    snprintf(segment.name, sizeof(segment.name), "%s", name);
    VEC_PUSH(&head->segments, segment);
    return commit_log_write(lock->store, key, text.data, text.len, NULL, progress, NULL, err);
}

/* Starts `head` afresh from the manifest, with no segment much larger than a megabyte. */
static bool rebase(struct writer_lock *lock, struct head *head, struct progress *progress,
                   struct error *err)
{
    const struct map *entries = &lock->records->manifest.entries;
    head->record_count = (int64_t)entries->len;
    MAP_EACH(item, entries) {
        manifest_format_record(&head->recent, item->key, item->value);
        if (head->recent.len > MIB && !spill(lock, head, progress, err)) {
            return false;
        }
    }
    return true;
}

static bool extend(struct writer_lock *lock, struct head *next, struct progress *progress,
                   struct error *err)
{
    const struct head *head = &lock->records->head;
    size_t live = lock->records->manifest.entries.len;
    if (head->record_count > (int64_t)(2 * live + SPARE_RECORDS) ||
        head->segments.len > MAX_SEGMENTS + live / 2000) {
        return rebase(lock, next, progress, err);
    }
    VEC_EACH(segment, &head->segments) {
        VEC_PUSH(&next->segments, *segment);
    }
    next->record_count = head->record_count;
    buf_add(&next->recent, buf_str(&head->recent), head->recent.len);
    return true;
}

bool writer_lock_commit(struct writer_lock *lock, const struct buf *text, size_t count,
                        json_t *pool, struct strv *garbage, struct progress *progress,
                        struct error *err)
{
    struct head *head = &lock->records->head;
    SCOPED(head_done)
    struct head next = {
        .commit = head->commit + (count > 0), .writer = lock->self, .pool = json_incref(pool)};
    bool ok = extend(lock, &next, progress, err);
    buf_add(&next.recent, buf_str(text), text->len);
    next.record_count += (int64_t)count;
    ok = ok && spill(lock, &next, progress, err) && try_lock(lock, progress, err);
    if (ok) {
        ok = write_head(lock, &next, progress, err);
        if (ok) {
            next = TAKE_AND_SET(*head, next);
        }
        pthread_mutex_unlock(&lock->lock);
    }
    VEC_EACH(segment, &next.segments) {
        if (!writer_lock_uses_segment(lock, segment->name)) {
            strv_addf(garbage, COMMIT_LOG_JOURNAL "%s", segment->name);
        }
    }
    return ok;
}

bool writer_lock_take(struct store *store, struct commit_log *records, uint32_t mark,
                      struct progress *progress, struct writer_lock **ret_lock, struct error *err)
{
    struct writer_lock *lock = xmalloc(sizeof(*lock));
    *lock = (struct writer_lock){.store = store,
                                 .records = records,
                                 .self = writer_lock_identify(),
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .turn = records->head.turn};
    lock->self.mark = mark;
    sem_init(&lock->stop, 0, 0);
    progress_init(&lock->renewal, RENEW_MS);
    struct head *head = &records->head;
    head->writer = lock->self;
    if ((!records->exist &&
         !(rebase(lock, head, progress, err) && spill(lock, head, progress, err))) ||
        !write_head(lock, head, progress, err)) {
        writer_lock_free(lock);
        return false;
    }
    lock->renewing = true;
    lock->renewer = thread_start(keep_claim, lock);
    *ret_lock = lock;
    return true;
}

bool writer_lock_release(struct writer_lock *lock, struct progress *progress, struct error *err)
{
    stop_renewing(lock);
    struct head *head = &lock->records->head;
    if (head->commit > 0 || head->pool) {
        head->writer = (struct writer_id){0};
        return write_head(lock, head, progress, err);
    }
    SCOPED(strv_done) struct strv first = {0};
    SCOPED(strv_done) struct strv rest = {0};
    strv_add(&first, COMMIT_LOG_HEAD);
    VEC_EACH(segment, &head->segments) {
        strv_addf(&rest, COMMIT_LOG_JOURNAL "%s", segment->name);
    }
    return writer_lock_confirm(lock, progress, err) &&
           store_delete(lock->store, &first, progress, err) &&
           store_delete(lock->store, &rest, progress, err);
}
