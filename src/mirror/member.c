#include "mirror/member.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "formats/crc.h"
#include "mirror/claim.h"
#include "mirror/turn.h"
#include "sys/thread.h"

#define IDLE_POLL_MS (8 * SECOND_MS)    /* and a head that is this old is written anew */
#define ALIVE_EVERY_MS (10 * SECOND_MS) /* from a host that others wait for */

enum {
    SEAT_FORMAT = 1,
    NEWS_EVERY_MS = 500,
    BUSY_POLL_MS = 250,
    POLL_MS_A_HOST = 20, /* so that all hosts together read the head 50 times a second */
};

/* An offer with files. */
struct receipt {
    int64_t number;
    int64_t bytes;
    int64_t since_ms;
};

struct member {
    struct member_site site;
    char *run;
    size_t host;
    size_t hosts;
    struct writer_id self;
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

    /* The looking thread's. */
    struct head head;
    struct store_object object;
    struct pool pool;
    int64_t unchanged_ms; /* since when we have seen this head */
    bool has_changed;
    bool has_chores;

    _Atomic int64_t arrived;           /* the last offer that is in the store */
    _Atomic int64_t heard;             /* and the last that a turn has taken */
    _Atomic int64_t others_sending_ms; /* the earliest, if a part of ours waits; else NEVER_MS */
    atomic_bool is_awaited;
    atomic_bool is_deposed;
    atomic_bool is_erased;

    pthread_mutex_t lock; /* guards these */
    struct member_status status;
    VEC(struct receipt) unheard;

    int wake; /* an eventfd, while the thread runs */
    pthread_t thread;
    struct progress progress;
};

static struct member *member_new(const struct member_site *site)
{
    struct member *member = xmalloc(sizeof(*member));
    *member = (struct member){.site = *site,
                              .self = claim_identify(),
                              .names = clock_wall_ms(),
                              .state = SEAT_TAKEN,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .status.waiting_wall_ms = NEVER_MS,
                              .others_sending_ms = NEVER_MS,
                              .wake = -1};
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
        head_done(&member->head);
        pool_done(&member->pool);
        strv_done(&member->busy);
        free(member->unheard.items);
        free(member->unsent);
        free(member->run);
        free(member);
    }
}
DEFINE_FREEP(struct member, member_free)

size_t member_host(const struct member *member)
{
    return member->host;
}

size_t member_hosts(const struct member *member)
{
    return member->hosts;
}

static bool look(struct member *member, struct progress *progress, struct error *err)
{
    SCOPED(head_done) struct head head = {0};
    SCOPED(pool_done) struct pool pool = {0};
    if ((!head_read(member->site.store, progress, &head, &member->object, err) &&
         err->kind != ERROR_NOT_FOUND) ||
        !pool_parse(&pool, head.pool, err)) {
        return false;
    }
    if (member->unchanged_ms == 0 || head.turn != member->head.turn) {
        member->has_changed = member->unchanged_ms != 0;
        member->unchanged_ms = clock_now_ms();
    }
    head = TAKE_AND_SET(member->head, head);
    pool = TAKE_AND_SET(member->pool, pool);
    return true;
}

/* The host's seat in the head, whoever has it; NULL if the head is another run's. */
static const struct seat *find_seat(const struct member *member)
{
    const struct pool *pool = &member->pool;
    SCOPED(freep) char *run = pool_run(pool->job, pool->attempt, pool->seats.len);
    return str_eq(run, member->run) && member->host < pool->seats.len
               ? &pool->seats.items[member->host]
               : NULL;
}

static bool is_seated(const struct member *member)
{
    const struct seat *seat = find_seat(member);
    return seat && str_eq(seat->writer.id, member->self.id);
}

static bool has_lapsed(const struct member *member)
{
    return clock_now_ms() - member->unchanged_ms > CLAIM_LAPSE_MS ||
           claim_is_long_lapsed(&member->object);
}

static bool is_turn_free(const struct member *member)
{
    const struct writer_id *writer = &member->head.writer;
    return !writer->id[0] || claim_judge(writer) == WRITER_DEAD || has_lapsed(member);
}

