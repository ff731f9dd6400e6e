#include "mirror/commit/committer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/str.h"
#include "mirror/commit/assemble.h"
#include "mirror/commit/offers.h"
#include "mirror/commit/tidier.h"
#include "mirror/remote/history.h"
#include "mirror/remote/intent.h"
#include "sys/worker.h"

#define RENEW_MS (10 * SECOND_MS)
#define TRUSTED_MS (15 * SECOND_MS)
#define UNHEARD_MS                                                                                 \
    (4 * SECOND_MS) /* after this, a host passes over a writer that is not tidying                 \
                     */
#define WRITER_POLL_MS (2 * SECOND_MS)
#define IDLE_POLL_MS (8 * SECOND_MS)

enum { QUICKEST_POLL_MS = 10, POLL_SHARE = 8, HOSTS_PER_POLL = 8 };

struct flight {
    int64_t serial;
    int64_t bytes;
    int64_t since_ms;
};

struct committer {
    struct prefix *prefix;
    const char *label;
    struct writer_id self;
    uint32_t run;
    size_t host;
    size_t hosts;
    bool made_head;
    atomic_bool has_seat; /* the fields above are set */
    struct worker *worker;
    struct tidier *tidier;
    _Atomic int64_t trusted_until_ms; /* by clock_boot_ms */

    /* The worker's own. */
    int64_t written_ms; /* by clock_boot_ms; 0 if the head has to be written */
    int64_t active_ms;  /* when this host last had or saw news */
    int64_t seen_turn;
    int64_t seen_turn_ms;
    int64_t offered_version;
    int64_t offered_ms;
    struct map offer_etags;
    bool needs_tidy;
    bool follows_death;
    atomic_bool has_spare_copies; /* any thread may set this */

    pthread_mutex_t lock; /* guards the rest */
    struct seat seat;     /* with the parts that the head has not heard */
    VEC(struct flight) flights;
    struct head shown; /* the last that the worker saw */
    struct committer_status status;
    struct error replacement;
    bool is_reserved;
    bool is_calm; /* no pass is due or running */
    bool has_left;
};

static bool is_writer(const struct committer *committer)
{
    return str_eq(committer->prefix->head.writer.id, committer->self.id);
}

static void forget_committed(struct committer *committer, const struct seat *heard)
{
    size_t kept = 0;
    VEC_EACH(part, &committer->seat.parts) {
        if (part->serial > heard->heard[part_is_loose(part->serial)]) {
            committer->seat.parts.items[kept++] = *part;
        } else {
            part_done(part);
        }
    }
    committer->seat.parts.len = kept;
    kept = 0;
    VEC_EACH(flight, &committer->flights) {
        if (flight->serial >
            (part_is_loose(flight->serial) ? heard->heard[1] : heard->last.serial)) {
            committer->flights.items[kept++] = *flight;
        }
    }
    committer->flights.len = kept;
}

static void warn_of_nan(const struct committer *committer, const struct save *save,
                        const struct save *safe)
{
    SCOPED(freep)
    char *kept =
        safe ? xasprintf("save %" PRId64 " is the last safe one, and is kept", safe->number) : NULL;
    log_warning("%s: save %" PRId64 " is not safe to go on from: %s; %s", committer->label,
                save->number, save->note ?: "it has NaNs", kept ?: "there is no safe one");
}

/* Lets the other threads know what the head says. */
static void show_head(struct committer *committer)
{
    const struct head *head = &committer->prefix->head;
    const struct seat *heard = &head->run.seats.items[committer->host];
    const struct save *safe = history_safe(head);
    const struct save *newest = history_newest_of_run(head);
    const struct save *unfinished = history_find(head, head->run.unfinished);
    pthread_mutex_lock(&committer->lock);
    struct committer_status *status = &committer->status;
    if (!journal_equal(&head->run.base, &committer->shown.run.base) ||
        !journal_equal(&head->loose, &committer->shown.loose)) {
        status->committed_wall_ms = clock_wall_ms();
    }
    bool was_nan = TAKE_AND_SET(status->is_nan, newest && newest->state == SAVE_STATE_NAN);
    if (newest && status->is_nan && !was_nan && committer->host == 0) {
        warn_of_nan(committer, newest, safe);
    }
    status->safe_save = safe ? safe->number : 0;
    status->safe_wall_ms = safe ? safe->time_ms : 0;
    status->committed[0] = heard->last.serial;
    status->committed[1] = heard->heard[1];
    status->question = run_last_question(&head->run);
    snprintf(status->wait_reason, sizeof(status->wait_reason), "%s",
             unfinished ? unfinished->note ?: "" : "");
    forget_committed(committer, heard);
    if (head->turn != committer->shown.turn) {
        head_done(&committer->shown);
        committer->shown = head_copy(head);
    }
    committer->is_calm = !is_writer(committer) || committer->is_reserved ||
                         (!committer->needs_tidy && !tidier_is_busy(committer->tidier));
    pthread_mutex_unlock(&committer->lock);
}

