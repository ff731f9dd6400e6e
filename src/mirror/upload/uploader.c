#include "mirror/upload/uploader.h"

#include "base/str.h"
#include "base/utf8.h"
#include "mirror/upload/skip.h"
#include "sys/worker.h"

enum { SEAT_POLL_MS = 50, THIN_POLL_MS = 50, TURN_POLL_MS = 2 };

struct uploader {
    struct uploader_options options;
    struct worker *worker;
    struct worker *thinner; /* shortens the queue while the worker sends, or pauses */

    /* Its holder may read and join the whole captures that wait. It is taken before `lock`. */
    pthread_mutex_t thinning;
    atomic_bool wants_next; /* the worker waits for `thinning`, so the thinner must not begin */

    /* The worker's own. */
    struct nan_judge judge;
    int64_t judged_batch;
    bool began_ahead;
    struct map missing;  /* the paths of saves whose last captured versions were lost */
    struct map reserved; /* for the capture that is being sent */

    pthread_mutex_t lock; /* guards the rest */
    VEC(struct capture *) queue;
    bool is_sending; /* the first of the queue, which is then the worker's */
    struct map lost;
    int64_t sent_serial;
    int64_t sent_wall_ms;
};

/* A whole save is skipped only for a later one, and only if skip_is_harmless. Hosts keep the saves
 * whose counts are the roundest in binary, so that however their speeds differ, they send some of
 * the same. */
static bool may_absorb(const struct uploader *uploader, const struct capture *capture,
                       const struct capture *earlier)
{
    return str_eq(capture->dir, earlier->dir) &&
           (!earlier->part.is_whole ||
            (capture->part.is_whole && capture->spared != earlier->part.serial &&
             (uploader->options.hosts <= 1 || capture->count == earlier->count ||
              (earlier->count & -earlier->count) <= (capture->count & -capture->count))));
}

void uploader_push(struct uploader *uploader, struct capture *capture)
{
    pthread_mutex_lock(&uploader->lock);
    while (uploader->queue.len > uploader->is_sending) {
        struct capture *last = uploader->queue.items[uploader->queue.len - 1];
        if (last->part.is_whole || !may_absorb(uploader, capture, last)) {
            break;
        }
        capture_absorb(capture, uploader->queue.items[--uploader->queue.len]);
    }
    bool follows_another = uploader->queue.len > uploader->is_sending;
    VEC_PUSH(&uploader->queue, capture);
    pthread_mutex_unlock(&uploader->lock);
    worker_wake(uploader->worker);
    if (follows_another) {
        worker_wake(uploader->thinner);
    }
}

static void dequeue(struct uploader *uploader, const struct capture *capture)
{
    size_t kept = 0;
    VEC_EACH(item, &uploader->queue) {
        if (*item != capture) {
            uploader->queue.items[kept++] = *item;
        }
    }
    uploader->queue.len = kept;
}

/* Returns the index of the newest capture, up to that serial, that may absorb the one before it; or
 * 0 if there is none. */
static size_t find_absorber(const struct uploader *uploader, int64_t last_serial)
{
    struct capture *const *queue = uploader->queue.items;
    for (size_t i = uploader->queue.len; i-- > 1U + uploader->is_sending;) {
        if (queue[i]->part.serial <= last_serial && may_absorb(uploader, queue[i], queue[i - 1])) {
            return i;
        }
    }
    return 0;
}

/* Joins the captures that wait. The caller holds `thinning`. Captures that come meanwhile are left
 * for the next call, so that a quick script cannot keep the worker from sending. */
static void thin_queue(struct uploader *uploader, struct progress *progress)
{
    pthread_mutex_lock(&uploader->lock);
    size_t len = uploader->queue.len;
    int64_t last_serial = len > 0 ? uploader->queue.items[len - 1]->part.serial : 0;
    for (size_t i; (i = find_absorber(uploader, last_serial)) > 0;) {
        struct capture *earlier = uploader->queue.items[i - 1];
        struct capture *later = uploader->queue.items[i];
        bool is_skipped = !earlier->part.is_whole;
        if (!is_skipped) {
            pthread_mutex_unlock(&uploader->lock);
            is_skipped = skip_is_harmless(&uploader->options.site, earlier, later, progress);
            pthread_mutex_lock(&uploader->lock);
        }
        if (is_skipped) {
            dequeue(uploader, earlier);
            capture_absorb(later, earlier);
        } else {
            later->spared = earlier->part.serial;
        }
    }
    pthread_mutex_unlock(&uploader->lock);
}

static bool thin(void *arg, struct progress *progress, int64_t *due_ms, struct error *err)
{
    (void)err;
    struct uploader *uploader = arg;
    if (uploader->wants_next) {
        *due_ms = clock_now_ms() + THIN_POLL_MS;
        return true;
    }
    pthread_mutex_lock(&uploader->thinning);
    thin_queue(uploader, progress);
    pthread_mutex_unlock(&uploader->thinning);
    return true;
}