static uint32_t mark_of(const struct member *member)
{
    return member->run ? crc32c_add(0, member->run, strlen(member->run)) | 1 : 0;
}

static bool is_colleagues_turn(const struct member *member)
{
    return member->run && member->head.writer.mark == mark_of(member);
}

static struct turn next_turn(const struct member *member, struct progress *progress)
{
    return (struct turn){.store = member->site.store,
                         .label = member->site.label,
                         .progress = progress,
                         .width = member->site.width,
                         .after = member->head.turn,
                         .mark = mark_of(member),
                         .has_chores = member->has_chores};
}

/* Twice as long each time, and at random, so that hosts do not keep meeting. */
static int64_t next_pause_ms(const struct member *member, int64_t *pause_ms)
{
    int64_t each_ms = POLL_MS_A_HOST * (int64_t)MAX(member->hosts, 1);
    *pause_ms = MIN(MAX(2 * *pause_ms, each_ms / 2), MIN(MAX(each_ms, BUSY_POLL_MS), IDLE_POLL_MS));
    return *pause_ms / 2 + (clock_now_ms() + (int64_t)member->host * 7919) % MAX(*pause_ms, 1);
}

/* The writer that speaks most for another run being alive; NULL if all have left or died. */
static const struct writer_id *find_occupant(const struct member *member)
{
    const struct writer_id *found = NULL;
    for (size_t i = 0; i <= member->pool.seats.len; i++) {
        const struct seat *seat = i < member->pool.seats.len ? &member->pool.seats.items[i] : NULL;
        const struct writer_id *writer = seat ? &seat->writer : &member->head.writer;
        if (seat ? seat->state != SEAT_TAKEN : !writer->id[0] || is_colleagues_turn(member)) {
            continue;
        }
        enum writer_life life = claim_judge(writer);
        if (life == WRITER_ALIVE) {
            return writer;
        }
        found = life == WRITER_UNKNOWN ? writer : found;
    }
    return found;
}

/* Sets *ret_over, unless it is too early to tell. Fails if the run in the head is alive. */
static bool judge_run(const struct member *member, bool *told, bool *ret_over, struct error *err)
{
    const struct writer_id *occupant = find_occupant(member);
    if (occupant && (claim_judge(occupant) == WRITER_ALIVE ||
                     (member->has_changed && !is_colleagues_turn(member)))) {
        return claim_refuse(member->site.store, occupant, "is mirroring to", err);
    }
    *ret_over = !occupant || has_lapsed(member);
    if (!*ret_over && !TAKE_AND_SET(*told, true)) {
        claim_tell_of_wait(occupant);
    }
    return true;
}

bool member_disband(const struct member_site *site, struct progress *progress, struct error *err)
{
    SCOPED(member_freep) struct member *member = member_new(site);
    bool told = false;
    for (int64_t pause_ms = 0; look(member, progress, err);) {
        bool is_over = false;
        if (!member->head.pool || !judge_run(member, &told, &is_over, err)) {
            return !member->head.pool;
        }
        struct turn turn = next_turn(member, progress);
        turn.takes_over = true;
        if ((is_over && is_turn_free(member) && !turn_take(&turn, err) &&
             err->kind != ERROR_CONFLICT) ||
            !progress_sleep(progress, next_pause_ms(member, &pause_ms), err)) {
            break;
        }
    }
    return false;
}

struct joining {
    const struct mirror_team *team;
    char *asked; /* the holder whose seat we last asked for in the store */
    bool told;
};

static void joining_done(struct joining *joining)
{
    free(joining->asked);
}