/* Call whenever the head has been read again. */
static bool check_run(struct committer *committer, struct error *err)
{
    const struct head *head = &committer->prefix->head;
    if (head->turn != committer->seen_turn) {
        committer->seen_turn = head->turn;
        committer->seen_turn_ms = clock_now_ms();
    }
    if (!is_writer(committer)) {
        committer->trusted_until_ms = 0;
        tidier_abandon(committer->tidier);
    }
    if (head->run.id == committer->run && head->run.seats.len == committer->hosts &&
        (committer->hosts > 1 || is_writer(committer))) {
        return true;
    }
    pthread_mutex_lock(&committer->lock);
    writer_id_refuse(committer->prefix->store, &head->writer, "has taken over",
                     &committer->replacement);
    committer->status.is_replaced = true;
    *err = committer->replacement;
    pthread_mutex_unlock(&committer->lock);
    return false;
}

static bool note_erasure(const struct committer *committer, struct error *err)
{
    SCOPED(freep) char *location = store_locate(committer->prefix->store, RECORDS_HEAD);
    return err->kind == ERROR_NOT_FOUND &&
           error_set(err, ERROR_NOT_FOUND,
                     "something has deleted %s; delete the rest of " STORE_PRIVATE "/ too",
                     location);
}

/* Sets `*due_ms` to 0 if another host has written the head first. */
static bool replace_head(struct committer *committer, struct head *next, struct progress *progress,
                         int64_t *due_ms, struct error *err)
{
    int64_t began_ms = clock_boot_ms();
    int64_t turn = committer->prefix->head.turn;
    committer->written_ms = 0;
    if (prefix_replace(committer->prefix, next, progress, err)) {
        committer->written_ms = began_ms;
        committer->trusted_until_ms = is_writer(committer) ? began_ms + TRUSTED_MS : 0;
        return true;
    }
    map_done_with(&committer->offer_etags, free);
    *due_ms = 0;
    return committer->prefix->head.turn != turn ? check_run(committer, err)
                                                : note_erasure(committer, err);
}

static int64_t poll_due_ms(const struct committer *committer, int64_t quickest_ms,
                           int64_t slowest_ms)
{
    int64_t now_ms = clock_now_ms();
    return now_ms + MIN(MAX((now_ms - committer->active_ms) / POLL_SHARE, quickest_ms),
                        MAX(slowest_ms, quickest_ms));
}

static bool gather_news(struct committer *committer, const struct seat *own, struct head *next,
                        bool *ret_has_news, struct progress *progress, struct error *err)
{
    struct prefix *prefix = committer->prefix;
    *ret_has_news = run_seats_absorb(next, committer->host, own) || committer->written_ms == 0;
    if ((committer->hosts > 1 && !offers_gather(prefix->store, next, &committer->offer_etags,
                                                ret_has_news, progress, err)) ||
        (*ret_has_news && !assemble_saves(prefix, next, progress, err))) {
        map_done_with(&committer->offer_etags, free);
        return false;
    }
    committer->active_ms = *ret_has_news ? clock_now_ms() : committer->active_ms;
    bool has_changed = !head_has_same_files(next, &prefix->head);
    committer->needs_tidy |= has_changed;
    committer->has_spare_copies = committer->has_spare_copies || has_changed;
    return true;
}

