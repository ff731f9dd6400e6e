#include "mirror/multihost/member.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "sys/thread.h"

#define ALIVE_EVERY_MS (10 * SECOND_MS) /* from a host that others wait for */

enum { NEWS_EVERY_MS = 500 };

/* An offer with files. */
struct receipt {
    int64_t number;
    int64_t bytes;
    int64_t since_ms;
};

struct member {
    struct head_poll poll; /* the looking thread's */
    _Atomic int64_t names;

    /* The offering thread's. */
    _Atomic int64_t number; /* of the last offer */
    char *unsent;           /* that offer, until it is known to have arrived */
    struct strv busy;
    bool is_sending;
    int64_t offered_ms;
    int64_t saved_number; /* of the last offer that ended a save's upload */
    int64_t saved_wall_ms;
    enum seat_state state;

    _Atomic int64_t arrived;           /* the last offer that is in the store */
    _Atomic int64_t heard;             /* and the last that a turn has taken */
    _Atomic int64_t others_sending_ms; /* the earliest, if a part of ours waits; else NEVER_MS */
    atomic_bool is_awaited;
    atomic_bool is_replaced;
    atomic_bool is_erased;

    pthread_mutex_t lock; /* guards these */
    struct member_status status;
    VEC(struct receipt) unheard;

    int wake; /* an eventfd, while the thread runs */
    pthread_t thread;
    struct progress progress;
};

static struct member *member_new(const struct head_poll_site *site)
{
    struct member *member = xmalloc(sizeof(*member));
    *member = (struct member){.names = clock_wall_ms(),
                              .state = SEAT_TAKEN,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .status.waiting_wall_ms = NEVER_MS,
                              .others_sending_ms = NEVER_MS,
                              .wake = -1};
    head_poll_init(&member->poll, site);
    progress_init(&member->progress, NEVER_MS);
    return member;
}

static void stop_thread(struct member *member)
{
    if (member->wake >= 0) {
        member->progress.cancelled = true;
        eventfd_write(member->wake, 1);
        pthread_join(member->thread, NULL);
        fd_close(&member->wake);
    }
}

void member_free(struct member *member)
{
    if (member) {
        stop_thread(member);
        head_poll_done(&member->poll);
        strv_done(&member->busy);
        free(member->unheard.items);
        free(member->unsent);
        free(member);
    }
}
DEFINE_FREEP(struct member, member_free)

bool member_join(const struct head_poll_site *site, const struct mirror_hosts *group,
                 struct progress *progress, struct member **ret_member, struct error *err)
{
    SCOPED(member_freep) struct member *member = member_new(site);
    if (!membership_take(&member->poll, group, progress, err)) {
        return false;
    }
    *ret_member = TAKE(member);
    return true;
}

void member_remember(const struct member *member)
{
    membership_remember(&member->poll);
}

bool member_recall(const struct head_poll_site *site, struct progress *progress,
                   struct member **ret_member, struct error *err)
{
    SCOPED(member_freep) struct member *member = member_new(site);
    struct head_poll *poll = &member->poll;
    /* In this order, since a turn removes an offer only after the head has it. */
    int64_t submitted;
    if (!membership_recall(poll, err) ||
        !shared_commit_last_submitted(site->store, poll->self.id, progress, &submitted, err) ||
        !head_poll_refresh(poll, progress, err)) {
        return false;
    }
    member->is_replaced = !head_poll_is_seated(poll);
    if (!member->is_replaced) {
        member->heard = head_poll_seat(poll)->heard;
        member->arrived = member->number = MAX(submitted, member->heard);
    }
    *ret_member = TAKE(member);
    return true;
}

size_t member_host(const struct member *member)
{
    return member->poll.host;
}

size_t member_hosts(const struct member *member)
{
    return member->poll.hosts;
}

bool member_is_erased(const struct member *member)
{
    return member->is_erased;
}

bool member_is_replaced(const struct member *member, struct error *err)
{
    if (!member->is_replaced) {
        return false;
    }
    SCOPED(freep) char *location = store_locate(member->poll.site.store, "");
    if (member->is_erased) {
        return !error_set(err, ERROR_CORRUPT, "something has deleted the records in %s", location);
    }
    return !error_set(err, ERROR_CONFLICT,
                      "another writer has taken over %s from the hosts that shared it; restore "
                      "first, or give this folder a prefix of its own",
                      location);
}

char *member_new_name(struct member *member)
{
    return shared_commit_side_name(member->poll.self.id, member->number + 1, ++member->names);
}

