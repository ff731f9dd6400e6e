#include "mirror/commit/join.h"

#include "base/log.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "mirror/commit/assemble.h"
#include "mirror/commit/offers.h"
#include "mirror/remote/intent.h"

#define CLOCK_SKEW_MS (5 * MINUTE_MS)

enum { WATCH_EVERY_MS = 1000, MAX_CONFLICTS = 50 };

struct joining {
    struct prefix *prefix;
    const struct join_request *request;
    struct membership *membership;
    struct progress *progress;

    /* The head whose writer may be alive, since we first saw it. */
    int64_t watched_ms;
    int64_t watched_turn;
    uint32_t watched_run;
    bool is_seat_taken; /* by an offer that the head has not heard */
};

static bool is_long_lapsed(const struct prefix *prefix)
{
    return clock_wall_ms() - prefix->object.modified_ms > JOIN_LAPSE_MS + CLOCK_SKEW_MS;
}

static bool is_same_job(const struct run *run, const struct run_plan *plan)
{
    return str_eq(run->job, plan->job) && (plan->job || plan->hosts > 1);
}

/* Whether the head's run is this host's own, begun by another of its hosts. */
static bool awaits_host(const struct joining *joining)
{
    const struct join_request *request = joining->request;
    const struct run *run = &joining->prefix->head.run;
    bool awaits = is_same_job(run, &request->plan) && run->attempt == request->plan.attempt &&
                  run->seats.len == request->plan.hosts && !joining->is_seat_taken &&
                  run->seats.items[request->host].state == SEAT_EMPTY &&
                  !is_long_lapsed(joining->prefix);
    VEC_EACH(seat, &run->seats) {
        awaits = awaits && seat->state != SEAT_FAILED && seat->state != SEAT_STOPPED &&
                 (seat->state != SEAT_TAKEN || writer_id_judge(&seat->writer) != WRITER_DEAD);
    }
    return awaits;
}

/* The liveliest of those who hold the prefix. */
static enum writer_life find_holder(const struct head *head, const struct writer_id **ret_holder)
{
    enum writer_life life = head->writer.id[0] ? writer_id_judge(&head->writer) : WRITER_DEAD;
    *ret_holder = &head->writer;
    VEC_EACH(seat, &head->run.seats) {
        enum writer_life own = seat->state == SEAT_TAKEN && life != WRITER_ALIVE
                                   ? writer_id_judge(&seat->writer)
                                   : WRITER_DEAD;
        if (own > life) {
            life = own;
            *ret_holder = &seat->writer;
        }
    }
    return life;
}

/* Sets `*ret_is_vacant`, or else has waited a moment. */
static bool check_vacancy(struct joining *joining, bool *ret_is_vacant, struct error *err)
{
    const struct prefix *prefix = joining->prefix;
    const struct head *head = &prefix->head;
    const struct run_plan *plan = &joining->request->plan;
    const struct writer_id *holder;
    enum writer_life life = find_holder(head, &holder);
    /* A job's later attempt ends the earlier. That one's next commit fails, but a copy would
     * not. */
    bool is_retry = is_same_job(&head->run, plan) &&
                    (plan->attempt > head->run.attempt ||
                     (plan->hosts > 1 && !plan->attempt && life != WRITER_ALIVE));
    bool is_watched = joining->watched_ms && joining->watched_run == head->run.id;
    bool has_moved = is_watched && head->turn != joining->watched_turn;
    *ret_is_vacant =
        life == WRITER_DEAD ||
        (is_retry && (!head->is_untidy || !head->writer.id[0] ||
                      writer_id_judge(&head->writer) == WRITER_DEAD)) ||
        (life == WRITER_UNKNOWN &&
         (is_long_lapsed(prefix) ||
          (is_watched && !has_moved && clock_now_ms() - joining->watched_ms >= JOIN_LAPSE_MS)));
    if (*ret_is_vacant) {
        return true;
    }
    if (life == WRITER_ALIVE || has_moved) {
        return writer_id_refuse(prefix->store, holder, "is mirroring to", err);
    }
    if (!is_watched) {
        SCOPED(freep) char *host = utf8_printable(holder->host);
        log_info("waiting up to %s to see whether the last writer, on %s, is still alive",
                 units_time(JOIN_LAPSE_MS).text, host);
        joining->watched_ms = clock_now_ms();
        joining->watched_turn = head->turn;
        joining->watched_run = head->run.id;
    }
    for (int slept_ms = 0; slept_ms < WATCH_EVERY_MS && !joining->progress->cancelled;
         slept_ms += 100) {
        clock_sleep_ms(100);
        progress_touch(joining->progress);
    }
    return progress_check(joining->progress, err);
}

static void abort_uploads(const struct joining *joining)
{
    struct store *store = joining->prefix->store;
    SCOPED(map_done) struct map intent = {0};
    SCOPED(strv_done) struct strv keys = {0};
    struct error err;
    bool ok = intent_read(store, &intent, joining->progress, &err);
    MAP_EACH(item, &intent) {
        strv_add(&keys, item->key);
    }
    if (!ok || !store_abort_uploads(store, &keys, joining->progress, &err)) {
        log_warning("the last writer's unfinished uploads stay: %s", err.text);
    }
}

/* Makes `next` the head, with this host in its seat and as its writer. */
static bool take_head(const struct joining *joining, struct head *next, struct error *err)
{
    struct membership *membership = joining->membership;
    membership->made_head = !joining->prefix->exists;
    head_replace_writer(next, &membership->seat.writer, clock_wall_ms());
    next->is_untidy |= membership->follows_death;
    run_seats_absorb(next, membership->host, &membership->seat);
    membership->written_ms = clock_boot_ms();
    if (!prefix_replace(joining->prefix, next, joining->progress, err)) {
        return false;
    }
    if (membership->follows_death) {
        abort_uploads(joining);
    }
    return true;
}