/* At the end, new files skip their side copies, which would at once be copied and deleted. */
static void reserve_paths(struct uploader *uploader, const struct capture *capture,
                          struct progress *progress)
{
    const struct upload_site *site = &uploader->options.site;
    if (!site->committer || !capture->is_last || !capture->part.is_whole ||
        part_is_loose(capture->part.serial) || capture->is_loss_nan) {
        return;
    }
    MAP_EACH(item, &capture->files) {
        struct error ignored;
        if (((const struct captured_file *)item->value)->entry.type == ENTRY_FILE &&
            store_key_valid(site->store, item->key, &ignored)) {
            map_put(&uploader->reserved, item->key, NULL);
        }
    }
    if (uploader->reserved.len > 0 &&
        !committer_reserve(site->committer, &uploader->reserved, progress)) {
        map_done(&uploader->reserved);
    }
}

static void judge_part(struct uploader *uploader, const struct capture *capture, struct part *part)
{
    MAP_EACH(item, &capture->files) {
        const struct captured_file *file = item->value;
        nan_judge_add(&uploader->judge, file->path, file->is_sent ? &file->entry.counts : NULL);
        if (file->is_lost) {
            map_put(&uploader->missing, file->path, NULL);
        } else {
            map_remove(&uploader->missing, file->path);
        }
    }
    const struct map_entry *missing = map_next(&uploader->missing, NULL);
    if (missing) {
        SCOPED(freep) char *name = utf8_printable(missing->key);
        free(TAKE_AND_SET(part->note, xasprintf("%s changed before it could be stored", name)));
        part->is_whole = false;
    }
    bool is_new =
        part->is_whole && TAKE_AND_SET(uploader->judged_batch, part->batch) != part->batch;
    char *why =
        part->is_whole ? nan_judge_weigh(&uploader->judge, capture->is_loss_nan, is_new) : NULL;
    if (why) {
        free(TAKE_AND_SET(part->note, why));
        part->is_nan = true;
    }
}

static bool offer(struct uploader *uploader, const struct upload_site *site,
                  const struct capture *capture, struct progress *progress, struct error *err)
{
    SCOPED(manifest_done) struct manifest records = {0};
    MAP_EACH(item, &capture->files) {
        const struct captured_file *file = item->value;
        if (file->is_sent || file->entry.type != ENTRY_FILE) {
            struct entry copy = entry_copy(&file->entry);
            manifest_apply(&records, file->path, &copy);
        }
    }
    SCOPED(part_done) struct part part = part_copy(&capture->part);
    SCOPED(freep) char *name = record_name_new(site->origin);
    if (records.entries.len > 0 &&
        !segments_write(uploader->options.segments, name, &records, &part.records, progress, err)) {
        return false;
    }
    if (!part_is_loose(part.serial)) {
        judge_part(uploader, capture, &part);
    }
    if (!part_is_loose(part.serial) || part.records.len > 0) {
        committer_offer(site->committer, &part, capture->bytes, capture->since_ms);
    }
    if (!capture->is_last) {
        committer_wake(site->committer);
    }
    return true;
}

static void conclude(struct uploader *uploader, struct capture *capture, struct map *problems)
{
    pthread_mutex_lock(&uploader->lock);
    MAP_EACH(item, &capture->files) {
        if (((const struct captured_file *)item->value)->is_lost) {
            free(map_put(&uploader->lost, item->key, map_remove(problems, item->key)));
        }
    }
    uploader->sent_serial = capture->part.serial;
    uploader->sent_wall_ms = clock_wall_ms();
    dequeue(uploader, capture);
    uploader->is_sending = false;
    pthread_mutex_unlock(&uploader->lock);
    map_done(&uploader->reserved);
    capture_free(capture);
}

/* After a failure, a newer save need not wait for the rest of this one. */
static void requeue(struct uploader *uploader)
{
    pthread_mutex_lock(&uploader->lock);
    uploader->is_sending = false;
    bool has_newer = uploader->queue.len > 1;
    pthread_mutex_unlock(&uploader->lock);
    map_done(&uploader->reserved);
    if (has_newer) {
        worker_wake(uploader->thinner);
    }
}

/* Returns the capture that is to be sent now, or NULL. */
static struct capture *take_next(struct uploader *uploader, struct progress *progress,
                                 int64_t *due_ms)
{
    uploader->wants_next = true;
    while (pthread_mutex_trylock(&uploader->thinning) != 0) {
        /* A last flush must not take the thinner's reading for a store that is silent. */
        progress_touch(progress);
        clock_sleep_ms(TURN_POLL_MS);
    }
    uploader->wants_next = false;
    thin_queue(uploader, progress);
    pthread_mutex_lock(&uploader->lock);
    struct capture *capture = uploader->queue.len > 0 ? uploader->queue.items[0] : NULL;
    *due_ms = !capture ? NEVER_MS : uploader->queue.len > 1 ? 0 : capture->due_ms;
    bool is_due = uploader->is_sending = *due_ms <= clock_now_ms();
    pthread_mutex_unlock(&uploader->lock);
    pthread_mutex_unlock(&uploader->thinning);
    return is_due ? capture : NULL;
}