static bool lead(struct committer *committer, const struct seat *own, struct progress *progress,
                 int64_t *due_ms, struct error *err)
{
    const struct head *head = &committer->prefix->head;
    SCOPED(head_done) struct head next = head_copy(head);
    head_replace_writer(&next, &committer->self, clock_wall_ms());
    bool has_news;
    if (!gather_news(committer, own, &next, &has_news, progress, err)) {
        return false;
    }
    bool is_tidying = !tidier_collect(committer->tidier, &next);
    bool is_over = run_is_over(&next.run);
    committer->needs_tidy |= is_over && committer->has_spare_copies;
    pthread_mutex_lock(&committer->lock);
    committer->is_reserved &=
        next.run.seats.items->heard[0] == head->run.seats.items->heard[0] && !seat_has_left(own);
    bool starts_pass = committer->needs_tidy && !is_tidying && !committer->is_reserved;
    committer->is_calm &= !committer->needs_tidy;
    pthread_mutex_unlock(&committer->lock);
    next.is_untidy = committer->needs_tidy || is_tidying;
    bool leaves = seat_has_left(own) && !next.is_untidy;
    next.writer = leaves ? (struct writer_id){0} : committer->self;
    /* A single host's tidying can wait for its next write to be known. */
    bool must_write =
        has_news || leaves || !is_writer(committer) ||
        clock_boot_ms() - committer->written_ms >= RENEW_MS ||
        (next.is_untidy != head->is_untidy && (next.is_untidy || committer->hosts > 1));
    if (must_write && !replace_head(committer, &next, progress, due_ms, err)) {
        return false;
    }
    if (*due_ms == 0) {
        return true;
    }
    if (starts_pass) {
        tidier_start(committer->tidier, head, TAKE_AND_SET(committer->follows_death, false),
                     is_over);
        committer->needs_tidy = false;
        committer->has_spare_copies = committer->has_spare_copies && !is_over;
    }
    *due_ms = leaves ? NEVER_MS
              : committer->hosts > 1
                  ? poll_due_ms(committer, QUICKEST_POLL_MS, WRITER_POLL_MS)
                  : clock_now_ms() + RENEW_MS - (clock_boot_ms() - committer->written_ms);
    return true;
}

static bool may_take_over(struct committer *committer, bool is_heard)
{
    const struct head *head = &committer->prefix->head;
    int64_t now_ms = clock_now_ms();
    if (!head->writer.id[0]) {
        return true;
    }
    bool is_dead = writer_id_judge(&head->writer) == WRITER_DEAD ||
                   now_ms - committer->seen_turn_ms >= JOIN_LAPSE_MS;
    return is_dead || (!is_heard && !head->is_untidy && committer->offered_ms &&
                       now_ms - MAX(committer->offered_ms, committer->seen_turn_ms) >= UNHEARD_MS);
}

static bool follow(struct committer *committer, const struct seat *own, struct progress *progress,
                   int64_t *due_ms, struct error *err)
{
    struct prefix *prefix = committer->prefix;
    if (own->version > committer->offered_version) {
        if (!offers_write(prefix->store, committer->run, committer->host, own, NULL, progress,
                          err)) {
            return false;
        }
        committer->offered_version = own->version;
        committer->active_ms = committer->offered_ms = clock_now_ms();
    }
    if (!prefix_reload(prefix, progress, err)) {
        return note_erasure(committer, err);
    }
    if (!check_run(committer, err)) {
        return false;
    }
    const struct head *head = &prefix->head;
    bool is_heard = head->run.seats.items[committer->host].version >= own->version;
    if (is_heard && seat_has_left(own) && !is_writer(committer)) {
        return true;
    }
    if (is_writer(committer) || may_take_over(committer, is_heard)) {
        committer->needs_tidy = committer->follows_death = head->is_untidy;
        committer->has_spare_copies = true;
        committer->written_ms = 0;
        return lead(committer, own, progress, due_ms, err);
    }
    /* A last pass may have taken the offer for a leftover. */
    if (!is_heard && clock_now_ms() - committer->offered_ms >= UNHEARD_MS &&
        committer->seen_turn_ms > committer->offered_ms) {
        committer->offered_version = 0;
    }
    /* Until the first save, a question may come at any time. */
    int64_t crowd = 1 + (int64_t)committer->hosts / HOSTS_PER_POLL;
    *due_ms = poll_due_ms(committer, crowd * QUICKEST_POLL_MS,
                          history_newest_of_run(head) ? IDLE_POLL_MS
                                                      : MIN(crowd * SECOND_MS, IDLE_POLL_MS));
    return true;
}

static bool step(void *arg, struct progress *progress, int64_t *due_ms, struct error *err)
{
    struct committer *committer = arg;
    if (!committer->has_seat) {
        return true;
    }
    pthread_mutex_lock(&committer->lock);
    SCOPED(seat_done) struct seat own = seat_copy(&committer->seat);
    bool has_left = committer->has_left;
    pthread_mutex_unlock(&committer->lock);
    if (has_left || !committer_check(committer, err) ||
        !(is_writer(committer) ? lead : follow)(committer, &own, progress, due_ms, err)) {
        return has_left;
    }
    show_head(committer);
    const struct seat *heard = &committer->prefix->head.run.seats.items[committer->host];
    pthread_mutex_lock(&committer->lock);
    committer->has_left =
        seat_has_left(&own) && heard->version >= own.version && !is_writer(committer);
    pthread_mutex_unlock(&committer->lock);
    return true;
}