static bool ask_for_seat(struct member *member, struct joining *joining, struct progress *progress,
                         struct error *err)
{
    const struct mirror_team *team = joining->team;
    const struct seat *seat = find_seat(member);
    if (seat && seat->state == SEAT_TAKEN && claim_judge(&seat->writer) == WRITER_ALIVE) {
        return claim_refuse(member->site.store, &seat->writer, "is mirroring to", err);
    }
    /* A job has one attempt at a time, whatever a host that was cut off believes. */
    bool may_enter = seat || (str_eq(member->pool.job, team->job) && member->pool.attempt > 0 &&
                              member->pool.attempt < team->attempt);
    if (!may_enter && !judge_run(member, &joining->told, &may_enter, err)) {
        return false;
    }
    struct turn turn = next_turn(member, progress);
    turn.takes_over = !seat || pool_all_left(&member->pool, false);
    struct offer request = {.host = member->host,
                            .writer = member->self,
                            .run = member->run,
                            .replaces = turn.takes_over ? "" : (char *)seat->writer.id};
    turn.team = team;
    turn.request = &request;
    if (may_enter && is_turn_free(member)) {
        return turn_take(&turn, err) || err->kind == ERROR_CONFLICT;
    }
    if (turn.takes_over || str_eq(joining->asked, request.replaces)) {
        return true;
    }
    str_assign(&joining->asked, request.replaces);
    SCOPED(freep) char *text = offer_format(&request);
    return turn_submit(member->site.store, member->self.id, 0, text, progress, err);
}

bool member_join(const struct member_site *site, const struct mirror_team *team,
                 struct progress *progress, struct member **ret_member, struct error *err)
{
    if (team->hosts->len > POOL_MAX_HOSTS) {
        return error_set(err, ERROR_INVALID, "at most %d hosts can share a prefix", POOL_MAX_HOSTS);
    }
    SCOPED(member_freep) struct member *member = member_new(site);
    member->host = team->self;
    member->hosts = team->hosts->len;
    member->run = pool_run(team->job, team->attempt, member->hosts);
    SCOPED(joining_done) struct joining joining = {.team = team};
    int64_t pause_ms = 0;
    for (bool is_first = true; look(member, progress, err); is_first = false) {
        if (is_seated(member)) {
            *ret_member = TAKE(member);
            return true;
        }
        if (!is_first && !(progress_sleep(progress, next_pause_ms(member, &pause_ms), err) &&
                           look(member, progress, err))) {
            break;
        }
        if (!is_seated(member) && !ask_for_seat(member, &joining, progress, err)) {
            break;
        }
    }
    return false;
}

void member_remember(const struct member *member)
{
    SCOPED(freep) char *path = path_join(member->site.state_dir, MEMBER_FILE);
    SCOPED_JSON json_t *json = json_pack("{s:i, s:o, s:I, s:I, s:s}", "format", SEAT_FORMAT, "run",
                                         json_text(member->run), "host", (json_int_t)member->host,
                                         "hosts", (json_int_t)member->hosts, "id", member->self.id);
    struct error err;
    if (!json_write(path, json, 0600, &err)) {
        log_warning(
            "%s: %s; if this host is killed, what it has not stored cannot join the others'",
            member->site.label, err.text);
    }
}

bool member_is_remembered(const char *state_dir)
{
    SCOPED(freep) char *path = path_join(state_dir, MEMBER_FILE);
    return fs_exists(path);
}

void member_forget(const char *state_dir)
{
    SCOPED(freep) char *path = path_join(state_dir, MEMBER_FILE);
    unlink(path);
}

bool member_recall(const struct member_site *site, struct progress *progress,
                   struct member **ret_member, struct error *err)
{
    SCOPED(freep) char *path = path_join(site->state_dir, MEMBER_FILE);
    SCOPED_JSON json_t *json = NULL;
    if (!json_read(path, MIB, &json, err)) {
        return false;
    }
    const char *id = json_get_str(json, "id");
    if (json_get_int(json, "format", 0) != SEAT_FORMAT || !manifest_is_record_name(id)) {
        return error_set(err, ERROR_INVALID, "%s is damaged, or a newer Spotter wrote it", path);
    }
    SCOPED(member_freep) struct member *member = member_new(site);
    snprintf(member->self.id, sizeof(member->self.id), "%s", id);
    member->run = xstrdup(json_get_str(json, "run") ?: "");
    member->host = (size_t)json_get_int(json, "host", 0);
    member->hosts = (size_t)MIN(MAX(json_get_int(json, "hosts", 0), 2), POOL_MAX_HOSTS);
    /* In this order, since a turn removes an offer only after the head has it. */
    int64_t submitted;
    if (!turn_last_submitted(site->store, id, progress, &submitted, err) ||
        !look(member, progress, err)) {
        return false;
    }
    member->is_deposed = !is_seated(member);
    if (!member->is_deposed) {
        member->heard = find_seat(member)->heard;
        member->arrived = member->number = MAX(submitted, member->heard);
    }
    *ret_member = TAKE(member);
    return true;
}