static void note_stored(const struct uploader *uploader, const struct view *stored)
{
    const struct upload_site *site = &uploader->options.site;
    VIEW_EACH(item, stored) {
        if (site->stored &&
            item.entry->host % MAX(uploader->options.hosts, 1) == site->origin.host) {
            stored_files_note(site->stored, item.path, item.entry);
        }
    }
}

/* A run that began ahead of its seat knew its first save only by a forecast, which has no sums. */
static void note_first_save(const struct uploader *uploader, struct progress *progress)
{
    SCOPED(head_done) struct head head = committer_head(uploader->options.site.committer);
    SCOPED(view_done) struct view view = {0};
    struct error ignored;
    if (view_add(&view, uploader->options.segments, &head.run.base, progress, &ignored)) {
        note_stored(uploader, &view);
    }
}

static bool step(void *arg, struct progress *progress, int64_t *due_ms, struct error *err)
{
    struct uploader *uploader = arg;
    const struct committer *committer = uploader->options.site.committer;
    if (committer && !committer_has_seat(committer)) {
        *due_ms = clock_now_ms() + SEAT_POLL_MS;
        return true;
    }
    if (TAKE_AND_SET(uploader->began_ahead, false)) {
        note_first_save(uploader, progress);
    }
    struct capture *capture = take_next(uploader, progress, due_ms);
    if (!capture) {
        return true;
    }
    reserve_paths(uploader, capture, progress);
    struct upload_site site = uploader->options.site;
    site.origin.serial = capture->part.serial;
    site.reserved = uploader->reserved.len > 0 ? &uploader->reserved : NULL;
    struct map problems = {0};
    bool ok = (!site.committer || committer_check(site.committer, err)) &&
              upload_capture(&site, capture, &problems, progress, err) &&
              (!site.committer || offer(uploader, &site, capture, progress, err));
    if (ok) {
        conclude(uploader, capture, &problems);
    } else {
        requeue(uploader);
    }
    map_done_with(&problems, free);
    return ok;
}

struct uploader *uploader_new(const struct uploader_options *options, struct nan_judge *judge,
                              const struct view *stored)
{
    struct uploader *uploader = xmalloc(sizeof(*uploader));
    *uploader = (struct uploader){.options = *options,
                                  .worker = worker_new(step, uploader),
                                  .thinner = worker_new(thin, uploader),
                                  .thinning = PTHREAD_MUTEX_INITIALIZER,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    if (judge) {
        uploader->judge = TAKE_AND_SET(*judge, (struct nan_judge){0});
    }
    struct upload_site *site = &uploader->options.site;
    site->stored = site->committer ? stored_files_new() : NULL;
    uploader->began_ahead = judge && !committer_has_seat(site->committer);
    if (!uploader->began_ahead) {
        note_stored(uploader, stored);
    }
    return uploader;
}

void uploader_free(struct uploader *uploader)
{
    if (uploader) {
        worker_stop(uploader->thinner);
        worker_free(uploader->worker);
        worker_free(uploader->thinner);
        VEC_EACH(capture, &uploader->queue) {
            capture_free(*capture);
        }
        free(uploader->queue.items);
        stored_files_free(uploader->options.site.stored);
        nan_judge_done(&uploader->judge);
        map_done(&uploader->missing);
        map_done_with(&uploader->lost, free);
        free(uploader);
    }
}

void uploader_take_lost(struct uploader *uploader, struct map *lost)
{
    pthread_mutex_lock(&uploader->lock);
    MAP_EACH(item, &uploader->lost) {
        free(map_put(lost, item->key, item->value));
    }
    map_done(&uploader->lost);
    pthread_mutex_unlock(&uploader->lock);
}

struct uploader_status uploader_status(struct uploader *uploader)
{
    const struct progress *progress = worker_progress(uploader->worker);
    pthread_mutex_lock(&uploader->lock);
    struct uploader_status status = {
        .since_ms = NEVER_MS,
        .is_busy = uploader->queue.len > 0,
        .silent_ms = uploader->is_sending ? clock_now_ms() - progress->moved_at_ms : 0,
        .sent_serial = uploader->sent_serial,
        .sent_wall_ms = uploader->sent_wall_ms};
    VEC_EACH(capture, &uploader->queue) {
        status.bytes += (*capture)->bytes;
        status.since_ms = MIN(status.since_ms, (*capture)->since_ms);
    }
    pthread_mutex_unlock(&uploader->lock);
    return status;
}

char *uploader_trouble(struct uploader *uploader, bool *has_failed)
{
    return worker_trouble(uploader->worker, has_failed);
}

static bool is_idle(void *uploader)
{
    return !uploader_status(uploader).is_busy;
}

bool uploader_drain(struct uploader *uploader, struct progress *progress, struct error *err)
{
    pthread_mutex_lock(&uploader->lock);
    VEC_EACH(capture, &uploader->queue) {
        (*capture)->due_ms = 0;
    }
    bool is_busy = uploader->queue.len > 0;
    pthread_mutex_unlock(&uploader->lock);
    if (is_busy) {
        worker_wake(uploader->worker);
    }
    return worker_await(uploader->worker, is_idle, progress, err);
}