struct committer *committer_new(struct prefix *prefix, const char *label)
{
    struct committer *committer = xmalloc(sizeof(*committer));
    *committer =
        (struct committer){.prefix = prefix, .label = label, .lock = PTHREAD_MUTEX_INITIALIZER};
    committer->worker = worker_new(step, committer);
    committer->tidier = tidier_new(prefix, &committer->trusted_until_ms, committer->worker);
    return committer;
}

void committer_take_seat(struct committer *committer, struct membership *membership)
{
    const struct head *head = &committer->prefix->head;
    committer->self = membership->seat.writer;
    committer->run = head->run.id;
    committer->host = membership->host;
    committer->hosts = head->run.seats.len;
    committer->made_head = membership->made_head;
    committer->trusted_until_ms = membership->written_ms ? membership->written_ms + TRUSTED_MS : 0;
    committer->written_ms = membership->written_ms;
    committer->seen_turn = head->turn;
    committer->seen_turn_ms = committer->active_ms = clock_now_ms();
    committer->offered_version = !membership->continues;
    committer->has_spare_copies = committer->needs_tidy = committer->follows_death =
        head->is_untidy;
    pthread_mutex_lock(&committer->lock);
    const struct seat told = TAKE_AND_SET(committer->seat, membership->seat);
    membership->seat = (struct seat){0};
    if (told.version > 0) {
        committer->seat.news = told.news;
        committer->seat.version++;
    }
    committer->shown = head_copy(head);
    committer->status.is_nan = membership->continues;
    pthread_mutex_unlock(&committer->lock);
    show_head(committer);
    committer->has_seat = true;
    worker_wake(committer->worker);
}

bool committer_has_seat(const struct committer *committer)
{
    return committer->has_seat;
}

void committer_free(struct committer *committer)
{
    if (committer) {
        worker_stop(committer->worker);
        tidier_free(committer->tidier);
        worker_free(committer->worker);
        map_done_with(&committer->offer_etags, free);
        seat_done(&committer->seat);
        free(committer->flights.items);
        head_done(&committer->shown);
        free(committer);
    }
}

void committer_offer(struct committer *committer, struct part *part, int64_t bytes,
                     int64_t since_ms)
{
    pthread_mutex_lock(&committer->lock);
    if (since_ms != NEVER_MS) {
        VEC_PUSH(&committer->flights, (struct flight){part->serial, bytes, since_ms});
    }
    VEC_PUSH(&committer->seat.parts, TAKE_AND_SET(*part, (struct part){0}));
    committer->seat.version++;
    pthread_mutex_unlock(&committer->lock);
}

void committer_note_repair(struct committer *committer)
{
    committer->has_spare_copies = true;
}

void committer_wake(struct committer *committer)
{
    worker_wake(committer->worker);
}

void committer_tell(struct committer *committer, const struct seat_news *news)
{
    pthread_mutex_lock(&committer->lock);
    struct seat *seat = &committer->seat;
    bool is_news = news->answered > seat->news.answered || news->is_busy != seat->news.is_busy ||
                   news->retracted > seat->news.retracted;
    seat->news = *news;
    seat->version += is_news;
    pthread_mutex_unlock(&committer->lock);
    if (is_news) {
        worker_wake(committer->worker);
    }
}

void committer_status(struct committer *committer, struct committer_status *ret_status)
{
    pthread_mutex_lock(&committer->lock);
    *ret_status = committer->status;
    ret_status->waiting_since_ms = NEVER_MS;
    VEC_EACH(flight, &committer->flights) {
        ret_status->waiting_bytes += flight->bytes;
        ret_status->waiting_since_ms = MIN(ret_status->waiting_since_ms, flight->since_ms);
    }
    pthread_mutex_unlock(&committer->lock);
}

char *committer_trouble(struct committer *committer, bool *has_failed)
{
    return worker_trouble(committer->worker, has_failed)
               ?: tidier_trouble(committer->tidier, has_failed);
}

bool committer_check(struct committer *committer, struct error *err)
{
    pthread_mutex_lock(&committer->lock);
    bool is_replaced = committer->status.is_replaced;
    if (is_replaced) {
        *err = committer->replacement;
    }
    pthread_mutex_unlock(&committer->lock);
    return !is_replaced;
}

static bool is_heard(const struct committer *committer)
{
    return committer->shown.run.seats.items[committer->host].version >= committer->seat.version;
}

static bool is_finished(void *arg)
{
    struct committer *committer = arg;
    pthread_mutex_lock(&committer->lock);
    bool is_finished = committer->has_left;
    pthread_mutex_unlock(&committer->lock);
    return is_finished;
}