bool member_is_erased(const struct member *member)
{
    return member->is_erased;
}

bool member_is_deposed(const struct member *member, struct error *err)
{
    if (!member->is_deposed) {
        return false;
    }
    SCOPED(freep) char *location = store_locate(member->site.store, "");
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
    return turn_side_name(member->self.id, member->number + 1, ++member->names);
}

static bool resend(struct member *member, struct progress *progress, struct error *err)
{
    if (member_is_deposed(member, err) ||
        (member->unsent && !turn_submit(member->site.store, member->self.id, member->number,
                                        member->unsent, progress, err))) {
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
        bytes += MIN(piece->entry.size, INT64_MAX / 2 / POOL_MAX_HOSTS - bytes);
    }
    return bytes;
}

static void queue(struct member *member, struct offer *offer)
{
    memcpy(offer->id, member->self.id, sizeof(offer->id));
    offer->host = member->host;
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
    const struct seat *seat = find_seat(member);
    member->is_awaited = seat->is_awaited;
    pthread_mutex_lock(&member->lock);
    struct member_status *status = &member->status;
    status->committed_wall_ms = member->pool.committed_ms;
    status->waiting_bytes = 0;
    status->waiting_wall_ms = NEVER_MS;
    status->holdup[0] = '\0';
    VEC_EACH(part, &member->pool.parts) {
        /* One that has left cannot tell when the wait ends. */
        if (part->host == member->host && part->holdup && member->state == SEAT_TAKEN) {
            status->waiting_bytes += count_bytes(&part->pieces);
            status->waiting_wall_ms = MIN(status->waiting_wall_ms, part->since_ms);
            snprintf(status->holdup, sizeof(status->holdup), "%s", part->holdup);
        }
    }
    int64_t sending_ms = NEVER_MS;
    VEC_EACH(other, &member->pool.seats) {
        if (other != seat && other->sending_ms > 0 && status->holdup[0]) {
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
    bool had_commit = member->head.commit > 0;
    if (!look(member, progress, err)) {
        return false;
    }
    member->is_erased |= had_commit && member->head.turn == 0;
    member->is_deposed = !is_seated(member);
    if (!member->is_deposed) {
        take_stock(member);
    }
    return !member_is_deposed(member, err);
}

bool member_sync(struct member *member, struct progress *progress, struct error *err)
{
    if (!check_seat(member, progress, err)) {
        return false;
    }
    bool is_due = member->heard < member->arrived || member->has_chores ||
                  member->head.writer.id[0] ||
                  clock_now_ms() - member->unchanged_ms >= IDLE_POLL_MS / 2;
    if (!is_due || !is_turn_free(member)) {
        return true;
    }
    struct turn turn = next_turn(member, progress);
    struct error failure = {0};
    member->has_chores = !turn_take(&turn, &failure) && failure.kind != ERROR_CONFLICT;
    if (!check_seat(member, progress, err)) {
        return false;
    }
    *err = failure;
    return !member->has_chores;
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
    for (bool ok = true; !member->is_deposed;) {
        struct member_status status;
        member_status(member, &status);
        bool is_waiting = member->heard < member->arrived || status.waiting_wall_ms != NEVER_MS;
        int64_t rest_ms = ok && is_waiting ? next_pause_ms(member, &pause_ms) : IDLE_POLL_MS;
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
    for (int64_t pause_ms = 0; member->heard < member->number || member->has_chores;) {
        if (!member_sync(member, progress, err)) {
            return false;
        }
        if (member->heard < member->number &&
            !progress_sleep(progress, next_pause_ms(member, &pause_ms), err)) {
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
        ok = await_hearing(member, progress, err) || (member->is_deposed && !member->is_erased);
    }
    if (!ok && err->kind == ERROR_DENIED && member->heard == member->number) {
        log_warning("%s: stored, but the prefix could not be tidied: %s", member->site.label,
                    err->text);
        return true;
    }
    return ok;
}