static bool has_lost_host(const struct head *head)
{
    bool has_lost = head->writer.id[0];
    VEC_EACH(seat, &head->run.seats) {
        has_lost |= seat->state == SEAT_TAKEN;
    }
    return has_lost;
}

uint32_t join_new_run_id(void)
{
    return (uint32_t)random_number() | 1;
}

static bool begin_run(const struct joining *joining, struct error *err)
{
    const struct join_request *request = joining->request;
    struct prefix *prefix = joining->prefix;
    SCOPED(head_done) struct head next = head_copy(&prefix->head);
    joining->membership->follows_death = has_lost_host(&next);
    struct map known = {0};
    bool has_news = false;
    bool ok = (!request->may_begin || request->may_begin(request->arg, joining->progress, err)) &&
              (next.run.seats.len < 2 ||
               offers_gather(prefix->store, &next, &known, &has_news, joining->progress, err)) &&
              (!has_news || assemble_saves(prefix, &next, joining->progress, err));
    map_done_with(&known, free);
    next.is_untidy |= has_news;
    run_seats_begin(&next, &request->plan, request->new_run ?: join_new_run_id());
    return ok && take_head(joining, &next, err);
}

/* The seat goes on from what the head and this host's last offer have. */
static bool continue_run(const struct joining *joining, struct error *err)
{
    struct prefix *prefix = joining->prefix;
    struct membership *membership = joining->membership;
    SCOPED(head_done) struct head next = head_copy(&prefix->head);
    const struct seat *seat = &next.run.seats.items[membership->host];
    if (seat->state == SEAT_TAKEN && writer_id_judge(&seat->writer) == WRITER_ALIVE) {
        return writer_id_refuse(prefix->store, &seat->writer, "is mirroring to", err);
    }
    bool is_shared = next.run.seats.len > 1;
    SCOPED(seat_done) struct seat offer = {0};
    if (is_shared &&
        !offers_read(prefix->store, next.run.id, membership->host, &offer, joining->progress,
                     err) &&
        err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    run_seats_absorb(&next, membership->host, &offer);
    struct writer_id self = membership->seat.writer;
    seat_done(&membership->seat);
    membership->seat = seat_copy(seat);
    membership->seat.writer = self;
    membership->seat.state = SEAT_TAKEN;
    membership->seat.version++;
    membership->continues = true;
    if (is_shared) {
        VEC_EACH(part, &offer.parts) {
            if (part_is_loose(part->serial)) {
                VEC_PUSH(&membership->seat.parts, part_copy(part));
            }
        }
        return true;
    }
    membership->follows_death = has_lost_host(&next);
    next.run.keep = joining->request->plan.keep ?: next.run.keep;
    return take_head(joining, &next, err);
}

/* Sets `*ret_is_in` unless the head has to be read again. */
static bool try_to_join(struct joining *joining, bool *ret_is_in, struct error *err)
{
    const struct join_request *request = joining->request;
    struct prefix *prefix = joining->prefix;
    const struct run *run = &prefix->head.run;
    if (request->has_earlier_run && run->id == request->earlier_run &&
        run->seats.len == request->plan.hosts) {
        int64_t turn = prefix->head.turn;
        *ret_is_in = continue_run(joining, err);
        return *ret_is_in || (err->kind == ERROR_CONFLICT && prefix->head.turn != turn);
    }
    if (request->needs_earlier_run) {
        SCOPED(freep) char *location = store_locate(prefix->store, "");
        return error_set(err, ERROR_CONFLICT,
                         "another writer has taken over %s since this host's job ran, so the other "
                         "hosts' parts are no longer awaited; give this folder a prefix of its own",
                         location);
    }
    if (awaits_host(joining)) {
        *ret_is_in =
            offers_write(prefix->store, run->id, request->host, &joining->membership->seat,
                         &(struct store_condition){.absent = true}, joining->progress, err);
        SCOPED(seat_done) struct seat found = {0};
        if (*ret_is_in || err->kind != ERROR_CONFLICT ||
            !offers_read(prefix->store, run->id, request->host, &found, joining->progress, err)) {
            return *ret_is_in;
        }
        *ret_is_in = str_eq(found.writer.id, joining->membership->seat.writer.id);
        joining->is_seat_taken = true;
        return true;
    }
    bool is_vacant;
    int64_t turn = prefix->head.turn;
    if (!check_vacancy(joining, &is_vacant, err)) {
        return false;
    }
    *ret_is_in = is_vacant && begin_run(joining, err);
    joining->is_seat_taken &= !is_vacant;
    return *ret_is_in || !is_vacant || (err->kind == ERROR_CONFLICT && prefix->head.turn != turn);
}

bool join_run(struct prefix *prefix, const struct join_request *request,
              struct membership *membership, struct progress *progress, struct error *err)
{
    struct joining joining = {
        .prefix = prefix, .request = request, .membership = membership, .progress = progress};
    const struct writer_id self = writer_id_new();
    for (int tries = 0; tries < MAX_CONFLICTS + JOIN_LAPSE_MS / WATCH_EVERY_MS; tries++) {
        seat_done(&membership->seat);
        *membership = (struct membership){
            .host = request->host, .seat = {.version = 1, .writer = self, .state = SEAT_TAKEN}};
        bool is_in = false;
        if (!prefix_load(prefix, progress, err) || !try_to_join(&joining, &is_in, err)) {
            return false;
        }
        if (is_in) {
            return true;
        }
    }
    return writer_id_refuse(prefix->store, &prefix->head.writer, "is mirroring to", err);
}