static bool waits_for_tidier(void *arg)
{
    struct committer *committer = arg;
    pthread_mutex_lock(&committer->lock);
    bool is_all_heard = is_heard(committer);
    pthread_mutex_unlock(&committer->lock);
    return is_finished(arg) || (is_all_heard && tidier_is_busy(committer->tidier));
}

static bool await_finish(struct committer *committer, struct progress *progress, struct error *err)
{
    while (!is_finished(committer)) {
        if (!worker_await(committer->worker, waits_for_tidier, progress, err) ||
            !tidier_await(committer->tidier, progress, err)) {
            return false;
        }
    }
    return true;
}

struct head committer_head(struct committer *committer)
{
    pthread_mutex_lock(&committer->lock);
    struct head head = head_copy(&committer->shown);
    pthread_mutex_unlock(&committer->lock);
    return head;
}

bool committer_is_trusted(const struct committer *committer)
{
    return clock_boot_ms() < committer->trusted_until_ms;
}

/* A path of any kept save may hold the only copy of that version. */
static bool drop_used_keys(struct prefix *prefix, const struct head *head, struct map *keys,
                           struct progress *progress)
{
    SCOPED(view_done) struct view view = {0};
    const struct save *safe = history_safe(head);
    struct error ignored;
    if ((safe && !view_add(&view, &prefix->segments, &safe->journal, progress, &ignored)) ||
        !view_add(&view, &prefix->segments, &head->loose, progress, &ignored)) {
        return false;
    }
    VIEW_EACH(item, &view) {
        map_remove(keys, item.path);
    }
    return keys->len > 0;
}

static bool has_unheard_part(const struct committer *committer, bool is_loose)
{
    VEC_EACH(part, &committer->seat.parts) {
        if (part_is_loose(part->serial) == is_loose) {
            return true;
        }
    }
    return false;
}

bool committer_has_unheard_loose(struct committer *committer)
{
    pthread_mutex_lock(&committer->lock);
    bool has_unheard = has_unheard_part(committer, true);
    pthread_mutex_unlock(&committer->lock);
    return has_unheard;
}

bool committer_reserve(struct committer *committer, struct map *keys, struct progress *progress)
{
    pthread_mutex_lock(&committer->lock);
    bool is_reserved = committer->is_reserved = committer->hosts == 1 && committer->is_calm &&
                                                !committer->shown.late_copy_ms &&
                                                !has_unheard_part(committer, false);
    SCOPED(head_done) struct head head = head_copy(&committer->shown);
    pthread_mutex_unlock(&committer->lock);
    struct error ignored;
    return is_reserved && committer_is_trusted(committer) &&
           drop_used_keys(committer->prefix, &head, keys, progress) &&
           intent_write(committer->prefix->store, keys, progress, &ignored);
}

/* A prefix to which nothing was committed is left as it was found. */
static bool remove_head(struct committer *committer, struct progress *progress, struct error *err)
{
    worker_stop(committer->worker);
    SCOPED(strv_done) struct strv first = {0};
    SCOPED(strv_done) struct strv rest = {0};
    strv_add(&first, RECORDS_HEAD);
    VEC_EACH(ref, &committer->prefix->head.run.base) {
        strv_addf(&rest, RECORDS_JOURNAL "%s", ref->name);
    }
    struct store *store = committer->prefix->store;
    return store_delete(store, &first, progress, err) && store_delete(store, &rest, progress, err);
}

bool committer_leave(struct committer *committer, enum seat_state state, bool has_failed_to_load,
                     struct progress *progress, struct error *err)
{
    pthread_mutex_lock(&committer->lock);
    bool is_unused = committer->made_head && committer->hosts == 1 &&
                     committer->seat.version == 1 && !committer->is_reserved &&
                     !has_failed_to_load && committer_is_trusted(committer);
    if (!is_unused) {
        committer->seat.state = state;
        committer->seat.news.is_busy = false;
        committer->seat.has_failed_to_load = has_failed_to_load;
        committer->seat.version++;
    }
    pthread_mutex_unlock(&committer->lock);
    if (is_unused) {
        return remove_head(committer, progress, err) || err->kind == ERROR_DENIED;
    }
    worker_wake(committer->worker);
    bool ok = await_finish(committer, progress, err);
    pthread_mutex_lock(&committer->lock);
    bool is_committed = is_heard(committer);
    committer->flights.len = is_committed ? 0 : committer->flights.len;
    pthread_mutex_unlock(&committer->lock);
    /* Once all is committed, only a store that has gone away is a failure. */
    if (!ok && is_committed && err->kind == ERROR_DENIED) {
        log_warning("%s: committed, but the prefix could not be tidied: %s", committer->label,
                    err->text);
        return true;
    }
    return ok;
}