static bool resend(struct member *member, struct progress *progress, struct error *err)
{
    if (member_is_replaced(member, err) ||
        (member->unsent && !shared_commit_submit(member->poll.site.store, member->poll.self.id,
                                                 member->number, member->unsent, progress, err))) {
        return false;
    }
    if (member->unsent) {
        free(TAKE(member->unsent));
        member->arrived = member->number;
        eventfd_write(member->wake, 1);
    }
    return true;
}

static bool is_news(const struct member *member, const struct offer *offer, bool is_urgent)
{
    bool differs =
        offer->busy.len != member->busy.len || (offer->sending_ms > 0) != member->is_sending;
    VEC_EACH(path, &offer->busy) {
        differs |= !strv_has(&member->busy, *path);
    }
    int64_t silent_ms = clock_now_ms() - member->offered_ms;
    return offer->pieces.len > 0 || (differs && (is_urgent || silent_ms >= NEWS_EVERY_MS)) ||
           (member->is_awaited && offer->alive_ms > 0 && silent_ms >= ALIVE_EVERY_MS);
}

static int64_t count_bytes(const struct pieces *pieces)
{
    int64_t bytes = 0;
    VEC_EACH(piece, pieces) {
        bytes += MIN(piece->entry.size, INT64_MAX / 2 / PENDING_PARTS_MAX_HOSTS - bytes);
    }
    return bytes;
}

static void queue(struct member *member, struct offer *offer)
{
    memcpy(offer->id, member->poll.self.id, sizeof(offer->id));
    offer->host = member->poll.host;
    offer->number = ++member->number;
    offer->state = member->state;
    member->unsent = offer_format(offer);
    member->offered_ms = clock_now_ms();
    if (TAKE_AND_SET(member->is_sending, offer->sending_ms > 0) && !member->is_sending) {
        member->saved_number = offer->number;
        member->saved_wall_ms = clock_wall_ms();
    }
    offer->busy = TAKE_AND_SET(member->busy, offer->busy);
    if (offer->since_ms > 0) {
        pthread_mutex_lock(&member->lock);
        VEC_PUSH(&member->unheard,
                 (struct receipt){offer->number, count_bytes(&offer->pieces), offer->since_ms});
        pthread_mutex_unlock(&member->lock);
    }
}

bool member_offer(struct member *member, struct offer *offer, bool is_urgent,
                  struct progress *progress, struct error *err)
{
    if (!resend(member, progress, err)) {
        return false;
    }
    if (is_news(member, offer, is_urgent)) {
        queue(member, offer);
    }
    return resend(member, progress, err);
}

static void take_stock(struct member *member)
{
    const struct seat *seat = head_poll_seat(&member->poll);
    member->is_awaited = seat->is_awaited;
    pthread_mutex_lock(&member->lock);
    struct member_status *status = &member->status;
    status->committed_wall_ms = member->poll.pool.committed_ms;
    status->waiting_bytes = 0;
    status->waiting_wall_ms = NEVER_MS;
    status->wait_reason[0] = '\0';
    VEC_EACH(part, &member->poll.pool.parts) {
        /* One that has left cannot tell when the wait ends. */
        if (part->host == member->poll.host && part->wait_reason && member->state == SEAT_TAKEN) {
            status->waiting_bytes += count_bytes(&part->pieces);
            status->waiting_wall_ms = MIN(status->waiting_wall_ms, part->since_ms);
            snprintf(status->wait_reason, sizeof(status->wait_reason), "%s", part->wait_reason);
        }
    }
    int64_t sending_ms = NEVER_MS;
    VEC_EACH(other, &member->poll.pool.seats) {
        if (other != seat && other->sending_ms > 0 && status->wait_reason[0]) {
            sending_ms = MIN(sending_ms, other->sending_ms);
        }
    }
    member->others_sending_ms = sending_ms;
    size_t kept = 0;
    VEC_EACH(receipt, &member->unheard) {
        if (receipt->number > seat->heard) {
            member->unheard.items[kept++] = *receipt;
        }
    }
    member->unheard.len = kept;
    pthread_mutex_unlock(&member->lock);
    member->heard = seat->heard;
}

bool member_is_ahead(const struct member *member)
{
    return member->heard < member->saved_number ||
           member->others_sending_ms < member->saved_wall_ms;
}

void member_status(struct member *member, struct member_status *ret_status)
{
    pthread_mutex_lock(&member->lock);
    *ret_status = member->status;
    VEC_EACH(receipt, &member->unheard) {
        ret_status->waiting_bytes += receipt->bytes;
        ret_status->waiting_wall_ms = MIN(ret_status->waiting_wall_ms, receipt->since_ms);
    }
    pthread_mutex_unlock(&member->lock);
    SCOPED(freep) char *trouble = progress_trouble(&member->progress);
    if (trouble) {
        snprintf(ret_status->error, sizeof(ret_status->error), "%s", trouble);
    }
}

static bool check_seat(struct member *member, struct progress *progress, struct error *err)
{
    bool had_commit = member->poll.head.commit > 0;
    if (!head_poll_refresh(&member->poll, progress, err)) {
        return false;
    }
    member->is_erased |= had_commit && member->poll.head.turn == 0;
    member->is_replaced = !head_poll_is_seated(&member->poll);
    if (!member->is_replaced) {
        take_stock(member);
    }
    return !member_is_replaced(member, err);
}

bool member_sync(struct member *member, struct progress *progress, struct error *err)
{
    if (!check_seat(member, progress, err)) {
        return false;
    }
    /* A head that grows old is written anew, to show that the job is alive. */
    struct head_poll *poll = &member->poll;
    bool is_due = member->heard < member->arrived || poll->has_chores || poll->head.writer.id[0] ||
                  clock_now_ms() - poll->unchanged_ms >= HEAD_POLL_IDLE_MS / 2;
    if (!is_due || !head_poll_is_turn_free(poll)) {
        return true;
    }
    struct shared_commit turn = head_poll_next_turn(poll, progress);
    struct error failure = {0};
    poll->has_chores = !shared_commit_take_turn(&turn, &failure) && failure.kind != ERROR_CONFLICT;
    if (!check_seat(member, progress, err)) {
        return false;
    }
    *err = failure;
    return !poll->has_chores;
}

static void note_error(struct member *member, const char *text)
{
    progress_set_trouble(&member->progress, NULL);
    pthread_mutex_lock(&member->lock);
    snprintf(member->status.error, sizeof(member->status.error), "%s", text);
    pthread_mutex_unlock(&member->lock);
}

static void *sync_until_stopped(void *arg)
{
    struct member *member = arg;
    int64_t pause_ms = 0;
    for (bool ok = true; !member->is_replaced;) {
        struct member_status status;
        member_status(member, &status);
        bool is_waiting = member->heard < member->arrived || status.waiting_wall_ms != NEVER_MS;
        int64_t rest_ms =
            ok && is_waiting ? head_poll_pause_ms(&member->poll, &pause_ms) : HEAD_POLL_IDLE_MS;
        eventfd_t offers;
        if (poll(&(struct pollfd){.fd = member->wake, .events = POLLIN}, 1, (int)rest_ms) > 0) {
            eventfd_read(member->wake, &offers);
            pause_ms = 0;
        }
        if (member->progress.cancelled) {
            break;
        }
        struct error err;
        ok = member_sync(member, &member->progress, &err);
        note_error(member, ok ? "" : err.text);
    }
    return NULL;
}

void member_start(struct member *member)
{
    if (member->wake < 0) {
        member->wake = eventfd(0, EFD_CLOEXEC);
        if (member->wake >= 0) {
            member->thread = thread_start(sync_until_stopped, member);
        }
    }
}

static bool await_hearing(struct member *member, struct progress *progress, struct error *err)
{
    if (!resend(member, progress, err)) {
        return false;
    }
    for (int64_t pause_ms = 0; member->heard < member->number || member->poll.has_chores;) {
        if (!member_sync(member, progress, err)) {
            return false;
        }
        if (member->heard < member->number &&
            !progress_sleep(progress, head_poll_pause_ms(&member->poll, &pause_ms), err)) {
            return false;
        }
    }
    return true;
}

bool member_leave(struct member *member, enum seat_state how, struct progress *progress,
                  struct error *err)
{
    stop_thread(member);
    note_error(member, "");
    bool ok = await_hearing(member, progress, err);
    if (ok || (err->kind == ERROR_DENIED && member->heard == member->number)) {
        SCOPED(offer_done) struct offer farewell = {0};
        strv_extend(&farewell.busy, member->busy.items);
        member->state = how == SEAT_LEFT_CLEAN && member->busy.len > 0 ? SEAT_LEFT_FAILED : how;
        queue(member, &farewell);
        /* The next run may begin as soon as that is heard. */
        ok = await_hearing(member, progress, err) || (member->is_replaced && !member->is_erased);
    }
    if (!ok && err->kind == ERROR_DENIED && member->heard == member->number) {
        log_warning("%s: stored, but the prefix could not be tidied: %s", member->poll.site.label,
                    err->text);
        return true;
    }
    return ok;
}
